//! How long a worker may keep its thread from the host's other tasks.

use std::time::Duration;

use crate::host::Stopwatch;

/// This ends a slice when tokio's clock is paused.
const MOST_TURNS: u32 = 16_384;
const LONGEST: Duration = Duration::from_micros(500);
/// Reading the clock costs about as much as a turn, so it is read at most this many turns apart.
const CLOCK_STRIDE: u32 = 32;

/// How many messages an agent handles in a row while others wait.
pub(crate) const QUANTUM: u32 = 64;

pub(crate) struct Slice {
    /// What is left of the running job's quantum.
    quantum: u32,
    /// The turns up to the next check, and how many of those are left.
    turns: u32,
    left: u32,
    clock: Option<Stopwatch>,
}

impl Slice {
    pub(super) fn new() -> Self {
        Self { quantum: QUANTUM, turns: 1, left: 1, clock: None }
    }

    pub(super) fn renew(&mut self) {
        *self = Self { quantum: self.quantum, ..Self::new() };
    }

    #[inline(always)]
    pub(super) fn refill_quantum(&mut self) {
        self.quantum = QUANTUM;
    }

    #[inline(always)]
    pub(crate) fn has_quantum(&self) -> bool {
        self.quantum > 0
    }

    /// How many turns may pass before they must be counted.
    #[inline(always)]
    pub(crate) fn allowance(&self) -> u32 {
        self.left.min(self.quantum)
    }

    /// Counts polls of user code.
    #[inline(always)]
    pub(crate) fn count(&mut self, turns: u32) {
        self.quantum = self.quantum.saturating_sub(turns);
        self.left = self.left.saturating_sub(turns);
        if self.left == 0 {
            self.check_limits();
        }
    }

    /// Counts polls of which the last had to wait, perhaps because tokio's budget has run out. Without budget,
    /// every tokio future that a handler awaits would be `Pending`.
    #[inline]
    pub(crate) fn count_wait(&mut self, turns: u32) {
        self.count(turns);
        if !tokio::task::coop::has_budget_remaining() {
            self.left = 0;
        }
    }

    #[cold]
    fn check_limits(&mut self) {
        match &self.clock {
            Some(clock) if self.turns >= MOST_TURNS || clock.elapsed() >= LONGEST => return,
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
