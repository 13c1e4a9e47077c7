//! An agent's place in the runtime: its mailbox, its instance if it has one, and whose turn it is.
//!
//! A cell is counted as busy from the moment that it leaves `Idle` or `Held` until it returns to
//! one of them. Whoever moves it to `Scheduled` pushes it on a run queue, exactly once.
//!
//! A cell is in the directory exactly while its phase is not `Unlisted`. Both change together,
//! under the directory's lock, so two cells of one id never take mail at once.
//!
//! Locks nest only in these orders: the directory, a type's residents or the backlog, then a cell,
//! then a reply slot; and a store's writer before all. No user code runs under any of them, except
//! that snapshots and operators encode messages and state where they lie.

mod batch;
mod directory;
mod mailbox;
mod state;
mod turn;

use std::any::Any;
use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

pub(crate) use batch::{Batch, Scratch};
pub(crate) use directory::Directory;
use futures_util::task::{ArcWake, waker_ref};
pub(crate) use mailbox::Mailbox;
pub(crate) use state::{CellState, CrashRecord, Housekeeping, Phase, SavedState};
pub(crate) use turn::{Agents, AnyInstance, Finished, HandlerResult, HasInstance, Polled, Turn};

use crate::backpressure::{Bounds, Full, Limit, Load, Room, WhenFull, mailbox_overloaded};
use crate::commit::CommitSender;
use crate::counters::Counters;
use crate::envelope::Envelope;
use crate::error::{Error, Result};
use crate::id::AgentId;
use crate::lifecycle::Mode;
use crate::payload::TypeInfo;
use crate::reply::{self, Asker, PendingReply, RequestPhase, Responder};
use crate::report::undeliverable;
use crate::scheduler::{Job, Nesting, Pool, Ran, Slice};
use crate::shared::Shared;
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicBool, Mutex, MutexGuard};
use crate::unwind::discard;

/// What handles a cell's messages.
pub(crate) trait Actor: Send + Sync {
    /// Begins a message, and polls its turn once. It leaves the envelope blank but for the
    /// responder, which is the cell's to keep while the turn goes on, and as [`Polled`] says.
    /// While turns end at once, it may go on with the `batch`, and then this holds for the last.
    fn dispatch<'a>(
        &self,
        cell: &Arc<Cell>,
        instance: Option<AnyInstance>,
        envelope: &'a mut Envelope,
        batch: &mut Batch<'a>,
        waker: &Waker,
    ) -> Polled;

    /// As `dispatch`, for a request whose caller waits on this stack and has no responder.
    fn dispatch_inline(
        &self,
        _cell: &Arc<Cell>,
        instance: AnyInstance,
        _envelope: &mut Envelope,
        _waker: &Waker,
    ) -> Polled {
        Polled::Declined(instance)
    }

    /// Accounts for a turn that has ended, and gives back the instance if it lives on.
    fn settle(
        &self,
        cell: &Arc<Cell>,
        finished: Finished,
        reply: Option<Responder>,
    ) -> Option<AnyInstance>;

    /// Accounts for a message that the runtime has closed on.
    fn abandon(&self, cell: &Cell, envelope: Envelope) {
        undeliverable(&cell.kind.shared, envelope, Some(&cell.id), Error::closed());
    }

    /// Says that the resident with this key has lost its instance.
    fn remove_resident(&self, _residence: u64) {}
}

/// Takes the messages of an agent type that do not go straight to a mailbox.
pub(crate) trait Inbox: Send + Sync {
    fn route(&self, agent: &AgentId) -> Route;

    /// Takes a message that is not for the mailbox, or leaves it in the envelope and fails. If it
    /// stores the message, it takes `commit` too.
    fn put(
        &self,
        cell: &Arc<Cell>,
        envelope: &mut Envelope,
        limit: Limit,
        commit: &mut Option<CommitSender>,
    ) -> Result<()>;

    /// As [`Cell::check_room`], for the messages that it has taken and not yet handed on.
    fn check_room(&self, _cell: &Cell, _when_full: WhenFull) -> Result<Load, Full> {
        Ok(Load::Normal)
    }

    /// How much of the agent's mail waits in the store, and is not in its mailbox.
    fn backlog(&self, _agent: &AgentId) -> usize {
        0
    }

