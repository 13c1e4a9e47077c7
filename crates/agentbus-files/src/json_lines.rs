//! Reads files with one JSON value on each line.

use std::path::Path;

use serde::de::DeserializeOwned;

use crate::error::Result;
use crate::lines::Lines;

/// The values on a file's [`Lines`]. A line that cannot be read gives an error with its number, and
/// reading can go on after it.
///
/// ```
/// # use agentbus_files::{JsonLines, LineFile};
/// # let folder = tempfile::tempdir()?;
/// let path = folder.path().join("log.jsonl");
/// LineFile::open(&path)?.append_json([1, 2, 3])?;
/// let numbers: Vec<u32> = JsonLines::open(&path)?.values().collect::<Result<_, _>>()?;
/// assert_eq!(numbers, [1, 2, 3]);
/// # Ok::<(), agentbus_files::Error>(())
/// ```
#[derive(Debug)]
pub struct JsonLines(Lines);

impl JsonLines {
    /// Opens a file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Lines::open(path).map(Self)
    }

    /// The next line as a `T`.
    pub fn next_value<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let Some((_, line)) = self.0.next_line()? else { return Ok(None) };
        serde_json::from_slice(line).map(Some).map_err(|error| self.0.locate(error.into()))
    }

    /// Each further line as a `T`.
    pub fn values<T: DeserializeOwned>(mut self) -> impl Iterator<Item = Result<T>> {
        std::iter::from_fn(move || self.next_value().transpose())
    }
}
