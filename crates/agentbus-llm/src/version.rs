//! The version of a stored format.

pub(crate) use agentbus_files::Version;