    /// Fails if the agent may have no instance in this runtime.
    fn check_local(&self, _agent: &AgentId) -> Result<()> {
        Ok(())
    }

    /// Fails if no runtime has the agent's type, which explains why a request is late.
    fn check_hosted(&self, _agent: &AgentId) -> Result<()> {
        Ok(())
    }
}

/// Where an agent's new messages go.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Route {
    Mailbox,
    Store,
    Remote,
    /// To other runtimes, though none is known to have the type.
    Unknown,
}

/// What the cells of one agent type share.
pub(crate) struct Kind {
    pub(crate) shared: Arc<Shared>,
    pub(crate) pool: Arc<Pool<Cell>>,
    pub(crate) cells: Arc<Cells>,
    pub(crate) actor: Box<dyn Actor>,
    pub(crate) inbox: Option<Box<dyn Inbox>>,
    /// Whether other runtimes may send to its agents.
    pub(crate) is_reachable: bool,
    pub(crate) bounds: Bounds,
    /// Whether a worker may take several messages at once. It may not if a turn takes its own.
    pub(crate) takes_batches: bool,
    pub(crate) handler_timeout: Option<Duration>,
    pub(crate) counters: Counters,
    /// What was registered, and its Rust type. Both are absent for the types of other runtimes.
    pub(crate) agent_type: Option<Arc<dyn Any + Send + Sync>>,
    pub(crate) rust_type: Option<&'static TypeInfo>,
}

impl Kind {
    #[inline(always)]
    fn may_batch(&self) -> bool {
        self.takes_batches && self.shared.lifecycle.delivers() && !self.pool.is_shuffled()
    }
}

/// A runtime's cells.
pub(crate) struct Cells {
    pub(crate) directory: Directory<Cell>,
    /// Those whose mail waits for the next start.
    pub(crate) held: Mutex<VecDeque<Arc<Cell>>>,
}

#[repr(C)]
pub(crate) struct Cell {
    /// Clear only if the cell is listed, has no inbox, and had room when it last got mail.
    may_be_full: AtomicBool,
    /// An operator wants the turn to end. It is written under the lock, and only while the turn has `began`.
    is_cancelled: std::sync::atomic::AtomicBool,
    state: Mutex<CellState>,
    pub(crate) id: AgentId,
    pub(crate) kind: Arc<Kind>,
}

pub(crate) type Locked<'a> = MutexGuard<'a, CellState>;

/// What came of [`Cell::call`].
pub(crate) enum Called {
    /// Nothing has happened, and the request must be queued.
    Declined,
    /// The envelope holds the reply, with the header of its request.
    Replied,
    /// The handler has begun, and has waited, failed or deferred its reply.
    Pending(PendingReply),
}

/// The senders' side.
impl Cell {
    /// It stays unlisted, and so costs nothing, until it gets mail.
    pub(crate) fn new(id: AgentId, kind: Arc<Kind>) -> Arc<Self> {
        let (may_be_full, is_cancelled) = (AtomicBool::new(true), false.into());
        Arc::new(Self { may_be_full, is_cancelled, state: Mutex::default(), id, kind })
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> Locked<'_> {
        self.state.lock()
    }

    #[inline]
    pub(crate) fn route(&self) -> Route {
        self.kind.inbox.as_ref().map_or(Route::Mailbox, |inbox| inbox.route(&self.id))
    }

    /// Fails if the agent may have no instance in this runtime.
    pub(crate) fn check_local(&self) -> Result<()> {
        self.kind.inbox.as_ref().map_or(Ok(()), |inbox| inbox.check_local(&self.id))
    }

    #[inline(always)]
    pub(crate) fn may_be_full(&self) -> bool {
        self.may_be_full.load(Relaxed)
    }

