//! One worker's jobs.

use std::collections::VecDeque;
use std::task::Waker;

use super::Place;

/// How many jobs in a row may run ahead of the queue.
const LONGEST_STREAK: u32 = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Seat {
    Awake,
    Asleep,
    /// Asleep, while an outside caller runs a handler in its place.
    Lent,
}

pub(super) struct Queue<J> {
    pub(super) next: Option<J>,
    pub(super) back: VecDeque<J>,
    /// Counts the jobs taken, so that others can tell when the worker is stuck.
    pub(super) taken: u32,
    streak: u32,
    pub(super) seat: Seat,
    pub(super) sleeper: Option<Waker>,
    pub(super) shut: bool,
}

impl<J> Queue<J> {
    pub(super) fn new() -> Self {
        Self {
            next: None,
            back: VecDeque::new(),
            taken: 0,
            streak: 0,
            seat: Seat::Awake,
            sleeper: None,
            shut: false,
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.next.is_none() && self.back.is_empty()
    }

    /// Whether a job that asks for `place` may have the slot at the front.
    #[inline]
    pub(super) fn push_next_is_free(&self, place: Place) -> bool {
        self.next.is_none()
            && (self.back.is_empty() || (place == Place::Next && self.streak < LONGEST_STREAK))
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<J> {
        self.taken = self.taken.wrapping_add(1);
        if let Some(job) = self.next.take() {
            self.streak = self.streak.saturating_add(1);
            return Some(job);
        }
        self.streak = 0;
        self.back.pop_front()
    }

    /// Marks a sleeping worker as awake, and gives the means to wake it.
    pub(super) fn take_sleeper(&mut self) -> Option<Waker> {
        if self.seat != Seat::Asleep {
            return None;
        }
        let sleeper = self.sleeper.take()?;
        self.seat = Seat::Awake;
        Some(sleeper)
    }
}
