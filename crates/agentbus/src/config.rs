//! Settings and their defaults.

use std::time::Duration;

use serde_json::Value;

use crate::error::BoxError;
use crate::failures::FailurePolicy;
use crate::intervention::Intervention;
use crate::recorder::Recorder;
use crate::retry::{RetryPolicy, backoff};
use crate::store::Store;

/// A runtime's settings.
pub(crate) struct Config {
    pub(crate) workers: Option<usize>,
    pub(crate) mailbox_capacity: usize,
    pub(crate) overload_limit: usize,
    pub(crate) task_limit: usize,
    pub(crate) dead_letter_capacity: usize,
    pub(crate) grace_period: Duration,
    pub(crate) on_failure: FailurePolicy,
    pub(crate) interventions: Vec<Box<dyn Intervention>>,
    pub(crate) store: Option<Box<dyn Store>>,
    pub(crate) remote_timeout: Duration,
    pub(crate) idempotency_window: Duration,
    pub(crate) stored_dead_letter_limit: usize,
    pub(crate) store_identity: Option<String>,
    pub(crate) recorder: Option<Recorder>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            workers: None,
            mailbox_capacity: 1024,
            overload_limit: 100_000,
            task_limit: 10_000_000,
            dead_letter_capacity: 1024,
            grace_period: Duration::from_secs(5),
            on_failure: FailurePolicy::default(),
            interventions: Vec::new(),
            store: None,
            remote_timeout: Duration::from_secs(300),
            idempotency_window: Duration::from_secs(3600),
            stored_dead_letter_limit: usize::MAX,
            store_identity: None,
            recorder: None,
        }
    }
}

/// An agent type's settings.
pub(crate) struct TypeConfig {
    pub(crate) handler_timeout: Option<Duration>,
    pub(crate) restart: RestartPolicy,
    pub(crate) mailbox_capacity: Option<usize>,
    pub(crate) max_concurrent: usize,
    pub(crate) releasable: bool,
    pub(crate) release_after: Option<Duration>,
    pub(crate) max_resident: Option<usize>,
    pub(crate) persistence: Persistence,
    pub(crate) max_tries: u32,
    pub(crate) retry: RetryPolicy,
    pub(crate) state_version: u32,
    pub(crate) migration: Option<Migration>,
}

/// What the store keeps for a type.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Persistence {
    None,
    State,
    Durable,
}

pub(crate) type Migration = Box<dyn Fn(u32, Value) -> Result<Value, BoxError> + Send + Sync>;

impl Default for TypeConfig {
    fn default() -> Self {
        Self {
            handler_timeout: None,
            restart: RestartPolicy::default(),
            mailbox_capacity: None,
            max_concurrent: 1024,
            releasable: false,
            release_after: None,
            max_resident: None,
            persistence: Persistence::None,
            max_tries: 5,
            retry: RetryPolicy::new(1),
            state_version: 1,
            migration: None,
        }
    }
}

/// How an agent is rebuilt after its handler panics or times out.
///
/// By default it is rebuilt 10 times within 60 seconds, after a wait that starts at 10 ms and
/// doubles up to 1 second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RestartPolicy {
    pub(crate) restarts: u32,
    pub(crate) window: Duration,
    first_wait: Duration,
    longest_wait: Duration,
}

impl Default for RestartPolicy {
    fn default() -> Self {
        Self::new(10, Duration::from_secs(60))
    }
}

impl RestartPolicy {
    /// Allows `restarts` within the `window` that opens with a first crash. After one crash more,
    /// the agent's messages fail with [`AgentStopped`](crate::ErrorKind::AgentStopped) until the
    /// window ends.
    pub const fn new(restarts: u32, window: Duration) -> Self {
        let (first_wait, longest_wait) = (Duration::from_millis(10), Duration::from_secs(1));
        Self { restarts, window, first_wait, longest_wait }
    }

    /// Waits `first` before the first restart, and twice as long each time, up to `longest`.
    #[must_use]
    pub const fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { first_wait: first, longest_wait: longest, ..self }
    }

    pub(crate) fn wait_after(&self, crashes: u32) -> Duration {
        backoff(self.first_wait, self.longest_wait, crashes)
    }
}
