//! The one queue of deadlines: of scopes, of requests, and of the earliest timer.
//!
//! Nearly all deadlines are removed long before they are due. So setting one takes only the lock of
//! its thread's shard, and wakes the driver only if that would otherwise sleep past it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{self, Poll, Waker};

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::host;
use crate::sharded::Sharded;
use crate::sync::Mutex;

pub(crate) struct Deadlines {
    shards: Sharded<Arc<Shard>>,
    changed: Notify,
}

#[derive(Default)]
#[repr(align(128))]
struct Shard(Mutex<ShardState>);

#[derive(Default)]
struct ShardState {
    wakers: BTreeMap<Key, Waker>,
    added: u64,
    /// When the driver will look at this shard again, at the latest.
    next_look: Option<Instant>,
    is_closed: bool,
}

type Key = (Instant, u64);

/// A deadline in the queue. Dropping this removes it.
pub(crate) struct Deadline {
    shard: Arc<Shard>,
    key: Key,
}

impl Deadlines {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { shards: Sharded::new(Arc::default), changed: Notify::new() })
    }

    /// Has `waker` woken at `due`. Once the queue is closed, it never is.
    pub(crate) fn insert(&self, due: Instant, waker: Waker) -> Deadline {
        let shard = self.shards.local().clone();
        let mut state = shard.0.lock();
        state.added += 1;
        let key = (due, state.added);
        state.wakers.insert(key, waker);
        let is_earlier = state.next_look.is_none_or(|look| due < look);
        if is_earlier {
            state.next_look = Some(due);
        }
        drop(state);
        if is_earlier {
            self.changed.notify_one();
        }
        Deadline { shard, key }
    }

    /// Wakes each waker when it is due, until the queue is closed.
    pub(super) async fn drive(&self) {
        loop {
            let (now, mut due, mut next_look) = (Instant::now(), Vec::new(), None);
            for shard in self.shards.iter() {
                let mut state = shard.0.lock();
                if state.is_closed {
                    return;
                }
                while let Some(first) = state.wakers.first_entry().filter(|it| it.key().0 <= now) {
                    due.push(first.remove_entry());
                }
                // A look that is planned stays so, or each new deadline would wake the driver.
                let planned = state.next_look.filter(|&look| look > now);
                state.next_look = planned.or(state.wakers.keys().next().map(|key| key.0));
                next_look = next_look.into_iter().chain(state.next_look).min();
            }
            due.sort_by_key(|(key, _)| *key);
            due.into_iter().for_each(|(_, waker)| waker.wake());
            tokio::select! {
                biased;
                () = self.changed.notified() => {}
                () = async { host::sleep_until(next_look.unwrap_or(now)).await },
                    if next_look.is_some() => {}
            }
        }
    }

    pub(super) fn close(&self) {
        self.shards.iter().for_each(|shard| shard.0.lock().is_closed = true);
        self.changed.notify_one();
    }
}

impl Deadline {
    /// Is ready once the deadline has passed. Until then it has the task of `cx` woken at it.
    pub(crate) fn poll(&self, cx: &task::Context<'_>) -> Poll<()> {
        match self.shard.0.lock().wakers.get_mut(&self.key) {
            Some(waker) => {
                waker.clone_from(cx.waker());
                Poll::Pending
            }
            None => Poll::Ready(()),
        }
    }
}

impl Drop for Deadline {
    fn drop(&mut self) {
        // Dropped after the lock, as a waker may own anything.
        let _waker = self.shard.0.lock().wakers.remove(&self.key);
    }
}
