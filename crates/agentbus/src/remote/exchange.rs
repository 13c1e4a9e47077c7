//! What waits here for a message that has left.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::calls::Calls;
use super::cluster::{Cluster, Placement};
use super::deadlock::{Late, Request};
use super::in_flight::InFlight;
use super::proxies::{Listing, Proxies, key_of};
use super::sender::{Outgoing, Sender};
use super::unanswered::{Unanswered, late};
use crate::commit::CommitFuture;
use crate::durable::{Durability, Outbound};
use crate::envelope::{Header, Token};
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::id::{AgentId, MessageId};
use crate::ops::local::Local;
use crate::packet::{CANCELLED, Ending, News, Packet, Signal, TICK};
use crate::reply::{ReplySlot, Responder};
use crate::report;
use crate::request_log::StepKind;
use crate::router::Router;
use crate::scheduler::{TaskKind, next_serial};
use crate::scope::{ScopeState, Ticket, events};
use crate::sync::{DashMap, Mutex};
use crate::wire::{EncodedPayload, Provenance};

/// The messages that have left this runtime, and of which it awaits news.
pub(super) struct Exchanges {
    pub(super) router: Arc<Router>,
    pub(super) calls: Calls,
    /// Without one, the others are another kind of runtime.
    pub(super) cluster: Option<Arc<dyn Cluster>>,
    /// With a cluster, this has its store.
    pub(super) durability: Option<Arc<Durability>>,
    pub(super) late: Late,
    pub(super) proxies: Arc<Proxies>,
    pub(super) in_flight: Arc<InFlight>,
    /// How long a request waits for its reply, unless it has a timeout of its own.
    pub(super) timeout: Duration,
    open: DashMap<u64, Mutex<Exchange>>,
}

/// It is over when each part has had its news. They end apart, as a scope here may wait for a token
/// there while that token waits for this scope.
#[derive(Default)]
struct Exchange {
    message: Option<Unanswered>,
    scope: Option<(Ticket, Listing)>,
    token: Option<Arc<Token>>,
    /// How many events have come for the scope.
    events: u64,
    _follower: Option<DropGuard>,
}

/// Passes on what happens here while an exchange is open, and ends it if the runtime closes.
struct Follower {
    exchanges: Arc<Exchanges>,
    exchange: u64,
    recipient: AgentId,
    is_request: bool,
    token: Option<CancellationToken>,
    scope: Option<Arc<ScopeState>>,
    /// With the timeout that it comes from.
    deadline: Option<(Instant, Duration)>,
    /// The write that stores the message, and whether its sender hears if that fails.
    write: Option<(CommitFuture, bool)>,
    /// If a handler waits for it: its serial number, its id, and where the reply goes.
    waiter: Option<(u64, MessageId, Arc<ReplySlot>)>,
}

impl Exchanges {
    pub(super) fn new(
        router: &Arc<Router>,
        sender: Box<dyn Sender>,
        cluster: Option<Arc<dyn Cluster>>,
        durability: Option<Arc<Durability>>,
        timeout: Duration,
    ) -> Arc<Self> {
        let ((late, proxies, in_flight, open), calls) =
            (Default::default(), Calls::new(&router.shared, sender));
        Arc::new(Self {
            router: router.clone(),
            calls,
            cluster,
            durability,
            late,
            proxies,
            in_flight,
            timeout,
            open,
        })
    }

    pub(super) fn send(&self, outgoing: Outgoing) -> Result<()> {
        self.calls.sender.send(outgoing)
    }

    pub(super) fn place(&self, agent: &AgentId) -> Placement {
        self.cluster.as_ref().map_or(Placement::Here, |cluster| cluster.place(agent))
    }

