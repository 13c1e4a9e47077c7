//! Shorthands for making the errors of `agentbus-sim`.

pub(crate) use agentbus_sim::files::InFile;
pub use agentbus_sim::{Error, ErrorKind, Result};

pub(crate) fn invalid(text: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, text)
}

pub(crate) fn not_found(text: impl Into<String>) -> Error {
    Error::new(ErrorKind::NotFound, text)
}

pub(crate) fn too_much(text: impl Into<String>) -> Error {
    Error::new(ErrorKind::LimitExceeded, text)
}

pub(crate) fn occupied(text: impl Into<String>) -> Error {
    Error::new(ErrorKind::Occupied, text)
}
