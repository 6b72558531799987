//! The state directory, which one agent has to itself.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use tracing::warn;

/// `pause` takes the lock for a moment to see whether an agent runs, so a refusal is believed only after these.
const ATTEMPTS: u32 = 10;

pub struct StateDir {
    pub path: PathBuf,
    _lock: File,
}

impl StateDir {
    /// `None`, with a line in the log, if it cannot be opened or another agent has it.
    pub fn claim(path: &Path) -> Option<Self> {
        let locked = fs::create_dir_all(path).and_then(|()| File::open(path)).and_then(|directory| {
            for _ in 0..ATTEMPTS {
                match directory.try_lock() {
                    Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(20)),
                    _ => return Ok(directory),
                }
            }
            Err(io::Error::other("another agent uses it"))
        });
        let refused = |error: &io::Error| {
            warn!(
                "cannot use the state directory {}: {error}; totals will not outlast this run, and `pause` will not reach it",
                path.display()
            );
        };
        locked.inspect_err(refused).ok().map(|lock| Self { path: path.to_owned(), _lock: lock })
    }

    pub fn is_claimed(path: &Path) -> io::Result<bool> {
        Ok(matches!(File::open(path)?.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

/// Gives `path` this content, so that a reader sees the old or the new and never a part.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(content)?;
    file.persist(path).map(drop).map_err(|error| error.error)
}
