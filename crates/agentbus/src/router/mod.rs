//! Takes a message from its sender to its recipients' mailboxes.
//!
//! Every message goes the same way. [`Router::admit`] says whether it may go on now: the runtime
//! runs, there is room, and the filter has passed it. Then [`Router::deliver`] puts it where its
//! recipients take it from. A message that may not go on yet becomes an [`Outgoing`], which waits and
//! then resumes that way.

mod backlog;
mod chains;
mod cycles;
mod layers;
mod listeners;
mod outgoing;
mod timer_queue;
pub(crate) mod timers;
mod topics;
mod wait;
mod wait_graph;

use std::any::Any;
use std::mem::ManuallyDrop;
use std::sync::{Arc, OnceLock, Weak};

use arcstr::ArcStr;
use backlog::Backlog;
pub(crate) use chains::Chain;
use futures_util::future::BoxFuture;
pub(crate) use layers::{Check, Filter, Filtered, MailStore, Peers, Timing};
use listeners::Listeners;
pub(crate) use listeners::Sink;
pub(crate) use outgoing::{Destination, Outgoing, RejectReason, Rejected, SendPolicy, Target};
use timer_queue::TimerQueue;
pub(crate) use topics::Subscribers;
use topics::Topics;
pub(crate) use wait::{Awaited, Holder, Role, Until, Waiter};
use wait_graph::WaitGraph;
pub(crate) use wait_graph::{BreakableWait, WaitGuard};

use crate::backpressure::{Bounds, Full, Limit, Load, WhenFull, mailbox_overloaded, overloaded};
use crate::cell::{Actor, Cell, Cells, Directory, Kind, Route};
use crate::commit::CommitSender;
use crate::counters::{Counters, Unrouted};
use crate::envelope::{Envelope, Header};
use crate::error::{Error, ErrorKind, Result};
use crate::id::{AgentId, TopicId};
use crate::lifecycle::Mode;
use crate::payload::{Copier, Payload, TypeInfo};
use crate::report::{self, Failed, undeliverable};
use crate::scheduler::Scheduler;
use crate::scope::{ScopeSettings, ScopeState};
use crate::sharded::{LocalArc, Sharded};
use crate::shared::Shared;
use crate::subscription_table::SubscriptionTable;
use crate::sync::Ordering::Relaxed;
use crate::sync::{DashMap, Mutex};
use crate::unwind::{catch_panic, discard};
use crate::wire::Registry;

const TYPES_SHOWN: usize = 32;

pub(crate) struct Router {
    pub(crate) shared: Arc<Shared>,
    pub(crate) scheduler: Arc<Scheduler<Cell>>,
    pub(crate) cells: Arc<Cells>,
    pub(crate) kinds: DashMap<ArcStr, Arc<Kind>>,
    pub(crate) topics: Topics,
    pub(crate) listeners: Listeners,
    pub(crate) backlog: Backlog,
    pub(crate) timers: TimerQueue,
    pub(crate) waits: Arc<WaitGraph>,
    pub(crate) coders: Registry,
    pub(crate) bounds: Bounds,
    pub(crate) filter: Option<Arc<dyn Filter>>,
    /// These hold the router, and the runtime holds them.
    pub(crate) mail_store: OnceLock<Weak<dyn MailStore>>,
    pub(crate) peers: OnceLock<Weak<dyn Peers>>,
    /// What a handler's handle to its runtime is made from.
    pub(crate) runtime: OnceLock<Weak<dyn Any + Send + Sync>>,
    /// Each scope holds one of these.
    pub(crate) for_scopes: Sharded<LocalArc<Shared>>,
    pub(crate) erase_hooks: Mutex<Vec<EraseHook>>,
    unrouted: Unrouted,
}

type EraseHook = Arc<dyn Fn(AgentId) -> BoxFuture<'static, Result<()>> + Send + Sync>;

