//! The agents of a partition that its earlier owners still have, as each is in a handler.

use std::collections::{HashMap, HashSet};

use agentbus::AgentId;
use tokio::sync::watch;

use crate::names::short_hash;
use crate::wire::WorkerId;

/// The hashes of their keys, for each such worker.
#[derive(Default)]
pub(crate) struct Retained(watch::Sender<HashMap<WorkerId, HashSet<u64>>>);

impl Retained {
    pub(crate) fn set(&self, worker: WorkerId, keys: Vec<u64>) {
        self.0.send_modify(|all| {
            if keys.is_empty() {
                all.remove(&worker)
            } else {
                all.insert(worker, HashSet::from_iter(keys))
            };
        });
    }

    pub(crate) fn workers(&self) -> Vec<WorkerId> {
        self.0.borrow().keys().copied().collect()
    }

    pub(super) fn keys(&self) -> HashSet<u64> {
        self.0.borrow().values().flatten().copied().collect()
    }

    /// Waits until no worker but `me` has the agent.
    pub(super) async fn released(&self, agent: &AgentId, me: WorkerId) {
        let key = short_hash(agent.key());
        let is_free = |all: &HashMap<_, HashSet<_>>| {
            all.iter().all(|(&by, keys)| by == me || !keys.contains(&key))
        };
        if !is_free(&self.0.borrow()) {
            let _ = self.0.subscribe().wait_for(is_free).await;
        }
    }
}
