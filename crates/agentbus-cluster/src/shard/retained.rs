//! The agents of a partition that its earlier owners still have, as each is in a handler.

use std::collections::{HashMap, HashSet};

use agentbus::AgentId;
use tokio::sync::watch;

use crate::names::short_hash;
use crate::wire::WorkerId;

/// A worker, and the epoch in which it has owned the partition.
pub(crate) type Keeper = (WorkerId, u64);

/// The hashes of their keys, for each such owner.
#[derive(Default)]
pub(crate) struct Retained(watch::Sender<HashMap<Keeper, HashSet<u64>>>);

impl Retained {
    pub(crate) fn set(&self, keeper: Keeper, keys: Vec<u64>) {
        self.0.send_modify(|all| {
            if keys.is_empty() {
                all.remove(&keeper)
            } else {
                all.insert(keeper, HashSet::from_iter(keys))
            };
        });
    }

    pub(crate) fn keepers(&self) -> Vec<Keeper> {
        self.0.borrow().keys().copied().collect()
    }

    pub(super) fn keys(&self) -> HashSet<u64> {
        self.0.borrow().values().flatten().copied().collect()
    }

    /// Waits until no owner from before this epoch has the agent.
    pub(super) async fn released(&self, agent: &AgentId, epoch: u64) {
        let key = short_hash(agent.key());
        let is_free = |all: &HashMap<Keeper, HashSet<_>>| {
            all.iter().all(|(by, keys)| by.1 >= epoch || !keys.contains(&key))
        };
        if !is_free(&self.0.borrow()) {
            let _ = self.0.subscribe().wait_for(is_free).await;
        }
    }
}