/// Why a message may not be delivered now.
pub(crate) enum Held {
    /// The runtime is not running.
    Stopped,
    Full(Full),
    Filtering(Option<Check>, Limit),
    /// The filter has passed it, and has changed the subscriptions meanwhile.
    Outdated(Limit),
    /// The filter has dropped it, or has failed. It counts as accepted.
    Dropped(Error),
    Refused(Error),
}

impl Router {
    pub(crate) fn new(
        shared: Arc<Shared>,
        scheduler: Arc<Scheduler<Cell>>,
        bounds: Bounds,
        filter: Option<Arc<dyn Filter>>,
    ) -> Self {
        Self {
            cells: Arc::new(Cells { directory: Directory::new(), held: Mutex::default() }),
            kinds: DashMap::default(),
            topics: Topics::new(),
            listeners: Listeners::default(),
            backlog: Backlog::default(),
            timers: TimerQueue::new(shared.nonce),
            waits: WaitGraph::new(scheduler.clone()),
            coders: Registry::default(),
            mail_store: OnceLock::new(),
            peers: OnceLock::new(),
            runtime: OnceLock::new(),
            for_scopes: Sharded::arcs(&shared),
            erase_hooks: Mutex::default(),
            unrouted: Unrouted::new(),
            shared,
            scheduler,
            bounds,
            filter,
        }
    }

    /// Whether [`admit`](Self::admit) would pass any message for these recipients, with nothing to do.
    #[inline(always)]
    pub(crate) fn is_clear(&self, to: Target) -> bool {
        self.shared.lifecycle.is(Mode::Running) && self.filter.is_none() && !self.may_be_full(to)
    }

    /// It also holds if a recipient has an inbox.
    #[inline(always)]
    fn may_be_full(&self, to: Target) -> bool {
        match to {
            Target::Agent(cell) => cell.may_be_full(),
            Target::Topic(subscribers, _) => {
                let Subscribers { cells, stored, .. } = subscribers;
                self.listeners.len() > 0
                    || !stored.is_empty()
                    || cells.iter().any(|it| it.may_be_full())
            }
        }
    }

    /// Says whether a message may be delivered now, and how full its recipients are.
    #[inline]
    pub(crate) fn admit(
        &self,
        envelope: &mut Envelope,
        to: Target,
        policy: SendPolicy,
        is_request: bool,
    ) -> Result<Load, Box<Held>> {
        let lifecycle = &self.shared.lifecycle;
        if !lifecycle.is(Mode::Running) && (!policy.is_inside || lifecycle.is_closed()) {
            return Err(Box::new(Held::Stopped));
        }
        let mut load = Load::Normal;
        if self.may_be_full(to) {
            load = self.check_room(envelope, to, policy.when_full)?;
        }
        if policy.is_filtered {
            load = self.filter(envelope, to, policy.when_full, load, is_request)?;
        }
        Ok(load)
    }

    #[inline(never)]
    fn check_room(
        &self,
        envelope: &Envelope,
        to: Target,
        when_full: WhenFull,
    ) -> Result<Load, Box<Held>> {
        let full = |full| Box::new(Held::Full(full));
        let subscribers = match to {
            Target::Topic(subscribers, _) => subscribers,
            Target::Agent(cell) => {
                return match cell.check_room(when_full).map_err(full)? {
                    Load::Overloaded => Err(Box::new(Held::Refused(mailbox_overloaded(&cell.id)))),
                    load => Ok(load),
                };
            }
        };
        let (sender, mut load) = (envelope.header.sender.as_ref(), Load::Normal);
        for cell in subscribers.cells.iter().chain(&subscribers.stored) {
            if cell.may_be_full() && Some(&cell.id) != sender {
                load = load.max(cell.check_room(when_full).map_err(full)?);
            }
        }
        if self.listeners.len() > 0 {
            let (message, limit) = (envelope.payload.info(), self.bounds.overload_limit);
            let listeners =
                self.listeners.check_room(&subscribers.topic, message, limit, when_full);
            load = load.max(listeners.map_err(full)?);
        }
        Ok(load)
    }