    /// Says whether a message may be sent now. Those who find room at the same moment may all use it.
    #[inline(never)]
    pub(crate) fn check_room(&self, when_full: WhenFull) -> Result<Load, Full> {
        let Kind { inbox, bounds, cells, .. } = &*self.kind;
        let on_the_way =
            inbox.as_ref().map_or(Ok(Load::Normal), |it| it.check_room(self, when_full))?;
        let mut state = self.lock();
        if state.phase == Phase::Unlisted {
            drop(state);
            // Another cell may be listed under this id.
            let listed = cells.directory.get(&self.id);
            return listed.map_or(Ok(on_the_way), |listed| listed.check_room(when_full));
        }
        let len = state.mailbox.load();
        let load = if len < bounds.capacity && state.rare.is_none() {
            Ok(Load::Normal)
        } else {
            state.rare().senders.check(len, *bounds, when_full)
        };
        self.may_be_full.store(inbox.is_some() || !matches!(load, Ok(Load::Normal)), Relaxed);
        let load = load.map_err(|room| Full::mailbox(&self.id, room))?;
        // On one thread, a running recipient is further up the sender's stack. Yielding to it would
        // gain nothing, and would let the size of its batch show in the order.
        let is_own = self.kind.pool.is_single && state.phase == Phase::Running;
        Ok(if load == Load::High && is_own { on_the_way } else { load.max(on_the_way) })
    }

    /// Moves a message into the mailbox, or leaves it and fails if that is at `limit`.
    #[inline(always)]
    pub(crate) fn post(self: &Arc<Self>, envelope: &mut Envelope, limit: Limit) -> Result<()> {
        self.time_if_wanted(envelope);
        let state = self.lock();
        if state.phase == Phase::Unlisted {
            drop(state);
            return envelope.spill(|it| self.post_unlisted(it, limit));
        }
        self.post_locked(state, envelope, limit)
    }

    #[inline(always)]
    fn time_if_wanted(&self, envelope: &mut Envelope) {
        #[cold]
        fn time(cell: &Cell, envelope: &mut Envelope) {
            if !envelope.is_command() {
                envelope.header.own_mut().sample = Some(cell.kind.counters.measures.sample());
            }
        }
        if self.kind.counters.measures.wants(envelope.header.serial) {
            envelope.spill(|it| time(self, it));
        }
    }

    #[inline(never)]
    fn post_unlisted(self: &Arc<Self>, envelope: &mut Envelope, limit: Limit) -> Result<()> {
        self.with_listed(|cell, state| cell.post_locked(state, envelope, limit))
    }

    #[inline(always)]
    pub(crate) fn post_locked(
        self: &Arc<Self>,
        mut state: Locked<'_>,
        envelope: &mut Envelope,
        limit: Limit,
    ) -> Result<()> {
        let (len, bounds) = (state.mailbox.load(), &self.kind.bounds);
        if len + 1 >= bounds.capacity {
            if limit == Limit::Overload && len >= bounds.overload_limit {
                return Err(mailbox_overloaded(&self.id));
            }
            self.may_be_full.store(true, Relaxed);
        }
        let is_request = envelope.reply.is_some();
        state.mailbox.push(envelope);
        if state.phase == Phase::Idle {
            self.activate(state);
        } else if state.phase == Phase::Held || state.listening {
            self.notice_mail(state, is_request);
        }
        Ok(())
    }

    #[cold]
    fn notice_mail(self: &Arc<Self>, state: Locked<'_>, is_request: bool) {
        if state.phase != Phase::Held {
            self.wake_locked(state);
        } else if is_request || self.kind.shared.lifecycle.is(Mode::Halted) {
            // Nothing else can change what a held cell may do.
            self.activate(state);
        }
    }

    /// Polls an idle agent's handler on the caller's stack, which spares two trips through the
    /// scheduler. If the handler has to wait, it parks in its cell like any other, and so finishes
    /// even if the caller goes away. `is_handler` says that the caller is one of this runtime's.
    #[inline(always)]
    pub(crate) fn call(
        self: &Arc<Self>,
        envelope: &mut Envelope,
        is_handler: bool,
        is_filtered: bool,
    ) -> Called {
        let Kind { pool, actor, .. } = &*self.kind;
        let _seat = if pool.is_single && !is_handler {
            let Some(seat) = pool.borrow_seat() else { return Called::Declined };
            Some(seat)
        } else {
            None
        };
        let may_poll = !pool.is_shuffled() && (is_handler || pool.is_on_host());
        let Some(_nesting) = Nesting::enter().filter(|_| may_poll) else { return Called::Declined };
        let Some(instance) = self.claim(envelope.payload.info()) else { return Called::Declined };

        self.time_if_wanted(envelope);
        let polled = actor.dispatch_inline(self, instance, envelope, &waker_ref(self));
        let (instance, called) = match polled {
            Polled::Replied(instance) => (instance, Called::Replied),
            Polled::Declined(instance) => (instance, Called::Declined),
            polled => return Called::Pending(self.hand_over(polled, is_filtered)),
        };
        self.end_call(self.keep(Some(instance)));
        called
    }

