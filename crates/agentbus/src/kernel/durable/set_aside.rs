//! Keeps the mail that a fault stands in the way of, such as a full disk or unreadable state.
//!
//! That mail is safe in the store. It waits here in its order, and is tried again before the agent's
//! next message and after a backoff. Meanwhile it does not keep the runtime from being idle.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::job::{Job, Slot};
use crate::error::{Error, ErrorKind};
use crate::host;
use crate::kernel::cell::{Cell, Limit};
use crate::kernel::command::Command;
use crate::kernel::lifecycle::Mode;
use crate::scheduler::Weight;

const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// It exists for exactly as long as a retry is due.
#[derive(Default)]
pub(crate) struct SetAside {
    jobs: VecDeque<Job>,
    wait: Duration,
}

impl SetAside {
    pub(crate) fn len(&self) -> usize {
        self.jobs.len()
    }
}

impl Cell {
    /// Works on `job` after all that was set aside, or else sets it aside too.
    pub(super) async fn take_in_order(self: &Arc<Self>, slot: &mut Slot, mut job: Job) {
        let worked = match self.catch_up(slot).await {
            Ok(()) => self.work_on(slot, &mut job).await,
            Err(fault) => Err(fault),
        };
        if let Err(fault) = worked {
            self.set_aside(job, fault).await;
        }
    }

    pub(in crate::kernel) async fn retry_set_aside(self: &Arc<Self>, slot: &mut Slot) {
        if self.core().lifecycle.mode().delivers()
            && let Err(fault) = self.catch_up(slot).await
        {
            tracing::warn!(target: "agentbus", agent = self.id.as_str(), %fault, "mail is still set aside");
        }
        let mut state = self.lock();
        state.rare().set_aside.take_if(|it| it.jobs.is_empty());
        let wait = state.rare().set_aside.as_mut().map(|it| {
            it.wait = (2 * it.wait).min(LONGEST_WAIT);
            it.wait
        });
        drop(state);
        wait.inspect(|&wait| self.retry_after(wait));
    }

    async fn catch_up(self: &Arc<Self>, slot: &mut Slot) -> Result<(), Error> {
        let oldest = || self.lock().rare.as_mut()?.set_aside.as_mut()?.jobs.pop_front();
        while let Some(mut job) = oldest() {
            if let Err(fault) = self.work_on(slot, &mut job).await {
                self.lock().rare().set_aside.get_or_insert_default().jobs.push_front(job);
                return Err(fault);
            }
        }
        Ok(())
    }

    async fn set_aside(self: &Arc<Self>, mut job: Job, fault: Error) {
        if job.stored.has_moved() {
            return self.let_move(&job);
        }
        // A caller who is told of the fault decides what follows, unless it may be going too.
        let is_closing = self.core().lifecycle.mode().is_ending();
        if !is_closing && job.has_caller() && self.remove(&job).await.is_ok() {
            let fault = if job.stored.has_begun { fault.in_doubt() } else { fault };
            return self.report(job, fault);
        }
        let context =
            format_args!("a `{}` for `{}` waits in the store", self.type_of(&job), self.id);
        let failure = Error::caused(fault.kind(), context, fault).at(&self.id).in_doubt();
        let is_told = job.reply.take().is_some_and(|it| it.answer(Err(failure.clone())).is_ok());
        if !is_told && failure.kind() != ErrorKind::Closed {
            tracing::warn!(target: "agentbus", %failure);
            self.core().collect(&job.header, failure);
        }
        let extras = job.header.extras_mut();
        let released = (extras.ticket.take(), extras.token.take(), extras.trace.take());
        let mut state = self.lock();
        let is_first = state.set_aside().is_none();
        let new = || Box::new(SetAside { jobs: VecDeque::new(), wait: FIRST_WAIT });
        state.rare().set_aside.get_or_insert_with(new).jobs.push_back(job);
        drop(state);
        drop(released);
        if is_first {
            self.retry_after(FIRST_WAIT);
        }
    }

    fn retry_after(self: &Arc<Self>, wait: Duration) {
        let cell = self.clone();
        // If the runtime has closed, the next one finds the mail.
        let _ = self.core().spawn(Weight::Nothing, async move {
            host::sleep(wait).await;
            cell.core().lifecycle.reaches(Mode::delivers).await;
            let _ = cell.post(Command::Retry.unattended(), Limit::None);
        });
    }
}
