//! The messages that a worker takes from a mailbox under one lock.

use std::slice::IterMut;

use crate::envelope::Envelope;
use crate::lifecycle::Lifecycle;
use crate::scheduler::{CLOCK_STRIDE, Slice};

/// Where a worker keeps them. The envelopes are blank in between.
pub(crate) struct Scratch {
    pub(super) first: Envelope,
    pub(super) rest: [Envelope; CLOCK_STRIDE as usize - 1],
}

impl Default for Scratch {
    fn default() -> Self {
        Self { first: Envelope::blank(), rest: std::array::from_fn(|_| Envelope::blank()) }
    }
}

/// The one-way messages that follow the one being dispatched, and have its type.
pub(crate) struct Batch<'a> {
    envelopes: IterMut<'a, Envelope>,
    /// The turns that are left before the worker must look at its quantum or its clock.
    pub(super) allowance: u32,
    lifecycle: Option<&'a Lifecycle>,
}

impl<'a> Batch<'a> {
    #[inline(always)]
    pub(crate) fn empty() -> Self {
        Self { envelopes: IterMut::default(), allowance: 0, lifecycle: None }
    }

    #[inline(always)]
    pub(super) fn new(
        envelopes: &'a mut [Envelope],
        allowance: u32,
        lifecycle: &'a Lifecycle,
    ) -> Self {
        Self { envelopes: envelopes.iter_mut(), allowance, lifecycle: Some(lifecycle) }
    }

    /// Counts the last message's turn and gives the next message, if that is `wanted` and may begin
    /// without a return to the scheduler.
    #[inline(always)]
    pub(crate) fn next_if(
        &mut self,
        wanted: impl FnOnce(&Envelope) -> bool,
    ) -> Option<&'a mut Envelope> {
        let (next, turns) = (self.envelopes.as_slice().first()?, Slice::last_poll());
        if !(wanted(next) && turns < self.allowance && self.lifecycle?.delivers()) {
            return None;
        }
        Slice::forget_poll();
        self.allowance -= turns;
        self.envelopes.next()
    }

    /// Those that have not begun.
    pub(super) fn into_rest(self) -> &'a mut [Envelope] {
        self.envelopes.into_slice()
    }
}
