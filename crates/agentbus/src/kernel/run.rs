//! Runs a cell: polls its turns, and then parks it or puts it to rest.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use futures_util::task::waker_ref;

use super::cell::{Cell, Locked, Phase};
use super::command::Command;
use super::context::BoxedInstance;
use super::lifecycle::Mode;
use super::turn::{Finished, Outcome, Polled, Turn};
use crate::error::Error;
use crate::payload::Payload;
use crate::scheduler::Slice;
use crate::unwind::discard;

impl Cell {
    /// Returns true if the slice ran out first, and the cell is still scheduled.
    #[inline(always)]
    pub(super) fn run(self: &Arc<Self>, slice: &mut Slice) -> bool {
        let waker = waker_ref(self);
        // Messages and replies pass through this, and leave a `()`.
        let mut payload = ManuallyDrop::new(Payload::new(()));

        let mut state = self.lock();
        loop {
            (state.phase, state.woken) = (Phase::Running, false);
            let streak = slice.allowance().saturating_sub(1) as u8;
            state.streak = streak;
            let polled = if let Some(turn) = state.turn.take() {
                drop(state);
                Polled::resume(turn, &mut payload, &waker)
            } else if let Some((handler, instance)) = self.next_express(&mut state, &mut payload) {
                drop(state);
                handler(instance, &mut payload, &waker)
            } else {
                let Some(polled) = self.run_generally(state, &mut payload, &waker) else {
                    return false;
                };
                polled
            };
            state = match polled {
                Polled::Done(instance) => self.keep(instance),
                Polled::Waiting(turn) => {
                    let state = self.lock();
                    let turns = 1 + u32::from(streak - state.streak);
                    self.park(state, turn);
                    slice.count_wait(turns);
                    return false;
                }
                polled => self.finish(polled, &mut payload),
            };
            slice.count(1 + u32::from(streak - state.streak));
            if state.mailbox.is_empty()
                || !slice.has_quantum()
                || self.core().scheduler.is_shuffled()
            {
                self.rest(state);
                return false;
            }
            if slice.is_spent() {
                state.phase = Phase::Scheduled;
                return true;
            }
        }
    }

    /// Accounts for a turn that has ended. Its responder, if it has one, is in the cell.
    #[inline(never)]
    pub(super) fn finish(self: &Arc<Self>, polled: Polled, reply: &mut Payload) -> Locked<'_> {
        let finished = match polled {
            Polled::Ended(finished) => *finished,
            Polled::Replied(instance) => {
                Finished { instance: Some(instance), outcome: Outcome::Replied(reply.take_out()) }
            }
            Polled::Done(instance) => return self.keep(instance),
            Polled::Waiting(_) => return self.lock(),
        };
        let responder = self.lock().reply.take();
        self.settle(finished, responder).map_or_else(|| self.lock(), |instance| self.keep(instance))
    }

    /// Puts the instance back after its turn.
    #[inline(always)]
    pub(super) fn keep(&self, instance: BoxedInstance) -> Locked<'_> {
        let mut state = self.lock();
        // No other can have been installed meanwhile, as the cell has been resident.
        std::mem::forget(state.instance.replace(instance));
        state
    }

    #[inline]
    pub(super) fn park(self: &Arc<Self>, mut state: Locked<'_>, turn: Turn) {
        // In a closed runtime only commands may wait, and in one that is gone nothing may.
        let mode = self.core().lifecycle.mode();
        let is_command = || state.handling.is_some_and(|message| message.is::<Command>());
        if mode.is_closed() && (mode == Mode::Gone || !is_command()) {
            return self.abort(state, turn);
        }
        std::mem::forget(state.turn.replace(turn));
        if state.woken {
            self.requeue(state);
        } else {
            state.phase = Phase::Parked;
        }
    }

    #[cold]
    fn abort(self: &Arc<Self>, mut state: Locked<'_>, turn: Turn) {
        let reply = state.reply.take();
        drop(state);
        discard((turn, reply));
        self.lose_instance();
        self.rest(self.lock());
    }

    /// Ends a run that has no turn under way.
    #[inline(always)]
    pub(super) fn rest(self: &Arc<Self>, mut state: Locked<'_>) {
        if !state.mailbox.is_empty() {
            return self.requeue(state);
        }
        (state.phase, state.pass, state.age, state.spared) = (Phase::Idle, false, 0, false);
        state.mailbox.trim();
        let resident = state.resident;
        drop(state);
        if self.core().lifecycle.is(Mode::Gone) {
            self.abandon();
        } else if !resident {
            self.unlist_if_vacant();
        }
        self.core().scheduler.activity.end();
    }

    /// Tells the outside callers of queued requests that the runtime is not running.
    pub(super) fn hold_requests(state: Locked<'_>) {
        let replies = state.mailbox.iter().filter_map(|mail| mail.reply.as_ref());
        let outside = replies.filter(|reply| !reply.is_urgent());
        let requests: Vec<_> = outside.map(|reply| reply.slot().clone()).collect();
        drop(state);
        requests.iter().for_each(|request| request.hold());
    }

    /// Notes that the cell has mail which must wait for the next start.
    #[cold]
    pub(super) fn hold(self: &Arc<Self>, mut state: Locked<'_>) {
        let is_listed = std::mem::replace(&mut state.on_hold, true);
        Self::hold_requests(state);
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
