//! What one run leaves to the next, and whether it can be resumed.
//!
//! Its file is a line of text with the version, the state in postcard's encoding, and a CRC-32 of both.

use std::io::{self, Write};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::store::Store;
use super::{Restored, StoredMeter};
use crate::attribution::{Books, MAX_STORED};
use crate::hw::Host;
use crate::topology::CpuId;

const MAGIC: &str = "corescope totals ";

/// Any change to how [`State`] or a type within it is encoded needs a new version, and a reader for the old one.
const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct State {
    pub boot_id: Option<String>,
    /// The agent stopped in order, and served nothing later than this.
    pub closed: bool,
    /// CLOCK_BOOTTIME of the last tick.
    pub now: Duration,
    pub wall_clock: Duration,
    pub meters: Vec<StoredMeter>,
    /// The books knew every cgroup at that tick.
    pub tracking: bool,
    /// Each CPU's busy time since boot, in order of CPU.
    pub busy_jiffies: Vec<(CpuId, u64)>,
    pub books: Books,
}

impl State {
    /// The state to go on from. The accounts and the meters must agree, so both are restored or neither.
    pub fn resume(store: Option<&mut Store>, host: &dyn Host) -> (Self, Restored) {
        let (now, wall_clock) = (host.now(), host.wall_clock());
        let boot_id = host.read("proc/sys/kernel/random/boot_id").ok();
        let starting = |meters, books| {
            let (boot_id, busy_jiffies) = (boot_id.clone(), Vec::new());
            Self { boot_id, closed: false, now, wall_clock, meters, tracking: false, busy_jiffies, books }
        };
        let Some(store) = store else {
            return (starting(Vec::new(), Books::new(wall_clock)), Restored::default());
        };
        let Some(stored) = store.load(wall_clock) else {
            // A power cut can leave a file that was not synced empty.
            let synced = store.set_aside.then(|| store.load_synced()).flatten();
            let books = synced.map_or_else(|| Books::new(wall_clock), |synced| synced.books.emptied(wall_clock));
            return (starting(Vec::new(), books), Restored::default());
        };
        let same_boot = boot_id.is_some() && stored.boot_id == boot_id && stored.now <= now;
        let complete = same_boot || stored.closed;
        let down_across_boots = (!same_boot).then(|| wall_clock.saturating_sub(stored.wall_clock));
        let state = if same_boot {
            Self { closed: false, books: stored.books.resumed(true), ..stored }
        } else {
            starting(stored.meters, stored.books.resumed(false))
        };
        let cause = if !complete {
            "the machine went down while the agent ran, so the state file may be behind"
        } else if !store.save_durably(&state) {
            // Otherwise the next start would resume from the same file, below what this run serves.
            "the state file cannot be replaced"
        } else {
            let meters = state.meters.clone();
            return (state, Restored { meters, down_across_boots });
        };
        tracing::warn!("the totals start from zero: {cause}");
        (starting(Vec::new(), state.books.emptied(wall_clock)), Restored::default())
    }

    /// The checksum shows only that the file is as it was written. One that made the agent panic would do so at
    /// every start.
    fn is_sound(&self) -> bool {
        let is_sound = |meter: &StoredMeter| {
            let counts = [meter.microjoules, meter.read_at.as_secs()];
            counts.iter().all(|&count| count < MAX_STORED) && meter.unmeasured_seconds.is_finite()
        };
        self.books.is_sound() && self.meters.iter().all(is_sound)
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unusable {
    #[error("is damaged")]
    Damaged,
    #[error("has format {0}, which is from a newer corescope")]
    Newer(u32),
}

pub fn checksum(bytes: &[u8]) -> [u8; 4] {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum().to_le_bytes()
}

pub fn encode(state: &State, bytes: &mut Vec<u8>) -> io::Result<()> {
    bytes.clear();
    writeln!(bytes, "{MAGIC}{VERSION}")?;
    postcard::to_io(state, &mut *bytes).map_err(io::Error::other)?;
    bytes.extend(checksum(bytes));
    Ok(())
}

pub fn decode(bytes: &[u8]) -> Result<State, Unusable> {
    let header = bytes.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let version = str::from_utf8(header).ok().and_then(|header| header.strip_prefix(MAGIC)?.parse().ok());
    let checked = bytes.split_last_chunk().filter(|&(content, &sum)| checksum(content) == sum);
    match (version, checked.and_then(|(content, _)| content.get(header.len() + 1..))) {
        (Some(VERSION), Some(body)) => postcard::from_bytes(body).ok().filter(State::is_sound).ok_or(Unusable::Damaged),
        (Some(newer), _) if newer > VERSION => Err(Unusable::Newer(newer)),
        _ => Err(Unusable::Damaged),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Decodes a file with no accounts, whose books end in `rest`: the sockets, their
    /// floors, the workloads, and the count of those begun.
    fn with_books(rest: &[u8]) -> Result<(), Unusable> {
        let mut state = decode(include_bytes!("tests/totals.v1")).unwrap();
        state.books = Books::new(Duration::ZERO);
        let mut bytes = Vec::new();
        encode(&state, &mut bytes).unwrap();
        bytes.splice(bytes.len() - 8.., rest.iter().copied());
        bytes.extend(checksum(&bytes));
        decode(&bytes).map(drop)
    }

    #[test]
    fn books_that_contradict_themselves_are_damaged_whatever_the_checksum() {
        let socket = |guess: f64| [&[1, 0, 1, 0, 1][..], &guess.to_le_bytes(), &[0; 10]].concat();
        assert_eq!(with_books(&[0; 4]), Ok(()));
        assert_eq!(with_books(&socket(20.0)), Ok(()));
        let socket_without_floors = vec![1, 0, 0, 0, 0];
        let all_begun = [&[0; 3][..], &[0xFF; 9], &[1]].concat();
        for rest in [socket_without_floors, all_begun, socket(f64::NAN), socket(-1.0)] {
            assert_eq!(with_books(&rest), Err(Unusable::Damaged), "{rest:?}");
        }
    }

    #[test]
    fn a_total_that_would_overflow_is_damaged() {
        let mut state = decode(include_bytes!("tests/totals.v1")).unwrap();
        state.meters[0].microjoules = u64::MAX;
        let mut bytes = Vec::new();
        encode(&state, &mut bytes).unwrap();
        assert_eq!(decode(&bytes).map(drop), Err(Unusable::Damaged));
    }
}