    /// Opens the exchange for a message, and gives its packet.
    pub(super) fn open(
        self: &Arc<Self>,
        mail: Outbound,
        write: Option<(CommitFuture, bool)>,
    ) -> Packet {
        let Outbound { cell, message, message_type, header, reply } = mail;
        if let Some(log) = header.log() {
            let delivery = header.delivery(&self.router.shared, Some(&cell.id), reply.is_some());
            log.add(StepKind::Left, &message_type.to_string(), &delivery, None);
        }
        let (exchange, is_request, provenance) =
            (next_serial(), reply.is_some(), Provenance::of(&header));
        let scope = header.scope().map(|scope| (Ticket::new(scope), self.proxies.list(scope)));
        let mut token = header.extras.as_ref().and_then(|extras| extras.token.clone());
        let mut token_key = token.as_ref().map(|it| match key_of(it) {
            _ if it.token.is_cancelled() => (CANCELLED, self.router.shared.nonce ^ exchange),
            key => key.unwrap_or((self.router.shared.nonce, exchange)),
        });
        if let Some(tick) = header
            .own()
            .and_then(|own| own.tick.clone())
            .filter(|_| token.is_none() && self.cluster.is_some())
        {
            token = Some(Arc::new(Token {
                token: CancellationToken::new(),
                guard: Some(Box::new(tick)),
            }));
            token_key = Some((TICK, exchange));
        }
        let has_waiter = self.cluster.is_some() && provenance.is_some_and(|it| it.has_waiter);
        let waiter = reply
            .as_ref()
            .filter(|_| has_waiter)
            .map(|it| (header.serial, message.id.clone(), it.slot().clone()));
        let packet = Packet {
            // The store says itself that it has accepted a message.
            exchange: (write.is_none() || is_request || scope.is_some() || token.is_some())
                .then_some(exchange),
            scope: scope.as_ref().map(|(_, it)| it.terms()),
            token: token_key,
            waiters: provenance.map_or_else(Vec::new, |it| it.waiters.clone()),
            span: header.span().cloned(),
            message,
        };
        let deadline = || {
            provenance
                .and_then(|it| it.deadline)
                .unwrap_or_else(|| (host::after(self.timeout), self.timeout))
        };
        let deadline = is_request.then(deadline);
        let stored = deadline
            .filter(|_| write.is_some())
            .map(|(at, after)| (Box::new(packet.message.clone()), at, after));
        let follower = Follower {
            exchanges: self.clone(),
            exchange,
            recipient: cell.id.clone(),
            is_request,
            token: header.token().cloned(),
            scope: header.scope().cloned(),
            deadline,
            write,
            waiter,
        };
        let (over, in_flight) = (CancellationToken::new(), self.in_flight.add(&cell));
        let message = Some(Unanswered { header, message: message_type, reply, in_flight, stored });
        let _follower = Some(over.clone().drop_guard());
        self.open
            .insert(exchange, Mutex::new(Exchange { message, scope, token, events: 0, _follower }));
        // If the runtime has closed, dropping the follower has accounted for the message.
        let _ = self.router.scheduler.spawn(TaskKind::Housekeeping, async move {
            tokio::select! {
                biased;
                () = over.cancelled() => {}
                () = follower.run() => {}
            }
        });
        packet
    }

    /// Takes the parts of an exchange that `choose` moves to an empty one. Says if none is left.
    fn take(
        &self,
        exchange: u64,
        choose: impl FnOnce(&mut Exchange, &mut Exchange),
    ) -> (Exchange, bool) {
        let (mut taken, mut is_over) = (Exchange::default(), true);
        self.open.remove_if(&exchange, |_, open| {
            let open = &mut *open.lock();
            choose(open, &mut taken);
            is_over = open.message.is_none() && open.scope.is_none() && open.token.is_none();
            taken._follower = open._follower.take_if(|_| is_over);
            is_over
        });
        (taken, is_over)
    }

    /// Undoes an exchange whose packet the transport has refused.
    pub(super) fn take_back(&self, exchange: u64) -> Option<(Header, Option<Responder>)> {
        let Unanswered { header, reply, .. } = self.take(exchange, std::mem::swap).0.message?;
        Some((header, reply))
    }

    pub(super) fn is_open(&self, exchange: u64) -> bool {
        self.open.contains_key(&exchange) || self.calls.is_open(exchange)
    }

    /// Fails if no runtime has the agent's type.
    pub(super) fn local(&self) -> Local {
        Local { router: self.router.clone(), durability: self.durability.clone() }
    }

    pub(super) fn check_hosted(&self, agent: &AgentId) -> Result<()> {
        let agent_type = agent.agent_type();
        if self.router.kinds.contains_key(agent_type)
            || self.cluster.as_ref().is_none_or(|it| it.is_hosted(agent_type))
        {
            return Ok(());
        }
        let text = format!("no worker hosts the agent type `{agent_type}`");
        Err(Error::new(ErrorKind::UnknownType, text).at(agent))
    }

    /// Acts on news of a message that has left. Returns whether its exchange is over.
    pub(super) fn receive(&self, exchange: u64, news: News) -> bool {
        if matches!(news, News::Over(_) | News::Lost(_)) && self.calls.is_open(exchange) {
            self.calls.answer(exchange, news);
            return true;
        }
        let mut reader = None;
        let (Exchange { message, scope, events, .. }, is_over) =
            self.take(exchange, |open, taken| match news {
                News::Accepted | News::Replied(..) | News::Failed(_) => {
                    taken.message = open.message.take();
                }
                News::Event(..) => {
                    open.events += 1;
                    reader = open.scope.as_ref().map(|(_, it)| it.scope.clone());
                }
                News::ScopeIdle(_) => {
                    (taken.scope, taken.events) = (open.scope.take(), open.events)
                }
                News::TokenUnused => taken.token = open.token.take(),
                News::Lost(_) | News::Over(_) => std::mem::swap(open, taken),
            });
        let router = &*self.router;
        let is_lost = matches!(news, News::Lost(_));
        match (news, message, &scope) {
            (News::Replied(reply, _) | News::Over(Some(reply)), Some(message), _) => {
                drop(scope);
                message.answer(router, &reply);
            }
            (News::Failed(reason) | News::Lost(reason), Some(message), _) => {
                let (reason, callee) = (Error::from(reason), &message.in_flight.cell.id);
                // Another kind of runtime does not say where an error arose.
                let reason = if self.cluster.is_none() { reason.at(callee) } else { reason };
                let is_outage = is_lost && reason.kind() != ErrorKind::WorkerLost;
                let reason = if is_outage { reason.into_outage() } else { reason };
                message.fail_or_look_up(&self.router, self.durability.as_ref(), reason);
            }
            (News::Lost(reason), None, Some((_, it))) => {
                report::collect(&router.shared, Some(&it.scope), 0, reason.into());
            }
            (News::Event(wire_name, content), ..) => {
                let (event, limit) =
                    (EncodedPayload { wire_name, content }, router.bounds.overload_limit);
                reader.inspect(|scope| events::receive(scope, event, limit));
            }
            (News::ScopeIdle(ending), _, Some((_, it))) => {
                receive_ending(&it.scope, ending, events)
            }
            _ => {}
        }
        is_over
    }
}

