//! The agent types that the namespace has had, and their partitions.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use agentbus::transport::cluster::Placement;
use agentbus::{AgentId, Result};
use parking_lot::{Mutex, RwLock};

use super::lane::{Held, fail_unhosted};
use super::partition::Partition;
use crate::names::{PartitionId, partition_of};
use crate::shard::Shard;
use crate::site::Site;
use crate::wire::Envelope;

pub(crate) struct Directory {
    site: Arc<Site>,
    kinds: RwLock<HashMap<Arc<str>, Arc<Kind>>>,
    /// Messages for types that are not in `kinds`. A type is added while this is locked.
    unplaced: Mutex<HashMap<String, Held>>,
}

pub(crate) struct Kind {
    name: Arc<str>,
    is_durable: AtomicBool,
    pub(crate) partitions: Vec<Arc<Partition>>,
}

impl Kind {
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn is_durable(&self) -> bool {
        self.is_durable.load(SeqCst)
    }

    fn partition(&self, key: &str) -> &Arc<Partition> {
        &self.partitions[usize::from(partition_of(key, self.partitions.len() as u16))]
    }

    pub(crate) fn shards(&self) -> Vec<Arc<Shard>> {
        self.partitions.iter().filter_map(|partition| partition.shard()).collect()
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.partitions.iter().all(|partition| partition.is_settled())
    }
}

impl Directory {
    pub(crate) fn new(site: &Arc<Site>) -> Self {
        Self { site: site.clone(), kinds: RwLock::default(), unplaced: Mutex::default() }
    }

    pub(crate) fn kind(&self, name: &str) -> Option<Arc<Kind>> {
        self.kinds.read().get(name).cloned()
    }

    pub(crate) fn kinds(&self) -> Vec<Arc<Kind>> {
        self.kinds.read().values().cloned().collect()
    }

    pub(crate) fn partition_of(&self, agent_type: &str, key: &str) -> Option<Arc<Partition>> {
        Some(self.kinds.read().get(agent_type)?.partition(key).clone())
    }

    pub(crate) fn partition(&self, id: &PartitionId) -> Option<Arc<Partition>> {
        self.kind(&id.agent_type)?.partitions.get(usize::from(id.number)).cloned()
    }

    pub(crate) fn place(&self, agent: &AgentId) -> Placement {
        match self.kinds.read().get(agent.agent_type()) {
            Some(kind) if kind.is_durable() => Placement::Stored,
            Some(kind) => kind.partition(agent.key()).placement(),
            None => Placement::Unknown,
        }
    }

    /// A type that has been durable stays so.
    pub(super) fn learn(&self, name: &str, is_durable: bool) {
        if let Some(kind) = self.kind(name) {
            kind.is_durable.fetch_or(is_durable, SeqCst);
            return;
        }
        let name = Arc::<str>::from(name);
        let partition = |number| {
            Arc::new(Partition::new(&self.site, PartitionId { agent_type: name.clone(), number }))
        };
        let partitions = (0..self.site.settings.partitions).map(partition).collect();
        let kind = Kind { name: name.clone(), is_durable: is_durable.into(), partitions };
        let mut unplaced = self.unplaced.lock();
        let hold = |envelope: Envelope| {
            let (exchange, agent) = (envelope.packet.exchange(), envelope.recipient().ok()?);
            exchange.zip(kind.partition(agent.key()).send(envelope).err())
        };
        let refused: Vec<_> =
            unplaced.remove(&*name).unwrap_or_default().take().filter_map(hold).collect();
        self.kinds.write().insert(name, Arc::new(kind));
        drop(unplaced);
        refused.iter().for_each(|(exchange, reason)| self.site.calls.fail(*exchange, reason));
    }

    pub(crate) fn send(&self, envelope: Envelope) -> Result<()> {
        let agent = envelope.recipient()?;
        let find = || self.partition_of(agent.agent_type(), agent.key());
        if let Some(partition) = find() {
            return partition.send(envelope);
        }
        let mut unplaced = self.unplaced.lock();
        match find() {
            Some(partition) => partition.send(envelope),
            None => unplaced
                .entry(agent.agent_type().to_owned())
                .or_default()
                .push(&self.site, envelope),
        }
    }

    /// Steers every lane, after a worker has come or gone.
    pub(super) fn refresh(&self) {
        self.kinds().iter().flat_map(|kind| &kind.partitions).for_each(|it| it.refresh());
    }

    /// For a registry that has gone back, whose ownerships may have lower revisions than were seen.
    pub(super) fn forget_ownerships(&self) {
        self.kinds().iter().flat_map(|kind| &kind.partitions).for_each(|it| it.forget_ownership());
    }

    /// Also those that linger.
    pub(crate) fn shards(&self) -> Vec<Arc<Shard>> {
        let of =
            |partition: &Arc<Partition>| partition.shard().into_iter().chain(partition.lingering());
        self.kinds().iter().flat_map(|kind| kind.partitions.iter().flat_map(of)).collect()
    }

    pub(crate) fn heartbeat(&self) {
        for kind in self.kinds() {
            let is_hosted = !self.site.members.read().hosts(&kind.name).is_empty();
            kind.partitions.iter().for_each(|partition| partition.heartbeat(is_hosted));
        }
        let mut late = Vec::new();
        self.unplaced.lock().retain(|agent_type, held| {
            late.push((agent_type.clone(), held.heartbeat(&self.site, false)));
            !held.is_empty()
        });
        for (agent_type, exchanges) in late {
            fail_unhosted(&self.site, &agent_type, exchanges);
        }
    }
}
