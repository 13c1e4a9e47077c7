//! Reads a file's lines from the last to the first.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crate::error::{Result, in_file};
use crate::text::start_of_utf8;

const BLOCK: u64 = 16 << 10;
const MAX_LINE: usize = 1 << 20;

/// The lines of a log in UTF-8, the last first. It reads only as far back as it is asked to.
#[derive(Debug)]
pub struct LinesBackwards {
    path: PathBuf,
    file: File,
    /// Where the text begins.
    start: u64,
    /// How many bytes from there have not been read.
    unread: u64,
    /// What comes after those, and has not been given yet.
    buffer: Vec<u8>,
}

impl LinesBackwards {
    /// Opens a file. One in UTF-16 is refused.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = File::open(path).map_err(in_file(path))?;
        let start = start_of_utf8(&file).map_err(in_file(path))?;
        let unread = file.metadata().map_err(in_file(path))?.len().saturating_sub(start);
        Ok(Self { path: path.into(), file, start, unread, buffer: Vec::new() })
    }

    /// The line before the last one given, with white space around it. One of over 1 MiB is given
    /// as an empty one.
    pub fn next_line(&mut self) -> Result<Option<Vec<u8>>> {
        self.read_line().map_err(in_file(&self.path))
    }

    fn read_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut is_too_long = false;
        let line = loop {
            if let Some(start) = self.buffer.iter().rposition(|byte| *byte == b'\n') {
                break self.buffer.split_off(start);
            }
            match self.unread {
                0 if self.buffer.is_empty() => return Ok(None),
                0 => break std::mem::take(&mut self.buffer),
                _ => {}
            }
            if self.buffer.len() > MAX_LINE {
                is_too_long = true;
                self.buffer.clear();
            }
            let mut block = vec![0; self.unread.min(BLOCK) as usize];
            self.unread -= block.len() as u64;
            self.file.seek(SeekFrom::Start(self.start + self.unread))?;
            self.file.read_exact(&mut block)?;
            block.append(&mut self.buffer);
            self.buffer = block;
        };
        Ok(Some(if is_too_long { Vec::new() } else { line }))
    }
}
