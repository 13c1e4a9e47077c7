//! How a tool fails.

use std::fmt;

use agentbus::BoxError;

use crate::error::{Error, ErrorKind};

/// A tool's failure. Any error or text converts into a recoverable one, which goes back to the
/// model, so `?` works in a tool. That conversion is why it cannot be a [`std::error::Error`] itself.
pub struct ToolError {
    cause: BoxError,
    is_fatal: bool,
}

impl ToolError {
    /// A failure that goes back to the model, as `?` gives.
    pub fn new(cause: impl Into<BoxError>) -> Self {
        Self { cause: cause.into(), is_fatal: false }
    }

    /// A failure that ends the tool loop with an error, once the tools under way have finished. No
    /// other begins, and the model is not asked again.
    pub fn fatal(cause: impl Into<BoxError>) -> Self {
        Self { cause: cause.into(), is_fatal: true }
    }

    /// Whether it ends the tool loop.
    pub fn is_fatal(&self) -> bool {
        self.is_fatal
    }

    /// The text of a recoverable failure, or else the error that ends the loop.
    pub(super) fn recover(self, tool: &str) -> Result<String, Error> {
        if !self.is_fatal {
            return Ok(self.to_string());
        }
        let text = format!("the tool `{tool}` failed: {self}");
        Err(Error::new(ErrorKind::Tool, text).with_source(self.cause))
    }
}

impl<E: Into<BoxError>> From<E> for ToolError {
    fn from(cause: E) -> Self {
        Self::new(cause)
    }
}

impl fmt::Display for ToolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl fmt::Debug for ToolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {self}", if self.is_fatal { "Fatal" } else { "Recoverable" })
    }
}