    #[inline(never)]
    fn filter(
        &self,
        envelope: &mut Envelope,
        to: Target,
        when_full: WhenFull,
        load: Load,
        is_request: bool,
    ) -> Result<Load, Box<Held>> {
        let Some(filter) = &self.filter else { return Ok(load) };
        filter.check_room(&envelope.header, when_full).map_err(Held::Full)?;
        let held = match filter.message(envelope, to.agent(), is_request) {
            Filtered::Pending(check) => Held::Filtering(check, load.limit()),
            Filtered::Ready(Err(reason)) => Held::Dropped(reason),
            Filtered::Ready(Ok(())) => match to {
                Target::Topic(subscribers, _) if self.topics.is_outdated(subscribers) => {
                    Held::Outdated(load.limit())
                }
                _ => return Ok(load),
            },
        };
        Err(Box::new(held))
    }

    /// Puts a message where its recipients take it from, or leaves it in the envelope and fails.
    /// A store that gets it takes `commit`.
    #[inline(always)]
    pub(crate) fn deliver(
        &self,
        envelope: &mut Envelope,
        to: Target,
        limit: Limit,
        commit: &mut Option<CommitSender>,
    ) -> Result<()> {
        // Its scope would be among those.
        let may_close_a_cycle = envelope.header.extras.is_some();
        match to {
            Target::Agent(cell) => put(cell, envelope, limit, commit)?,
            Target::Topic(subscribers, copy) => {
                if !subscribers.stored.is_empty() {
                    let (store, stored) = (self.mail_store()?, &subscribers.stored);
                    envelope.spill(|it| store.put_copies(stored, it, commit))?;
                }
                self.fan_out(envelope, subscribers, copy, limit);
            }
        }
        if may_close_a_cycle && self.waits.has_scope_waits() {
            self.waits.request_sweep();
        }
        Ok(())
    }

    /// Gives a publish to all but its stored subscribers. One that cannot take it gets a dead
    /// letter, and harms no other.
    #[inline(always)]
    pub(crate) fn fan_out(
        &self,
        envelope: &mut Envelope,
        to: &Subscribers,
        copy: Copier,
        limit: Limit,
    ) {
        let mut is_routed = !to.stored.is_empty();
        if self.listeners.len() > 0 || self.peers.get().is_some() || !to.missing.is_empty() {
            is_routed |= envelope.spill(|it| self.fan_out_beyond_cells(it, to, copy, limit));
        }
        let (mut last, mut has_others) = (None, false);
        for (index, cell) in to.cells.iter().enumerate() {
            if !envelope.header.is_from(&cell.id) {
                (has_others, last) = (last.is_some(), Some(index));
            }
        }
        // The last one gets the original.
        let Some(last) = last else { return self.drop_original(envelope.take(), is_routed) };
        if has_others {
            envelope.spill(|it| self.put_copies(it, &to.cells[..last], copy, limit));
        }
        self.put_or_report(&to.cells[last], envelope, limit);
    }

    #[inline(never)]
    fn put_copies(&self, original: &Envelope, cells: &[Arc<Cell>], copy: Copier, limit: Limit) {
        let Envelope { payload, header, .. } = original;
        for cell in cells.iter().filter(|cell| !header.is_from(&cell.id)) {
            if let Some(mut copy) = self.copy(payload, header, copy, Some(&cell.id)) {
                self.put_or_report(cell, &mut copy, limit);
                std::mem::forget(copy);
            }
        }
    }

    #[inline(always)]
    fn put_or_report(&self, cell: &Arc<Cell>, envelope: &mut Envelope, limit: Limit) {
        if let Err(reason) = put(cell, envelope, limit, &mut ManuallyDrop::new(None)) {
            undeliverable(&self.shared, envelope.take(), Some(&cell.id), reason);
        }
    }