    /// Takes the instance of an idle agent in a running runtime.
    #[inline(always)]
    fn claim(&self, message: &'static TypeInfo) -> Option<AnyInstance> {
        let Kind { pool, shared, .. } = &*self.kind;
        let mut state = self.lock();
        if state.phase != Phase::Idle || state.instance.is_none() {
            return None;
        }
        // Counted before the mode is read, so that either this or `stop` sees the other.
        pool.activity.begin();
        if !shared.lifecycle.is(Mode::Running) {
            drop(state);
            pool.activity.end();
            return None;
        }
        (state.phase, state.woken, state.handling) = (Phase::Running, false, Some(message));
        state.instance.take()
    }

    /// Goes on as if the request had been queued.
    #[inline(never)]
    fn hand_over(self: &Arc<Self>, polled: Polled, is_filtered: bool) -> PendingReply {
        let (reply, pending) =
            reply::filtered_channel(RequestPhase::Begun, Asker::Inside, is_filtered);
        if let Polled::Waiting(turn) = polled {
            if let Ran::Yielded = self.park(self.lock(), turn.into_turn(), Some(reply)) {
                self.kind.pool.push(self.clone());
            }
        } else {
            let instance = self.finish(polled, Some(reply));
            self.end_call(self.keep(instance));
        }
        pending
    }

    #[inline(always)]
    fn end_call(self: &Arc<Self>, state: Locked<'_>) {
        if let Ran::Yielded = self.rest(state) {
            self.kind.pool.push(self.clone());
        }
    }

    /// Schedules an idle or held cell.
    #[inline(always)]
    fn activate(self: &Arc<Self>, state: Locked<'_>) {
        let pool = &*self.kind.pool;
        pool.activity.begin();
        self.schedule(state, pool);
    }

    #[inline(always)]
    fn schedule(self: &Arc<Self>, mut state: Locked<'_>, pool: &Pool<Self>) {
        state.phase = Phase::Scheduled;
        drop(state);
        pool.push_next(self.clone());
    }

    #[inline]
    fn wake_locked(self: &Arc<Self>, mut state: Locked<'_>) {
        match state.phase {
            Phase::Parked => self.schedule(state, &self.kind.pool),
            Phase::Running => state.woken = true,
            _ => {}
        }
    }

    /// Has the cell look again at what the runtime's mode allows.
    pub(crate) fn resume(self: &Arc<Self>) {
        self.resume_locked(self.lock());
    }

    /// Notes more or fewer requests that work under way awaits, and that are yet to reach the mailbox.
    pub(crate) fn expect_urgent(self: &Arc<Self>, change: i32) {
        self.with_listed(|cell, mut state| {
            state.mailbox.add_urgent(change);
            if state.phase == Phase::Held {
                cell.activate(state);
            }
        });
    }

    /// Lets one message start although the runtime is stopped. Returns whether there is one.
    pub(crate) fn step(self: &Arc<Self>) -> bool {
        let mut state = self.lock();
        let has_mail = !state.mailbox.is_empty();
        state.pass |= has_mail;
        self.resume_locked(state);
        has_mail
    }

    fn resume_locked(self: &Arc<Self>, mut state: Locked<'_>) {
        state.on_hold = false;
        if state.phase == Phase::Held { self.activate(state) } else { self.wake_locked(state) }
    }

