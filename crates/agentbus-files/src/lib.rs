//! What the agentbus crates share about files: ways to read and write them that survive a kill and a
//! text editor.
//!
//! | To | See |
//! |---|---|
//! | Read text, with or without a byte-order mark | [`read_text`], [`Lines`] |
//! | Replace a file all at once | [`write_atomically`] |
//! | Keep a log | [`LineFile`], [`JsonLines`], [`LinesBackwards`] |
//! | Keep other processes out | [`Lock`] |
//! | Read JSON that people edit | [`Version`], [`LongIntegers`], [`unknown_key`] |
//!
//! These calls block, as those of [`std::fs`] do.

#![warn(missing_debug_implementations, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod atomic;
mod backwards;
mod error;
mod integers;
mod json_lines;
mod keys;
mod line_file;
mod lines;
mod lock;
mod text;
mod truncate;
mod version;

pub use atomic::{write_atomically, write_atomically_with};
pub use backwards::LinesBackwards;
pub use error::{Error, ErrorKind, Result};
pub use integers::LongIntegers;
pub use json_lines::JsonLines;
pub use keys::{did_you_mean, nearest, unknown_key};
pub use line_file::LineFile;
pub use lines::Lines;
pub use lock::Lock;
pub use text::{read_text, read_text_from};
pub use truncate::truncate;
pub use version::Version;
