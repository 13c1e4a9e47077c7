//! The one error type.

use std::error::Error as StdError;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use agentbus::BoxError;

/// A result whose error is, by default, this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for matching on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting, a value or the contents of a file cannot be used.
    Invalid,
    /// There is no such agent, key, table, model or service.
    NotFound,
    /// The output folder holds files, or another run is using it.
    Occupied,
    /// One of the stated limits was passed.
    LimitExceeded,
    /// A file could not be read or written.
    Io,
    /// A model or an embedder failed.
    Model,
    /// A turn ran past its deadline.
    Timeout,
    /// An agent's code panicked.
    Panicked,
    /// An earlier step was dropped or failed midway, so the simulation cannot go on.
    Interrupted,
    /// The runtime failed.
    Runtime,
    /// Made by [`Error::other`].
    Other,
}

/// An error from a simulation or from an agent. Its text names the cause. It converts into
/// [`agentbus::Error`] with `?`.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    text: String,
    source: Option<Arc<dyn StdError + Send + Sync>>,
}

impl Error {
    /// Wraps any error or text, for an agent or a block to return.
    pub fn other(error: impl Into<BoxError>) -> Self {
        match error.into().downcast::<Self>() {
            Ok(ours) => *ours,
            Err(error) => Self::from_source(ErrorKind::Other, error),
        }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// An error of this kind, with this text, for an agent, a block or a module to return.
    ///
    /// ```
    /// # use agentbus_sim::{Error, ErrorKind};
    /// let error = Error::new(ErrorKind::NotFound, "there is no such well");
    /// assert_eq!(error.kind(), ErrorKind::NotFound);
    /// assert_eq!(error.to_string(), "there is no such well");
    /// ```
    #[cold]
    pub fn new(kind: ErrorKind, text: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, text: text.into(), source: None }))
    }

    pub(crate) fn invalid(text: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, text)
    }

    pub(crate) fn not_found(text: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, text)
    }

    pub(crate) fn limit(text: impl Into<String>) -> Self {
        Self::new(ErrorKind::LimitExceeded, text)
    }

    pub(crate) fn from_source(kind: ErrorKind, source: impl Into<BoxError>) -> Self {
        let source = source.into();
        Self(Box::new(Details { kind, text: source.to_string(), source: Some(source.into()) }))
    }

    /// Puts `place` in front of the text, to say where it happened.
    #[must_use]
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.0.text = format!("{place}: {}", self.0.text);
        self
    }
}

/// Names the file that an error is about.
pub trait InFile<T> {
    /// Puts the path in front of the error's text.
    fn in_file(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<Error>> InFile<T> for Result<T, E> {
    fn in_file(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|error| error.into().at(path.as_ref().display()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

/// Readable, as this is what `main` prints when it returns the error.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::from_source(ErrorKind::Io, error)
    }
}

impl From<agentbus_files::Error> for Error {
    fn from(error: agentbus_files::Error) -> Self {
        let kind = match error.kind() {
            agentbus_files::ErrorKind::Invalid => ErrorKind::Invalid,
            agentbus_files::ErrorKind::TooLarge => ErrorKind::LimitExceeded,
            _ => ErrorKind::Io,
        };
        Self::from_source(kind, error)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::from_source(if error.is_io() { ErrorKind::Io } else { ErrorKind::Invalid }, error)
    }
}

impl From<Error> for agentbus::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

impl From<agentbus::Error> for Error {
    fn from(error: agentbus::Error) -> Self {
        Self::from_source(ErrorKind::Runtime, error)
    }
}

impl From<agentbus_llm::Error> for Error {
    fn from(error: agentbus_llm::Error) -> Self {
        Self::from_source(ErrorKind::Model, error)
    }
}

impl From<BoxError> for Error {
    fn from(error: BoxError) -> Self {
        Self::other(error)
    }
}
