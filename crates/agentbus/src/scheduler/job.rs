//! What a scheduler runs.

use std::sync::Arc;

use super::slice::{Ran, Slice};
use super::task::Task;

/// Something that is scheduled again and again, as an agent is.
pub(crate) trait Job: Send + Sync + 'static {
    /// Memory that a worker lends to each job in turn.
    type Scratch: Default + Send;

    fn run(self: &Arc<Self>, scratch: &mut Self::Scratch, slice: &mut Slice) -> Ran;

    /// Called instead of `run` once the scheduler is shut.
    fn abandon(&self);
}

pub(super) enum Runnable<J> {
    Job(Arc<J>),
    Task(Arc<Task>),
}

impl<J: Job> Runnable<J> {
    #[inline(always)]
    pub(super) fn run(&self, scratch: &mut J::Scratch, slice: &mut Slice) -> Ran {
        match self {
            Self::Job(job) => job.run(scratch, slice),
            Self::Task(task) => task.run(slice),
        }
    }

    pub(super) fn abandon(self) {
        match self {
            Self::Job(job) => job.abandon(),
            Self::Task(task) => task.abort(),
        }
    }
}
