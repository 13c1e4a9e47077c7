//! The workers' queues, and how a job that is pushed finds a worker.
//!
//! Two rules keep a job from being stranded, and both rest on the queues' locks: whoever pushes
//! looks for sleepers *afterwards*, and whoever goes to sleep says so *before* a last look at every
//! queue.

use std::sync::{Arc, OnceLock};
use std::task::Waker;

use super::activity::Activity;
use super::job::{Job, Runnable};
use super::local;
use super::queue::{Queue, QueueEntry, Seat, State};
use super::task::{Schedule, Task};
use crate::host::Host;
use crate::sync::Ordering::SeqCst;
use crate::sync::{AtomicBool, AtomicU64, AtomicUsize, Mutex};

/// How the workers choose among jobs.
#[derive(Clone, Copy)]
pub(crate) enum Flavor {
    /// One worker, whose order is repeatable.
    Single,
    /// One worker that picks at random from this seed, for tests that look for races.
    Shuffled(u64),
    Multi {
        workers: usize,
    },
}

pub(crate) struct Pool<J> {
    pub(crate) activity: Arc<Activity>,
    pub(crate) host: OnceLock<Host>,
    pub(super) queues: Box<[Queue<J>]>,
    /// Whether only one job may run at a time.
    pub(crate) is_single: bool,
    shuffle: Option<Mutex<fastrand::Rng>>,
    pub(super) sleepers: AtomicUsize,
    /// The thread that last unparked a worker which has yet to look at the queues, or zero.
    pub(super) unparked_by: AtomicU64,
    /// Whether a sleeping worker wakes now and then to look for a blocked one.
    pub(super) watched: AtomicBool,
}

