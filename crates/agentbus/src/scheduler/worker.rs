//! A worker's loop: run jobs, steal some, or sleep.

use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::job::{Job, Runnable};
use super::local;
use super::pool::Pool;
use super::queue::{Queue, QueueEntry, Seat};
use super::slice::{QUANTUM, Ran, Slice};
use crate::host::{self, Host};
use crate::sync::Ordering::{Relaxed, SeqCst};

/// What a trip through the ready queue is charged, so that an endless cascade soon counts as busy.
const REQUEUE_TURNS: u32 = 8;

/// How often a sleeping worker looks for one that is blocked with a job waiting to run next.
const WATCH_PERIOD: Duration = Duration::from_millis(1);

/// The clock decides when a slice ends, so a lone worker goes on exactly where it stopped. All that
/// decides the order of its jobs is counted in turns.
pub(super) struct Worker<'a, J: Job> {
    pool: &'a Pool<J>,
    index: usize,
    queue: &'a Queue<J>,
    scratch: J::Scratch,
    slice: Slice,
    /// The job that the last slice ended with.
    in_hand: Option<Runnable<J>>,
    /// What the running job had been charged when it left its queue.
    charged: u32,
    /// How many ready jobs run before the busy ones have their turns.
    round: usize,
    /// How many turns the busy jobs are owed.
    owed: u32,
    /// The progress of each worker when this one last looked.
    seen: Vec<u64>,
}

impl<'a, J: Job> Worker<'a, J> {
    pub(super) fn new(pool: &'a Pool<J>, index: usize) -> Self {
        Self {
            pool,
            index,
            queue: &pool.queues[index],
            scratch: J::Scratch::default(),
            slice: Slice::new(pool.is_single),
            in_hand: None,
            charged: 0,
            round: 0,
            owed: 0,
            seen: vec![0; pool.workers()],
        }
    }

    fn others(&self) -> impl Iterator<Item = &'a Queue<J>> + use<'a, J> {
        self.pool.queues_from(self.index).skip(1)
    }

    /// Runs until the pool is shut.
    pub(super) async fn run(mut self) {
        let task = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        self.queue.state.lock().task = Some(task);
        while let Some(housekeeping) = self.take_housekeeping() {
            self.share_yielded_workers();
            let ran_dry = self.run_slice(housekeeping);
            if !ran_dry {
                self.queue.yielded_on.store(local::thread(), Relaxed);
                host::yield_now().await;
                self.queue.yielded_on.store(0, Relaxed);
                self.relieve_blocked_workers();
            } else if !self.sleep().await {
                // No yield: tokio hides a task that yields from other threads, so this worker would
                // be stuck if its thread went on to a slow handler.
                continue;
            }
            self.slice.renew();
        }
        let next = self.queue.steal_next().map(Runnable::Job);
        self.in_hand.take().into_iter().chain(next).for_each(Runnable::abandon);
    }

    /// Tokio hides a task that has yielded until its thread has nothing else to do. A worker that has done so on this
    /// thread would be stuck if a handler of this one blocks, so it is offered to the others.
    fn share_yielded_workers(&self) {
        for other in self.others().filter(|it| it.yielded_on.load(Relaxed) == local::thread()) {
            // With fewer threads, workers would take turns on one, and never let it poll for I/O.
            if let Some(host) =
                self.pool.host.get().filter(|_| Host::threads() >= self.pool.workers())
            {
                let task = other.state.lock().task.clone();
                task.into_iter().for_each(Waker::wake);
                host.share_woken_task();
            }
        }
    }

    /// It is `None` once the pool is shut.
    fn take_housekeeping(&self) -> Option<Vec<QueueEntry<J>>> {
        let mut state = self.queue.state.lock();
        (!state.is_shut).then(|| state.housekeeping.drain(..).collect())
    }