    /// Locks the cell that is listed under this one's id, listing this one if there is none.
    pub(crate) fn with_listed<T>(self: &Arc<Self>, act: impl FnOnce(&Arc<Self>, Locked) -> T) -> T {
        let list = || {
            let mut state = self.lock();
            state.phase = Phase::Idle;
            self.may_be_full.store(self.kind.inbox.is_some(), Relaxed);
            state
        };
        loop {
            let listed = match self.kind.cells.directory.get_or_insert(self, list) {
                Ok(state) => return act(self, state),
                Err(listed) => listed,
            };
            let state = listed.lock();
            if state.phase != Phase::Unlisted {
                return act(&listed, state);
            }
        }
    }

    #[cold]
    pub(crate) fn unlist_if_vacant(&self) {
        self.kind.cells.directory.remove_if(&self.id, |listed| {
            let mut state = listed.lock();
            let is_vacant = state.is_vacant();
            if is_vacant {
                (state.phase, state.rare) = (Phase::Unlisted, None);
                listed.may_be_full.store(true, Relaxed);
            }
            is_vacant
        });
    }

    pub(crate) fn is_resident(&self) -> bool {
        self.lock().resident
    }

    pub(crate) fn has_mail(&self) -> bool {
        !self.lock().mailbox.is_empty()
    }
}

/// The side of whoever runs it.
impl Cell {
    /// Moves the next message that may begin into a blank envelope. Returns whether there is one.
    #[inline(always)]
    fn take_next(&self, state: &mut CellState, next: &mut Envelope) -> bool {
        let Kind { shared, pool, .. } = &*self.kind;
        if shared.lifecycle.delivers() && !pool.is_shuffled() && !state.mailbox.is_empty() {
            state.pass = false;
            state.mailbox.pop_into(next);
        } else if let Some(envelope) = self.next_mail(state) {
            next.fill(envelope);
        } else {
            return false;
        }
        let is_command = next.is_command();
        state.handling =
            Some(if is_command { TypeInfo::of::<Housekeeping>() } else { next.payload.info() });
        true
    }

    /// Dispatches the message that has been taken, and the like ones that follow it.
    #[inline(never)]
    fn dispatch_batch(
        self: &Arc<Self>,
        mut state: Locked<'_>,
        Scratch { first, rest }: &mut Scratch,
        slice: &mut Slice,
        waker: &Waker,
    ) -> Polled {
        let Kind { shared, actor, .. } = &*self.kind;
        let max = rest.len().min(slice.allowance().saturating_sub(1) as usize);
        let taken = state.mailbox.pop_batch(first.payload.info(), &mut rest[..max]);
        let mut instance = state.instance.take();
        self.unlock_and_make_room(state);

        let mut batch = Batch::new(&mut rest[..taken], slice.allowance(), &shared.lifecycle);
        let mut envelope = first;
        let polled = loop {
            match actor.dispatch(self, instance, envelope, &mut batch, waker) {
                Polled::Done(done) if let Some(next) = batch.next_if(|_| true) => {
                    (instance, envelope) = (Some(done), next);
                }
                polled => break polled,
            }
        };
        slice.charge(slice.allowance() - batch.allowance);
        if taken > 0 {
            let mut state = self.lock();
            state.mailbox.end_batch(batch.into_rest());
            // The batch has counted towards the capacity, so senders may wait for its end.
            self.unlock_and_make_room(state);
        }
        polled
    }

    /// The next message that the runtime's mode lets begin.
    #[inline(never)]
    fn next_mail(&self, state: &mut CellState) -> Option<Envelope> {
        let Kind { shared, pool, .. } = &*self.kind;
        let mode = shared.lifecycle.mode();
        if mode.delivers() {
            state.pass = false;
            let index = pool.shuffled_index(state.mailbox.len()).unwrap_or(0);
            return state.mailbox.take_oldest_like(index);
        }
        if let Some(command) = state.mailbox.take_command() {
            return Some(command);
        }
        // A publish that stopped the runtime by failing still reaches its other subscribers.
        let completes_publish = || {
            let failed = shared.lifecycle.halted_by();
            mode == Mode::Halted && state.mailbox.iter().any(|mail| mail.header.serial == failed)
        };
        if !(mode.is_closed() || state.pass || state.mailbox.has_urgent() || completes_publish()) {
            return None;
        }
        let envelope = state.mailbox.pop()?;
        state.pass &= envelope.is_withdrawn();
        Some(envelope)
    }

