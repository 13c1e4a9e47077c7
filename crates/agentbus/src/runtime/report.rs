//! What closing a runtime has left undone.

use super::status::BusyAgent;
use crate::error::Error;

/// What a [`shutdown`](crate::Runtime::shutdown) left undone.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ShutdownReport {
    /// The agents that still had work at the deadline.
    pub unfinished: Vec<BusyAgent>,
    /// Messages and one-shot timers that never reached a handler. Each failed to its caller or is a
    /// dead letter.
    pub undelivered: u64,
    /// The failures not yet collected, with those of close hooks and of handlers cut short.
    pub failures: Option<Error>,
}

impl ShutdownReport {
    /// Whether everything was handled, and nothing failed.
    pub fn is_clean(&self) -> bool {
        self.unfinished.is_empty() && self.undelivered == 0 && self.failures.is_none()
    }
}
