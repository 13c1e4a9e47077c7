//! How far a worker's hold on a partition has come.

use tokio::sync::watch;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum PartitionPhase {
    /// The ownership is being written, and another worker may get there first.
    Opening,
    Open,
    /// Its agents finish what they have, and get nothing new.
    Leaving,
    /// It has been handed on, but for the durable agents that are still in a handler.
    Lingering,
    /// Nothing more is committed.
    Ended,
}

/// A stage that only goes forward.
pub(crate) struct Progress(watch::Sender<PartitionPhase>);

impl Progress {
    pub(super) fn new() -> Self {
        Self(watch::Sender::new(PartitionPhase::Opening))
    }

    pub(crate) fn get(&self) -> PartitionPhase {
        *self.0.borrow()
    }

    pub(crate) fn advance(&self, to: PartitionPhase) {
        self.0.send_if_modified(|stage| {
            let is_later = to > *stage;
            *stage = if is_later { to } else { *stage };
            is_later
        });
    }

    pub(crate) async fn reaches(&self, stage: PartitionPhase) {
        let _ = self.0.subscribe().wait_for(|now| *now >= stage).await;
    }
}