    #[inline(never)]
    fn drop_original(&self, envelope: Envelope, is_routed: bool) {
        if !is_routed {
            self.shared.failures.unrouted.fetch_add(1, Relaxed);
            self.unrouted.add();
        }
        discard(envelope);
    }

    /// Returns whether anybody may have got it.
    #[inline(never)]
    fn fan_out_beyond_cells(
        &self,
        envelope: &Envelope,
        to: &Subscribers,
        copy: Copier,
        limit: Limit,
    ) -> bool {
        let Envelope { payload, header, .. } = envelope;
        let mut is_routed = self.listeners.len() > 0 && self.tell_listeners(envelope, copy, limit);
        if self.peers.get().is_some()
            && self.coders.can_encode(payload.info())
            && let Some(peers) = self.peers()
        {
            is_routed = true;
            if let Err(reason) = peers.publish(envelope) {
                Failed::new(header.clone(), payload.info(), None).report(
                    &self.shared,
                    None,
                    reason,
                );
            }
        }
        for (recipient, reason) in &to.missing {
            let recipient = recipient.as_ref();
            if (recipient.is_none() || recipient != header.sender.as_ref())
                && let Some(copy) = self.copy(payload, header, copy, recipient)
            {
                is_routed = true;
                undeliverable(&self.shared, copy, recipient, reason.clone());
            }
        }
        is_routed
    }

    /// Returns whether there were any.
    pub(crate) fn tell_listeners(&self, envelope: &Envelope, copy: Copier, limit: Limit) -> bool {
        let Envelope { payload, header, .. } = envelope;
        let mut sinks =
            header.topic().map_or_else(Vec::new, |it| self.listeners.of(it, payload.info()));
        sinks.retain(|sink| sink.except != Some(header.serial));
        for sink in &sinks {
            let Some(Envelope { payload, header, .. }) = self.copy(payload, header, copy, None)
            else {
                continue;
            };
            let limit = match limit {
                Limit::Overload => self.bounds.overload_limit.max(sink.feed.capacity()),
                Limit::None => usize::MAX,
            };
            if sink.is_lossy {
                sink.feed.push_evicting(payload);
            } else if let Err(payload) = sink.feed.push_within(payload, limit) {
                sink.feed.count_loss();
                undeliverable(
                    &self.shared,
                    Envelope::new(payload, header),
                    None,
                    overloaded(sink.name()),
                );
            }
        }
        !sinks.is_empty()
    }

    /// Copies a message, or reports that it could not be copied for `recipient`.
    #[inline]
    fn copy(
        &self,
        payload: &Payload,
        header: &Header,
        copy: Copier,
        recipient: Option<&AgentId>,
    ) -> Option<Envelope> {
        let not_cloned =
            |panic| Err(Error::caused(ErrorKind::Panicked, "cloning a message", panic));
        match catch_panic(|| copy(payload)).unwrap_or_else(not_cloned) {
            Ok(payload) => Some(Envelope::new(payload, header.clone())),
            Err(reason) => {
                Failed::new(header.clone(), payload.info(), None).report(
                    &self.shared,
                    recipient,
                    reason,
                );
                None
            }
        }
    }

    /// Gives a request's caller its reply, which the envelope holds with the request's header.
    #[inline]
    pub(crate) fn reply(&self, mut envelope: Envelope, from: &AgentId, message: &'static TypeInfo) {
        let Some(reply) = &envelope.reply else { return discard(envelope) };
        report::record_reply(&self.shared, &envelope.header, message, from);
        if let Some(filter) = self.filter.as_ref().filter(|_| reply.is_filtered()) {
            match filter.reply(&mut envelope, from) {
                Filtered::Ready(verdict) => {
                    return answer(&self.shared, envelope, from, message, verdict);
                }
                Filtered::Pending(check) => {
                    return filter.queue_reply(envelope, from, message, check);
                }
            }
        }
        answer(&self.shared, envelope, from, message, Ok(()));
    }
}

