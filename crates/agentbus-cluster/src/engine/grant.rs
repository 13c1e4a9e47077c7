//! A worker's right to one partition, for one epoch.

use std::sync::Arc;

use agentbus::Result;
use bytes::Bytes;
use parking_lot::Mutex;

use super::registry::Registry;
use super::stage::{PartitionPhase, Progress};
use crate::error::moved;
use crate::names::PartitionId;

/// This worker's hold on a partition.
pub struct Grant {
    pub(crate) id: PartitionId,
    epoch: u64,
    pub(crate) stage: Progress,
    registry: Arc<dyn Registry>,
    proof: Mutex<Proof>,
}

/// What the registry has for as long as a [`Grant`] lasts.
#[derive(Clone, Debug, PartialEq)]
pub struct Proof {
    /// This key is there.
    pub key: String,
    /// Its value is compared with this.
    pub value: Bytes,
    /// Whether they are equal.
    pub must_equal: bool,
}

impl Grant {
    pub(crate) fn new(
        id: &PartitionId,
        epoch: u64,
        registry: &Arc<dyn Registry>,
        (key, ownership): (String, Bytes),
    ) -> Self {
        let (id, registry, proof) = (
            id.clone(),
            registry.clone(),
            Mutex::new(Proof { key, value: ownership, must_equal: true }),
        );
        Self { id, epoch, stage: Progress::new(), registry, proof }
    }

    /// The partition.
    pub fn partition(&self) -> &PartitionId {
        &self.id
    }

    /// It rises with each new owner.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Fails if the grant is known to have ended.
    pub fn check(&self) -> Result<()> {
        (PartitionPhase::Open..PartitionPhase::Ended)
            .contains(&self.stage.get())
            .then_some(())
            .ok_or_else(moved)
    }

    /// Storage that has the registry too can check this in its commits. It changes once, in a hand-over.
    pub fn proof(&self) -> Proof {
        self.proof.lock().clone()
    }

    /// Asks the registry, as a worker that was paused has yet to hear that it was replaced.
    pub async fn confirm(&self) -> Result<()> {
        loop {
            let proof = self.proof();
            let entry = self.registry.get(&proof.key).await?;
            if entry.is_some_and(|it| (it.value == proof.value) == proof.must_equal) {
                return Ok(());
            }
            if *self.proof.lock() == proof {
                return Err(self.end());
            }
        }
    }

    /// Gives the partition up without a hand-over, and gives the error for what was under way.
    pub fn end(&self) -> agentbus::Error {
        self.stage.advance(PartitionPhase::Ended);
        moved()
    }

    /// From now on, it lasts until this key has this value.
    pub(crate) fn last_until(&self, (key, value): (String, Bytes)) {
        *self.proof.lock() = Proof { key, value, must_equal: false };
    }
}

impl std::fmt::Debug for Grant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Grant")
            .field("partition", &self.id)
            .field("epoch", &self.epoch)
            .finish_non_exhaustive()
    }
}