    /// For a turn that overlaps messages: the next one that may begin. With `is_capped`, that is only
    /// one that work under way may be waiting for. From now on, new mail wakes the turn.
    pub(crate) fn take_another(self: &Arc<Self>, is_capped: bool) -> Option<Envelope> {
        let mut state = self.lock();
        state.listening = true;
        if state.mailbox.is_empty() || (is_capped && !state.pass && !state.mailbox.has_urgent()) {
            return None;
        }
        let envelope = self.next_mail(&mut state);
        if envelope.is_some() {
            self.unlock_and_make_room(state)
        } else {
            self.hold(state)
        }
        envelope
    }

    /// Lets one more message begin in a turn that overlaps them, though it is at its cap. Returns
    /// whether there is such a turn.
    pub(crate) fn lift_cap(self: &Arc<Self>, mut state: Locked<'_>) -> bool {
        let may_begin = state.listening && self.kind.shared.lifecycle.delivers();
        if may_begin {
            state.pass = true;
            self.wake_locked(state);
        }
        may_begin
    }

    /// Takes the oldest message, whatever the runtime's mode.
    pub(crate) fn take_oldest(&self) -> Option<Envelope> {
        let mut state = self.lock();
        state.pass = false;
        let oldest = state.mailbox.pop();
        self.unlock_and_make_room(state);
        oldest
    }

    /// Returns a message to the front of the mailbox. It has been let through once, and so is again.
    pub(crate) fn put_back(&self, envelope: Envelope) {
        let mut state = self.lock();
        state.mailbox.push_front(envelope);
        state.pass = true;
        self.may_be_full.store(true, Relaxed);
    }

    #[inline(always)]
    fn unlock_and_make_room(&self, state: Locked<'_>) {
        if state.rare.is_some() {
            self.tell_senders(state);
        }
    }

    #[inline(never)]
    fn tell_senders(&self, mut state: Locked<'_>) {
        let has_room = state.mailbox.len() <= self.kind.bounds.capacity / 2;
        if let Some(rare) = &mut state.rare {
            let room = rare.senders.advance(has_room);
            drop(state);
            room.into_iter().for_each(Room::open);
        }
    }

    /// Accounts for a turn that is not waiting, and gives the instance if that lives on.
    #[inline(never)]
    fn finish(self: &Arc<Self>, polled: Polled, reply: Option<Responder>) -> Option<AnyInstance> {
        match polled {
            Polled::Done(it) | Polled::Replied(it) | Polled::Declined(it) => Some(it),
            Polled::Ended(finished) => self.kind.actor.settle(self, *finished, reply),
            Polled::Waiting(_) => None,
        }
    }