/// Messages that have had to wait.
impl Router {
    /// Admits and delivers a message, or has it wait.
    pub(crate) fn send(
        &self,
        mut message: Outgoing,
        policy: SendPolicy,
    ) -> Result<Load, Box<Rejected>> {
        let is_request = message.envelope.reply.is_some();
        let sent = self.with_target(&mut message, |envelope, to, commit| {
            let load = self.admit(envelope, to, policy, is_request)?;
            self.deliver(envelope, to, load.limit(), commit).map_err(Held::Refused)?;
            Ok(load)
        });
        match sent {
            Ok(load) => {
                // No recipient was a stored one after all.
                message.commit.into_iter().for_each(|commit| commit.send(Ok(())));
                Ok(load)
            }
            Err(held) => self.hold(message, held, policy),
        }
    }

    /// Has a message that was not admitted wait where it must. It fails if that is with its sender.
    #[expect(clippy::boxed_local, reason = "it comes in a box, to keep the usual result small")]
    pub(crate) fn hold(
        &self,
        message: Outgoing,
        held: Box<Held>,
        policy: SendPolicy,
    ) -> Result<Load, Box<Rejected>> {
        match *held {
            Held::Stopped if let Some(reason) = self.would_miss_subscribers(&message) => {
                return Err(message.rejected(RejectReason::Failed(reason)));
            }
            Held::Stopped => {
                let (lifecycle, limit) = (&self.shared.lifecycle, self.bounds.overload_limit);
                if let Some(message) =
                    self.backlog.offer(message, lifecycle, limit, policy.when_full)?
                {
                    return self.send(message, policy);
                }
            }
            Held::Filtering(check, limit) => {
                self.filter
                    .as_ref()
                    .inspect(|it| it.queue_message(Outgoing { limit, ..message }, check));
            }
            Held::Outdated(limit) => self.forward(Outgoing { limit, ..message }, false),
            Held::Dropped(reason) => message.lose(&self.shared, reason),
            Held::Full(full) => return Err(message.rejected(RejectReason::Full(full))),
            Held::Refused(reason) => return Err(message.rejected(RejectReason::Failed(reason))),
        }
        Ok(Load::Normal)
    }

    /// A publish that waits for the start is only in memory. With a store, its sender may take it for
    /// stored, so it must not be meant for durable subscribers that have yet to be registered.
    fn would_miss_subscribers(&self, message: &Outgoing) -> Option<Error> {
        let Destination::Topic(topic, _) = &message.to else { return None };
        let is_unheard = self.mail_store.get().is_some()
            && self.peers.get().is_none()
            && !self.shared.lifecycle.mode().is_ending()
            && self.subscribers(topic).len() == 0
            && !self.listeners.has(topic);
        let text = || {
            format!("`{topic}` has no subscriber yet; with a store, register before you publish")
        };
        is_unheard.then(|| Error::new(ErrorKind::NotStarted, text()))
    }

    /// Tries a message again each time that there may be room.
    pub(crate) async fn send_when_ready(
        &self,
        mut rejected: Box<Rejected>,
        mut policy: SendPolicy,
        waiter: Option<Waiter>,
    ) -> Result<()> {
        let lifecycle = &self.shared.lifecycle;
        let mut stalled = std::pin::pin!(lifecycle.stalled());
        loop {
            let Rejected { message, reason } = *rejected;
            let RejectReason::Full(Full { room: Some(room), agent, .. }) = reason else {
                return Err(reason.into());
            };
            if policy.when_full == WhenFull::Yield {
                let add = |(waiter, agent)| self.waits.add_breakable(waiter, Awaited::Room(agent));
                // A handler waits only for a queue that can move.
                tokio::select! {
                    biased;
                    () = room.opened_or_timed_out() => {}
                    () = lifecycle.reaches(|mode| !mode.delivers()) => policy.when_full = WhenFull::Proceed,
                    _ = BreakableWait::broken(waiter.clone().zip(agent).map(add)) => {
                        policy.when_full = WhenFull::Proceed;
                    }
                }
            } else {
                tokio::select! {
                    biased;
                    () = room.opened() => {}
                    () = lifecycle.reaches(Mode::is_ending) => {}
                    error = &mut stalled => return Err(error),
                }
            }
            match self.send(message, policy) {
                Ok(_) => return Ok(()),
                Err(again) => rejected = again,
            }
        }
    }

