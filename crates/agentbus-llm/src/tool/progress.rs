//! What the calls of one tool loop have come to.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::sync::watch;

use crate::error::{Error, Result};

/// It outlasts the loop, so it can be read however that has ended.
#[derive(Default)]
pub(crate) struct Progress {
    has_run_tool: AtomicBool,
    /// The error that ends the loop, once the tools under way have finished.
    failure: watch::Sender<Option<Error>>,
}

impl Progress {
    /// Whether any tool may have run.
    pub(crate) fn has_run_tool(&self) -> bool {
        self.has_run_tool.load(Relaxed)
    }

    pub(super) fn note_tool(&self) {
        self.has_run_tool.store(true, Relaxed);
    }

    /// Only the first failure counts.
    pub(super) fn fail(&self, error: Error) {
        self.failure.send_modify(|failure| {
            failure.get_or_insert(error);
        });
    }

    pub(super) fn check(&self) -> Result<()> {
        self.failure.borrow().clone().map_or(Ok(()), Err)
    }

    /// Awaits `work`, or drops it once the loop has failed.
    pub(super) async fn unless_failed<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let (mut news, mut work) = (self.failure.subscribe(), std::pin::pin!(work));
        loop {
            self.check()?;
            tokio::select! {
                biased;
                _ = news.changed() => {}
                output = &mut work => return Ok(output),
            }
        }
    }
}