    /// Puts the instance back after its turn.
    #[inline(always)]
    fn keep(&self, instance: Option<AnyInstance>) -> Locked<'_> {
        let mut state = self.lock();
        if let Some(instance) = instance {
            // No other can have been installed meanwhile, as the cell has been resident.
            std::mem::forget(state.instance.replace(instance));
        }
        if state.began.is_some() {
            state.began = None;
            self.is_cancelled.store(false, Relaxed);
        }
        state
    }

    /// Notes that the instance is gone.
    pub(crate) fn lose_instance(&self) {
        let mut state = self.lock();
        (state.resident, state.listening) = (false, false);
        let residence = state.rare.as_mut().and_then(|rare| {
            rare.saved = None;
            rare.residence.take()
        });
        drop(state);
        residence.into_iter().for_each(|key| self.kind.actor.remove_resident(key));
    }

    /// Ends a run whose turn has to wait.
    #[inline]
    fn wait(self: &Arc<Self>, turn: Turn, reply: Option<Responder>, slice: &mut Slice) -> Ran {
        let mut state = self.lock();
        let keeps_its_place = slice.count_wait(state.woken);
        state.woken |= keeps_its_place;
        match self.park(state, turn, reply) {
            Ran::Yielded if keeps_its_place => Ran::Interrupted,
            ran => ran,
        }
    }

    #[inline]
    fn park(self: &Arc<Self>, mut state: Locked<'_>, turn: Turn, reply: Option<Responder>) -> Ran {
        // In a closed runtime only commands may wait, and in one that is gone nothing may.
        let lifecycle = &self.kind.shared.lifecycle;
        let is_command = || state.handling.is_some_and(|it| it.is::<Housekeeping>());
        if lifecycle.is_closed() && (lifecycle.is(Mode::Gone) || !is_command()) {
            drop(state);
            return self.abort(turn, reply);
        }
        state.began.get_or_insert_with(|| self.now());
        std::mem::forget((state.turn.replace(turn), std::mem::replace(&mut state.reply, reply)));
        state.phase = if state.woken { Phase::Scheduled } else { Phase::Parked };
        if state.woken { Ran::Yielded } else { Ran::Done }
    }

    #[cold]
    fn abort(self: &Arc<Self>, turn: Turn, reply: Option<Responder>) -> Ran {
        discard((turn, reply));
        self.lose_instance();
        self.rest(self.lock())
    }

    /// Ends a run that has no turn under way.
    #[inline(always)]
    fn rest(&self, mut state: Locked<'_>) -> Ran {
        if !state.mailbox.is_empty() {
            state.phase = Phase::Scheduled;
            return Ran::Yielded;
        }
        (state.phase, state.pass, state.age, state.spared) = (Phase::Idle, false, 0, false);
        state.mailbox.trim();
        let is_resident = state.resident;
        drop(state);
        if self.kind.shared.lifecycle.is(Mode::Gone) {
            self.abandon();
        } else if !is_resident {
            self.unlist_if_vacant();
        }
        self.kind.pool.activity.end();
        Ran::Done
    }

    /// Ends a run in which no message may begin.
    #[cold]
    fn rest_or_hold(self: &Arc<Self>, mut state: Locked<'_>) -> Ran {
        if state.mailbox.is_empty() {
            return self.rest(state);
        }
        state.phase = Phase::Held;
        self.hold(state);
        self.kind.pool.activity.end();
        Ran::Done
    }

    /// Notes that the cell has mail which must wait for the next start.
    #[cold]
    fn hold(self: &Arc<Self>, mut state: Locked<'_>) {
        let is_on_hold = std::mem::replace(&mut state.on_hold, true);
        Self::hold_requests(state);
        if is_on_hold {
            return;
        }
        // A start empties this list under its lock, after it has changed the mode.
        let mut held = self.kind.cells.held.lock();
        let mode = self.kind.shared.lifecycle.settled_mode();
        if mode.delivers() || mode.is_closed() {
            drop(held);
            self.resume();
        } else {
            held.push_back(self.clone());
        }
    }

    /// Tells the outside callers of queued requests that the runtime is not running.
    pub(crate) fn hold_requests(state: Locked<'_>) {
        let replies = state.mailbox.iter().filter_map(|mail| mail.reply.as_ref());
        let outside = replies.filter(|reply| !reply.is_urgent());
        let requests: Vec<_> = outside.map(|reply| reply.slot().clone()).collect();
        drop(state);
        requests.iter().for_each(|request| request.hold());
    }
}

/// The operator's side.
impl Cell {
    pub(crate) fn now(&self) -> NonZero<u64> {
        NonZero::<u64>::MIN.saturating_add(self.kind.shared.uptime.elapsed().as_micros() as u64)
    }

    /// For how long the turn has gone on. One that has never waited counts from the first time that this is asked.
    pub(crate) fn busy_for(&self, state: &mut CellState) -> Option<Duration> {
        let now = state.is_in_turn().then(|| self.now())?;
        Some(Duration::from_micros(now.get().saturating_sub(state.began.get_or_insert(now).get())))
    }

    /// For a turn that overlaps messages, when another has become the oldest.
    pub(crate) fn note_oldest(&self, message: Option<&'static TypeInfo>, began: NonZero<u64>) {
        let mut state = self.lock();
        (state.handling, state.began) = (message, Some(began));
    }

    /// Has the handlers under way fail at the `await` that they are at, if `is_meant` holds for the time that they
    /// have had. Returns whether it has.
    pub(crate) fn cancel(self: &Arc<Self>, is_meant: impl FnOnce(Duration) -> bool) -> bool {
        let mut state = self.lock();
        let is_meant = self.busy_for(&mut state).is_some_and(is_meant);
        if is_meant {
            self.is_cancelled.store(true, Relaxed);
            self.wake_locked(state);
        }
        is_meant
    }

