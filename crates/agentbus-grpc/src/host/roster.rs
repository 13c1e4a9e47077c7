//! The workers, their types and their subscriptions, and so where each message goes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use agentbus::transport::Packet;
use agentbus::{AgentId, Error, ErrorKind, Result, Subscription};
use parking_lot::RwLock;
use tokio::sync::Notify;
use tonic::Status;
use uuid::Uuid;

use crate::convert::{callee, direct_topic};
use crate::error::refused;
use crate::inbound::{Answer, Router};
use crate::node::Node;
use crate::peer::{Peer, Room};
use crate::proto::{self, Event, Request, Rule};
use crate::settings::STEP_TIMEOUT;

const MAX_WORKERS: usize = 1024;
/// For one worker, of types and of subscriptions each.
const MAX_CLAIMS: usize = 4096;
const TYPES_SHOWN: usize = 32;
/// How long a worker that comes back waits for the end of its last channel to be noticed.
const FAREWELL: Duration = Duration::from_millis(500);

pub(super) struct Roster {
    pub(super) node: Node,
    tables: RwLock<Tables>,
    removed: Notify,
}

#[derive(Default)]
struct Tables {
    /// By client id. That is all that proves who calls, so no error shows one.
    workers: HashMap<String, Member>,
    owners: BTreeMap<String, Owner>,
    /// The runtime's own, with their ids. They are only for workers to list.
    subscriptions: BTreeMap<Rule, String>,
}

enum Owner {
    Runtime,
    Worker(String),
}

struct Member {
    peer: Arc<Peer>,
    has_channel: bool,
    types: BTreeSet<String>,
    /// With their ids.
    subscriptions: BTreeMap<Rule, String>,
}

/// The maker of a call.
pub(super) struct Client {
    pub(super) id: String,
    pub(super) address: SocketAddr,
}

impl Member {
    /// A worker matches a publish against its own subscriptions again, so no others count.
    fn subscribers(&self, topic_type: &str) -> impl Iterator<Item = &str> {
        let rules = self.subscriptions.keys().filter(move |rule| rule.matches(topic_type));
        rules.map(Rule::agent_type).filter(|agent_type| self.types.contains(*agent_type))
    }
}

impl Tables {
    /// There is none if the type is the runtime's.
    fn worker_of(&self, agent: &AgentId) -> Result<Option<&Member>> {
        match self.owners.get(agent.agent_type()) {
            Some(Owner::Worker(id)) => Ok(self.workers.get(id)),
            Some(Owner::Runtime) => Ok(None),
            None => Err(self.unknown_type(agent)),
        }
    }

    /// Whether anybody has the id, or the owner of the rule's type has the rule.
    fn has_subscription(&self, id: &str, rule: &Rule) -> bool {
        let owners = match self.owners.get(rule.agent_type()) {
            Some(Owner::Worker(worker)) => self.workers.get(worker).map(|it| &it.subscriptions),
            owner => owner.map(|_| &self.subscriptions),
        };
        let mut all =
            self.workers.values().map(|it| &it.subscriptions).chain([&self.subscriptions]);
        owners.is_some_and(|it| it.contains_key(rule))
            || all.any(|it| it.values().any(|it| it == id))
    }

    fn unknown_type(&self, agent: &AgentId) -> Error {
        let known: Vec<_> = self.owners.keys().take(TYPES_SHOWN).map(String::as_str).collect();
        let known = match self.owners.len() {
            0 => "none".to_owned(),
            1..=TYPES_SHOWN => known.join(", "),
            all => format!("{} and {} more", known.join(", "), all - TYPES_SHOWN),
        };
        let agent_type = agent.agent_type();
        let text = format!("agent type `{agent_type}` is not registered; known types: {known}");
        refused(ErrorKind::UnknownType, text)
    }
}

/// What the runtime asks.
impl Roster {
    pub(super) fn new(node: Node) -> Arc<Self> {
        Arc::new(Self { node, tables: RwLock::default(), removed: Notify::new() })
    }

    pub(super) fn host(&self, agent_type: &str) -> Result<()> {
        match self.tables.write().owners.entry(agent_type.to_owned()).or_insert(Owner::Runtime) {
            Owner::Runtime => Ok(()),
            Owner::Worker(_) => {
                let text = format!("a worker has registered the agent type `{agent_type}`");
                Err(refused(ErrorKind::DuplicateType, text))
            }
        }
    }

