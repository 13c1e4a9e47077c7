//! The crate's error type.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use agentbus::BoxError;
use serde::{Deserialize, Serialize};

use crate::usage::Usage;

/// A result whose error is, by default, this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for matching on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A URL, key, schema, file or other setting is unusable.
    Config,
    /// The server could not be reached.
    Connection,
    /// The provider answered with an error.
    Provider,
    /// The reply ended before the server said that it had finished.
    Incomplete,
    /// The reply holds nothing usable, or is too large.
    Malformed,
    /// The model's output failed validation, also after the retries.
    InvalidOutput,
    /// A time limit passed.
    Timeout,
    /// The message or its scope was cancelled.
    Cancelled,
    /// The scope's [`TokenBudget`](crate::TokenBudget) is spent.
    BudgetExceeded,
    /// A tool failed with a fatal error.
    Tool,
    /// A script or a recording has no reply for this request.
    Unexpected,
    /// The runtime failed in another way. The source is its error.
    Runtime,
    /// An image or a file is not valid or too large, or the model's server has refused it.
    Attachment,
    /// A memory or an agent has reached its bound.
    Full,
}

/// An error from a model, a tool or a layer. It converts into [`agentbus::Error`] with `?`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    status: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    retry_after: Option<Duration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    usage: Option<Box<Usage>>,
    /// Present if a client has found that the request was too long: the tokens that fit, or zero.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) context_limit: Option<u64>,
    #[serde(skip)]
    source: Option<Arc<dyn StdError + Send + Sync>>,
}

impl Error {
    /// An error with this text.
    pub fn new(kind: ErrorKind, text: impl Into<String>) -> Self {
        Self {
            kind,
            text: text.into(),
            status: None,
            retry_after: None,
            usage: None,
            context_limit: None,
            source: None,
        }
    }

    /// A provider's refusal, with its HTTP status and its own words.
    pub fn provider(status: u16, text: impl fmt::Display) -> Self {
        let text = format!("the model server answered with status {status}: {text}");
        Self { status: Some(status), ..Self::new(ErrorKind::Provider, text) }
    }

    /// Notes how long the provider asked callers to wait.
    #[must_use]
    pub fn with_retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    /// The error of this type that made a handler fail, if one did in this process.
    pub fn find(error: &agentbus::Error) -> Option<&Self> {
        std::iter::successors(error.source(), |&link| link.source())
            .find_map(|it| it.downcast_ref())
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The HTTP status, if the provider gave one.
    pub fn status(&self) -> Option<u16> {
        self.status
    }

    /// How long the provider asked callers to wait.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// The tokens that the provider says the failed call has used.
    pub fn usage(&self) -> Option<Usage> {
        self.usage.as_deref().copied()
    }

    /// Whether the same request may succeed later: after a lost connection, a cut reply, a timeout,
    /// or status 408, 409, 429 or 5xx other than 501.
    pub fn is_transient(&self) -> bool {
        use ErrorKind::{Connection, Incomplete, Timeout};
        matches!(self.kind, Connection | Incomplete | Timeout)
            || matches!(self.status, Some(408 | 409 | 429 | 500 | 502..=599))
    }

    pub(crate) fn config(text: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, text)
    }

    pub(crate) fn malformed(text: impl Into<String>) -> Self {
        Self::new(ErrorKind::Malformed, text)
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub(crate) fn with_usage(self, usage: Option<Usage>) -> Self {
        Self { usage: usage.map(Box::new), ..self }
    }

    pub(crate) fn with_source(self, source: BoxError) -> Self {
        Self { source: Some(source.into()), ..self }
    }

    pub(crate) fn map_text(self, edit: impl FnOnce(String) -> String) -> Self {
        Self { text: edit(self.text), ..self }
    }
}

/// An error's text, followed by that of each cause that adds something.
pub(crate) fn with_causes(error: &dyn StdError) -> String {
    let causes = std::iter::successors(error.source(), |&link| link.source());
    causes.map(ToString::to_string).fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Readable, as this is what `main` prints when it returns the error.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

impl From<Error> for agentbus::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

impl From<agentbus::Error> for Error {
    fn from(error: agentbus::Error) -> Self {
        if let Some(ours) = Self::find(&error) {
            return ours.clone();
        }
        let kind = match error.kind() {
            agentbus::ErrorKind::Cancelled => ErrorKind::Cancelled,
            agentbus::ErrorKind::Timeout => ErrorKind::Timeout,
            _ => ErrorKind::Runtime,
        };
        Self::new(kind, error.to_string()).with_source(error.into())
    }
}
