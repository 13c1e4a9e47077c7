//! A bounded queue from the runtime to an outside reader.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::Notify;

use crate::backpressure::{Bounds, Load, Room, Senders, WhenFull};
use crate::sync::{Mutex, until};
use crate::unwind::discard;

pub(crate) struct Feed<T> {
    state: Mutex<State<T>>,
    capacity: usize,
    readable: Notify,
}

struct State<T> {
    items: VecDeque<T>,
    lost: u64,
    closed: bool,
    senders: Senders,
}

impl<T> Feed<T> {
    pub(crate) fn new(capacity: usize) -> Self {
        let state = Mutex::new(State {
            items: VecDeque::new(),
            lost: 0,
            closed: false,
            senders: Senders::default(),
        });
        Self { state, capacity: capacity.max(1), readable: Notify::new() }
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

    /// Says whether a sender may add an item, or else what to wait for.
    pub(crate) fn check_room(
        &self,
        overload_limit: usize,
        when_full: WhenFull,
    ) -> Result<Load, Option<Arc<Room>>> {
        let state = &mut *self.state.lock();
        let len = if state.closed { 0 } else { state.items.len() };
        state.senders.check(len, Bounds { capacity: self.capacity, overload_limit }, when_full)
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
        let has_room = state.items.len() < self.capacity;
        let room = state.senders.advance(has_room);
        drop(state);
        room.into_iter().for_each(Room::open);
        Some(item)
    }

    /// Takes something out of each item.
    pub(crate) fn strip<P>(&self, take: impl FnMut(&mut T) -> Option<P>) -> Vec<P> {
        self.state.lock().items.iter_mut().filter_map(take).collect()
    }

    pub(crate) fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        let room = state.senders.advance(true);
        drop(state);
        self.readable.notify_waiters();
        room.into_iter().for_each(Room::open);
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