    pub(super) fn list(&self, subscription: &Subscription, is_listed: bool) {
        let Some(rule) = Rule::of(subscription) else { return };
        let listed = &mut self.tables.write().subscriptions;
        match is_listed {
            true => listed.insert(rule, subscription.id().unwrap_or_default().to_owned()),
            false => listed.remove(&rule),
        };
    }

    pub(super) fn send(&self, packet: &Packet) -> Result<()> {
        let (callee, tables) = (callee(packet)?, self.tables.read());
        let worker = tables.worker_of(&callee)?.ok_or_else(|| {
            let text =
                format!("the address of `{callee}` was taken before its type was registered");
            refused(ErrorKind::UnknownType, text)
        })?;
        if !packet.delivery().is_request() {
            let topic = direct_topic(&callee)?;
            if !worker.subscribers(topic.topic_type()).any(|it| it == callee.agent_type()) {
                let text = format!("`{callee}` cannot be told, as it has no direct subscription");
                return Err(refused(ErrorKind::Unhandled, text));
            }
        }
        let peer = worker.peer.clone();
        drop(tables);
        peer.send(packet, &callee)
    }

    /// The workers that get a copy of what is published on such a topic.
    pub(super) fn subscribers_of(&self, topic_type: &str) -> Vec<Arc<Peer>> {
        self.peers(|worker| worker.subscribers(topic_type).next().is_some())
    }

    pub(super) fn forget(&self, exchange: u64) {
        self.peers(|_| true).iter().for_each(|peer| peer.forget(exchange));
    }

    fn peers(&self, is_wanted: impl Fn(&Member) -> bool) -> Vec<Arc<Peer>> {
        let tables = self.tables.read();
        tables.workers.values().filter(|it| is_wanted(it)).map(|it| it.peer.clone()).collect()
    }
}

/// What workers ask.
impl Roster {
    pub(super) async fn open_channel(
        self: &Arc<Self>,
        client: &Client,
    ) -> Result<Arc<Peer>, Status> {
        self.await_removal(|it| it.workers.get(&client.id).is_some_and(|it| it.has_channel)).await;
        let mut tables = self.tables.write();
        let worker = self.member(&mut tables.workers, client)?;
        match std::mem::replace(&mut worker.has_channel, true) {
            true => Err(Status::already_exists("this client id has a channel already")),
            false => Ok(worker.peer.clone()),
        }
    }

    /// Frees the types and subscriptions of a worker whose channel has ended.
    pub(super) fn remove(&self, client_id: &str) {
        Self::remove_from(&mut self.tables.write(), client_id);
        self.removed.notify_waiters();
    }

    async fn await_removal(&self, is_in_the_way: impl Fn(&Tables) -> bool) {
        let is_clear = async {
            loop {
                let removed = self.removed.notified();
                if !is_in_the_way(&self.tables.read()) {
                    return;
                }
                removed.await;
            }
        };
        let _ = tokio::time::timeout(FAREWELL, is_clear).await;
    }

    pub(super) async fn register(
        self: &Arc<Self>,
        client: &Client,
        name: String,
    ) -> Result<(), Status> {
        AgentId::new(&name, "").map_err(invalid)?;
        self.await_removal(|it| matches!(it.owners.get(&name), Some(Owner::Worker(_)))).await;
        let Tables { workers, owners, .. } = &mut *self.tables.write();
        if owners.contains_key(&name) {
            return Err(invalid(format_args!("agent type `{name}` is already registered")));
        }
        let worker = self.member(workers, client)?;
        check_room(worker.types.len(), "agent types")?;
        worker.types.insert(name.clone());
        owners.insert(name, Owner::Worker(client.id.clone()));
        Ok(())
    }

