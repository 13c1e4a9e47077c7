//! Reads a file's lines from the first to the last.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytes;

use crate::error::{Error, ErrorKind, Result, in_file};
use crate::text::decode;

const MAX_LINE: usize = 256 << 20;

/// The lines of a file that are not blank, each shorter than 256 MiB, in the encodings of
/// [`read_text`](crate::read_text). They are bytes, as a kill may cut one within a character.
#[derive(Debug)]
pub struct Lines {
    path: PathBuf,
    /// Gone after an error that leaves no way to find the next line.
    file: Option<BufReader<DecodeReaderBytes<File, Vec<u8>>>>,
    line: Vec<u8>,
    number: u64,
}

impl Lines {
    /// Opens a file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = Some(BufReader::new(decode(File::open(path).map_err(in_file(path))?)));
        Ok(Self { path: path.into(), file, line: Vec::new(), number: 0 })
    }

    /// The next line's number, counted from 1, and its bytes without the white space around them.
    pub fn next_line(&mut self) -> Result<Option<(u64, &[u8])>> {
        while let Some(file) = &mut self.file {
            self.line.clear();
            self.number += 1;
            let read = file.take(MAX_LINE as u64 + 1).read_until(b'\n', &mut self.line);
            match read.map_err(Error::from).and_then(|n| check_length(n.saturating_sub(1))) {
                Ok(()) if self.line.is_empty() => self.file = None,
                Ok(()) if self.line.trim_ascii().is_empty() => {}
                Ok(()) => return Ok(Some((self.number, self.line.trim_ascii()))),
                Err(error) => {
                    self.file = None;
                    return Err(self.locate(error));
                }
            }
        }
        Ok(None)
    }

    /// Names the line that was read last.
    pub(crate) fn locate(&self, error: Error) -> Error {
        error.at(format_args!("{}, line {}", self.path.display(), self.number))
    }
}

pub(crate) fn check_length(length: usize) -> Result<()> {
    if length >= MAX_LINE {
        return Err(Error::new(ErrorKind::TooLarge, "a line must be shorter than 256 MiB"));
    }
    Ok(())
}
