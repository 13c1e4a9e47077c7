//! What all parts of a worker share.

use std::sync::Arc;

use agentbus::Result;
use agentbus::transport::Link;
use agentbus::transport::cluster::Node;
use parking_lot::RwLock;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::engine::Engine;
use crate::members::Members;
use crate::names::{PartitionId, partition_of};
use crate::pause::Pause;
use crate::post::{Arrivals, Calls, FullAgents, Outbox, Parts, Questions};
use crate::settings::{HEARTBEATS_IN_LEASE, Settings};
use crate::wire::WorkerId;

pub(crate) struct Site {
    pub(crate) me: WorkerId,
    pub(crate) settings: Settings,
    pub(crate) engine: Engine,
    pub(crate) link: Link,
    pub(crate) node: Node,
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) calls: Arc<Calls>,
    pub(crate) arrivals: Arc<Arrivals>,
    pub(crate) questions: Questions,
    pub(crate) parts: Parts,
    pub(crate) full_agents: FullAgents,
    pub(crate) pause: Arc<Pause>,
    /// No other lock is taken while this is held.
    pub(crate) members: RwLock<Members>,
    /// Cancelled once the runtime has closed its agents, or has given up on them.
    pub(crate) closed: CancellationToken,
    /// Ends all of the worker's tasks.
    pub(crate) stop: CancellationToken,
    tokio: Handle,
}

impl Site {
    pub(crate) fn new(settings: Settings, engine: Engine, link: Link) -> Result<Self> {
        let (me, node) = (WorkerId(link.node().id()?), link.node());
        let outbox = Arc::new(Outbox::new(me, &engine.network));
        let calls = Arc::new(Calls::new(&link, &outbox));
        Ok(Self {
            arrivals: Arc::new(Arrivals::new(me, &outbox, &calls)),
            questions: Questions::new(&outbox),
            parts: Parts::default(),
            full_agents: FullAgents::new(&node),
            pause: Arc::default(),
            members: RwLock::default(),
            closed: CancellationToken::new(),
            stop: engine.stop.clone(),
            tokio: Handle::current(),
            me,
            settings,
            engine,
            link,
            node,
            outbox,
            calls,
        })
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tokio.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    pub(crate) fn partition_of(&self, agent_type: &str, key: &str) -> PartitionId {
        let number = partition_of(key, self.settings.partitions);
        PartitionId { agent_type: agent_type.into(), number }
    }

    pub(crate) fn is_live(&self, worker: WorkerId) -> bool {
        worker == self.me || self.members.read().has(worker)
    }

    /// For how many heartbeats to wait for word from another worker.
    pub(crate) fn lease_heartbeats(&self) -> u32 {
        self.members.read().lease_heartbeats(self.settings.heartbeat()).max(HEARTBEATS_IN_LEASE)
    }
}