fn receive_ending(scope: &Arc<ScopeState>, ending: Ending, events_received: u64) {
    let mut failures = ending.failures.into_iter().map(Error::from);
    let limit = ending.is_at_limit.then(|| failures.next()).flatten();
    let lost =
        || Error::new(ErrorKind::WorkerLost, "some of the scope's events were lost on the way");
    for failure in failures.chain((events_received < ending.events).then(lost)) {
        report::collect(scope.shared(), Some(scope), 0, failure);
    }
    scope.count_failures(ending.unlisted);
    limit.into_iter().for_each(|limit| scope.end_at_limit(limit));
}

impl Follower {
    async fn run(&self) {
        // An agentbus runtime goes on with the scope and the token after the caller has given up.
        let is_followed = self.exchanges.cluster.is_some();
        let signal = |signal| drop(self.exchanges.send(Outgoing::Signal(self.exchange, signal)));
        let give_up = |reason: Error| {
            let news = if is_followed { News::Failed } else { News::Lost };
            if self.exchanges.receive(self.exchange, news((&reason).into())) {
                signal(Signal::Forget);
            }
        };
        let cancel = |cancellation| {
            if self.is_request && !is_followed {
                give_up(self.cancellation())
            } else {
                signal(cancellation)
            }
        };
        let token = async {
            let Some(token) = &self.token else { return };
            token.cancelled().await;
            cancel(Signal::CancelToken);
        };
        let scope = async {
            let Some(scope) = &self.scope else { return };
            cancel(match scope.ended().await.kind() {
                ErrorKind::WorkerLost | ErrorKind::Closed => Signal::LoseScope,
                ErrorKind::Timeout => Signal::TimeOutScope,
                _ if scope.is_abandoned() => Signal::AbandonScope,
                _ => Signal::CancelScope,
            });
        };
        let deadline = async {
            let Some((deadline, timeout)) = self.deadline else { return };
            host::sleep_until(deadline).await;
            give_up(self.lateness(timeout));
        };
        // A signal must not overtake its message.
        let signals = async {
            self.await_write().await;
            tokio::join!(biased; token, scope);
        };
        let cycles = async {
            let Some((serial, id, slot)) = &self.waiter else { return };
            let (Exchanges { late, calls, .. }, callee) =
                (&*self.exchanges, self.recipient.clone());
            Box::pin(late.watch(calls, *serial, &Request { id: id.clone(), callee }, slot)).await;
        };
        tokio::join!(biased; signals, deadline, cycles);
        pending().await
    }

    fn cancellation(&self) -> Error {
        let ending = self.scope.as_ref().and_then(|scope| scope.check_live().err());
        let cancelled = || Error::new(ErrorKind::Cancelled, "the request was cancelled");
        ending.unwrap_or_else(cancelled).while_waiting_for(&self.recipient).in_doubt()
    }

    fn lateness(&self, timeout: Duration) -> Error {
        let late = || late(&self.recipient, timeout);
        self.exchanges.check_hosted(&self.recipient).err().unwrap_or_else(late).in_doubt()
    }

    async fn await_write(&self) {
        let Some((write, is_watched)) = &self.write else { return };
        let news = match write.wait().await {
            Ok(()) if self.is_request => return,
            Ok(()) => News::Accepted,
            Err(_) if *is_watched => News::Over(None),
            Err(reason) => News::Lost((&reason.at(&self.recipient)).into()),
        };
        self.exchanges.receive(self.exchange, news);
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        if self.exchanges.router.shared.lifecycle.is_closed() {
            let is_stored = self.write.is_some() && !self.is_request;
            let closed = News::Lost((&Error::closed().in_doubt()).into());
            self.exchanges
                .receive(self.exchange, if is_stored { News::Over(None) } else { closed });
        }
    }
}
