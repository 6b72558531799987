//! Keeping the state in its file: replaced in each tick, synced each minute, and set aside if it is unusable.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::state::{State, decode, encode};

const FILE: &str = "totals";
/// A second name for the last file that was synced, and the name that it has until then.
const SYNCED: &str = "totals.synced";
const SYNCING: &str = "totals.syncing";
const SIZE_LIMIT: u64 = 256 << 20;
const SYNC_PERIOD: Duration = Duration::from_mins(1);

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
    pub fn load_synced(&self) -> Option<State> {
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
