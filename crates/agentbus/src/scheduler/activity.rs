//! Counts outstanding work, so that idleness is exact.

use std::sync::Arc;

use crossbeam_utils::CachePadded;
use tokio::sync::Notify;

use super::local;
use crate::sync::Ordering::SeqCst;
use crate::sync::{AtomicU64, AtomicUsize, until};

const ONE_TIMER: u64 = 1 << 32;

/// The count may run high for the length of a worker's slice, but never low: a worker keeps what
/// it has finished as credit for what it starts next, so most messages touch no shared counter.
#[derive(Default)]
pub(crate) struct Activity {
    /// Busy agents and tasks in the low half, and one-shot timers in the high half. They share a
    /// word so that a timer which turns into a message is never missed by both.
    count: CachePadded<AtomicU64>,
    watchers: AtomicUsize,
    changed: Notify,
}

impl Activity {
    /// What tells a thread whose worker it is.
    #[inline]
    pub(super) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Makes this thread a worker, until the guard is dropped.
    pub(super) fn enter(&self, worker: usize) -> local::Working<impl Fn(u64)> {
        local::Working::enter(self.address(), worker, |credit| self.subtract(credit))
    }

    /// Call this before the work can be seen, or a fast worker makes the runtime look idle.
    #[inline]
    pub(crate) fn begin(&self) {
        if !local::spend_credit(self.address()) {
            self.count.fetch_add(1, SeqCst);
        }
    }

    #[inline]
    pub(crate) fn end(&self) {
        if !local::earn_credit(self.address()) {
            self.subtract(1);
        }
    }

    /// Counts work until the guard is dropped.
    pub(crate) fn guard(self: &Arc<Self>) -> ActivityGuard {
        self.begin();
        ActivityGuard(self.clone())
    }

    /// Counts a one-shot timer, which keeps the runtime from being idle but not from stopping.
    pub(crate) fn begin_timer(&self) {
        self.count.fetch_add(ONE_TIMER, SeqCst);
    }

    pub(crate) fn end_timer(&self) {
        self.subtract(ONE_TIMER);
    }

    #[inline]
    fn subtract(&self, amount: u64) {
        let left = self.count.fetch_sub(amount, SeqCst) - amount;
        if left.is_multiple_of(ONE_TIMER) {
            self.notify_if_watched();
        }
    }

    #[inline]
    pub(super) fn notify_if_watched(&self) {
        if self.watchers.load(SeqCst) > 0 {
            self.notify();
        }
    }

    /// Nothing is queued to run, running or spawned.
    pub(crate) fn is_quiet(&self) -> bool {
        self.count.load(SeqCst).is_multiple_of(ONE_TIMER)
    }

    /// Quiet, and no one-shot timer is due.
    pub(crate) fn is_idle(&self) -> bool {
        self.count.load(SeqCst) == 0
    }

    pub(crate) fn timers(&self) -> usize {
        (self.count.load(SeqCst) / ONE_TIMER) as usize
    }

    /// Has the callers of [`until`](Self::until) look again.
    pub(crate) fn notify(&self) {
        self.changed.notify_waiters();
    }

    /// Waits until `check` gives a value. It runs whenever the runtime has become quiet.
    pub(crate) async fn until<T>(&self, check: impl FnMut() -> Option<T>) -> T {
        struct Watching<'a>(&'a AtomicUsize);
        impl Drop for Watching<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }
        self.watchers.fetch_add(1, SeqCst);
        let _watching = Watching(&self.watchers);
        until(&self.changed, check).await
    }
}

pub(crate) struct ActivityGuard(Arc<Activity>);

impl Drop for ActivityGuard {
    fn drop(&mut self) {
        self.0.end();
    }
}
