//! Closing, with or without draining first.

use std::time::Duration;

use super::runtime::Runtime;
use crate::error::Result;
use crate::runtime::{ShutdownReport, close};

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
        close::close(&self.core).await
    }

    /// Refuses new outside messages, lets all accepted work go on for up to `timeout`, and then
    /// does as [`close`](Self::close). Close hooks get the grace period on top. When it returns, no
    /// task of the runtime is left.
    ///
    /// Periodic timers end at once, as do one-shot timers that are due after the deadline. It fails
    /// only if a handler calls it. If the runtime is already closing, it waits for that and gives
    /// the same report. Dropping the future ends the runtime at once.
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
        Ok(close::shut_down(&self.core, Some(timeout)).await)
    }
}