    /// Passes on a message that has been accepted, and so must be accounted for.
    pub(crate) fn forward(&self, mut message: Outgoing, is_filtered: bool) {
        if let Some(filter) = self.filter.as_ref().filter(|_| is_filtered) {
            let is_request = message.envelope.reply.is_some();
            match filter.message(&mut message.envelope, message.to.agent(), is_request) {
                Filtered::Ready(Ok(())) => {}
                Filtered::Ready(Err(reason)) => return message.lose(&self.shared, reason),
                Filtered::Pending(check) => return filter.queue_message(message, check),
            }
        }
        let (limit, reply) = (message.limit, message.envelope.reply.as_ref());
        let outside_caller = reply.filter(|it| !it.is_urgent()).map(|it| it.slot().clone());
        match self.with_target(&mut message, |it, to, commit| self.deliver(it, to, limit, commit)) {
            Ok(()) => message.commit.into_iter().for_each(|commit| commit.send(Ok(()))),
            Err(reason) => message.lose(&self.shared, reason),
        }
        // A stop tells only the callers whose requests are in a mailbox by then.
        outside_caller.filter(|_| !self.shared.lifecycle.delivers()).inspect(|slot| slot.hold());
    }

    /// Calls `act` with the message's recipients as they are now.
    pub(crate) fn with_target<T>(
        &self,
        Outgoing { envelope, to, commit, .. }: &mut Outgoing,
        act: impl FnOnce(&mut Envelope, Target, &mut Option<CommitSender>) -> T,
    ) -> T {
        match to {
            Destination::Agent(cell) => act(envelope, Target::Agent(cell), commit),
            Destination::Topic(topic, copy) => {
                act(envelope, Target::Topic(&self.subscribers(topic), *copy), commit)
            }
        }
    }

    /// Moves the oldest `count` messages of the backlog to their mailboxes, where they go on waiting
    /// if the runtime is stopped. The caller holds the backlog's `routing` lock.
    pub(crate) fn route_backlog(&self, count: usize) {
        for message in self.backlog.take(count) {
            if !message.envelope.is_withdrawn() {
                self.forward(message, true);
            }
        }
    }
}

/// Finding agents, subscribers and layers.
impl Router {
    /// What the cells of a type share, unless it has settings of its own.
    pub(crate) fn kind(&self, actor: Box<dyn Actor>, counters: Counters) -> Kind {
        Kind {
            shared: self.shared.clone(),
            pool: self.scheduler.pool.clone(),
            cells: self.cells.clone(),
            actor,
            inbox: None,
            is_reachable: false,
            bounds: self.bounds,
            takes_batches: false,
            handler_timeout: None,
            counters,
            agent_type: None,
            rust_type: None,
        }
    }

    pub(crate) fn open_scope(
        &self,
        parent: Option<Arc<ScopeState>>,
        settings: ScopeSettings,
    ) -> Arc<ScopeState> {
        // The workers come with the task that keeps deadlines.
        let can_time_out =
            || self.shared.lifecycle.check_open().and_then(|()| self.scheduler.start().map(drop));
        let problem = settings.timeout.and_then(|_| can_time_out().err());
        let scope = ScopeState::open(
            self.for_scopes.local().clone(),
            parent,
            settings,
            &self.scheduler.deadlines,
        );
        problem.into_iter().for_each(|problem| scope.end(Err(problem)));
        scope
    }

    /// The agent's cell, which is a new one if none is listed.
    pub(crate) fn cell(&self, id: AgentId) -> Result<Arc<Cell>> {
        self.cells.directory.get(&id).map_or_else(|| self.new_cell(id), Ok)
    }

