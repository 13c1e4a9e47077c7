//! Other runtimes as the router and the store see them.

use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::cluster::Placement;
use super::exchange::Exchanges;
use super::sender::Outgoing;
use crate::agent::AgentType;
use crate::backpressure::{Full, Limit, Load, WhenFull, mailbox_overloaded};
use crate::cell::{Actor, AnyInstance, Batch, Cell, Finished, Inbox, Kind, Polled, Route};
use crate::commit::{CommitFuture, CommitSender};
use crate::context::outcome::count_skip;
use crate::counters::Counters;
use crate::durable::{MailLog, Outbound, StoreInbox};
use crate::envelope::{Envelope, Header};
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::id::{AgentId, TopicId};
use crate::packet::Packet;
use crate::question::{
    Answer, Answered, Answers, Asked, LocalRules, Question, all_of, new_runtime_id,
};
use crate::reply::Responder;
use crate::report::undeliverable;
use crate::router::{Peers, Role, Router};
use crate::store::Change;
use crate::sync::Ordering::SeqCst;
use crate::sync::{AtomicU64, Mutex};
use crate::unwind::discard;
use crate::wire::{self, Provenance};

/// How many waiting agents a request names.
const MAX_WAITERS: usize = 32;

/// What a runtime with a transport has beyond one without.
pub(super) struct Remote {
    pub(super) id: u64,
    pub(super) exchanges: Arc<Exchanges>,
    /// Stands for every type that is not registered here.
    proxy_kind: Mutex<Option<Arc<Kind>>>,
    /// How many messages have come in.
    pub(super) arrivals: AtomicU64,
}

/// The inbox of a type that other runtimes can reach or have.
struct RemoteInbox {
    exchanges: Arc<Exchanges>,
    store: Option<StoreInbox>,
    registered: Registered,
}

/// How a type is registered in this runtime.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Registered {
    No,
    Plain,
    Durable,
}

/// The actor of a type that is not registered here. Its cells only name agents, and get no mail.
struct NoActor;

impl Remote {
    pub(super) fn new(exchanges: Arc<Exchanges>) -> Arc<Self> {
        let arrivals = AtomicU64::new(0);
        let remote =
            Self { id: new_runtime_id(), exchanges, proxy_kind: Mutex::default(), arrivals };
        let inbox = Some(remote.inbox(Registered::No));
        let kind = remote.exchanges.router.kind(Box::new(NoActor), Counters::new("remote"));
        *remote.proxy_kind.lock() = Some(Arc::new(Kind { inbox, ..kind }));
        Arc::new(remote)
    }

    pub(super) fn with<T>(
        remote: &Weak<Self>,
        act: impl FnOnce(&Router, &Arc<Self>) -> Result<T>,
    ) -> Result<T> {
        let remote = remote.upgrade().ok_or_else(Error::closed)?;
        act(&remote.exchanges.router, &remote)
    }

    pub(super) fn inbox(&self, registered: Registered) -> Box<dyn Inbox> {
        let (exchanges, store) =
            (self.exchanges.clone(), self.exchanges.durability.clone().map(StoreInbox));
        Box::new(RemoteInbox { exchanges, store, registered })
    }

    /// For a message that has been queued, and so may have closed a cycle through its scope.
    pub(super) fn note_arrival(&self) {
        self.arrivals.fetch_add(1, SeqCst);
        let waits = &self.exchanges.router.waits;
        if waits.has_scope_waits() {
            waits.request_sweep();
        }
    }

    pub(super) fn local_rules(&self) -> LocalRules {
        let subscriptions = self.exchanges.router.topics.subscriptions.read().all();
        LocalRules {
            interventions: self
                .exchanges
                .durability
                .as_ref()
                .and_then(|it| it.interventions.as_ref())
                .map_or(0, |it| it.count()),
            custom_subscriptions: subscriptions
                .iter()
                .filter(|it| it.agent_type().is_none())
                .count(),
        }
    }

    /// From now on, a type that is not registered here is unknown.
    pub(super) fn close(&self) {
        let _kind = self.proxy_kind.lock().take();
    }
}