    /// Returns true if it ran out of jobs rather than time.
    #[inline(never)]
    fn run_slice(&mut self, housekeeping: Vec<QueueEntry<J>>) -> bool {
        let _working = self.pool.activity.enter(self.index);
        self.pool.unparked_by.store(0, SeqCst);
        for task in housekeeping {
            if !matches!(task.runnable.run(&mut self.scratch, &mut Slice::new(false)), Ran::Done) {
                self.pool.push_entry(task);
            }
        }
        let Some(mut job) = self.in_hand.take().or_else(|| self.next_job()) else { return true };
        self.pass_on_spare_work();
        while !self.slice.is_spent() {
            let next = match job.run(&mut self.scratch, &mut self.slice) {
                Ran::Interrupted => continue,
                Ran::Yielded if !self.queue.has_next() => self.pop(Some(job)),
                Ran::Yielded => {
                    self.requeue(job);
                    self.next_job()
                }
                Ran::Done => {
                    drop(job);
                    self.next_job()
                }
            };
            let Some(next) = next else { return true };
            job = next;
        }
        if self.pool.workers() == 1 {
            self.in_hand = Some(job);
        } else {
            // Tokio may keep this worker waiting, so others must be able to take its jobs.
            self.requeue(job);
            self.queue.take_next().into_iter().for_each(|next| self.requeue(Runnable::Job(next)));
        }
        false
    }

    #[inline(always)]
    fn next_job(&mut self) -> Option<Runnable<J>> {
        match self.queue.take_next() {
            Some(next) if self.may_run_next() => Some(Runnable::Job(next)),
            next => self.pop(next.map(Runnable::Job)),
        }
    }

    /// Whether a job that the last one woke may go ahead of the queues, on the same quantum.
    #[inline(always)]
    fn may_run_next(&self) -> bool {
        let ready = self.queue.ready_len();
        let has_turn = if self.charged < QUANTUM {
            // The ready jobs share one quantum for this, so that a round of them stays short.
            self.slice.used_quantum() as usize * ready < QUANTUM as usize
        } else {
            ready == 0 || self.slice.used_quantum() < self.owed
        };
        has_turn && self.slice.has_quantum()
    }

    fn requeue(&self, runnable: Runnable<J>) {
        self.pool.push_entry(self.charge(runnable));
    }

    #[inline]
    fn charge(&self, runnable: Runnable<J>) -> QueueEntry<J> {
        let turns = (self.charged + self.slice.used_quantum() + REQUEUE_TURNS).min(QUANTUM);
        QueueEntry { runnable, turns: if self.pool.is_shuffled() { 0 } else { turns } }
    }

    /// Ends the last job's quantum, and takes the next job from the queues. `waiting` joins those first.
    fn pop(&mut self, waiting: Option<Runnable<J>>) -> Option<Runnable<J>> {
        let (has_pushed, waiting) = (waiting.is_some(), waiting.map(|it| self.charge(it)));
        let used = self.slice.used_quantum();
        let was_busy = self.charged >= QUANTUM;
        self.owed = if was_busy { self.owed.saturating_sub(used) } else { self.owed + used };
        self.slice.refill_quantum();

        let queue = self.queue;
        queue.note_progress();
        let mut state = queue.state.lock();
        if state.is_shut {
            drop(state);
            return waiting.map(|entry| entry.runnable.abandon()).and(None);
        }
        waiting.into_iter().for_each(|entry| state.push(entry));
        if self.round == 0 && (self.owed == 0 || state.busy.is_empty()) {
            (self.round, self.owed) = (state.ready.len(), 0);
        }
        let entry = if let Some(pick) = self.pool.shuffled_index(state.ready.len()) {
            state.ready.swap_remove_back(pick)
        } else if self.round > 0 && !state.ready.is_empty() {
            state.ready.pop_front()
        } else {
            self.round = 0;
            state.busy.pop_front()
        };
        self.round = self.round.saturating_sub(1);
        queue.note_ready_len(&state);
        let has_spare_work = has_pushed && !state.is_empty();
        drop(state);
        if has_spare_work && self.pool.sleepers.load(SeqCst) > 0 {
            self.pool.unpark(self.index);
        }

        let entry = entry.or_else(|| self.steal())?;
        self.charged = entry.turns;
        Some(entry.runnable)
    }

