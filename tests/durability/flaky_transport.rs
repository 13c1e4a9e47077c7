//! A cluster whose store can be made to fail.

use std::sync::Arc;

use agentbus::store::Store;
use agentbus::transport::cluster::{Answers, Cluster, Partitions, Placement, Question};
use agentbus::transport::{Announcement, Link, Outgoing, Transport};
use agentbus::{AgentId, Result, async_trait};

use crate::flaky::{Breaker, Flaky};

pub(crate) struct FlakyTransport<T>(pub(crate) T, pub(crate) Breaker);

struct FlakyCluster(Arc<dyn Cluster>, Breaker);

#[async_trait]
impl<T: Transport> Transport for FlakyTransport<T> {
    fn cluster(&self) -> Option<Arc<dyn Cluster>> {
        Some(Arc::new(FlakyCluster(self.0.cluster()?, self.1.clone())))
    }

    async fn connect(&self, link: Link) -> Result<()> {
        self.0.connect(link).await
    }

    async fn announce(&self, announcement: Announcement<'_>) -> Result<()> {
        self.0.announce(announcement).await
    }

    fn send(&self, outgoing: Outgoing) -> Result<()> {
        self.0.send(outgoing)
    }

    async fn close(&self) -> Result<()> {
        self.0.close().await
    }
}

#[async_trait]
impl Cluster for FlakyCluster {
    fn store(&self) -> Box<dyn Store> {
        Box::new(Flaky::new(self.0.store(), &self.1))
    }

    fn place(&self, agent: &AgentId) -> Placement {
        self.0.place(agent)
    }

    fn is_hosted(&self, agent_type: &str) -> bool {
        self.0.is_hosted(agent_type)
    }

    async fn catch_up(&self, agent: &AgentId) -> Result<bool> {
        self.0.catch_up(agent).await
    }

    async fn ask(&self, question: Question) -> Result<Answers> {
        self.0.ask(question).await
    }

    fn backlog(&self, agent: &AgentId) -> Option<usize> {
        self.0.backlog(agent)
    }

    fn partitions(&self) -> Vec<Partitions> {
        self.0.partitions()
    }

    async fn idle(&self) -> Result<()> {
        self.0.idle().await
    }

    fn leave(&self) {
        self.0.leave();
    }
}
