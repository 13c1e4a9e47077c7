//! How a tool fails.

use std::fmt;

use agentbus::BoxError;

use crate::error::{Error, ErrorKind};

/// A tool's failure. Any error or text converts into a recoverable one, which goes back to the
/// model, so `?` works in a tool. That conversion is why it cannot be a [`std::error::Error`] itself.
///
/// In a durable agent, a [transient](agentbus::Error::is_transient) error does not go to the model. The tool is called
/// again later, with the same key.
pub struct ToolError {
    cause: BoxError,
    severity: Severity,
}

#[derive(PartialEq)]
enum Severity {
    Recoverable,
    Fatal,
    /// No failure: what has this id will settle the call later.
    Pending(String),
}

impl ToolError {
    /// A failure that goes back to the model, as `?` gives.
    pub fn new(cause: impl Into<BoxError>) -> Self {
        Self { cause: cause.into(), severity: Severity::Recoverable }
    }

    /// A failure that ends the tool loop with an error, once the tools under way have finished. No
    /// other begins, and the model is not asked again.
    pub fn fatal(cause: impl Into<BoxError>) -> Self {
        Self { cause: cause.into(), severity: Severity::Fatal }
    }

    /// Whether it ends the tool loop.
    pub fn is_fatal(&self) -> bool {
        self.severity == Severity::Fatal
    }

    pub(crate) fn pending(id: &str) -> Self {
        Self {
            cause: "the call waits for approval".into(),
            severity: Severity::Pending(id.to_owned()),
        }
    }

    pub(super) fn pending_id(&self) -> Option<&str> {
        if let Severity::Pending(id) = &self.severity { Some(id) } else { None }
    }

    /// Makes it fatal if its cause is transient, so that a durable handler fails with that cause and runs again.
    pub(super) fn fatal_if_transient(self) -> Self {
        let cause: &(dyn std::error::Error + 'static) = &*self.cause;
        let mut chain = std::iter::successors(Some(cause), |&link| link.source());
        let found = chain.find_map(|link| link.downcast_ref::<agentbus::Error>());
        if found.is_some_and(agentbus::Error::is_transient) {
            Self::fatal(self.cause)
        } else {
            self
        }
    }

    /// The text of a recoverable failure, or else the error that ends the loop.
    pub(crate) fn recover(self, tool: &str) -> Result<String, Error> {
        if !self.is_fatal() {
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
        write!(f, "{}: {self}", if self.is_fatal() { "Fatal" } else { "Recoverable" })
    }
}
