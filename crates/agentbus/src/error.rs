//! The one error type.

use std::any::Any;
use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::id::AgentId;

/// A result whose error is, by default, an agentbus [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error, boxed.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// What went wrong, for matching on.
// Stores hold the variants' names and users' bincode their numbers, so a new one goes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An agent id, topic id, type name, message id or subscription id is malformed.
    InvalidId,
    /// An option is out of range, or does not suit the agent type.
    InvalidOption,
    /// The agent type, or a message's wire name, is taken.
    DuplicateType,
    /// A ready-made instance with this id is already live.
    DuplicateInstance,
    /// The subscription, or its id, already exists.
    DuplicateSubscription,
    /// No subscription has this id.
    UnknownSubscription,
    /// The agent type is not registered.
    UnknownType,
    /// The type has only ready-made instances and none with this key, or the agent is on another worker.
    UnknownInstance,
    /// An agent, message or reply is not of the Rust type that was asked for.
    WrongType,
    /// No handler accepts this direct message.
    Unhandled,
    /// The factory failed or panicked.
    FactoryFailed,
    /// A handler, a hook of the agent, or spawned work returned an error.
    HandlerFailed,
    /// A handler, predicate, hook, custom subscription or spawned work panicked.
    Panicked,
    /// The agent used up its restart budget, or crashed and has no factory.
    AgentStopped,
    /// The agent cannot be released, as work that it spawned is under way.
    Busy,
    /// An intervention failed or panicked.
    InterventionFailed,
    /// An intervention dropped the message or its reply, or a deferred reply was dropped.
    Dropped,
    /// The token or the scope was cancelled.
    Cancelled,
    /// A timeout or deadline passed.
    Timeout,
    /// The request would have completed a cycle of handlers that wait for each other.
    Deadlock,
    /// A queue is full.
    Overloaded,
    /// The scope reached its message limit, or scopes are nested more than 64 deep.
    LimitExceeded,
    /// The runtime is already running.
    AlreadyStarted,
    /// The runtime is not running.
    NotStarted,
    /// The runtime is closed or shutting down.
    Closed,
    /// State or a snapshot could not be saved, loaded or migrated.
    State,
    /// The store could not be opened, read or written.
    Store,
    /// A message id came again with another message or identity, a durable handler that ran again did
    /// not do as before, or its request would overtake a message that it has yet to commit.
    Conflict,
    /// No stored dead letter has this number.
    UnknownDeadLetter,
    /// Other workers could not be reached.
    Transport,
    /// The worker that had the message is gone, or the message or its reply was lost on the way.
    WorkerLost,
    /// A message could not be encoded or decoded.
    Codec,
    /// Made by [`Error::other`]. It becomes `HandlerFailed` when a handler returns it.
    Other,
}

/// An error from the runtime or from an agent.
///
/// Its text names the cause, [`kind`](Self::kind) is for matching, and
/// [`source`](StdError::source) leads to the error that user code returned. Cloning is cheap.
///
/// ```
/// # use agentbus::prelude::*;
/// # #[derive(Message)]
/// # struct Ping;
/// # #[tokio::main] async fn main() -> Result<()> {
/// # let runtime = Runtime::single_threaded();
/// # runtime.start().await?;
/// let error = runtime.send(Ping, "checkr/a").await.unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::UnknownType);
/// assert!(!error.may_have_run());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    text: String,
    agent: Option<AgentId>,
    may_have_run: bool,
    is_final: bool,
    /// It says that this runtime's own store or transport has failed.
    is_outage: bool,
    source: Option<Source>,
    failures: Vec<Error>,
    failure_count: u64,
}

type Source = Arc<dyn StdError + Send + Sync>;

impl Error {
    /// Wraps any error or text, for a handler that returns [`Result`]. If there is an agentbus error
    /// within it, that one's kind is kept.
    #[cold]
    pub fn other(error: impl Into<BoxError> + 'static) -> Self {
        // Boxing an `anyhow::Error` hides the type of the error inside, so look first.
        let hidden = (&error as &dyn Any)
            .downcast_ref::<anyhow::Error>()
            .and_then(|error| error.chain().find_map(|link| link.downcast_ref::<Self>()).cloned());
        let error = match error.into().downcast::<Self>() {
            Ok(ours) => return *ours,
            Err(error) => error,
        };
        let mut chain = std::iter::successors(error.source(), |&link| link.source());
        let inner = hidden.or_else(|| chain.find_map(|link| link.downcast_ref().cloned()));
        let Some(inner) = inner else {
            return Self::new(ErrorKind::Other, error.to_string()).with_source(error);
        };
        let mut text = error.to_string();
        if !text.contains(&inner.0.text) {
            text = format!("{text}: {inner}");
        }
        inner.with_source(error).edit(|details| details.text = text)
    }

    /// What went wrong. The kind is kept as an error passes up through handlers.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The agent at which the error arose, if there is one.
    pub fn agent(&self) -> Option<&AgentId> {
        self.0.agent.as_ref()
    }

    /// Whether the recipient's handler ran, or may yet run. If not, sending again is safe.
    pub fn may_have_run(&self) -> bool {
        self.0.may_have_run
    }

    /// The first 16 failures, if this error reports those of told or published messages.
    pub fn failures(&self) -> &[Error] {
        &self.0.failures
    }

    /// How many failures this error reports, including those beyond [`failures`](Self::failures).
    pub fn failure_count(&self) -> u64 {
        self.0.failure_count
    }

    /// An error of any kind, as a store or a transport gives. Handlers mostly want
    /// [`other`](Self::other).
    #[cold]
    pub fn new(kind: ErrorKind, text: impl Into<String>) -> Self {
        Self(Arc::new(Details {
            kind,
            text: text.into(),
            agent: None,
            may_have_run: false,
            is_final: false,
            is_outage: false,
            source: None,
            failures: Vec::new(),
            failure_count: 0,
        }))
    }

