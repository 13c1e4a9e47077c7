//! Runs a cell: takes its next message, starts the handler, and parks or puts it to rest.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use futures_util::task::waker_ref;

use super::cell::{Cell, CellState, Locked, Phase};
use super::command::Command;
use super::context::BoxedInstance;
use super::envelope::{Envelope, Header};
use super::lifecycle::Mode;
use super::route::{Call, RouteGroup};
use super::turn::{Finished, Outcome, Turn};
use crate::error::Error;
use crate::host::Stopwatch;
use crate::payload::Payload;
use crate::reply::Responder;
use crate::scheduler::{Place, Slice};
use crate::sync::Ordering::Relaxed;
use crate::unwind::discard;

/// How many messages an agent handles in a row while others wait.
pub(super) const QUANTUM: usize = 64;

/// A handler that takes longer than this is worth the trip to another thread.
const QUICK: Duration = Duration::from_micros(50);

/// What came of taking up a message.
pub(super) enum Progress {
    /// The cell is free again. Here is its instance, if it has one.
    Over(Option<BoxedInstance>),
    Waiting(Turn, Option<Responder>),
}

impl Cell {
    #[inline]
    pub(super) fn run(self: Arc<Self>, slice: &mut Slice) {
        let waker = waker_ref(&self);
        let mut state = self.lock();
        for _ in 0..self.quantum() {
            (state.phase, state.woken) = (Phase::Running, false);
            let progress = if let Some(turn) = state.turn.take() {
                let reply = state.reply.take();
                drop(state);
                self.advance(turn, reply, &waker)
            } else if let Some(envelope) = self.next_mail(&mut state) {
                state.handling = Some(envelope.payload.info());
                let instance = state.instance.take();
                self.unlock_and_make_room(state);
                self.take_up(instance, envelope, &waker)
            } else if state.mailbox.is_empty() {
                break;
            } else {
                state.phase = Phase::Held;
                self.hold(state);
                return self.core().scheduler.activity.end();
            };
            slice.count_turn();
            state = self.lock();
            match progress {
                Progress::Over(None) => {}
                Progress::Over(instance) => state.instance = instance,
                Progress::Waiting(turn, reply) => return self.park(state, turn, reply),
            }
            if state.mailbox.is_empty() || slice.is_spent() {
                break;
            }
        }
        self.rest(state);
    }

    #[inline]
    fn quantum(&self) -> usize {
        if self.core().scheduler.is_shuffled() { 1 } else { QUANTUM }
    }

    /// The next message that the runtime's mode lets begin.
    #[inline(always)]
    pub(super) fn next_mail(&self, state: &mut CellState) -> Option<Envelope> {
        let core = self.core();
        if core.lifecycle.mode().delivers() && !core.scheduler.is_shuffled() {
            state.pass = false;
            return state.mailbox.pop();
        }
        self.next_mail_by_exception(state)
    }

    #[cold]
    fn next_mail_by_exception(&self, state: &mut CellState) -> Option<Envelope> {
        let core = self.core();
        let mode = core.lifecycle.mode();
        if mode.delivers() {
            state.pass = false;
            let index = core.scheduler.shuffled_index(state.mailbox.len()).unwrap_or(0);
            return state.mailbox.take_oldest_like(index);
        }
        if let Some(command) = state.mailbox.take_command() {
            return Some(command);
        }
        // A publish that stopped the runtime by failing still reaches its other subscribers.
        let completes_publish = || {
            let failed = core.lifecycle.halted_by();
            mode == Mode::Halted && state.mailbox.iter().any(|mail| mail.header.serial == failed)
        };
        if !(mode.is_closed() || state.pass || state.mailbox.has_urgent() || completes_publish()) {
            return None;
        }
        let envelope = state.mailbox.pop()?;
        state.pass &= envelope.reply.as_ref().is_some_and(Responder::is_withdrawn);
        Some(envelope)
    }

    /// Returns a message to the front of the mailbox. It has been let through once, and so is again.
    pub(super) fn put_back(&self, envelope: Envelope) {
        let mut state = self.lock();
        state.mailbox.push_front(envelope);
        state.pass = true;
    }

    #[inline(always)]
    pub(super) fn unlock_and_make_room(&self, mut state: Locked<'_>) {
        if state.rare.is_some() && state.mailbox.len() <= self.kind.mailbox_capacity / 2 {
            let room = state.rare().room.take();
            drop(state);
            room.inspect(|room| room.notify_waiters());
        }
    }

    /// Lets a message through unless it is withdrawn, or its scope or the runtime has ended.
    #[inline(always)]
    pub(super) fn refusal(&self, envelope: &Envelope) -> Option<Error> {
        if self.core().lifecycle.mode().is_closed() && !Command::closes(envelope) {
            return Some(Error::closed());
        }
        envelope.header.scope()?.check_live().err()
    }

