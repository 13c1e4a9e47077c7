//! A partition, for the one epoch in which this worker owns it.

mod inboxes;
mod mail;
mod retained;

use std::sync::Arc;

use agentbus::transport::cluster::Term;
use agentbus::{AgentId, Result};
pub(crate) use mail::Mailroom;
use parking_lot::RwLock;
pub(crate) use retained::{Keeper, Retained};
use tokio::sync::SetOnce;

use crate::engine::{Grant, PartitionPhase, PartitionStore};
use crate::names::{partition_of, short_hash};
use crate::site::Site;

pub(crate) struct Shard {
    pub(crate) grant: Arc<Grant>,
    pub(crate) store: Arc<dyn PartitionStore>,
    pub(crate) term: Term,
    pub(crate) mail: Arc<Mailroom>,
    /// Set once the storage can give its reminders, if it is a partition of those.
    has_reminders: SetOnce<()>,
    /// Once it lingers, the hashes of the keys of the only agents that it still has, in order.
    pub(crate) kept: Arc<RwLock<Option<Vec<u64>>>>,
}

fn has(keys: &[u64], agent: &AgentId) -> bool {
    keys.binary_search(&short_hash(agent.key())).is_ok()
}

impl Shard {
    pub(crate) fn new(site: &Arc<Site>, grant: Grant, retained: &Arc<Retained>) -> Self {
        let (covered, partitions, grant) =
            (grant.id.clone(), site.settings.partitions, Arc::new(grant));
        let kept = Arc::<RwLock<Option<Vec<u64>>>>::default();
        let limit = kept.clone();
        let term = site.node.term(move |agent| {
            agent.agent_type() == &*covered.agent_type
                && partition_of(agent.key(), partitions) == covered.number
                && limit.read().as_deref().is_none_or(|keys| has(keys, agent))
        });
        let store = site.engine.storage.clone().open(grant.clone());
        let mail = Arc::new(Mailroom::new(site, &grant, &store, &term, retained));
        Self { grant, store, term, mail, has_reminders: SetOnce::new(), kept }
    }

    pub(crate) async fn follow_reminders(&self, site: &Site) -> Result<()> {
        let mut feed = site.engine.storage.clone().due_times(self.grant.id.number);
        loop {
            match feed.next().await? {
                Some(due) => site.node.remind_at(due),
                None => _ = self.has_reminders.set(()),
            }
        }
    }

    /// Also returns if it moves first.
    pub(crate) async fn reminders_loaded(&self) {
        tokio::select! {
            _ = self.has_reminders.wait() => {}
            () = self.grant.stage.reaches(PartitionPhase::Leaving) => {}
        }
    }

    pub(crate) fn keeps(&self, agent: &AgentId) -> bool {
        self.kept.read().as_deref().is_some_and(|keys| has(keys, agent))
    }

    pub(crate) fn stage(&self) -> PartitionPhase {
        self.grant.stage.get()
    }
}
