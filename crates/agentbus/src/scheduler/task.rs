//! Futures that share the workers with agents: spawned work and housekeeping.

use std::sync::Arc;
use std::task::{self, Poll};

use futures_util::future::BoxFuture;
use futures_util::task::{ArcWake, waker_ref};

use super::activity::Activity;
use super::local::next_serial;
use super::slice::{Ran, Slice};
use crate::error::{Error, Result};
use crate::sync::Ordering::SeqCst;
use crate::sync::{AtomicBool, DashMap, Mutex};
use crate::unwind::{catch_panic, discard};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TaskKind {
    /// It keeps the runtime from being idle, and `stop` waits for it.
    Work,
    /// Nothing waits for it.
    Daemon,
    /// A daemon of the runtime's own, which the clock or a store wakes. It runs between two slices and
    /// takes no turn, so it leaves the order of the agents as it is.
    Housekeeping,
}

/// Where a task goes when it is woken.
pub(super) trait Schedule: Send + Sync {
    fn schedule(&self, task: Arc<Task>);
}

/// The tasks that have not ended.
pub(super) struct Tasks {
    queue: Arc<dyn Schedule>,
    activity: Arc<Activity>,
    live: DashMap<u64, Arc<Task>>,
    is_closed: AtomicBool,
}

pub(super) struct Task {
    tasks: Arc<Tasks>,
    key: u64,
    pub(super) kind: TaskKind,
    state: Mutex<State>,
}

enum State {
    Scheduled(BoxFuture<'static, ()>),
    Running { woken: bool, aborted: bool },
    Parked(BoxFuture<'static, ()>),
    Over,
}

impl Tasks {
    pub(super) fn new(queue: Arc<dyn Schedule>, activity: Arc<Activity>) -> Arc<Self> {
        let (live, is_closed) = (DashMap::default(), AtomicBool::new(false));
        Arc::new(Self { queue, activity, live, is_closed })
    }

    pub(super) fn spawn(
        self: &Arc<Self>,
        kind: TaskKind,
        future: BoxFuture<'static, ()>,
    ) -> Result<()> {
        let state = Mutex::new(State::Scheduled(future));
        let task = Arc::new(Task { tasks: self.clone(), key: next_serial(), kind, state });
        if kind == TaskKind::Work {
            self.activity.begin();
        }
        self.live.insert(task.key, task.clone());
        // Checked after listing it, so that either this or `close` sees the other.
        if self.is_closed.load(SeqCst) {
            task.abort();
            return Err(Error::closed());
        }
        self.queue.schedule(task);
        Ok(())
    }

    /// Aborts all tasks, and refuses new ones.
    pub(super) fn close(&self) {
        self.is_closed.store(true, SeqCst);
        let tasks: Vec<_> = self.live.iter().map(|entry| entry.value().clone()).collect();
        tasks.iter().for_each(|task| task.abort());
    }
}

impl Task {
    pub(super) fn run(self: &Arc<Self>, slice: &mut Slice) -> Ran {
        let mut state = self.state.lock();
        let running = State::Running { woken: false, aborted: false };
        let State::Scheduled(mut future) = std::mem::replace(&mut *state, running) else {
            *state = State::Over;
            return Ran::Done;
        };
        drop(state);
        let waker = waker_ref(self);
        let polled = catch_panic(|| future.as_mut().poll(&mut task::Context::from_waker(&waker)));

        let mut state = self.state.lock();
        let (Ok(Poll::Pending), &State::Running { woken, aborted: false }) = (polled, &*state)
        else {
            *state = State::Over;
            drop(state);
            slice.count();
            self.finish(future);
            return Ran::Done;
        };
        let keeps_its_place = slice.count_wait(woken);
        if !keeps_its_place && !woken {
            *state = State::Parked(future);
            return Ran::Done;
        }
        *state = State::Scheduled(future);
        if keeps_its_place { Ran::Interrupted } else { Ran::Yielded }
    }

    pub(super) fn abort(&self) {
        let mut state = self.state.lock();
        match std::mem::replace(&mut *state, State::Over) {
            State::Running { woken, .. } => *state = State::Running { woken, aborted: true },
            State::Scheduled(future) | State::Parked(future) => {
                drop(state);
                self.finish(future);
            }
            State::Over => {}
        }
    }

    fn finish(&self, future: BoxFuture<'static, ()>) {
        discard(future);
        self.tasks.live.remove(&self.key);
        if self.kind == TaskKind::Work {
            self.tasks.activity.end();
        }
    }
}

impl ArcWake for Task {
    fn wake_by_ref(task: &Arc<Self>) {
        let mut state = task.state.lock();
        match std::mem::replace(&mut *state, State::Over) {
            State::Parked(future) => {
                *state = State::Scheduled(future);
                drop(state);
                task.tasks.queue.schedule(task.clone());
            }
            State::Running { aborted, .. } => *state = State::Running { woken: true, aborted },
            unchanged => *state = unchanged,
        }
    }
}
