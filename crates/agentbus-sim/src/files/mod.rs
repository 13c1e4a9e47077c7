//! Ways to read and write files that survive a kill and a text editor, for a run's own inputs and
//! results.
//!
//! These calls block, as those of [`std::fs`] do.

pub(crate) mod atomic;
pub(crate) mod json_lines;
pub(crate) mod text;

pub use atomic::write_atomically;
pub use text::read_text;