    #[inline(always)]
    pub(crate) fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Relaxed)
    }

    /// For a turn that goes on with other messages after a cancel.
    pub(crate) fn take_cancel(&self) -> bool {
        self.is_cancelled() && self.is_cancelled.swap(false, Relaxed)
    }

    /// Queues a command ahead of all else.
    pub(crate) fn post_first(self: &Arc<Self>, command: Envelope) {
        self.with_listed(|cell, mut state| {
            state.mailbox.push_front(command);
            if state.phase == Phase::Idle {
                cell.activate(state)
            } else if state.phase == Phase::Held || state.listening {
                cell.notice_mail(state, true)
            }
        });
    }

    /// Takes all but the commands out of the mailbox.
    pub(crate) fn take_messages(&self) -> Vec<Envelope> {
        let mut state = self.lock();
        let all = std::iter::from_fn(|| state.mailbox.pop());
        let (commands, messages): (Vec<_>, _) = all.partition(Envelope::is_command);
        commands.into_iter().for_each(|mut command| state.mailbox.push(&mut command));
        self.unlock_and_make_room(state);
        messages
    }

    /// Returns some that were [taken](Self::take_messages), ahead of any that have come since.
    pub(crate) fn return_messages(&self, messages: Vec<Envelope>) {
        let mut state = self.lock();
        messages.into_iter().rev().for_each(|it| state.mailbox.push_front(it));
        self.may_be_full.store(true, Relaxed);
    }

    pub(crate) fn backlog(&self) -> usize {
        self.kind.inbox.as_ref().map_or(0, |inbox| inbox.backlog(&self.id))
    }
}

impl Job for Cell {
    type Scratch = Scratch;

    #[inline(always)]
    fn run(self: &Arc<Self>, scratch: &mut Scratch, slice: &mut Slice) -> Ran {
        let (kind, waker) = (&*self.kind, waker_ref(self));
        let mut state = self.lock();
        loop {
            (state.phase, state.woken) = (Phase::Running, false);
            let first = &mut scratch.first;
            let polled = if let Some(turn) = state.turn.take() {
                std::mem::swap(&mut first.reply, &mut state.reply);
                drop(state);
                Polled::resume(turn, &waker)
            } else if !self.take_next(&mut state, first) {
                return self.rest_or_hold(state);
            } else if !state.mailbox.is_empty()
                && first.reply.is_none()
                && state.instance.is_some()
                && kind.may_batch()
            {
                self.dispatch_batch(state, scratch, slice, &waker)
            } else {
                let instance = state.instance.take();
                self.unlock_and_make_room(state);
                kind.actor.dispatch(self, instance, first, &mut Batch::empty(), &waker)
            };
            state = match polled {
                Polled::Done(instance) => self.keep(Some(instance)),
                Polled::Waiting(turn) => {
                    return self.wait(turn.into_turn(), scratch.first.reply.take(), slice);
                }
                polled => self.keep(self.finish(polled, scratch.first.reply.take())),
            };
            slice.count();
            if state.mailbox.is_empty() || !slice.has_quantum() || kind.pool.is_shuffled() {
                return self.rest(state);
            }
            if slice.is_spent() {
                state.phase = Phase::Scheduled;
                return Ran::Interrupted;
            }
        }
    }

    /// Fails all that the cell holds, once no worker is left to run it.
    #[cold]
    fn abandon(&self) {
        let mut state = self.lock();
        let mut mail = std::mem::take(&mut state.mailbox);
        let held = (state.turn.take(), state.reply.take(), state.instance.take());
        state.resident = false;
        if state.phase != Phase::Running {
            state.phase = Phase::Idle;
        }
        self.unlock_and_make_room(state);
        discard(held);
        while let Some(envelope) = mail.pop() {
            self.kind.actor.abandon(self, envelope);
        }
        self.unlist_if_vacant();
    }
}

impl ArcWake for Cell {
    fn wake_by_ref(cell: &Arc<Self>) {
        cell.wake_locked(cell.lock());
    }
}

impl AsRef<AgentId> for Cell {
    #[inline]
    fn as_ref(&self) -> &AgentId {
        &self.id
    }
}
