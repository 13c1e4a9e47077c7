//! A bounded queue from the runtime to an outside reader.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

use crate::sync::{Mutex, until};
use crate::unwind::discard;

pub(crate) struct Feed<T> {
    state: Mutex<State<T>>,
    capacity: usize,
    readable: Notify,
    room: Arc<Notify>,
}

struct State<T> {
    items: VecDeque<T>,
    lost: u64,
    closed: bool,
}

impl<T> Feed<T> {
    pub(crate) fn new(capacity: usize) -> Self {
        let state = Mutex::new(State { items: VecDeque::new(), lost: 0, closed: false });
        Self { state, capacity: capacity.max(1), readable: Notify::new(), room: Arc::default() }
    }

    /// Adds an item. If the feed is at its capacity, the oldest one is lost.
    pub(crate) fn push_evicting(&self, item: T) {
        let mut state = self.state.lock();
        state.items.push_back(item);
        let oldest = if state.items.len() > self.capacity { state.items.pop_front() } else { None };
        state.lost += u64::from(oldest.is_some());
        drop(state);
        self.readable.notify_waiters();
        discard(oldest);
    }

    /// Adds an item, or returns it if the feed already holds `limit`. A closed feed discards it.
    pub(crate) fn push_within(&self, item: T, limit: usize) -> Result<(), T> {
        let mut state = self.state.lock();
        if state.closed {
            return Ok(());
        }
        if state.items.len() >= limit {
            return Err(item);
        }
        state.items.push_back(item);
        drop(state);
        self.readable.notify_waiters();
        Ok(())
    }

    /// If the feed is at its capacity, something to wait for before trying again.
    pub(crate) fn congestion(&self) -> Option<OwnedNotified> {
        let state = self.state.lock();
        (state.items.len() >= self.capacity && !state.closed)
            .then(|| self.room.clone().notified_owned())
    }

    /// The oldest item, or `None` once the feed is closed and empty.
    pub(crate) async fn next(&self) -> Option<T> {
        // A reader that is never made to wait must still let the host's other tasks run.
        tokio::task::consume_budget().await;
        until(&self.readable, || {
            // Read first, as an item may arrive just before the feed closes.
            let closed = self.state.lock().closed;
            let item = self.try_next();
            (item.is_some() || closed).then_some(item)
        })
        .await
    }

    pub(crate) fn try_next(&self) -> Option<T> {
        let mut state = self.state.lock();
        let item = state.items.pop_front()?;
        let made_room = state.items.len() + 1 == self.capacity;
        drop(state);
        if made_room {
            self.room.notify_waiters();
        }
        Some(item)
    }

    /// Takes something out of each item.
    pub(crate) fn strip<P>(&self, take: impl FnMut(&mut T) -> Option<P>) -> Vec<P> {
        self.state.lock().items.iter_mut().filter_map(take).collect()
    }

    pub(crate) fn close(&self) {
        self.state.lock().closed = true;
        self.readable.notify_waiters();
        self.room.notify_waiters();
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    pub(crate) fn count_loss(&self) {
        self.state.lock().lost += 1;
    }

    pub(crate) fn lost(&self) -> u64 {
        self.state.lock().lost
    }
}