    #[inline(always)]
    fn take_up(
        self: &Arc<Self>,
        instance: Option<BoxedInstance>,
        envelope: Envelope,
        waker: &Waker,
    ) -> Progress {
        if let Some(reason) = self.refusal(&envelope) {
            self.core().undeliverable(envelope, Some(&self.id), reason);
            return Progress::Over(instance);
        }
        if Command::is_in(&envelope) {
            return self.advance(self.obey(instance, envelope), None, waker);
        }
        let (instance, envelope) = match instance {
            Some(instance) => (instance, envelope),
            None => match self.build_for(envelope) {
                Ok(built) => built,
                Err(Some(building)) => return self.advance(building, None, waker),
                Err(None) => return Progress::Over(None),
            },
        };
        let Envelope { payload, header, mut reply } = envelope;
        if reply.as_ref().is_some_and(|reply| !reply.begin()) {
            discard(payload);
            return Progress::Over(Some(instance));
        }
        let group = self.kind.routes.group(payload.info());
        let timed = group.filter(|group| reply.is_some() && self.should_time(group, &header));
        let clock = timed.map(|group| (group, Stopwatch::start()));
        let progress =
            match self.start(instance, group, payload, header, reply.is_some(), &mut reply) {
                Ok(turn) => self.advance(turn, reply, waker),
                Err(finished) => Progress::Over(self.settle(*finished, reply)),
            };
        clock.inspect(|(group, clock)| group.note_time(clock));
        progress
    }

    /// Whether to time this request. Slow handlers always are, and quick ones once in 64 times.
    #[inline(always)]
    pub(super) fn should_time(&self, group: &RouteGroup, header: &Header) -> bool {
        let sampled = header.serial.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 58 == 0;
        self.core().scheduler.workers() > 1 && (sampled || !group.quick.load(Relaxed))
    }

    /// Chooses the handler and makes its turn. A concurrent handler takes `reply` with it.
    #[inline(always)]
    pub(super) fn start(
        self: &Arc<Self>,
        mut instance: BoxedInstance,
        group: Option<&RouteGroup>,
        payload: Payload,
        header: Header,
        is_request: bool,
        reply: &mut Option<Responder>,
    ) -> Result<Turn, Box<Finished>> {
        instance.ctx.open(header, payload.info(), is_request);
        instance.ctx.observe_start(&payload);
        let outcome = match group.map_or(Ok(None), |group| group.select(&payload, &instance.ctx)) {
            Ok(Some(Call::Exclusive(handler))) => return Ok(handler(instance, payload)),
            Ok(Some(Call::Concurrent(handler, share))) => {
                return Ok(self.share(instance, *share, handler, payload, reply.take()));
            }
            Ok(None) => match &self.kind.routes.unhandled {
                Some(hook) => return Ok(hook(instance, payload)),
                None => Outcome::Unhandled(Some(Box::new(payload))),
            },
            Err(error) => Outcome::Failed(error),
        };
        Err(Box::new(Finished { instance: Some(instance), outcome }))
    }

    #[inline(always)]
    fn advance(
        self: &Arc<Self>,
        mut turn: Turn,
        reply: Option<Responder>,
        waker: &Waker,
    ) -> Progress {
        match turn.poll(waker) {
            Poll::Ready(finished) => {
                turn.recycle();
                Progress::Over(self.settle(finished, reply))
            }
            Poll::Pending => Progress::Waiting(turn, reply),
        }
    }

    #[inline]
    pub(super) fn park(
        self: &Arc<Self>,
        mut state: Locked<'_>,
        turn: Turn,
        reply: Option<Responder>,
    ) {
        let mode = self.core().lifecycle.mode();
        let is_command = || state.handling.is_some_and(|message| message.is::<Command>());
        if mode.is_closed() && (mode == Mode::Gone || !is_command()) {
            drop(state);
            discard((turn, reply));
            self.lose_instance();
            return self.rest(self.lock());
        }
        (state.turn, state.reply) = (Some(turn), reply);
        if state.woken {
            self.schedule(state, Place::Back);
        } else {
            state.phase = Phase::Parked;
        }
    }

    /// Ends a run that has no turn under way.
    #[inline(always)]
    pub(super) fn rest(self: &Arc<Self>, mut state: Locked<'_>) {
        if !state.mailbox.is_empty() {
            return self.schedule(state, Place::Back);
        }
        (state.phase, state.pass, state.age, state.spared) = (Phase::Idle, false, 0, false);
        state.mailbox.trim();
        let resident = state.resident;
        drop(state);
        if self.core().lifecycle.mode() == Mode::Gone {
            self.abandon();
        } else if !resident {
            self.unlist_if_vacant();
        }
        self.core().scheduler.activity.end();
    }

    /// Notes that the cell has mail which must wait for the next start.
    #[cold]
    pub(super) fn hold(self: &Arc<Self>, mut state: Locked<'_>) {
        let requests = state.mailbox.iter().filter_map(|mail| mail.reply.as_ref()?.slot().cloned());
        let requests: Vec<_> = requests.collect();
        let is_listed = std::mem::replace(&mut state.on_hold, true);
        drop(state);
        requests.iter().for_each(|request| request.hold());
        if !is_listed && !self.core().lifecycle.hold(self) {
            self.resume(false);
        }
    }

    /// Fails all that the cell holds, once no worker is left to run it.
    #[cold]
    pub(super) fn abandon(&self) {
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
            self.core().undeliverable(envelope, Some(&self.id), Error::closed());
        }
        self.unlist_if_vacant();
    }
}

impl RouteGroup {
    #[cold]
    pub(super) fn note_time(&self, clock: &Stopwatch) {
        let quick = clock.elapsed() < QUICK;
        if self.quick.load(Relaxed) != quick {
            self.quick.store(quick, Relaxed);
        }
    }
}
