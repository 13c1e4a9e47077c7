//! The one queue of deadlines: of scopes, of requests, and of the earliest timer.
//!
//! Nearly all deadlines are removed long before they are due. So setting one takes only the lock of
//! its thread's shard, and wakes the driver only if that would otherwise sleep past it. Only those
//! that are still there when the driver looks are sorted.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{self, Poll, Waker};

use slab::Slab;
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
    /// Those that have been set since the driver last looked.
    recent: Slab<(Key, Waker)>,
    sorted: BTreeMap<Key, Waker>,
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
    /// Its place among the recent ones, while it is one.
    index: usize,
}

impl ShardState {
    fn is_recent(&self, deadline: &Deadline) -> bool {
        self.recent.get(deadline.index).is_some_and(|(key, _)| key.1 == deadline.key.1)
    }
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
        let index = state.recent.insert((key, waker));
        let is_earlier = state.next_look.is_none_or(|look| due < look);
        if is_earlier {
            state.next_look = Some(due);
        }
        drop(state);
        if is_earlier {
            self.changed.notify_one();
        }
        Deadline { shard, key, index }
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
                let ShardState { recent, sorted, .. } = &mut *state;
                sorted.extend(recent.drain());
                while let Some(first) = state.sorted.first_entry().filter(|it| it.key().0 <= now) {
                    due.push(first.remove_entry());
                }
                // A look that is planned stays so, or each new deadline would wake the driver.
                let planned = state.next_look.filter(|&look| look > now);
                state.next_look = planned.or(state.sorted.keys().next().map(|key| key.0));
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
        let mut state = self.shard.0.lock();
        let waker = if state.is_recent(self) {
            Some(&mut state.recent[self.index].1)
        } else {
            state.sorted.get_mut(&self.key)
        };
        match waker {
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
        let mut state = self.shard.0.lock();
        let _waker = if state.is_recent(self) {
            Some(state.recent.remove(self.index).1)
        } else {
            state.sorted.remove(&self.key)
        };
        // The waker is dropped after the lock, as it may own anything.
        drop(state);
    }
}
