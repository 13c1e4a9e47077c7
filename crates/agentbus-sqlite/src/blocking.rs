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

type Job<V> = Box<dyn FnOnce(&mut V) + Send>;

#[derive(Default)]
pub(crate) struct Blocking<V>(Arc<Shared<V>>);

#[derive(Default)]
struct Shared<V> {
    value: Mutex<V>,
    /// Present for as long as a task is working through it.
    queue: Mutex<Option<VecDeque<Job<V>>>>,
}

/// The duty to work through the queue. If tokio drops its task, this fails what is left.
struct Duty<V>(Option<Arc<Shared<V>>>);

impl<V> Clone for Blocking<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<V> Duty<V> {
    fn next(&mut self) -> Option<Job<V>> {
        let mut queue = self.0.as_ref()?.queue.lock();
        let job = queue.as_mut()?.pop_front();
        queue.take_if(|_| job.is_none());
        drop(queue);
        self.0.take_if(|_| job.is_none());
        job
    }
}

impl<V> Drop for Duty<V> {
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
            let (shared, mut duty) = (self.0.clone(), Duty(Some(self.0.clone())));
            host.spawn_blocking(move || {
                while let Some(job) = duty.next() {
                    job(&mut shared.value.lock());
                }
            });
        }
        receiver.await.map_err(|_| "the tokio runtime is shutting down".into())
    }

    /// Returns whether the queue needs a task.
    fn push(&self, job: Job<V>) -> bool {
        let mut queue = self.0.queue.lock();
        let is_first = queue.is_none();
        queue.get_or_insert_default().push_back(job);
        is_first
    }
}
