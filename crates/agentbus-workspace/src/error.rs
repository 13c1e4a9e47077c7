//! Shorthands for making the errors of `agentbus-sim`.

use std::path::Path;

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

/// Names the file that an error is about.
pub(crate) trait About<T> {
    fn about(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<Error>> About<T> for Result<T, E> {
    fn about(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|error| error.into().at(path.as_ref().display()))
    }
}