impl Peers for Remote {
    fn proxy_kind(&self) -> Option<Arc<Kind>> {
        self.proxy_kind.lock().clone()
    }

    fn publish(&self, envelope: &Envelope) -> Result<()> {
        if Provenance::of(&envelope.header).is_some_and(|it| it.has_arrived) {
            return Ok(());
        }
        let message = wire::encode(&self.exchanges.router, envelope, None)?;
        let packet = Packet { span: envelope.header.span().cloned(), ..Packet::of(message) };
        self.exchanges.send(Outgoing::Publish(packet))
    }

    fn listen(&self, topic: &TopicId, gained: bool) {
        let change = if gained { Outgoing::Listen } else { Outgoing::Unlisten };
        let _ = self.exchanges.send(change(topic.clone()));
    }

    fn ask(&self, question: Question) -> Option<BoxFuture<'static, Result<Vec<Answer>>>> {
        let cluster = self.exchanges.cluster.clone()?;
        Some(Box::pin(async move { all_of(cluster.ask(question).await) }))
    }

    fn id(&self) -> u64 {
        self.id
    }

    fn ask_others(
        &self,
        json: String,
        timeout: Duration,
    ) -> Option<BoxFuture<'static, Result<Answers<String>>>> {
        let (cluster, asked) =
            (self.exchanges.cluster.clone()?, Asked::Operator { from: self.id, json, timeout });
        let json = |Answer(answer)| {
            if let Answered::Operator(json) = answer { json } else { String::new() }
        };
        Some(Box::pin(async move {
            Ok(cluster
                .ask(Question(asked))
                .await?
                .into_iter()
                .map(|(id, it)| (id, it.map(json)))
                .collect())
        }))
    }

    /// Gives a request its deadline, and the agents that wait for it.
    fn prepare_request(
        &self,
        request: &mut Envelope,
        callee: &Cell,
        caller: Option<(&Cell, &Header, Role)>,
        timeout: Option<Duration>,
    ) -> Result<()> {
        let caller = caller.filter(|&(.., role)| role != Role::Spawned);
        let before = caller.and_then(|(_, header, _)| Provenance::of(header));
        let mut waiters = before.map_or_else(Vec::new, |it| it.waiters.clone());
        let exclusive = caller.filter(|&(.., role)| role == Role::Exclusive).map(|(cell, ..)| cell);
        // The mail of a durable agent leaves the runtime even if it is for that agent itself.
        if exclusive.is_some_and(|cell| cell.id == callee.id && cell.route() == Route::Store)
            && self.exchanges.cluster.is_some()
            && !AgentType::of(callee).is_some_and(|it| it.handlers.is_query(request.payload.info()))
        {
            let text =
                format!("deadlock: these agents would wait for each other: {0} -> {0}", callee.id);
            return Err(Error::new(ErrorKind::Deadlock, text).at(&callee.id));
        }
        waiters.extend(exclusive.map(|cell| cell.id.clone()));
        waiters.drain(..waiters.len().saturating_sub(MAX_WAITERS));
        let has_waiter = caller.is_some() && self.exchanges.cluster.is_some();
        if has_waiter || timeout.is_some() {
            Provenance::edit(&mut request.header, |it| {
                (it.deadline, it.has_waiter, it.waiters) =
                    (timeout.map(|it| (host::after(it), it)), has_waiter, waiters);
            });
        }
        Ok(())
    }
}

impl MailLog for Remote {
    fn append(&self, mail: Outbound, write: CommitFuture, is_watched: bool) -> Change {
        Change::Relay(Box::new(self.exchanges.open(mail, Some((write, is_watched)))))
    }

    fn catch_up(&self, agent: &AgentId) -> BoxFuture<'static, Result<()>> {
        let (cluster, agent) = (self.exchanges.cluster.clone(), agent.clone());
        let moved = || Error::new(ErrorKind::WorkerLost, "the agent has moved to another worker");
        Box::pin(async move {
            cluster.ok_or_else(moved)?.catch_up(&agent).await?.then_some(()).ok_or_else(moved)
        })
    }
}

