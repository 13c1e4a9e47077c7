//! Keeps other processes, and other parts of this one, away from a file or a folder.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use crate::error::{Result, in_file};

/// A holder that has just been dropped or killed may need a moment to let go.
const TRIES: u32 = 25;
const PAUSE: Duration = Duration::from_millis(10);

/// An exclusive lock, which takes one open file until it is dropped or its process ends.
#[derive(Debug)]
pub struct Lock(File);

impl Lock {
    /// The file in a folder that is locked where the folder itself cannot be.
    pub const FILE: &str = ".lock";

    /// Locks a file, which is made if need be. It gives `None` if another holds it.
    pub fn file(path: impl AsRef<Path>) -> Result<Option<Self>> {
        let path = path.as_ref();
        // Windows does not lock a file that is open only for appending.
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
        Self::take(file.map_err(in_file(path))?, 1).map_err(in_file(path))
    }

    /// Locks a folder. It gives `None` if another still holds it after a quarter of a second.
    pub fn folder(path: impl AsRef<Path>) -> Result<Option<Self>> {
        let path = path.as_ref();
        let file = if cfg!(unix) { File::open(path) } else { File::create(path.join(Self::FILE)) };
        Self::take(file.map_err(in_file(path))?, TRIES).map_err(in_file(path))
    }

    /// The open file. On Windows, a locked file can be read and written only through this.
    pub fn as_file(&self) -> &File {
        &self.0
    }

    fn take(file: File, tries: u32) -> Result<Option<Self>> {
        for left in (0..tries).rev() {
            match file.try_lock() {
                Ok(()) => return Ok(Some(Self(file))),
                Err(TryLockError::WouldBlock) if left > 0 => std::thread::sleep(PAUSE),
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
        Ok(None)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing alone is not enough while a child that is being started shares the descriptor.
        // If this fails, closing still lets go.
        let _ = self.0.unlock();
    }
}
