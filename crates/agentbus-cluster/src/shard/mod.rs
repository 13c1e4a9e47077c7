//! A partition, for the one epoch in which this worker owns it.

mod inboxes;
mod mail;
mod retained;
mod schedule;

use std::sync::Arc;

use agentbus::transport::cluster::Tenure;
pub(crate) use mail::Mailroom;
pub(crate) use retained::Retained;
use schedule::Schedule;

use crate::engine::{Grant, PartitionStore, Stage};
use crate::names::partition_of;
use crate::site::Site;

pub(crate) struct Shard {
    pub(crate) grant: Arc<Grant>,
    pub(crate) store: Arc<dyn PartitionStore>,
    pub(crate) tenure: Tenure,
    pub(crate) mail: Arc<Mailroom>,
    pub(crate) schedule: Schedule,
}

impl Shard {
    pub(crate) fn new(site: &Arc<Site>, grant: Grant, retained: &Arc<Retained>) -> Self {
        let (covered, partitions, grant) =
            (grant.id.clone(), site.settings.partitions, Arc::new(grant));
        let tenure = site.node.tenure(move |agent| {
            agent.agent_type() == &*covered.agent_type
                && partition_of(agent.key(), partitions) == covered.number
        });
        let store = site.engine.storage.clone().open(grant.clone());
        let mail = Arc::new(Mailroom::new(site, &grant, &store, &tenure, retained));
        Self { grant, store, tenure, mail, schedule: Schedule::default() }
    }

    pub(crate) fn stage(&self) -> Stage {
        self.grant.stage.get()
    }
}
