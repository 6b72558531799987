//! What the benchmarks of growth share.

use std::hint::black_box;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

/// More than a core's caches, and than its share of the last level.
const SWEEP_BYTES: usize = 128 << 20;

/// A real tick comes after a second in which other work has had the caches. Back to back, a small machine's state
/// would stay in them and a large one's would not.
pub struct ColdTimer(Vec<u8>);

impl ColdTimer {
    pub fn new() -> Self {
        Self(vec![1; SWEEP_BYTES])
    }

    /// The CPU time of `work`, begun with cold caches.
    pub fn seconds(&mut self, work: impl FnOnce()) -> f64 {
        black_box(&mut self.0).iter_mut().step_by(64).for_each(|byte| *byte = byte.wrapping_add(1));
        seconds(work)
    }
}

/// The CPU time of `work`.
pub fn seconds(work: impl FnOnce()) -> f64 {
    let cpu_time = || Duration::from(clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).expect("Linux has it"));
    let began = cpu_time();
    work();
    (cpu_time() - began).as_secs_f64()
}
