//! An agent's place in the runtime: its mailbox, its instance if it has one, and whose turn it is.
//!
//! A cell is counted as busy from the moment that it leaves `Idle` or `Held` until it returns to
//! one of them. Whoever moves it to `Scheduled` pushes it on a run queue, exactly once.

use std::sync::Arc;

use futures_util::task::ArcWake;
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

use super::agent_type::AgentType;
use super::context::BoxedInstance;
use super::core::{Core, Runnable};
use super::durable::SetAside;
use super::envelope::Envelope;
use super::lifecycle::Mode;
use super::mailbox::Mailbox;
use super::state::Committed;
use super::supervise::CrashRecord;
use super::turn::Turn;
use crate::id::AgentId;
use crate::payload::TypeInfo;
use crate::reply::Responder;
use crate::sync::{Mutex, MutexGuard};

/// What both a sender and the worker write comes first, down to the mailbox's indices. So they
/// mostly pass one cache line between them, rather than three.
#[repr(C)]
pub(crate) struct Cell {
    state: Mutex<CellState>,
    pub(crate) id: AgentId,
    pub(crate) kind: Arc<AgentType>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Phase {
    /// Not in the directory. Only an address refers to it, and it has no mail.
    #[default]
    Unlisted,
    Idle,
    /// On a run queue.
    Scheduled,
    /// A worker or a caller is running it.
    Running,
    /// Its handler waits to be woken.
    Parked,
    /// It has mail, but the runtime is not running.
    Held,
}

#[derive(Default)]
#[repr(C)]
pub(super) struct CellState {
    pub(super) phase: Phase,
    /// Woken while `Running`.
    pub(super) woken: bool,
    /// It has an instance, though a turn may have taken it out of `instance`.
    pub(super) resident: bool,
    /// The turn takes more messages, so new mail wakes it.
    pub(super) listening: bool,
    /// The next message may start even if the runtime is not running.
    pub(super) pass: bool,
    /// How many sweeps have found it idle since it last ran.
    pub(super) age: u8,
    /// The cap on residents has passed it over once since it last ran.
    pub(super) spared: bool,
    /// How many more messages of its type the turn may take, without returning to the scheduler.
    pub(super) streak: u8,
    pub(super) mailbox: Mailbox,
    pub(super) instance: Option<BoxedInstance>,
    pub(super) turn: Option<Turn>,
    /// Where the parked turn's reply goes.
    pub(super) reply: Option<Responder>,
    /// The type of the message that it last began.
    pub(super) handling: Option<&'static TypeInfo>,
    pub(super) rare: Option<Box<Rare>>,
    /// It is on the list of cells to resume at the next start.
    pub(super) on_hold: bool,
}

/// What few cells need.
#[derive(Default)]
pub(super) struct Rare {
    /// Outside callers wait on this for the mailbox to drain to half its capacity.
    pub(super) room: Option<Arc<Notify>>,
    pub(super) crashes: Option<CrashRecord>,
    /// Spawned work and deferred replies under way.
    pub(super) spawned: usize,
    /// Its key among its type's releasable residents.
    pub(super) residence: Option<u64>,
    pub(super) committed: Option<Committed>,
    pub(super) set_aside: Option<Box<SetAside>>,
}

pub(super) type Locked<'a> = MutexGuard<'a, CellState>;

impl CellState {
    pub(super) fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    pub(super) fn spawned(&self) -> usize {
        self.rare.as_ref().map_or(0, |rare| rare.spawned)
    }

    pub(super) fn crashes(&self) -> Option<&CrashRecord> {
        self.rare.as_ref()?.crashes.as_ref()
    }

    pub(super) fn set_aside(&self) -> Option<&SetAside> {
        self.rare.as_ref()?.set_aside.as_deref()
    }

    /// Whether there is nothing left to remember about this agent.
    pub(super) fn is_vacant(&self) -> bool {
        !self.resident
            && self.phase == Phase::Idle
            && self.spawned() == 0
            && self.crashes().is_none()
            && self.set_aside().is_none()
    }

    #[inline]
    fn is_congested(&self, capacity: usize) -> bool {
        // Newcomers queue up behind those who wait, or they could starve them.
        self.mailbox.len() >= capacity || self.rare.as_ref().is_some_and(|rare| rare.room.is_some())
    }
}

/// How full a mailbox may be for a message to enter it.
#[derive(Clone, Copy)]
pub(super) enum Limit {
    Capacity,
    Overload,
    None,
}

/// What a busy agent is doing.
pub(crate) struct Glimpse {
    pub(crate) handling: Option<&'static TypeInfo>,
    pub(crate) queued: usize,
    pub(crate) spawned: usize,
}

impl Glimpse {
    pub(super) fn is_working(&self) -> bool {
        self.handling.is_some() || self.spawned > 0
    }
}

impl Cell {
    pub(super) fn new(id: AgentId, kind: Arc<AgentType>) -> Arc<Self> {
        Arc::new(Self { id, kind, state: Mutex::default() })
    }

    #[inline]
    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.kind.core
    }

