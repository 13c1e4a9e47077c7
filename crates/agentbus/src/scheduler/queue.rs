//! One worker's jobs.
//!
//! A job that has used up a quantum waits in the `busy` queue, and any other in the `ready` one.
//! The worker runs all that are ready, and then busy ones for as many turns as that took. So a quiet
//! agent never waits for a whole round of quanta, and busy agents get at least half of the turns.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use super::job::Runnable;
use super::slice::QUANTUM;
use super::task::TaskKind;
use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::{AtomicBool, AtomicCell, AtomicU64, AtomicUsize, Mutex};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Seat {
    Awake,
    Asleep,
    /// Asleep, while an outside caller runs a handler in its place.
    Lent,
}

pub(super) struct QueueEntry<J> {
    pub(super) runnable: Runnable<J>,
    /// The turns that it has been charged for since it was woken. From a quantum on, it is busy.
    pub(super) turns: u32,
}

/// Workers write their own queues all the time, so each gets its own cache lines.
#[repr(align(128))]
pub(super) struct Queue<J> {
    /// Only the worker fills this. Anybody may take from it.
    next: AtomicCell<Option<Arc<J>>>,
    /// Whether `next` has been filled since the worker last looked. Only the worker writes it.
    has_next: AtomicBool,
    /// Counts the worker's jobs, so that others can tell when it is stuck.
    progress: AtomicU64,
    /// The length of the ready queue, for reading without the lock.
    ready_len: AtomicUsize,
    /// The thread on which the worker has yielded and has yet to go on, or zero.
    pub(super) yielded_on: AtomicU64,
    pub(super) state: Mutex<State<J>>,
}

pub(super) struct State<J> {
    pub(super) ready: VecDeque<QueueEntry<J>>,
    pub(super) busy: VecDeque<QueueEntry<J>>,
    pub(super) housekeeping: VecDeque<QueueEntry<J>>,
    pub(super) seat: Seat,
    pub(super) sleeper: Option<Waker>,
    /// That of the worker's task, once that runs.
    pub(super) task: Option<Waker>,
    pub(super) is_shut: bool,
}

impl<J> Queue<J> {
    pub(super) fn new() -> Self {
        let (ready, busy, housekeeping) = Default::default();
        Self {
            next: AtomicCell::new(None),
            has_next: AtomicBool::new(false),
            progress: AtomicU64::new(0),
            ready_len: AtomicUsize::new(0),
            yielded_on: AtomicU64::new(0),
            state: Mutex::new(State {
                ready,
                busy,
                housekeeping,
                seat: Seat::Awake,
                sleeper: None,
                task: None,
                is_shut: false,
            }),
        }
    }

    #[inline(always)]
    pub(super) fn has_next(&self) -> bool {
        self.has_next.load(SeqCst)
    }

    /// For the worker, when [`has_next`](Self::has_next) is false.
    #[inline(always)]
    pub(super) fn set_next(&self, job: Arc<J>) {
        self.has_next.store(true, Relaxed);
        std::mem::forget(self.next.swap(Some(job)));
    }

    /// For the worker, once for each job that it looks for.
    #[inline(always)]
    pub(super) fn take_next(&self) -> Option<Arc<J>> {
        self.note_progress();
        if !self.has_next() {
            return None;
        }
        self.has_next.store(false, Relaxed);
        self.next.swap(None)
    }

    #[inline(always)]
    pub(super) fn note_progress(&self) {
        self.progress.store(self.progress() + 1, Relaxed);
    }

    pub(super) fn steal_next(&self) -> Option<Arc<J>> {
        self.next.swap(None)
    }

    #[inline]
    pub(super) fn progress(&self) -> u64 {
        self.progress.load(Relaxed)
    }

    #[inline]
    pub(super) fn ready_len(&self) -> usize {
        self.ready_len.load(Relaxed)
    }

    /// Call this before unlocking a state whose ready queue has changed.
    #[inline]
    pub(super) fn note_ready_len(&self, state: &State<J>) {
        self.ready_len.store(state.ready.len(), Relaxed);
    }

    pub(super) fn has_jobs(&self) -> bool {
        !self.state.lock().is_empty()
    }

    /// Takes the older half of each queue.
    pub(super) fn steal_half(&self) -> Vec<QueueEntry<J>> {
        let mut guard = self.state.lock();
        let State { ready, busy, housekeeping, .. } = &mut *guard;
        let (of_ready, of_busy) = (ready.len().div_ceil(2), busy.len().div_ceil(2));
        let jobs = ready.drain(..of_ready).chain(busy.drain(..of_busy));
        let stolen = jobs.chain(housekeeping.drain(..)).collect();
        self.note_ready_len(&guard);
        stolen
    }
}

impl<J> QueueEntry<J> {
    #[inline]
    pub(super) fn new(runnable: Runnable<J>) -> Self {
        Self { runnable, turns: 0 }
    }
}

impl<J> State<J> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.busy.is_empty() && self.housekeeping.is_empty()
    }

    #[inline]
    pub(super) fn push(&mut self, entry: QueueEntry<J>) {
        let queue = match &entry.runnable {
            Runnable::Task(task) if task.kind == TaskKind::Housekeeping => &mut self.housekeeping,
            _ if entry.turns < QUANTUM => &mut self.ready,
            _ => &mut self.busy,
        };
        queue.push_back(entry);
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
