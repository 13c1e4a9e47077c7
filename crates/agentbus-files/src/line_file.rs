//! Appends lines to a file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::Serialize;

use crate::error::{Result, in_file};
use crate::lines::check_length;
use crate::text::start_of_utf8;

/// A file that grows by whole lines. Threads may share it, and their lines never interleave.
///
/// Nothing is buffered: each call is one write to the end of the file. If a kill or a full disk has
/// cut the last line short, the next starts on a line of its own.
#[derive(Debug)]
pub struct LineFile {
    path: PathBuf,
    end: Mutex<End>,
}

#[derive(Debug)]
struct End {
    file: File,
    is_torn: bool,
}

impl LineFile {
    /// Opens a file for appending, and creates it if need be. One in UTF-16 is refused.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Ok(Self { end: Mutex::new(End::open(path).map_err(in_file(path))?), path: path.into() })
    }

    /// Adds lines, each of which ends with its line feed.
    pub fn append(&self, lines: &[u8]) -> Result<()> {
        self.end.lock().append(lines).map_err(in_file(&self.path))
    }

    /// Adds a line of JSON for each value. If one cannot be [encoded](Self::encode), none is written.
    pub fn append_json(&self, values: impl IntoIterator<Item: Serialize>) -> Result<()> {
        let mut lines = Vec::new();
        for value in values {
            Self::encode(&value, &mut lines).map_err(in_file(&self.path))?;
        }
        self.append(&lines)
    }

    /// Waits until what has been written is on disk.
    pub fn sync(&self) -> Result<()> {
        self.end.lock().file.sync_data().map_err(in_file(&self.path))
    }

    /// Adds a value's line of JSON to `lines`. If it fails or has 256 MiB, nothing is added.
    pub fn encode(value: &impl Serialize, lines: &mut Vec<u8>) -> Result<()> {
        let start = lines.len();
        let written = serde_json::to_writer(&mut *lines, value).map_err(Into::into);
        let fitted = written.and_then(|()| check_length(lines.len() - start));
        fitted.map(|()| lines.push(b'\n')).inspect_err(|_| lines.truncate(start))
    }
}

impl End {
    fn open(path: &Path) -> Result<Self> {
        let mut file = File::options().read(true).append(true).create(true).open(path)?;
        let (mut last, length) = ([b'\n'], file.metadata()?.len());
        if length > 0 && length > start_of_utf8(&file)? {
            file.seek(SeekFrom::End(-1))?;
            file.read_exact(&mut last)?;
        }
        Ok(Self { file, is_torn: last != [b'\n'] })
    }

    fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        if std::mem::replace(&mut self.is_torn, true) {
            self.file.write_all(b"\n")?;
        }
        self.file.write_all(lines)?;
        self.is_torn = false;
        Ok(())
    }
}
