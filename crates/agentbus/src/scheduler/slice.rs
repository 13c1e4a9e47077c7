//! How long a worker keeps its thread from the host's tasks, and a job keeps its worker.

use std::time::Duration;

use super::local;
use crate::host::Stopwatch;

/// This ends a slice when tokio's clock is paused.
const MAX_TURNS: u32 = 16_384;
const MAX_TIME: Duration = Duration::from_micros(500);

/// Reading the clock costs about as much as a turn, so it is read at most this many turns apart.
pub(crate) const CLOCK_STRIDE: u32 = 32;

/// How many messages a job, and the jobs that run next after it, handle while others wait.
pub(crate) const QUANTUM: u32 = 64;

/// What a job that has run wants next.
pub(crate) enum Ran {
    /// Nothing, until somebody schedules it.
    Done,
    /// Another turn, behind the others.
    Yielded,
    /// To go on, as the worker's slice ran out before the job's quantum did.
    Interrupted,
}

pub(crate) struct Slice {
    /// What is left of the running job's quantum.
    quantum: u32,
    /// The turns up to the next check, and how many of those are left.
    turns: u32,
    left: u32,
    clock: Option<Stopwatch>,
    /// Whether the order of jobs must not depend on the clock.
    is_ordered: bool,
    /// Whether the slice ends at the next check, whatever the clock says.
    is_last_stride: bool,
    /// Whether the running future has already been polled again for lack of tokio's budget.
    has_retried: bool,
}

impl Slice {
    pub(super) fn new(is_ordered: bool) -> Self {
        Self {
            quantum: QUANTUM,
            turns: 1,
            left: 1,
            clock: None,
            is_ordered,
            is_last_stride: false,
            has_retried: false,
        }
    }

    pub(super) fn renew(&mut self) {
        (self.turns, self.left, self.clock, self.is_last_stride) = (1, 1, None, false);
    }

    #[inline(always)]
    pub(super) fn refill_quantum(&mut self) {
        self.quantum = QUANTUM;
    }

    #[inline(always)]
    pub(super) fn used_quantum(&self) -> u32 {
        QUANTUM - self.quantum
    }

    #[inline(always)]
    pub(crate) fn has_quantum(&self) -> bool {
        self.quantum > 0
    }

    /// How many turns may pass before the quantum or the slice can end.
    #[inline(always)]
    pub(crate) fn allowance(&self) -> u32 {
        self.left.min(self.quantum)
    }

    /// Counts a poll of user code.
    #[inline(always)]
    pub(crate) fn count(&mut self) {
        let turns = turns_for(local::take_sends());
        self.quantum = self.quantum.saturating_sub(turns);
        self.left = self.left.saturating_sub(turns);
        self.has_retried = false;
        if self.left == 0 {
            self.check_limits();
        }
    }

    /// What the poll that has just ended counts for. Unless it is then [`count`](Self::count)ed, call
    /// [`forget_poll`](Self::forget_poll) and [`charge`](Self::charge) it later.
    #[inline(always)]
    pub(crate) fn last_poll() -> u32 {
        turns_for(local::sends())
    }

    #[inline(always)]
    pub(crate) fn forget_poll() {
        local::take_sends();
    }

    /// Counts turns that are fewer than the allowance.
    #[inline]
    pub(crate) fn charge(&mut self, turns: u32) {
        (self.quantum, self.left) = (self.quantum - turns, self.left - turns);
    }

    /// Counts a poll that was `Pending`. Returns true if the future should keep its place, and be
    /// polled again in the next slice.
    ///
    /// Tokio refills its budget, and wakes the futures that have yielded to it, when the worker
    /// yields. The clock decides when that is, so neither may show in the order of an ordered worker.
    #[inline]
    pub(crate) fn count_wait(&mut self, is_woken: bool) -> bool {
        // Without budget, every tokio future that a handler awaits would be `Pending`.
        let has_budget = tokio::task::coop::has_budget_remaining();
        if !has_budget && self.is_ordered && !is_woken && !self.has_retried {
            (self.left, self.has_retried) = (0, true);
            return true;
        }
        let starts_last_stride = self.is_ordered && !is_woken && !self.is_last_stride;
        self.count();
        if !has_budget {
            self.left = 0;
        } else if starts_last_stride {
            (self.left, self.is_last_stride) = (CLOCK_STRIDE, true);
        }
        false
    }

    #[cold]
    fn check_limits(&mut self) {
        match &self.clock {
            _ if self.is_last_stride => return,
            Some(clock) if self.turns >= MAX_TURNS || clock.elapsed() >= MAX_TIME => return,
            Some(_) => {}
            None => self.clock = Some(Stopwatch::start()),
        }
        // Early turns are timed more densely, which catches slow handlers at once.
        self.left = self.turns.min(CLOCK_STRIDE);
        self.turns += self.left;
    }

    #[inline(always)]
    pub(crate) fn is_spent(&self) -> bool {
        self.left == 0
    }
}

/// A poll that has sent much counts for more.
#[inline(always)]
fn turns_for(sends: u32) -> u32 {
    1 + sends / 2
}