    #[inline]
    pub(super) fn lock(&self) -> Locked<'_> {
        self.state.lock()
    }

    /// Queues a message, or gives it back if the mailbox is at `limit`.
    #[inline(always)]
    pub(super) fn post(
        self: &Arc<Self>,
        envelope: Envelope,
        limit: Limit,
    ) -> Result<(), Box<Envelope>> {
        let state = self.lock();
        if state.phase == Phase::Unlisted {
            drop(state);
            return self.post_unlisted(envelope, limit);
        }
        self.post_locked(state, envelope, limit)
    }

    #[inline(never)]
    fn post_unlisted(
        self: &Arc<Self>,
        envelope: Envelope,
        limit: Limit,
    ) -> Result<(), Box<Envelope>> {
        self.with_listed(|cell, state| cell.post_locked(state, envelope, limit))
    }

    #[inline(always)]
    pub(super) fn post_locked(
        self: &Arc<Self>,
        mut state: Locked<'_>,
        envelope: Envelope,
        limit: Limit,
    ) -> Result<(), Box<Envelope>> {
        if self.is_full(&state, limit) {
            return Err(Box::new(envelope));
        }
        let is_request = envelope.reply.is_some();
        state.mailbox.push(envelope);
        self.notice_mail(state, is_request);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn is_full(&self, state: &CellState, limit: Limit) -> bool {
        match limit {
            Limit::Capacity => state.is_congested(self.kind.mailbox_capacity),
            Limit::Overload => state.mailbox.len() >= self.kind.overload_limit,
            Limit::None => false,
        }
    }

    /// Sees to it that the cell runs, now that it has a new message.
    #[inline(always)]
    pub(super) fn notice_mail(self: &Arc<Self>, state: Locked<'_>, is_request: bool) {
        if state.phase == Phase::Idle {
            self.activate(state);
        } else if state.phase == Phase::Held || state.listening {
            self.nudge(state, is_request);
        }
    }

    #[cold]
    fn nudge(self: &Arc<Self>, state: Locked<'_>, is_request: bool) {
        if state.phase != Phase::Held {
            self.wake_locked(state);
        } else if is_request || self.core().lifecycle.mode() == Mode::Halted {
            // Nothing else can change what a held cell may do.
            self.activate(state);
        }
    }

    /// Whether an outside caller must wait. With `wait`, it also gives something to wait for.
    pub(super) fn congestion(&self, wait: bool) -> Option<Option<OwnedNotified>> {
        let on_the_way =
            self.core().remote.as_ref().and_then(|it| it.flights.congestion(self, wait));
        if on_the_way.is_some() {
            return on_the_way;
        }
        let mut state = self.lock();
        if state.phase == Phase::Unlisted {
            // Another cell may be listed under this id.
            drop(state);
            return self.core().directory.get(self.id.clone()).ok()?.congestion(wait);
        }
        let room = |state: &mut CellState| state.rare().room.get_or_insert_default().clone();
        (state.is_congested(self.kind.mailbox_capacity))
            .then(|| wait.then(|| room(&mut state).notified_owned()))
    }

    /// Schedules an idle or held cell.
    #[inline(always)]
    fn activate(self: &Arc<Self>, state: Locked<'_>) {
        self.core().scheduler.activity.begin();
        self.schedule(state);
    }

    #[inline(always)]
    fn schedule(self: &Arc<Self>, mut state: Locked<'_>) {
        state.phase = Phase::Scheduled;
        drop(state);
        self.core().scheduler.push_next(self.clone());
    }

    /// Schedules a cell that has had its turn, behind the others.
    pub(super) fn requeue(self: &Arc<Self>, mut state: Locked<'_>) {
        state.phase = Phase::Scheduled;
        drop(state);
        self.core().scheduler.push(Runnable::Cell(self.clone()));
    }

    #[inline]
    fn wake_locked(self: &Arc<Self>, mut state: Locked<'_>) {
        match state.phase {
            Phase::Parked => self.schedule(state),
            Phase::Running => state.woken = true,
            _ => {}
        }
    }

    /// Has the cell look again at what the runtime's mode allows. With `pass`, it may start one
    /// message regardless. Returns whether it has any.
    pub(super) fn resume(self: &Arc<Self>, pass: bool) -> bool {
        let mut state = self.lock();
        let has_mail = !state.mailbox.is_empty();
        state.on_hold = false;
        state.pass |= pass && has_mail;
        match state.phase {
            Phase::Held => self.activate(state),
            _ => self.wake_locked(state),
        }
        has_mail
    }

    pub(crate) fn is_resident(&self) -> bool {
        self.lock().resident
    }

    pub(super) fn has_mail(&self) -> bool {
        !self.lock().mailbox.is_empty()
    }

    pub(crate) fn glimpse(&self) -> Option<Glimpse> {
        let state = self.lock();
        let in_turn = state.phase == Phase::Running || state.turn.is_some();
        let queued = state.mailbox.len() + state.set_aside().map_or(0, SetAside::len);
        let spawned = state.spawned();
        let handling = state.handling.filter(|_| in_turn);
        (in_turn || queued > 0 || spawned > 0).then_some(Glimpse { handling, queued, spawned })
    }
}

impl ArcWake for Cell {
    fn wake_by_ref(cell: &Arc<Self>) {
        cell.wake_locked(cell.lock());
    }
}
