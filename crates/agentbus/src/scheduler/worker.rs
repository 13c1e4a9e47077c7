//! A worker's loop: run jobs, steal some, or sleep.

use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::queue::Seat;
use super::{Job, Scheduler, Slice, local};
use crate::host;
use crate::sync::Ordering::SeqCst;

/// How often a sleeping worker looks for one that is blocked with a job waiting to run next.
const WATCH_PERIOD: Duration = Duration::from_millis(1);

impl<J: Job> Scheduler<J> {
    /// Runs until the scheduler is shut.
    pub(crate) async fn work(&self, index: usize) {
        while !self.queues[index].0.lock().shut {
            let ran_dry = self.run_slice(index);
            if !(ran_dry && self.sleep(index).await) {
                host::yield_now().await;
            }
        }
    }

    /// Returns true if it ran out of jobs rather than time.
    fn run_slice(&self, index: usize) -> bool {
        let _working = local::Working::enter(&self.activity, index);
        self.roused_by.store(0, SeqCst);
        let mut slice = Slice::new();
        let mut job = self.find(index);
        if job.is_some() {
            self.pass_on_spare_work(index);
        }
        while let Some(found) = job {
            found.run(&mut slice);
            if slice.is_spent() {
                return false;
            }
            job = self.find(index);
        }
        true
    }

    #[inline]
    fn find(&self, index: usize) -> Option<J> {
        let mut queue = self.queues[index].0.lock();
        if let Some(pick) = self.shuffled_index(queue.back.len()) {
            return queue.back.swap_remove_back(pick);
        }
        let job = queue.pop();
        drop(queue);
        job.or_else(|| self.steal(index))
    }

    /// Takes the older half of the first other queue that has jobs waiting.
    #[cold]
    fn steal(&self, index: usize) -> Option<J> {
        let loot = self.queues_from(index).skip(1).find_map(|victim| {
            let mut victim = victim.lock();
            let half = victim.back.len().div_ceil(2);
            (half > 0).then(|| victim.back.drain(..half).collect::<Vec<_>>())
        })?;
        let mut loot = loot.into_iter();
        let first = loot.next();
        let mut queue = self.queues[index].0.lock();
        if queue.shut {
            drop(queue);
            loot.for_each(J::abandon);
        } else {
            queue.back.extend(loot);
            drop(queue);
            // A worker may have gone to sleep while these jobs were in no queue.
            self.pass_on_spare_work(index);
        }
        first
    }

    fn pass_on_spare_work(&self, index: usize) {
        let needs_help = || {
            self.queues_from(index).any(|queue| {
                let queue = queue.lock();
                !queue.back.is_empty() || (queue.next.is_some() && !self.watched.load(SeqCst))
            })
        };
        if self.sleepers.load(SeqCst) > 0 && needs_help() {
            self.rouse(index, true);
        }
    }

    /// Sleeps until there may be work. Returns false if it never gave the thread back.
    async fn sleep(&self, index: usize) -> bool {
        let own = &self.queues[index].0;
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        if !self.lie_down(index, waker) {
            return false;
        }
        let mut slept = false;
        if !self.queues_from(index).skip(1).any(|queue| !queue.lock().back.is_empty()) {
            let roused = poll_fn(|cx| {
                let mut queue = own.lock();
                if queue.seat == Seat::Awake || queue.shut {
                    return Poll::Ready(());
                }
                queue.sleeper.iter_mut().for_each(|sleeper| sleeper.clone_from(cx.waker()));
                slept = true;
                Poll::Pending
            });
            if self.sleepers.load(SeqCst) < self.workers() && !self.watched.swap(true, SeqCst) {
                tokio::select! {
                    biased;
                    () = roused => {}
                    () = self.watch(index) => {}
                }
                self.watched.store(false, SeqCst);
            } else {
                roused.await;
            }
        }
        let mut queue = own.lock();
        if queue.take_sleeper().is_some() {
            self.sleepers.fetch_sub(1, SeqCst);
        }
        slept
    }

    fn lie_down(&self, index: usize, waker: Waker) -> bool {
        let mut queue = self.queues[index].0.lock();
        let may_sleep = queue.is_empty() && !queue.shut;
        if may_sleep {
            (queue.seat, queue.sleeper) = (Seat::Asleep, Some(waker));
            self.sleepers.fetch_add(1, SeqCst);
        }
        may_sleep
    }

    /// Returns when all workers sleep, or after freeing a job from behind a blocked one.
    async fn watch(&self, index: usize) {
        let others = || self.queues_from(index).skip(1);
        let mut taken: Vec<u32> = others().map(|queue| queue.lock().taken).collect();
        while self.sleepers.load(SeqCst) < self.workers() {
            host::sleep(WATCH_PERIOD).await;
            for (queue, before) in others().zip(&mut taken) {
                let mut queue = queue.lock();
                let stuck = std::mem::replace(before, queue.taken) == queue.taken;
                if stuck && let Some(job) = queue.next.take() {
                    return queue.back.push_front(job);
                }
            }
        }
    }
}