    /// An error whose text is `context`, followed by that of its source.
    #[cold]
    pub(crate) fn caused(
        kind: ErrorKind,
        context: impl fmt::Display,
        source: impl Into<BoxError>,
    ) -> Self {
        let source = source.into();
        Self::new(kind, format!("{context}: {source}")).with_source(source)
    }

    #[cold]
    pub(crate) fn by_operator() -> Self {
        Self::new(ErrorKind::Cancelled, "an operator has cancelled it")
    }

    pub(crate) fn erased(agent: &AgentId) -> Self {
        Self::new(ErrorKind::Dropped, format!("agent `{agent}` has been erased")).at(agent)
    }

    #[cold]
    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the runtime is closed")
    }

    /// Marks an error as the outcome of `agent`'s own code, which was `doing` something.
    #[cold]
    pub(crate) fn raised_by(self, agent: &AgentId, doing: impl fmt::Display) -> Self {
        self.in_doubt().edit(|details| {
            if details.kind == ErrorKind::Other {
                details.kind = ErrorKind::HandlerFailed;
            }
            if details.agent.is_none() {
                details.text = format!("agent `{agent}` failed in {doing}: {}", details.text);
                details.agent = Some(agent.clone());
            }
        })
    }

    /// One error that stands for `count` failures, of which `first` are known.
    pub(crate) fn summary(first: Vec<Self>, count: u64) -> Option<Self> {
        Some(first.first()?.clone().edit(|details| {
            if count > 1 {
                details.text = format!("{} (the first of {count} failures)", details.text);
            }
            details.failures = first;
            details.failure_count = count;
        }))
    }

    pub(crate) fn with_failures_of(self, summary: &Self) -> Self {
        self.edit(|details| {
            details.failures.clone_from(&summary.0.failures);
            details.failure_count = summary.0.failure_count;
        })
    }

    /// Says whose reply a caller gave up on.
    pub(crate) fn while_waiting_for(self, agent: &AgentId) -> Self {
        self.edit(|details| {
            details.text = format!("no reply from `{agent}`: {}", details.text);
            details.agent.get_or_insert_with(|| agent.clone());
        })
    }

    pub(crate) fn at(self, agent: &AgentId) -> Self {
        self.edit(|details| details.agent = Some(agent.clone()))
    }

    /// Makes [`may_have_run`](Self::may_have_run) hold.
    #[must_use]
    pub fn in_doubt(self) -> Self {
        self.edit(|details| details.may_have_run = true)
    }

    /// Says that trying again cannot help, so that no [`RetryPolicy`](crate::RetryPolicy) does.
    #[must_use]
    pub fn into_final(self) -> Self {
        self.edit(|details| details.is_final = true)
    }

    /// Whether it has been made [final](Self::into_final).
    pub fn is_final(&self) -> bool {
        self.0.is_final
    }

    /// Whether it is about the way to an agent and not about the message: a store or another worker is down, a
    /// runtime is closing, or a mailbox is full.
    ///
    /// A [durable](crate::Registration::durable) handler that returns such an error keeps its message, and runs again
    /// later. So a handler that turns errors into replies should pass these on.
    pub fn is_transient(&self) -> bool {
        use ErrorKind::{Closed, Overloaded, Store, Transport, WorkerLost};
        let is_on_the_way = match self.kind() {
            Closed | Store | Transport | WorkerLost => true,
            // Without an agent, it is the handler's own outbox that is full.
            Overloaded => self.agent().is_some(),
            _ => false,
        };
        is_on_the_way && (!self.is_final() || self.is_outage())
    }

    /// Marks a failure of this runtime's own store or transport.
    pub(crate) fn into_outage(self) -> Self {
        self.edit(|details| details.is_outage = true)
    }

    pub(crate) fn is_outage(&self) -> bool {
        let chain = std::iter::successors(Some(self as &dyn StdError), |&link| link.source());
        chain.filter_map(|link| link.downcast_ref::<Self>()).any(|error| error.0.is_outage)
    }

    /// Sets its [`source`](StdError::source), and leaves its text as it is.
    #[must_use]
    pub fn with_source(self, source: impl Into<BoxError>) -> Self {
        self.edit(|details| details.source = Some(source.into().into()))
    }

    fn edit(mut self, edit: impl FnOnce(&mut Details)) -> Self {
        edit(Arc::make_mut(&mut self.0));
        self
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
        write!(f, "{:?}: {self}", self.kind())?;
        std::iter::successors(self.source(), |&link| link.source())
            .map(ToString::to_string)
            .filter(|cause| !self.0.text.contains(cause))
            .try_for_each(|cause| write!(f, "\n  caused by: {cause}"))
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

/// Lets `?` pass these on. It cannot do so for every error, as `Error` is one itself.
macro_rules! from_other {
    ($($error:ty),* $(,)?) => {$(
        impl From<$error> for Error {
            fn from(error: $error) -> Self {
                Self::other(error)
            }
        }
    )*};
}

from_other!(
    BoxError,
    anyhow::Error,
    serde_json::Error,
    std::char::ParseCharError,
    std::env::VarError,
    std::fmt::Error,
    std::io::Error,
    std::net::AddrParseError,
    std::num::ParseFloatError,
    std::num::ParseIntError,
    std::num::TryFromIntError,
    std::str::ParseBoolError,
    std::str::Utf8Error,
    std::string::FromUtf8Error,
    std::time::SystemTimeError,
    tokio::task::JoinError,
    tokio::time::error::Elapsed,
);
