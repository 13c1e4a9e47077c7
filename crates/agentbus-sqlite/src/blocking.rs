//! Runs jobs on one value, in order, away from tokio's workers.
//!
//! One blocking task works through all that have queued up, so a burst of reads costs one hand-over
//! between threads and not one for each. The queue is bounded by the callers, who each await theirs.

use std::collections::VecDeque;
use std::sync::Arc;

use agentbus::BoxError;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

type Operation<V> = Box<dyn FnOnce(&mut V) + Send>;

#[derive(Default)]
pub(crate) struct Blocking<V>(Arc<Shared<V>>);

#[derive(Default)]
struct Shared<V> {
    value: Mutex<V>,
    /// Present for as long as a task is working through it.
    queue: Mutex<Option<VecDeque<Operation<V>>>>,
}

/// Held by the task that works through the queue. If tokio drops its task, this fails what is left.
struct WorkerGuard<V>(Option<Arc<Shared<V>>>);

impl<V> Clone for Blocking<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<V> WorkerGuard<V> {
    fn next(&mut self) -> Option<Operation<V>> {
        let mut queue = self.0.as_ref()?.queue.lock();
        let job = queue.as_mut()?.pop_front();
        queue.take_if(|_| job.is_none());
        drop(queue);
        self.0.take_if(|_| job.is_none());
        job
    }
}

impl<V> Drop for WorkerGuard<V> {
    fn drop(&mut self) {
        while self.next().is_some() {}
    }
}

impl<V: Send + 'static> Blocking<V> {
    /// Once polled, the job runs even if the future is dropped.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut V) -> T + Send + 'static,
    ) -> Result<T, BoxError> {
        let host = Handle::try_current()?;
        let (sender, receiver) = oneshot::channel();
        if self.push(Box::new(move |value| drop(sender.send(job(value))))) {
            let (shared, mut guard) = (self.0.clone(), WorkerGuard(Some(self.0.clone())));
            host.spawn_blocking(move || {
                while let Some(job) = guard.next() {
                    job(&mut shared.value.lock());
                }
            });
        }
        receiver.await.map_err(|_| "the tokio runtime is shutting down".into())
    }

    /// Returns whether the queue needs a task.
    fn push(&self, job: Operation<V>) -> bool {
        let mut queue = self.0.queue.lock();
        let is_first = queue.is_none();
        queue.get_or_insert_default().push_back(job);
        is_first
    }
}
