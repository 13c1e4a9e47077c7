//! Files with one JSON value on each line.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::marker::PhantomData;
use std::path::PathBuf;

use agentbus_llm::__private::LineFile;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, InFile, Result};

const LONGEST_LINE: usize = 256 << 20;

/// Appends JSON values to a file, one on each line of at most 256 MiB.
///
/// Threads may share it, and their lines never interleave. Nothing is buffered: each call is one
/// write to the end of the file. It holds the file open until it is dropped.
///
/// ```
/// # use agentbus_sim::__private::JsonLines;
/// # let folder = tempfile::tempdir()?;
/// let path = folder.path().join("log.jsonl");
/// JsonLines::open(&path)?.append_all([1, 2, 3])?;
/// let numbers: Vec<u32> = JsonLines::read(&path)?.collect::<Result<_, _>>()?;
/// assert_eq!(numbers, [1, 2, 3]);
/// # Ok::<(), agentbus_sim::Error>(())
/// ```
#[derive(Debug)]
pub struct JsonLines {
    path: PathBuf,
    file: LineFile,
}

impl JsonLines {
    /// Opens a file for appending, and creates it if need be. If its last line was cut short, the
    /// next value starts a new one.
    pub fn open(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        Ok(Self { file: LineFile::open(&path).in_file(&path)?, path })
    }

    /// Adds one line.
    pub fn append(&self, value: impl Serialize) -> Result<()> {
        self.append_all([value])
    }

    /// Adds a line for each value, with no other thread's in between. If a value cannot be
    /// serialized, none is written.
    pub fn append_all(&self, values: impl IntoIterator<Item: Serialize>) -> Result<()> {
        let mut lines = Vec::new();
        for value in values {
            Self::encode(&value, &mut lines).in_file(&self.path)?;
        }
        self.append_encoded(&lines)
    }

    /// Waits until what has been written is on disk.
    pub fn sync(&self) -> Result<()> {
        self.file.sync().in_file(&self.path)
    }

    /// Reads a file's values one by one, and skips blank lines and a byte-order mark. A line that
    /// is no `T` gives an error with its number, and reading can go on after it.
    pub fn read<T: DeserializeOwned>(path: impl Into<PathBuf>) -> Result<JsonLinesReader<T>> {
        let path = path.into();
        let file = Some(BufReader::new(File::open(&path).in_file(&path)?));
        Ok(JsonLinesReader { path, file, line: Vec::new(), number: 0, values: PhantomData })
    }

    /// Adds a value's line to `lines`, or nothing if it fails.
    pub(crate) fn encode(value: &impl Serialize, lines: &mut Vec<u8>) -> Result<()> {
        agentbus::__private::check_finite(value)
            .map_err(|cause| Error::invalid(cause.to_string()))?;
        let start = lines.len();
        let written = serde_json::to_writer(&mut *lines, value).map_err(Error::from);
        let fitted = written.and_then(|()| check_length(lines.len() - start));
        fitted.map(|()| lines.push(b'\n')).inspect_err(|_| lines.truncate(start))
    }

    pub(crate) fn append_encoded(&self, lines: &[u8]) -> Result<()> {
        self.file.append(lines).in_file(&self.path)
    }
}

fn check_length(length: usize) -> Result<()> {
    match length < LONGEST_LINE {
        true => Ok(()),
        false => Err(Error::limit("a line must be shorter than 256 MiB")),
    }
}

/// The values in a file, from [`JsonLines::read`].
#[derive(Debug)]
pub struct JsonLinesReader<T> {
    path: PathBuf,
    /// Gone after an error that leaves no way to find the next line.
    file: Option<BufReader<File>>,
    line: Vec<u8>,
    number: u64,
    values: PhantomData<fn() -> T>,
}

impl<T> JsonLinesReader<T> {
    /// Goes on with the next lines as another type.
    pub(crate) fn of<U>(self) -> JsonLinesReader<U> {
        let Self { path, file, line, number, .. } = self;
        JsonLinesReader { path, file, line, number, values: PhantomData }
    }
}

impl<T: DeserializeOwned> Iterator for JsonLinesReader<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        let value = loop {
            self.line.clear();
            self.number += 1;
            let mut file = self.file.as_mut()?.take(LONGEST_LINE as u64 + 1);
            let read = file.read_until(b'\n', &mut self.line).map_err(Error::from);
            if let Err(error) = read.and_then(|length| check_length(length.saturating_sub(1))) {
                self.file = None;
                break Err(error);
            }
            let line = self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line);
            match line.trim_ascii() {
                [] if self.line.is_empty() => return None,
                [] => {}
                line => break serde_json::from_slice(line).map_err(Error::from),
            }
        };
        let place = format_args!("{}, line {}", self.path.display(), self.number);
        Some(value.map_err(|error| error.at(place)))
    }
}
