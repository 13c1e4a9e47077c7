//! Futures that share the workers with agents: spawned work, timers and housekeeping.

use std::sync::Arc;
use std::task::{self, Poll};

use futures_util::future::BoxFuture;
use futures_util::task::{ArcWake, waker_ref};

use super::core::{Core, Runnable};
use super::lifecycle::Mode;
use crate::error::{Error, ErrorKind, Result};
use crate::scheduler::{Slice, Weight, next_serial};
use crate::sync::Mutex;
use crate::sync::Ordering::SeqCst;
use crate::unwind::{contain, discard};

pub(crate) struct Task {
    core: Arc<Core>,
    key: u64,
    weight: Weight,
    state: Mutex<State>,
}

enum State {
    Scheduled(BoxFuture<'static, ()>),
    Running { woken: bool, aborted: bool },
    Parked(BoxFuture<'static, ()>),
    Over,
}

/// Counts one of the tasks that users ask for, which are bounded and which a shutdown waits for.
pub(super) struct Permit(Arc<Core>);

impl Drop for Permit {
    fn drop(&mut self) {
        if self.0.permits.fetch_sub(1, SeqCst) == 1 && self.0.lifecycle.is(Mode::Draining) {
            self.0.scheduler.activity.notify();
        }
    }
}

impl Core {
    /// Runs `future` on the workers until it ends or the runtime closes.
    pub(crate) fn spawn(
        self: &Arc<Self>,
        weight: Weight,
        future: impl Future<Output = ()> + Send + 'static,
    ) -> Result<()> {
        self.spawn_boxed(weight, Box::pin(future))
    }

    fn spawn_boxed(self: &Arc<Self>, weight: Weight, future: BoxFuture<'static, ()>) -> Result<()> {
        self.ensure_workers()?;
        let state = Mutex::new(State::Scheduled(future));
        let task = Arc::new(Task { core: self.clone(), key: next_serial(), weight, state });
        self.scheduler.activity.begin_task(weight);

        self.tasks.insert(task.key, task.clone());
        // Checked after listing it, so that either this or `abort_tasks` sees the other.
        self.lifecycle.check_open().inspect_err(|_| task.abort())?;
        self.scheduler.push(Runnable::Task(task));
        Ok(())
    }

    pub(super) fn task_permit(self: &Arc<Self>) -> Result<Permit> {
        let (taken, limit) = (self.permits.fetch_add(1, SeqCst), self.config.task_limit);
        let permit = Permit(self.clone());
        if taken >= limit {
            let text = format!(
                "the runtime already has {limit} timers, spawned tasks and deferred replies"
            );
            return Err(Error::new(ErrorKind::Overloaded, text));
        }
        Ok(permit)
    }

    pub(super) fn abort_tasks(&self) {
        let tasks: Vec<_> = self.tasks.iter().map(|entry| entry.value().clone()).collect();
        tasks.iter().for_each(|task| task.abort());
    }
}

impl Task {
    pub(super) fn run(self: Arc<Self>, slice: &mut Slice) {
        let mut state = self.state.lock();
        let running = State::Running { woken: false, aborted: false };
        let State::Scheduled(mut future) = std::mem::replace(&mut *state, running) else {
            *state = State::Over;
            return;
        };
        drop(state);
        let waker = waker_ref(&self);
        let polled = contain(|| future.as_mut().poll(&mut task::Context::from_waker(&waker)));
        slice.count_wait(1);
        let mut state = self.state.lock();
        match (polled, &*state) {
            (Ok(Poll::Pending), State::Running { woken: false, aborted: false }) => {
                *state = State::Parked(future);
            }
            (Ok(Poll::Pending), State::Running { aborted: false, .. }) => {
                *state = State::Scheduled(future);
                drop(state);
                self.core.scheduler.push(Runnable::Task(self.clone()));
            }
            _ => {
                *state = State::Over;
                drop(state);
                self.finish(future);
            }
        }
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
        self.core.tasks.remove(&self.key);

        self.core.scheduler.activity.end_task(self.weight);
    }
}

impl ArcWake for Task {
    fn wake_by_ref(task: &Arc<Self>) {
        let mut state = task.state.lock();
        match std::mem::replace(&mut *state, State::Over) {
            State::Parked(future) => {
                *state = State::Scheduled(future);
                drop(state);
                task.core.scheduler.push(Runnable::Task(task.clone()));
            }
            State::Running { aborted, .. } => *state = State::Running { woken: true, aborted },
            unchanged => *state = unchanged,
        }
    }
}