    pub(crate) fn new_cell(&self, id: AgentId) -> Result<Arc<Cell>> {
        let kind = self.kinds.get(id.agent_type()).map(|kind| kind.clone());
        match kind.or_else(|| self.peers()?.proxy_kind()) {
            Some(kind) => Ok(Cell::new(id, kind)),
            None => Err(self.unknown_type(&id)),
        }
    }

    #[cold]
    pub(crate) fn unknown_type(&self, id: &AgentId) -> Error {
        if let Err(closed) = self.shared.lifecycle.check_open() {
            return closed;
        }
        let mut known: Vec<_> = self.kinds.iter().map(|entry| entry.key().clone()).collect();
        known.sort_unstable();
        let list = match known.len() {
            0 => "none".to_owned(),
            1..=TYPES_SHOWN => known.join(", "),
            all => format!("{} and {} more", known[..TYPES_SHOWN].join(", "), all - TYPES_SHOWN),
        };
        let text =
            format!("agent type `{}` is not registered; known types: {list}", id.agent_type());
        Error::new(ErrorKind::UnknownType, text).at(id)
    }

    pub(crate) fn subscribers(&self, topic: &TopicId) -> Arc<Subscribers> {
        self.topics.subscribers(topic, &self.shared.lifecycle, |id| self.cell(id))
    }

    pub(crate) fn edit_subscriptions<T>(
        &self,
        edit: impl FnOnce(&mut SubscriptionTable) -> Result<T>,
    ) -> Result<T> {
        self.topics.edit(|table| self.shared.lifecycle.check_open().and_then(|()| edit(table)))
    }

    /// Gives the key to remove it by.
    pub(crate) fn add_listener(&self, sink: &Arc<Sink>) -> Result<u64> {
        let key = self.listeners.add(sink);
        self.peers().inspect(|peers| peers.listen(&sink.topic, true));
        // Checked after listing it, so that either this or `close` sees the other.
        let is_open = self.shared.lifecycle.check_open();
        is_open.map(|()| key).inspect_err(|_| self.remove_listener(sink, key))
    }

    pub(crate) fn remove_listener(&self, sink: &Sink, key: u64) {
        self.listeners.remove(sink, key);
        self.peers().inspect(|peers| peers.listen(&sink.topic, false));
    }

    pub(crate) fn peers(&self) -> Option<Arc<dyn Peers>> {
        self.peers.get()?.upgrade()
    }

    pub(crate) fn mail_store(&self) -> Result<Arc<dyn MailStore>> {
        self.mail_store.get().ok_or_else(no_store)?.upgrade().ok_or_else(Error::closed)
    }
}

/// Puts a message in one agent's mailbox, or in the inbox of its type.
#[inline(always)]
fn put(
    cell: &Arc<Cell>,
    envelope: &mut Envelope,
    limit: Limit,
    commit: &mut Option<CommitSender>,
) -> Result<()> {
    match &cell.kind.inbox {
        Some(inbox) if inbox.route(&cell.id) != Route::Mailbox => {
            envelope.spill(|it| inbox.put(cell, it, limit, commit))
        }
        _ => cell.post(envelope, limit),
    }
}

/// Gives a caller the reply in the envelope, or else the filter's objection to it.
#[inline]
pub(crate) fn answer(
    shared: &Shared,
    Envelope { payload, header, reply }: Envelope,
    from: &AgentId,
    message: &'static TypeInfo,
    verdict: Result<()>,
) {
    if let Err(reason) = verdict {
        Failed::new(header, message, reply).report(shared, Some(from), reason.in_doubt());
        return discard(payload);
    }
    // The scope must be idle by the time that the caller has its reply.
    drop(header);
    discard(reply.map(|reply| reply.answer(Ok(payload))));
}

pub(crate) fn no_store() -> Error {
    Error::new(ErrorKind::InvalidOption, "the runtime has no store; give its builder one")
}
