//! Appends lines to a file.

pub(crate) use agentbus_files::LineFile;
