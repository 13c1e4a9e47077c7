//! Runs jobs and tasks on a few long-lived tokio tasks, and knows exactly when there are none.

mod activity;
mod deadlines;
mod job;
mod local;
mod permits;
mod pool;
mod queue;
mod slice;
mod task;
mod worker;

use std::sync::{Arc, OnceLock};

pub(crate) use activity::Activity;
pub(crate) use deadlines::{Deadline, Deadlines};
pub(crate) use job::Job;
pub(crate) use local::{Nesting, next_serial, spend_budget, spend_handler_budget};
pub(crate) use permits::{Permit, Permits};
pub(crate) use pool::{Flavor, Pool};
pub(crate) use slice::{CLOCK_STRIDE, QUANTUM, Ran, Slice};
pub(crate) use task::TaskKind;
use task::Tasks;
use worker::Worker;

use crate::error::{Error, ErrorKind, Result};
use crate::host::{Host, JoinHandle};
use crate::sync::Mutex;

type Callback = Arc<dyn Fn() + Send + Sync>;

pub(crate) struct Scheduler<J> {
    pub(crate) pool: Arc<Pool<J>>,
    pub(crate) deadlines: Arc<Deadlines>,
    pub(crate) permits: Arc<Permits>,
    tasks: Arc<Tasks>,
    host_tasks: Mutex<Vec<JoinHandle<()>>>,
    on_worker_exit: OnceLock<Callback>,
}

impl<J: Job> Scheduler<J> {
    pub(crate) fn new(flavor: Flavor, task_limit: usize) -> Self {
        let activity = Arc::new(Activity::default());
        let pool = Arc::new(Pool::new(flavor, activity.clone()));
        Self {
            deadlines: Deadlines::new(),
            permits: Permits::new(task_limit, activity.clone()),
            tasks: Tasks::new(pool.clone(), activity),
            pool,
            host_tasks: Mutex::default(),
            on_worker_exit: OnceLock::new(),
        }
    }

    #[inline]
    pub(crate) fn activity(&self) -> &Arc<Activity> {
        &self.pool.activity
    }

    /// Has `callback` called when a worker ends, also if that is because tokio has dropped it.
    pub(crate) fn on_worker_exit(&self, callback: impl Fn() + Send + Sync + 'static) {
        let _ = self.on_worker_exit.set(Arc::new(callback));
    }

    /// Spawns the workers on the current tokio runtime, unless that has been done.
    #[inline]
    pub(crate) fn start(&self) -> Result<&Host> {
        self.pool.host.get().map_or_else(|| self.spawn_workers(), Ok)
    }

    #[cold]
    fn spawn_workers(&self) -> Result<&Host> {
        struct ExitGuard(Option<Callback>);
        impl Drop for ExitGuard {
            fn drop(&mut self) {
                self.0.iter().for_each(|callback| callback());
            }
        }

        let text = "agentbus must be started from within a tokio runtime";
        let current = Host::current().ok_or_else(|| Error::new(ErrorKind::NotStarted, text))?;
        let mut host_tasks = self.host_tasks.lock();
        if let Some(host) = self.pool.host.get() {
            return Ok(host);
        }
        let host = self.pool.host.get_or_init(|| current);
        host_tasks.extend((0..self.pool.workers()).map(|index| {
            let (pool, guard) = (self.pool.clone(), ExitGuard(self.on_worker_exit.get().cloned()));
            host.spawn(async move {
                let _guard = guard;
                Worker::new(&pool, index).run().await;
            })
        }));
        // Not on a worker, so that a handler which blocks its thread holds up no timeout.
        let deadlines = self.deadlines.clone();
        host_tasks.push(host.spawn(async move { deadlines.drive().await }));
        Ok(host)
    }

    /// Runs `future` on the workers until it ends or the tasks are aborted.
    pub(crate) fn spawn(
        &self,
        kind: TaskKind,
        future: impl Future<Output = ()> + Send + 'static,
    ) -> Result<()> {
        self.start()?;
        self.tasks.spawn(kind, Box::pin(future))
    }

    /// Aborts all tasks, and refuses new ones.
    pub(crate) fn abort_tasks(&self) {
        self.tasks.close();
    }

    /// Ends the workers, and abandons all jobs from now on.
    pub(crate) fn shut(&self) {
        self.pool.shut();
        self.deadlines.close();
    }

    /// Waits until the tokio tasks of a scheduler that is shut have ended.
    pub(crate) async fn join(&self) {
        let host_tasks = std::mem::take(&mut *self.host_tasks.lock());
        for task in host_tasks {
            let _ = task.await;
        }
    }
}
