//! Ways to read and write files that survive a kill and a text editor, for a run's own inputs and
//! results. The crate `agentbus-files` has more.
//!
//! These calls block, as those of [`std::fs`] do.

use std::path::Path;

pub use crate::error::InFile;
use crate::error::Result;
pub use crate::unique_keys::check_unique_keys;

/// Reads a file of at most `limit` bytes as UTF-8, or as UTF-16 if its byte-order mark says so.
/// The mark is left out. For bytes that are no such text, the error names the line.
pub fn read_text(path: impl AsRef<Path>, limit: u64) -> Result<String> {
    Ok(agentbus_files::read_text(path, limit)?)
}

/// Writes a file so that a reader, also after a crash, finds either the old contents or the new.
/// A kill can leave a temporary file beside it, whose name starts with `.tmp`.
pub fn write_atomically(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
    Ok(agentbus_files::write_atomically(path, contents)?)
}
