//! A runtime's transport, on any engine.

use std::sync::Arc;

use agentbus::store::Store;
use agentbus::transport::cluster::{Answers, Cluster, Partitions, Placement, Question};
use agentbus::transport::{Announcement, Hosting, Link, Outgoing};
use agentbus::{AgentId, ErrorKind, Result, Subscription, TopicId, async_trait};
use parking_lot::Mutex;

use crate::engine::{Engine, PartitionPhase};
use crate::error::in_doubt;
use crate::idle;
use crate::ownership::{Kind, Rule};
use crate::post::{self, Frame, Reply};
use crate::settings::Settings;
use crate::shared_store::{Joined, SharedStore};
use crate::wire::{Envelope, WorkerId};
use crate::worker::Worker;

/// Does all that a [`Transport`](agentbus::transport::Transport) must, but for reaching its engine. Its methods
/// are that trait's.
#[derive(Default)]
pub struct ClusterTransport {
    joined: Joined,
    /// What listeners have done before the worker joined.
    early_listeners: Mutex<Vec<(TopicId, bool)>>,
}

impl ClusterTransport {
    /// Joins the workers that share this engine. The settings have been [checked](Settings::check).
    pub async fn connect(&self, link: Link, settings: &Settings, engine: Engine) -> Result<()> {
        let worker = Worker::join(settings, engine, link).await?;
        let mut early = self.early_listeners.lock();
        early.drain(..).for_each(|(topic, gained)| worker.site.outbox.listen(&topic, gained));
        self.joined.0.get_or_init(|| worker);
        Ok(())
    }

    /// Tells the others of a type or a subscription.
    pub async fn announce(&self, announcement: Announcement<'_>) -> Result<()> {
        let worker = self.joined.get()?;
        let write_rule = async |subscription: &Subscription, id| match Rule::of(subscription) {
            Some(rule) => worker.control.write_rule(rule, id).await,
            None => Ok(()),
        };
        match announcement {
            Announcement::Registering(name, hosting) => worker.admit(name, hosting).await,
            Announcement::Registered(name, hosting) => {
                worker.host(name, hosting == Hosting::Durable).await.map(drop)
            }
            Announcement::Subscribed(it) => write_rule(it, Some(it.id().unwrap_or_default())).await,
            Announcement::Unsubscribed(it) => write_rule(it, None).await,
            _ => Ok(()),
        }
    }

    /// Takes something for the others.
    pub fn send(&self, outgoing: Outgoing) -> Result<()> {
        match outgoing {
            Outgoing::Message(packet) => {
                let worker = self.joined.get()?;
                worker.control.directory.send(Envelope::new(worker.site.me, packet))?;
            }
            Outgoing::Publish(packet) => {
                let site = &self.joined.get()?.site;
                let Some(topic) = packet.delivery().topic().cloned() else { return Ok(()) };
                let frame = Frame::Overhear(Envelope::new(site.me, packet));
                site.outbox.publish(topic, site.outbox.admit("the message", &frame)?);
            }
            Outgoing::Signal(exchange, signal) => {
                self.joined.get()?.site.calls.signal(exchange, signal)
            }
            Outgoing::Listen(topic) => self.listen(topic, true),
            Outgoing::Unlisten(topic) => self.listen(topic, false),
            _ => {}
        }
        Ok(())
    }

    fn listen(&self, topic: TopicId, gained: bool) {
        let mut early = self.early_listeners.lock();
        match self.joined.0.get() {
            Some(worker) => worker.site.outbox.listen(&topic, gained),
            None => early.push((topic, gained)),
        }
    }

    /// Hands the partitions on, and ends the lease.
    pub async fn close(&self) -> Result<()> {
        self.joined.get()?.close().await
    }

    /// Fails if the engine is out of reach.
    pub fn check(&self) -> Result<()> {
        self.joined.get()?.check()
    }

    /// The workers as the runtime sees them.
    pub fn cluster(&self) -> Arc<dyn Cluster> {
        Arc::new(Workers(self.joined.clone()))
    }
}

impl std::fmt::Debug for ClusterTransport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ClusterTransport").finish_non_exhaustive()
    }
}

struct Workers(Joined);

#[async_trait]
impl Cluster for Workers {
    fn store(&self) -> Box<dyn Store> {
        Box::new(SharedStore::new(&self.0))
    }

    fn place(&self, agent: &AgentId) -> Placement {
        self.0.0.get().map_or(Placement::Unknown, |it| it.control.directory.place(agent))
    }

    fn is_hosted(&self, agent_type: &str) -> bool {
        self.0.get().is_ok_and(|it| !it.site.members.read().hosts(agent_type).is_empty())
    }

    async fn catch_up(&self, agent: &AgentId) -> Result<bool> {
        let partition =
            self.0.get()?.control.directory.partition_of(agent.agent_type(), agent.key());
        let Some(shard) = partition.and_then(|it| it.shard()) else { return Ok(false) };
        shard.mail.catch_up(agent).await
    }

    async fn ask(&self, question: Question) -> Result<Answers> {
        let own @ Worker { site, .. } = &**self.0.get()?;
        let is_operators = question.timeout().is_some();
        let timeout = question.timeout().unwrap_or(site.settings.lease);
        let all = site.members.read().all().into_iter().map(|worker| worker.0).collect();
        let recipients = Vec::from_iter(question.recipients(all).into_iter().map(WorkerId));
        let replies = tokio::select! {
            biased;
            replies = site.questions.ask(&recipients, post::Question::Runtime(question), timeout) => replies,
            () = own.until_cut_off(), if is_operators => recipients.iter().map(|_| None).collect(),
        };
        let silent = |worker| {
            let lost =
                || in_doubt(ErrorKind::WorkerLost, format!("the worker {worker} does not answer"));
            own.check().err().filter(|_| is_operators).unwrap_or_else(lost)
        };
        let answer = |(worker, reply): (WorkerId, _)| match reply {
            Some(Reply::Runtime(answer)) => Some((worker.0, Ok(answer))),
            _ => site.is_live(worker).then(|| (worker.0, Err(silent(worker)))),
        };
        Ok(recipients.into_iter().zip(replies).filter_map(answer).collect())
    }

    fn backlog(&self, agent: &AgentId) -> Option<usize> {
        let partition =
            self.0.get().ok()?.control.directory.partition_of(agent.agent_type(), agent.key())?;
        partition
            .shard()
            .filter(|it| it.stage() == PartitionPhase::Open)
            .map(|it| it.mail.backlog(agent))
    }

    fn partitions(&self) -> Vec<Partitions> {
        let mut kinds = self.0.get().map_or_else(|_| Vec::new(), |it| it.control.directory.kinds());
        kinds.sort_by(|a, b| a.name().cmp(b.name()));
        let describe = |kind: Arc<Kind>| Partitions {
            agent_type: kind.name().to_owned(),
            is_durable: kind.is_durable(),
            owners: kind.partitions.iter().map(|it| it.owner().map(|it| it.to_string())).collect(),
        };
        kinds.into_iter().map(describe).collect()
    }

    async fn idle(&self) -> Result<()> {
        let worker = self.0.get()?;
        idle::everywhere(&worker.site, &worker.control).await
    }

    fn leave(&self) {
        self.0.0.get().inspect(|worker| worker.leave());
    }
}
