//! Bounds the timers, spawned tasks and deferred replies that users ask for.

use std::sync::Arc;

use super::activity::Activity;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::AtomicUsize;
use crate::sync::Ordering::SeqCst;

/// A shutdown waits until none is taken.
pub(crate) struct Permits {
    taken: AtomicUsize,
    limit: usize,
    activity: Arc<Activity>,
}

/// Gives its permit back when it is dropped.
pub(crate) struct Permit(Arc<Permits>);

impl Permits {
    pub(super) fn new(limit: usize, activity: Arc<Activity>) -> Arc<Self> {
        Arc::new(Self { taken: AtomicUsize::new(0), limit, activity })
    }

    pub(crate) fn acquire(self: &Arc<Self>) -> Result<Permit> {
        self.take().map(|()| Permit(self.clone()))
    }

    /// As [`acquire`](Self::acquire), for a caller who will [`release`](Self::release) it by hand.
    pub(crate) fn take(&self) -> Result<()> {
        if self.taken.fetch_add(1, SeqCst) < self.limit {
            return Ok(());
        }
        self.release();
        let limit = self.limit;
        let text =
            format!("the runtime already has {limit} timers, spawned tasks and deferred replies");
        Err(Error::new(ErrorKind::Overloaded, text))
    }

    pub(crate) fn release(&self) {
        if self.taken.fetch_sub(1, SeqCst) == 1 {
            self.activity.notify_if_watched();
        }
    }

    pub(crate) fn are_all_free(&self) -> bool {
        self.taken.load(SeqCst) == 0
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.release();
    }
}
