//! Closing, with or without draining first.

use std::time::Duration;

use super::runtime::Runtime;
use super::status::{BusyAgent, Status};
use crate::error::{Error, Result};
use crate::sync::Ordering::Relaxed;

/// What a [`shutdown`](Runtime::shutdown) left undone.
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

impl Runtime {
    /// Ends the runtime for good, and returns the failures not yet collected.
    ///
    /// Handlers under way get the [grace period](crate::RuntimeBuilder::grace_period), and are then
    /// dropped. Queued messages fail to their callers or become dead letters. The close hooks
    /// run, except for an agent whose handler was dropped, which is not saved either. Later calls
    /// fail with [`Closed`](crate::ErrorKind::Closed), except that closing again does nothing.
    ///
    /// Dropping the future ends the runtime at once, without the remaining close hooks.
    pub async fn close(&self) -> Result<()> {
        self.check_outside("close")?;
        self.end(None).await.failures.map_or(Ok(()), Err)
    }

    /// Refuses new outside messages, lets all accepted work go on for up to `timeout`, and then
    /// does as [`close`](Self::close). Close hooks get the grace period on top. When it returns, no
    /// task of the runtime is left.
    ///
    /// Periodic timers end at once, as do one-shot timers that are due after the deadline. It fails
    /// only if a handler calls it. If the runtime is already closing, it waits for that and its
    /// report is empty. Dropping the future ends the runtime at once.
    ///
    /// ```
    /// # use agentbus::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<()> {
    /// # let runtime = Runtime::single_threaded();
    /// # runtime.start().await?;
    /// let report = runtime.shutdown(std::time::Duration::from_secs(10)).await?;
    /// assert!(report.is_clean(), "{report:?}");
    /// # Ok(()) }
    /// ```
    pub async fn shutdown(&self, timeout: Duration) -> Result<ShutdownReport> {
        self.check_outside("shutdown")?;
        Ok(self.end(Some(timeout)).await)
    }

    async fn end(&self, drain_within: Option<Duration>) -> ShutdownReport {
        let core = &self.core;
        let Some(closer) = core.begin_closing(drain_within).await else {
            return ShutdownReport::default();
        };
        let unfinished = Status::of(core).busy;
        closer.finish().await;
        let failures = core.ledger.failures.lock().take().err();
        ShutdownReport { unfinished, undelivered: core.ledger.undelivered.load(Relaxed), failures }
    }
}
