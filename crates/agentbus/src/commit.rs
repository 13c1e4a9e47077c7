//! Tells a sender that its message has been stored.

use std::sync::Arc;

use tokio::sync::SetOnce;

use crate::error::{Error, Result};

/// Says whether something was stored, once that is known.
#[derive(Clone, Default)]
pub(crate) struct CommitFuture(Arc<SetOnce<Result<()>>>);

/// The other end of a [`CommitFuture`]. Dropping it fails those who wait.
#[derive(Default)]
pub(crate) struct CommitSender(CommitFuture);

impl CommitFuture {
    pub(crate) async fn wait(&self) -> Result<()> {
        self.0.wait().await.clone()
    }

    pub(crate) fn sender(&self) -> CommitSender {
        CommitSender(self.clone())
    }
}

impl CommitSender {
    pub(crate) fn future(&self) -> CommitFuture {
        self.0.clone()
    }

    pub(crate) fn send(self, result: Result<()>) {
        let _ = self.0.0.set(result);
    }
}

impl Drop for CommitSender {
    fn drop(&mut self) {
        if !self.0.0.initialized() {
            let _ = self.0.0.set(Err(Error::closed().in_doubt()));
        }
    }
}
