//! How long a worker may keep its thread from the host's other tasks.

use std::time::Duration;

use crate::host::Stopwatch;

const MOST_TURNS: u32 = 1024;
const LONGEST: Duration = Duration::from_micros(500);
/// Reading the clock costs about as much as a turn, so it is read at most this many turns apart.
const CLOCK_STRIDE: u32 = 32;

pub(crate) struct Slice {
    turns: u32,
    clock: Option<Stopwatch>,
    spent: bool,
}

impl Slice {
    pub(super) fn new() -> Self {
        Self { turns: 0, clock: None, spent: false }
    }

    /// Counts one poll of user code.
    #[inline]
    pub(crate) fn count_turn(&mut self) {
        self.turns += 1;
        // Without budget, every tokio future that a handler awaits would be `Pending`.
        self.spent |= !tokio::task::coop::has_budget_remaining();
        // Early turns are timed more densely, which catches slow handlers at once.
        if self.turns.is_multiple_of(CLOCK_STRIDE) || self.turns & (self.turns - 1) == 0 {
            self.check_limits();
        }
    }

    #[cold]
    fn check_limits(&mut self) {
        match &self.clock {
            Some(clock) => self.spent |= self.turns >= MOST_TURNS || clock.elapsed() >= LONGEST,
            None => self.clock = Some(Stopwatch::start()),
        }
    }

    #[inline]
    pub(crate) fn is_spent(&self) -> bool {
        self.spent
    }
}