    pub(super) fn subscribe(
        self: &Arc<Self>,
        client: &Client,
        proto::Subscription { id, rule }: proto::Subscription,
    ) -> Result<(), Status> {
        let rule = rule.ok_or_else(|| invalid("the subscription has no topic type or prefix"))?;
        let subscription = rule.check().map_err(invalid)?;
        if id.len() > 4096 {
            return Err(invalid("a subscription's id has at most 4096 bytes"));
        }
        let id = if id.is_empty() { Uuid::new_v4().to_string() } else { id };
        let tables = &mut *self.tables.write();
        let is_taken = tables.has_subscription(&id, &rule);
        let Tables { workers, owners, .. } = tables;
        let worker = self.member(workers, client)?;
        if is_taken || worker.subscriptions.contains_key(&rule) {
            return Err(invalid(format_args!("the {subscription}, or its id, already exists")));
        }
        check_room(worker.subscriptions.len(), "subscriptions")?;
        if owners.contains_key(rule.agent_type()) && !worker.types.contains(rule.agent_type()) {
            let peer = &worker.peer.name;
            tracing::warn!(target: "agentbus", peer, %subscription, "no effect on another's type");
        }
        worker.subscriptions.insert(rule, id);
        Ok(())
    }

    pub(super) fn unsubscribe(&self, client: &Client, id: &str) -> Result<(), Status> {
        let mut tables = self.tables.write();
        let worker = tables.workers.get_mut(&client.id);
        let removed =
            worker.and_then(|it| it.subscriptions.extract_if(.., |_, it| it == id).next());
        let missing = || Status::not_found("this worker has no subscription with that id");
        removed.map(drop).ok_or_else(missing)
    }

    pub(super) fn subscriptions(&self) -> proto::Subscriptions {
        let tables = self.tables.read();
        let theirs = tables.workers.values().flat_map(|worker| &worker.subscriptions);
        let subscriptions = (tables.subscriptions.iter().chain(theirs))
            .map(|(rule, id)| proto::Subscription { id: id.clone(), rule: Some(rule.clone()) });
        proto::Subscriptions { subscriptions: subscriptions.collect() }
    }

    /// A worker's first call may overtake the opening of its channel, so any call enrols it.
    fn member<'a>(
        self: &Arc<Self>,
        workers: &'a mut HashMap<String, Member>,
        client: &Client,
    ) -> Result<&'a mut Member, Status> {
        if workers.len() >= MAX_WORKERS && !workers.contains_key(&client.id) {
            return Err(Status::resource_exhausted(format!("there are {MAX_WORKERS} workers")));
        }
        Ok(workers.entry(client.id.clone()).or_insert_with(|| {
            let peer = Peer::new(format!("the worker at {}", client.address), self.node.clone());
            self.node.tasks.spawn(self.clone().await_channel(client.id.clone(), peer.clone()));
            let (types, subscriptions) = Default::default();
            Member { peer, has_channel: false, types, subscriptions }
        }))
    }

    async fn await_channel(self: Arc<Self>, client_id: String, peer: Arc<Peer>) {
        if tokio::time::timeout(STEP_TIMEOUT, peer.closed()).await.is_ok() {
            return;
        }
        let mut tables = self.tables.write();
        let is_late = |worker: &Member| Arc::ptr_eq(&worker.peer, &peer) && !worker.has_channel;
        if tables.workers.get(&client_id).is_some_and(is_late) {
            Self::remove_from(&mut tables, &client_id);
            drop(tables);
            peer.close(peer.lost());
        }
    }

    fn remove_from(tables: &mut Tables, client_id: &str) {
        for agent_type in tables.workers.remove(client_id).into_iter().flat_map(|it| it.types) {
            tables.owners.remove(&agent_type);
        }
    }
}

impl Router for Roster {
    fn relay(&self, request: &Request) -> Result<Option<Answer>> {
        let callee = request.recipient()?;
        let peer = self.tables.read().worker_of(&callee)?.map(|worker| worker.peer.clone());
        let Some(peer) = peer else { return Ok(None) };
        Ok(Some(Box::pin(peer.ask(request.clone(), Room::Usual)?)))
    }

    fn spread(&self, event: &Event) -> Result<bool> {
        let topic = event.topic()?;
        for peer in self.subscribers_of(topic.topic_type()) {
            if let Err(cause) = peer.publish(event.clone()) {
                let text = format!("cannot pass on a publish on `{topic}`: {cause}");
                self.node.link.reject(refused(cause.kind(), text));
            }
        }
        Ok(true)
    }
}

fn invalid(problem: impl ToString) -> Status {
    Status::invalid_argument(problem.to_string())
}

fn check_room(count: usize, what: &str) -> Result<(), Status> {
    match count < MAX_CLAIMS {
        true => Ok(()),
        false => Err(Status::resource_exhausted(format!("a worker may have {MAX_CLAIMS} {what}"))),
    }
}