impl Inbox for RemoteInbox {
    fn route(&self, agent: &AgentId) -> Route {
        if self.registered == Registered::Durable {
            return Route::Store;
        }
        match (self.exchanges.place(agent), self.registered) {
            (Placement::Here, Registered::Plain) => Route::Mailbox,
            (Placement::Stored, Registered::No) => Route::Store,
            (Placement::Unknown, _) => Route::Unknown,
            _ => Route::Remote,
        }
    }

    fn put(
        &self,
        cell: &Arc<Cell>,
        envelope: &mut Envelope,
        limit: Limit,
        commit: &mut Option<CommitSender>,
    ) -> Result<()> {
        if let Some(store) = self.store.as_ref().filter(|_| self.route(&cell.id) == Route::Store) {
            return store.put(cell, envelope, limit, commit);
        }
        let (exchanges, message_type) = (&self.exchanges, envelope.payload.info());
        let router = &exchanges.router;
        let is_handled =
            || AgentType::of(cell).is_some_and(|it| it.handlers.group(message_type).is_some());
        if envelope.header.topic().is_some()
            && !router.coders.can_encode(message_type)
            && !is_handled()
        {
            count_skip(cell);
            discard(envelope.take());
            return Ok(());
        }
        // A request can wait for the type's first host, as its caller hears if none comes.
        let can_wait = envelope.reply.is_some() && router.coders.can_encode(message_type);
        if !can_wait && self.route(&cell.id) == Route::Unknown {
            return Err(router.unknown_type(&cell.id));
        }
        if limit == Limit::Overload
            && exchanges.in_flight.count(&cell.id) >= cell.kind.bounds.overload_limit
        {
            return Err(mailbox_overloaded(&cell.id));
        }
        let message =
            wire::encode(router, envelope, Some(&cell.id)).map_err(|it| it.at(&cell.id))?;
        let Envelope { payload, header, reply } = envelope.take();
        if reply.as_ref().is_none_or(Responder::begin) {
            let packet = exchanges
                .open(Outbound { cell: cell.clone(), message, message_type, header, reply }, None);
            let exchange = packet.exchange;
            if let Err(reason) = exchanges.send(Outgoing::Message(packet))
                && let Some((header, reply)) = exchange.and_then(|it| exchanges.take_back(it))
            {
                *envelope = Envelope { payload, header, reply };
                return Err(reason.at(&cell.id).into_outage());
            }
        }
        discard(payload);
        Ok(())
    }

    fn check_room(&self, cell: &Cell, when_full: WhenFull) -> Result<Load, Full> {
        self.exchanges.in_flight.check_room(cell, when_full)
    }

    fn backlog(&self, agent: &AgentId) -> usize {
        match &self.exchanges.cluster {
            Some(cluster) => cluster.backlog(agent).unwrap_or(0),
            None => self.store.as_ref().map_or(0, |store| store.backlog(agent)),
        }
    }

    fn check_local(&self, agent: &AgentId) -> Result<()> {
        match self.exchanges.place(agent) {
            Placement::Unknown => Err(self.exchanges.router.unknown_type(agent)),
            placement if placement != Placement::Away && self.registered != Registered::No => {
                Ok(())
            }
            _ => {
                let text = format!("agent `{agent}` lives on another worker");
                Err(Error::new(ErrorKind::UnknownInstance, text).at(agent))
            }
        }
    }

    fn check_hosted(&self, agent: &AgentId) -> Result<()> {
        self.exchanges.check_hosted(agent)
    }
}

impl Actor for NoActor {
    fn dispatch(
        &self,
        cell: &Arc<Cell>,
        _: Option<AnyInstance>,
        envelope: &mut Envelope,
        _: &mut Batch,
        _: &Waker,
    ) -> Polled {
        let text = format!("agent `{}` lives on another worker", cell.id);
        let reason = Error::new(ErrorKind::UnknownInstance, text);
        undeliverable(&cell.kind.shared, envelope.take(), Some(&cell.id), reason);
        Polled::skipped(None)
    }

    fn settle(&self, _: &Arc<Cell>, _: Finished, _: Option<Responder>) -> Option<AnyInstance> {
        None
    }
}
