//! Appends lines to a file.

use std::fs::File;
use std::io::{Read, Result, Seek, SeekFrom, Write};
use std::path::Path;

use parking_lot::Mutex;

/// A file that grows by whole lines. Threads may share it, and their lines never interleave.
///
/// Nothing is buffered, and each call blocks. If a kill or a full disk has cut the last line short,
/// the next starts on a line of its own.
#[derive(Debug)]
pub struct LineFile(Mutex<End>);

#[derive(Debug)]
struct End {
    file: File,
    is_torn: bool,
}

impl LineFile {
    /// Opens a file for appending, and creates it if need be.
    pub fn open(path: &Path) -> Result<Self> {
        let mut file = File::options().read(true).append(true).create(true).open(path)?;
        let mut last = [b'\n'];
        if file.metadata()?.len() > 0 {
            file.seek(SeekFrom::End(-1))?;
            file.read_exact(&mut last)?;
        }
        Ok(Self(Mutex::new(End { file, is_torn: last != [b'\n'] })))
    }

    /// Adds lines, each of which ends with its line feed.
    pub fn append(&self, lines: &[u8]) -> Result<()> {
        let mut end = self.0.lock();
        if std::mem::replace(&mut end.is_torn, true) {
            end.file.write_all(b"\n")?;
        }
        end.file.write_all(lines)?;
        end.is_torn = false;
        Ok(())
    }

    /// Waits until what has been written is on disk.
    pub fn sync(&self) -> Result<()> {
        self.0.lock().file.sync_data()
    }
}