impl<J: Job> Pool<J> {
    pub(super) fn new(flavor: Flavor, activity: Arc<Activity>) -> Self {
        let (workers, seed) = match flavor {
            Flavor::Single => (1, None),
            Flavor::Shuffled(seed) => (1, Some(seed)),
            Flavor::Multi { workers } => (workers, None),
        };
        Self {
            activity,
            host: OnceLock::new(),
            queues: (0..workers).map(|_| Queue::new()).collect(),
            is_single: !matches!(flavor, Flavor::Multi { .. }),
            shuffle: seed.map(|seed| Mutex::new(fastrand::Rng::with_seed(seed))),
            sleepers: AtomicUsize::new(0),
            unparked_by: AtomicU64::new(0),
            watched: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(crate) fn workers(&self) -> usize {
        self.queues.len()
    }

    #[inline]
    pub(crate) fn is_shuffled(&self) -> bool {
        self.shuffle.is_some()
    }

    /// A random index below `len`, if the pool shuffles.
    #[inline]
    pub(crate) fn shuffled_index(&self, len: usize) -> Option<usize> {
        self.shuffle.as_ref().filter(|_| len > 0).map(|rng| rng.lock().usize(..len))
    }

    /// Whether a future that is polled on this thread gets the host's timers and sockets.
    #[inline]
    pub(crate) fn is_on_host(&self) -> bool {
        self.is_worker() || self.host.get().is_some_and(Host::is_current)
    }

    #[inline]
    pub(crate) fn is_worker(&self) -> bool {
        local::worker_of(self.activity.address()).is_some()
    }

    /// Has a job that the running one woke run next, while its message is still in the cache.
    /// Any other job is queued.
    #[inline(always)]
    pub(crate) fn push_next(&self, job: Arc<J>) {
        let own = local::worker_of(self.activity.address());
        match own.and_then(|index| Some((index, self.queues.get(index)?))) {
            Some((index, queue)) if !queue.has_next() && !self.is_shuffled() => {
                queue.set_next(job);
                self.ensure_watched(index);
            }
            _ => self.push(job),
        }
    }

    /// Queues a job behind the others.
    #[inline]
    pub(crate) fn push(&self, job: Arc<J>) {
        self.push_entry(QueueEntry::new(Runnable::Job(job)));
    }

    #[inline(never)]
    pub(super) fn push_entry(&self, entry: QueueEntry<J>) {
        let own = local::worker_of(self.activity.address());
        let index = own.unwrap_or_else(|| local::deal(self.workers()));
        let queue = &self.queues[index];
        let mut state = queue.state.lock();
        if state.is_shut {
            drop(state);
            return entry.runnable.abandon();
        }
        let runs_next = own.is_some() && state.is_empty() && !queue.has_next();
        state.push(entry);
        queue.note_ready_len(&state);
        drop(state);
        if runs_next {
            self.ensure_watched(index);
        } else if self.sleepers.load(SeqCst) > 0 {
            self.unpark(index);
        }
    }

    /// A job that runs next needs no second worker, only one that notices if the first blocks.
    #[inline(always)]
    pub(super) fn ensure_watched(&self, index: usize) {
        if self.sleepers.load(SeqCst) > 0 && !self.watched.load(SeqCst) {
            self.unpark(index);
        }
    }

    /// Wakes one sleeping worker, preferring the one at `first`.
    #[cold]
    pub(super) fn unpark(&self, first: usize) {
        // That worker will wake the next if there is work to spare. Only the thread that woke it
        // relies on this, as tokio may keep it waiting until that thread yields.
        let thread = local::thread();
        if self.unparked_by.load(SeqCst) == thread {
            return;
        }
        for queue in self.queues_from(first) {
            let mut state = queue.state.lock();
            let Some(sleeper) = state.take_sleeper() else { continue };
            self.sleepers.fetch_sub(1, SeqCst);
            self.unparked_by.store(thread, SeqCst);
            drop(state);
            sleeper.wake();
            if local::worker_of(self.activity.address()).is_some()
                && let Some(host) = self.host.get()
            {
                host.share_woken_task();
            }
            return;
        }
    }

    pub(super) fn queues_from(&self, first: usize) -> impl Iterator<Item = &Queue<J>> {
        let (before, from) = self.queues.split_at(first);
        from.iter().chain(before)
    }

    /// Takes the place of the only worker, if it sleeps and has nothing to do.
    #[inline]
    pub(crate) fn borrow_seat(&self) -> Option<SeatGuard<'_, J>> {
        let queue = &self.queues[0];
        if queue.ready_len() > 0 {
            return None;
        }
        let mut state = queue.state.lock();
        (state.seat == Seat::Asleep && state.is_empty()).then(|| {
            state.seat = Seat::Lent;
            SeatGuard(self)
        })
    }

    /// Ends the workers, and abandons all jobs from now on.
    pub(super) fn shut(&self) {
        for queue in &self.queues {
            let mut state = queue.state.lock();
            state.is_shut = true;
            let State { ready, busy, housekeeping, .. } = &mut *state;
            let entries = [ready, busy, housekeeping].map(std::mem::take);
            let (sleeper, _task) = (state.sleeper.take(), state.task.take());
            drop(state);
            sleeper.into_iter().for_each(Waker::wake);
            queue.steal_next().inspect(|job| job.abandon());
            entries.into_iter().flatten().for_each(|entry| entry.runnable.abandon());
        }
    }
}

impl<J: Job> Schedule for Pool<J> {
    fn schedule(&self, task: Arc<Task>) {
        self.push_entry(QueueEntry::new(Runnable::Task(task)));
    }
}

/// While this exists, the only worker stays asleep.
pub(crate) struct SeatGuard<'a, J: Job>(&'a Pool<J>);

impl<J: Job> Drop for SeatGuard<'_, J> {
    #[inline]
    fn drop(&mut self) {
        let mut state = self.0.queues[0].state.lock();
        state.seat = Seat::Asleep;
        let has_work = !state.is_empty();
        drop(state);
        if has_work {
            self.0.unpark(0);
        }
    }
}
