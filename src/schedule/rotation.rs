//! Whose turn it is.

/// The set that a PMU counts in a tick. `position` numbers the PMUs of a socket that follow one plan: in any tick, as
/// many consecutive positions as there are sets run all the sets.
pub fn turn(tick: u64, position: usize, sets: usize) -> usize {
    let sets = sets.max(1) as u64;
    let start = (tick / sets).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
    ((tick % sets + start + position as u64) % sets) as usize
}
