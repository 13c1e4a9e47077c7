//! Joins a runtime to others, and tells them of its types and subscriptions.

use std::sync::Arc;
use std::time::Duration;

use super::cluster::Cluster;
use super::commands;
use super::exchange::Exchanges;
use super::link::Link;
use super::peers::{Registered, Remote};
use super::transport::{Announcement, Hosting, Transport};
use crate::agent::Command;
use crate::cell::{Cell, Inbox};
use crate::context::Origin;
use crate::durable::Durability;
use crate::error::{Error, ErrorKind, Result};
use crate::id::AgentId;
use crate::ops::Erased;
use crate::payload::Payload;
use crate::question::{Answer, Answered, Asked, Question, all_of};
use crate::router::Router;
use crate::scheduler::TaskKind;
use crate::subscription::Subscription;

pub(crate) struct Connection {
    pub(crate) transport: Arc<dyn Transport>,
    remote: Arc<Remote>,
    connected: tokio::sync::OnceCell<()>,
}

impl Connection {
    /// With a cluster, `durability` has its store.
    pub(crate) fn new(
        router: &Arc<Router>,
        transport: Arc<dyn Transport>,
        cluster: Option<Arc<dyn Cluster>>,
        durability: Option<&Arc<Durability>>,
        timeout: Duration,
    ) -> Self {
        let shares_store = cluster.is_some();
        let exchanges = Exchanges::new(
            router,
            Box::new(transport.clone()),
            cluster,
            durability.cloned(),
            timeout,
        );
        let remote = Remote::new(exchanges);
        let _ = router.peers.set(Arc::downgrade(&remote) as _);
        if let Some(durability) = durability.filter(|_| shares_store) {
            let _ = durability.mail_log.set(Arc::downgrade(&remote) as _);
        }
        Self { transport, remote, connected: tokio::sync::OnceCell::new() }
    }

    fn router(&self) -> &Router {
        &self.remote.exchanges.router
    }

    pub(crate) fn cluster(&self) -> Option<&dyn Cluster> {
        self.remote.exchanges.cluster.as_deref()
    }

    /// Carries out a command wherever its agent lives.
    pub(crate) async fn command(
        &self,
        origin: Origin<'_>,
        cell: &Arc<Cell>,
        command: Command,
    ) -> Result<Payload> {
        commands::send(&self.remote.exchanges, origin, cell, command).await
    }

    /// Erases an agent wherever it lives.
    pub(crate) async fn erase(&self, cell: &Arc<Cell>) -> Result<Erased> {
        commands::erase(&self.remote.exchanges, cell).await
    }

    /// The live instances of all workers, as far as others can reach them.
    pub(crate) async fn residents(&self) -> Result<Vec<AgentId>> {
        let Some(cluster) = self.cluster() else { return Ok(Vec::new()) };
        self.connect().await?;
        let residents =
            |Answer(answer)| if let Answered::Residents(all) = answer { all } else { Vec::new() };
        Ok(all_of(cluster.ask(Question(Asked::Residents)).await)?
            .into_iter()
            .flat_map(residents)
            .collect())
    }

    /// Reports a running worker whose rules are not this one's, as messages would pass by some of them.
    pub(crate) fn compare_rules(&self) -> Result<()> {
        let (remote, Some(cluster)) = (self.remote.clone(), self.remote.exchanges.cluster.clone())
        else {
            return Ok(());
        };
        self.router().scheduler.spawn(TaskKind::Housekeeping, async move {
            let (answers, own) = (all_of(cluster.ask(Question(Asked::LocalRules)).await), remote.local_rules());
            let other = answers.into_iter().flatten().find_map(|Answer(answer)| match answer {
                Answered::LocalRules(theirs) => theirs.filter(|&it| it != own),
                _ => None,
            });
            if let Some(other) = other {
                let text = format!(
                    "this worker has {} interventions and {} custom subscriptions, and another has {} and {}; each \
                     applies only to what its own worker sends",
                    own.interventions, own.custom_subscriptions, other.interventions, other.custom_subscriptions,
                );
                Link::new(&remote).reject(Error::new(ErrorKind::InvalidOption, text));
            }
        })
    }

    /// Does nothing the second time.
    pub(crate) async fn connect(&self) -> Result<()> {
        self.router().shared.lifecycle.check_open()?;
        self.router().scheduler.start()?;
        let connect = || self.transport.connect(Link::new(&self.remote));
        self.connected.get_or_try_init(connect).await.copied()
    }

    /// A private type has none, so its messages never meet the transport.
    pub(crate) fn inbox(&self, hosting: Hosting) -> Option<Box<dyn Inbox>> {
        match hosting {
            Hosting::Private => None,
            Hosting::Durable => Some(self.remote.inbox(Registered::Durable)),
            Hosting::ReadyMade | Hosting::Movable => Some(self.remote.inbox(Registered::Plain)),
        }
    }

    /// Tells the transport of a type that has been registered, and of its subscriptions.
    pub(crate) async fn announce(&self, agent_type: &str, hosting: Hosting) -> Result<()> {
        if hosting == Hosting::Private {
            return Ok(());
        }
        self.transport.announce(Announcement::Registered(agent_type, hosting)).await?;
        let all = self.router().topics.subscriptions.read().all();
        for subscription in all.iter().filter(|it| it.agent_type() == Some(agent_type)) {
            self.transport.announce(Announcement::Subscribed(subscription)).await?;
        }
        Ok(())
    }

    /// Whether other runtimes have a use for this subscription.
    pub(crate) fn is_wanted(&self, subscription: &Subscription) -> bool {
        let is_reachable = |name| self.router().kinds.get(name).is_none_or(|it| it.is_reachable);
        subscription.agent_type().is_some_and(is_reachable)
    }

    pub(crate) async fn disconnect(&self) -> Result<()> {
        if self.connected.initialized() { self.transport.close().await } else { Ok(()) }
    }

    pub(crate) fn close(&self) {
        self.remote.close();
    }
}
