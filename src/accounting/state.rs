//! The file that carries the totals from one run to the next.
//!
//! It is a line of text with the version, the state in postcard's encoding, and a CRC-32 of both.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Restored, StoredMeter};
use crate::attribution::{Books, MAX_STORED};
use crate::hw::Host;
use crate::topology::CpuId;

const FILE: &str = "totals";
/// A second name for the last file that was synced, and the name that it has until then.
const SYNCED: &str = "totals.synced";
const SYNCING: &str = "totals.syncing";
const MAGIC: &str = "corescope totals ";

/// Any change to a type within [`State`] needs a new version, and a reader for the old one.
const VERSION: u32 = 1;

const SIZE_LIMIT: u64 = 256 << 20;
const SYNC_PERIOD: Duration = Duration::from_mins(1);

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

pub struct Store {
    directory: PathBuf,
    path: PathBuf,
    temporary: PathBuf,
    bytes: Vec<u8>,
    synced_at: Duration,
    syncing: Option<JoinHandle<io::Result<()>>>,
    /// The last write succeeded.
    pub healthy: bool,
    /// An unusable file was found at the start.
    pub set_aside: bool,
}

impl Store {
    pub fn new(directory: &Path) -> Self {
        Self {
            directory: directory.to_owned(),
            path: directory.join(FILE),
            temporary: directory.join(FILE).with_extension("new"),
            bytes: Vec::new(),
            synced_at: Duration::ZERO,
            syncing: None,
            healthy: true,
            set_aside: false,
        }
    }

    /// The stored state. A file that cannot be used is kept under another name.
    pub fn load(&mut self, wall_clock: Duration) -> Option<State> {
        let cause = match read(&self.path) {
            Ok(bytes) => match decode(&bytes) {
                Ok(state) => return Some(state),
                Err(unusable) => unusable.to_string(),
            },
            Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
            Err(error) => format!("cannot be read ({error})"),
        };
        self.set_aside = true;
        let mut names = (wall_clock.as_secs()..).map(|time| self.path.with_extension(format!("unusable-{time}")));
        let aside = names.find(|name| !name.exists())?;
        let fate = match fs::rename(&self.path, &aside) {
            Ok(()) => format!("it is kept as {}", aside.display()),
            Err(error) => format!("it cannot be moved aside: {error}"),
        };
        tracing::warn!("the state file {} {cause}, so the totals start from zero; {fate}", self.path.display());
        None
    }

    /// The state when it was last synced. Its totals may be behind.
    fn load_synced(&self) -> Option<State> {
        decode(&read(&self.directory.join(SYNCED)).ok()?).ok()
    }

    /// Replaces the file, and once a minute has it synced on another thread.
    pub fn save(&mut self, state: &State) {
        let Some(file) = self.write(state, false) else { return };
        if state.now < self.synced_at + SYNC_PERIOD || self.syncing.as_ref().is_some_and(|sync| !sync.is_finished()) {
            return;
        }
        if let Some(Ok(Err(error))) = self.syncing.take().map(JoinHandle::join) {
            tracing::warn!("cannot sync {}: {error}", self.path.display());
        }
        self.synced_at = state.now;
        self.link();
        let directory = self.directory.clone();
        let sync = move || file.sync_all().and_then(|()| keep_synced(&directory));
        self.syncing = thread::Builder::new().name("sync".into()).spawn(sync).ok();
    }

    /// Replaces the file and waits for the disk. False if an older state may be left there.
    pub fn save_durably(&mut self, state: &State) -> bool {
        self.synced_at = state.now;
        let _ = self.syncing.take().map(JoinHandle::join);
        let replaced = self.write(state, true).is_some() || !self.path.exists();
        self.link();
        replaced && keep_synced(&self.directory).is_ok()
    }

    /// Keeps the file past the next tick. Only the floors depend on that, so a failure is let pass.
    fn link(&self) {
        let link = self.directory.join(SYNCING);
        let _ = fs::remove_file(&link);
        let _ = fs::hard_link(&self.path, link);
    }

    fn write(&mut self, state: &State, sync: bool) -> Option<File> {
        let written = self.replace(state, sync);
        match &written {
            Ok(_) if !self.healthy => tracing::info!("{} is being written again", self.path.display()),
            Ok(_) => {}
            Err(error) => {
                if self.healthy {
                    let path = self.path.display();
                    tracing::warn!("cannot write {path}, so a restart would begin the totals from zero: {error}");
                }
                // The file is now behind what is served, and must not be resumed. A full disk still allows this.
                let _ = fs::remove_file(&self.path);
                let _ = fs::remove_file(&self.temporary);
            }
        }
        self.healthy = written.is_ok();
        written.ok()
    }

    fn replace(&mut self, state: &State, sync: bool) -> io::Result<File> {
        encode(state, &mut self.bytes)?;
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&self.temporary)?;
        file.write_all(&self.bytes)?;
        if sync {
            file.sync_all()?;
        }
        fs::rename(&self.temporary, &self.path)?;
        Ok(file)
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(SIZE_LIMIT).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Marks the linked file as synced, and syncs the directory.
fn keep_synced(directory: &Path) -> io::Result<()> {
    let _ = fs::rename(directory.join(SYNCING), directory.join(SYNCED));
    File::open(directory)?.sync_all()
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
