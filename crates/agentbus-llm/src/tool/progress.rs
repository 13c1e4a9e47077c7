//! What the calls of one tool loop have come to.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::attached::Attached;
use crate::chat::ToolCall;
use crate::error::{Error, Result};

/// It outlasts the loop, so it can be read however that has ended.
#[derive(Default)]
pub(crate) struct Progress {
    has_run_tool: AtomicBool,
    /// The error that ends the loop, once the tools under way have finished.
    failure: watch::Sender<Option<Error>>,
    pending: Mutex<Vec<Pending>>,
    /// What the next calls can pass on.
    pub(crate) attached: Mutex<Attached>,
}

/// A call that a later message will settle. This is part of agents' states.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pending {
    /// That of its approval, or else of its question to another agent, whose turn is suspended.
    pub(crate) id: String,
    pub(crate) is_approval: bool,
    pub(crate) turn: usize,
    pub(crate) call: ToolCall,
    /// The call as a person has edited it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) edited: Option<ToolCall>,
    /// The places of the people who have approved it, and last that of the one who is asked.
    #[serde(default)]
    pub(crate) granted: Vec<usize>,
}

impl Progress {
    pub(super) fn add_pending(&self, pending: Pending) {
        self.pending.lock().push(pending);
    }

    pub(super) fn has_pending(&self) -> bool {
        !self.pending.lock().is_empty()
    }

    pub(crate) fn take_pending(&self) -> Vec<Pending> {
        std::mem::take(&mut self.pending.lock())
    }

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