    /// Takes half of the first other queue that has jobs waiting.
    #[cold]
    fn steal(&self) -> Option<QueueEntry<J>> {
        let mut stolen =
            self.others().map(Queue::steal_half).find(|it| !it.is_empty())?.into_iter();
        let first = stolen.next();
        self.adopt(stolen);
        first
    }

    fn adopt(&self, entries: impl Iterator<Item = QueueEntry<J>>) {
        let mut state = self.queue.state.lock();
        if state.is_shut {
            drop(state);
            return entries.for_each(|entry| entry.runnable.abandon());
        }
        entries.for_each(|entry| state.push(entry));
        self.queue.note_ready_len(&state);
        drop(state);
        // A worker may have gone to sleep while these jobs were in no queue.
        self.pass_on_spare_work();
    }

    /// Takes jobs from each worker that has been on one job since this one's last slice began. A
    /// worker that is never idle would otherwise never steal.
    fn relieve_blocked_workers(&mut self) {
        for (other, index) in self.others().zip(0..) {
            if std::mem::replace(&mut self.seen[index], other.progress()) == self.seen[index] {
                let next = other.steal_next().map(|job| QueueEntry::new(Runnable::Job(job)));
                self.adopt(next.into_iter().chain(other.steal_half()));
            }
        }
    }

    fn pass_on_spare_work(&self) {
        let pool = self.pool;
        let is_unwatched = |queue: &Queue<J>| queue.has_next() && !pool.watched.load(SeqCst);
        let needs_help =
            || pool.queues_from(self.index).any(|it| it.has_jobs() || is_unwatched(it));
        if pool.sleepers.load(SeqCst) > 0 && needs_help() {
            pool.unpark(self.index);
        }
    }

    /// Sleeps until there may be work. Returns false if it never gave the thread back.
    async fn sleep(&mut self) -> bool {
        let (pool, own) = (self.pool, &self.queue.state);
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        if !self.park(waker) {
            return false;
        }
        let mut slept = false;
        if !self.others().any(Queue::has_jobs) {
            let unparked = poll_fn(|cx| {
                let mut state = own.lock();
                if state.seat == Seat::Awake || state.is_shut {
                    return Poll::Ready(());
                }
                state.sleeper.iter_mut().for_each(|sleeper| sleeper.clone_from(cx.waker()));
                slept = true;
                Poll::Pending
            });
            if pool.sleepers.load(SeqCst) < pool.workers() && !pool.watched.swap(true, SeqCst) {
                tokio::select! {
                    biased;
                    () = unparked => {}
                    () = self.watch() => {}
                }
                pool.watched.store(false, SeqCst);
            } else {
                unparked.await;
            }
        }
        let mut state = own.lock();
        if state.take_sleeper().is_some() {
            pool.sleepers.fetch_sub(1, SeqCst);
        }
        slept
    }

    fn park(&self, waker: Waker) -> bool {
        let mut state = self.queue.state.lock();
        let may_sleep = state.is_empty() && !state.is_shut;
        if may_sleep {
            (state.seat, state.sleeper) = (Seat::Asleep, Some(waker));
            self.pool.sleepers.fetch_add(1, SeqCst);
        }
        may_sleep
    }

    /// Returns when all workers sleep, or when there is a job to take from a blocked one.
    async fn watch(&mut self) {
        let pool = self.pool;
        self.others().zip(&mut self.seen).for_each(|(queue, seen)| *seen = queue.progress());
        while pool.sleepers.load(SeqCst) < pool.workers() {
            host::sleep(WATCH_PERIOD).await;
            for (queue, seen) in self.others().zip(&mut self.seen) {
                if std::mem::replace(seen, queue.progress()) != *seen {
                    continue;
                }
                if let Some(job) = queue.steal_next() {
                    return pool.push(job);
                }
                if queue.has_jobs() {
                    return;
                }
            }
        }
    }
}
