//! Takes one stored message from its mailbox through its tries.

use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::batch::Batch;
use super::commit::Setback;
use super::format::Fact;
use super::intake::unknown_wire_name;
use super::job::{Job, Slot, StoredMessage};
use super::run::{Journal, Run};
use crate::coder::Coder;
use crate::counters::Count;
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::kernel::cell::Cell;
use crate::kernel::envelope::{Envelope, Header};
use crate::kernel::ledger::Loss;
use crate::kernel::lifecycle::Mode;
use crate::kernel::route::Call;
use crate::kernel::turn::{Finished, Outcome, Polled};
use crate::payload::{Payload, TypeInfo};
use crate::store::Change;
use crate::unwind::{contain_async, discard};

/// How long a last try keeps other last tries waiting.
const QUARANTINE: Duration = Duration::from_secs(1);

/// Takes back a try that a close has cut off, or a few restarts would use up a patient handler's.
struct Pardon<'a> {
    cell: &'a Cell,
    number: u64,
    /// How many came before it.
    tries: u32,
}

impl Drop for Pardon<'_> {
    fn drop(&mut self) {
        let core = self.cell.core();
        if core.lifecycle.mode() == Mode::Closed {
            let before = Change::SetTries(self.number, self.tries);
            core.write_ahead(Batch::of(&self.cell.id).with(before));
        }
    }
}

impl Cell {
    pub(in crate::kernel) async fn handle_stored(
        self: Arc<Self>,
        mut slot: Slot,
        Envelope { payload, header, reply }: Envelope,
    ) -> Slot {
        let Ok(stored) = payload.downcast::<StoredMessage>() else { return slot };
        let mut job = Job { stored, header, reply };
        if let Some((write, is_watched)) = job.stored.write.take()
            && let Err(reason) = write.wait().await
        {
            if !is_watched {
                self.report(job, reason.at(&self.id));
            }
            return slot;
        }
        self.take_in_order(&mut slot, job).await;
        slot
    }

    fn coder_for(&self, job: &Job) -> Option<Coder> {
        self.coder(|coder| coder.name == job.stored.letter.wire_name)
    }

    pub(super) fn type_of(&self, job: &Job) -> &'static TypeInfo {
        self.coder_for(job).map_or(TypeInfo::of::<StoredMessage>(), |coder| coder.message_type)
    }

    /// Accounts for a message that is not, or is no longer, in the store.
    pub(super) fn report(&self, job: Job, reason: Error) {
        let message = self.type_of(&job);
        let Job { header, reply, .. } = job;
        self.core().fail(Loss { header, message, payload: None, reply }, Some(&self.id), reason);
    }

    /// Leaves a message to the agent's next owner. Its scope cannot follow it there, and is told so.
    pub(super) fn let_move(&self, job: &Job) {
        if job.header.scope().is_some() && job.reply.is_none() {
            let text = format!("`{}` has moved, and its mail goes on outside the scope", self.id);
            self.core().collect(
                &job.header,
                Error::new(ErrorKind::WorkerLost, text).at(&self.id).in_doubt(),
            );
        }
    }

    /// Finishes with a message, or gives the fault that keeps it in the store.
    pub(super) async fn work_on(self: &Arc<Self>, slot: &mut Slot, job: &mut Job) -> Result<()> {
        if job.stored.has_moved() {
            self.let_move(job);
            return Ok(());
        }
        let journal = Journal::new(self, &job.stored.letter);
        let (outcome, is_poison) = match self.try_until_settled(slot, job, &journal).await {
            Ok(outcome) => (outcome, None),
            Err(Setback::Fault(fault)) => return Err(fault),
            Err(Setback::Failed(outcome)) => (outcome, Some(false)),
            Err(Setback::Poison(error)) => (Outcome::Failed(error), Some(true)),
        };
        if let Some(is_poison) = is_poison {
            let reason = self.failure(&outcome, self.type_of(job), job.stored.letter.is_request);
            self.give_up(job, &journal, &reason, is_poison).await?;
        }
        self.conclude(
            std::mem::take(&mut job.header),
            self.type_of(job),
            outcome,
            job.reply.take(),
        );
        Ok(())
    }

    /// Gives the outcome that has been committed.
    async fn try_until_settled(
        self: &Arc<Self>,
        slot: &mut Slot,
        job: &mut Job,
        journal: &Arc<Journal>,
    ) -> Result<Outcome, Setback> {
        let letter = job.stored.letter.clone();
        let is_known = self.coder_for(job).is_some();
        if !is_known && letter.topic.is_some() && job.stored.tenure.is_some() {
            // Its publisher could not know that there is no handler for it.
            let skipped = self.remove(job).await.map(|()| Outcome::Unhandled(None));
            return skipped.map_err(Setback::Fault);
        }
        let unknown = || Setback::Poison(unknown_wire_name(&letter.wire_name));
        let coder = self.coder_for(job).ok_or_else(unknown)?;
        self.lock().handling = Some(coder.message_type);
        if letter.is_key || job.stored.has_begun {
            journal.read().await.map_err(|error| self.setback(error))?;
        }
        if let Some(Fact::Handled(reply)) = journal.outcome() {
            let reply = match reply {
                _ if job.reply.is_none() => Ok(Outcome::Done),
                Some(content) => coder.reply.decode(&content).map(Outcome::Replied),
                None if coder.reply_type.is::<()>() => Ok(Outcome::Replied(Payload::new(()))),
                None => Err(journal.conflict("has been told, so there is no reply to repeat")),
            };
            let reply = reply.map_err(|error| self.setback(error))?;
            return self.remove(job).await.map(|()| reply).map_err(Setback::Fault);
        }
        let (config, mut crash) = (&self.kind.config, None);
        let mut is_first = true;
        while job.stored.tries < config.max_tries {
            if crash.is_some() {
                host::sleep(config.restart.wait_after(job.stored.tries)).await;
            }
            let payload = coder.message.decode(&letter.content).map_err(Setback::Poison)?;
            if slot.is_none() {
                *slot = Some(self.build(None).await.map_err(Setback::Fault)?);
            }
            if std::mem::take(&mut is_first)
                && job.reply.as_ref().is_some_and(|reply| !reply.begin())
            {
                return self.remove(job).await.map(|()| Outcome::Done).map_err(Setback::Fault);
            }
            let (number, tries) = (job.stored.number, job.stored.tries);
            let _pardon = Pardon { cell: self, number, tries };
            let run = Run::new(journal);
            let outcome = self.try_once(slot, job, &run, payload).await.map_err(Setback::Fault)?;
            if let Outcome::Crashed(cause) = outcome {
                discard((run.take_outbox(), slot.take()));
                self.note_crash(&cause);
                crash = Some(cause);
                continue;
            }
            // It may have passed on the end of its scope in any words, so it runs again without.
            if matches!(&outcome, Outcome::Failed(it) if !super::is_fault(self.core(), it))
                && job.header.has_outlived_scope()
            {
                discard(run.take_outbox());
                self.roll_back(slot);
                job.stored.tries -= 1;
                continue;
            }
            return self.commit_run(slot, job, &run, &coder, outcome).await.inspect_err(
                |setback| {
                    discard(run.take_outbox());
                    self.roll_back(slot);
                    job.stored.tries -= u32::from(matches!(setback, Setback::Fault(_)));
                },
            );
        }
        let context = format!("it was given up after {} tries", job.stored.tries);
        Err(Setback::Poison(match crash {
            Some(cause) => Error::caused(cause.kind(), context, cause),
            None => {
                Error::caused(ErrorKind::Panicked, context, "the process ended during the last")
            }
        }))
    }

    /// Counts a try, and runs the handler.
    async fn try_once(
        self: &Arc<Self>,
        slot: &mut Slot,
        job: &mut Job,
        run: &Arc<Run>,
        payload: Payload,
    ) -> Result<Outcome> {
        let (core, most) = (self.core(), self.kind.config.max_tries);
        let tries = job.stored.tries + 1;
        let mut alone = None;
        if job.stored.is_recovered && tries == most {
            alone = Some(core.durability()?.quarantine.lock().await);
        }
        // The first try saves this write. Recovery takes it to have happened, unless it is the last.
        if tries > 1 || tries == most {
            let counted = Change::SetTries(job.stored.number, tries);
            core.commit(Batch::of(&self.id).with(counted)).await?;
        }
        (job.stored.tries, job.stored.has_begun) = (tries, true);
        job.outlive_scope();
        let mut header = job.header.clone();
        header.extras_mut().run = Some(run.clone());
        let handling = self.call_handler(slot, header, payload, job.stored.letter.is_request);
        let release = async {
            if alone.is_some() {
                host::sleep(QUARANTINE).await;
                drop(alone);
            }
            pending().await
        };
        tokio::select! {
            biased;
            outcome = handling => Ok(outcome),
            never = release => never,
        }
    }

    async fn call_handler(
        &self,
        slot: &mut Slot,
        header: Header,
        mut payload: Payload,
        is_request: bool,
    ) -> Outcome {
        let Some(mut instance) = slot.take() else { return Outcome::Failed(Error::closed()) };
        instance.ctx.open(header, payload.info(), is_request);
        instance.ctx.observe_start(&payload);
        let routes = &self.kind.routes;
        let group = routes.group(payload.info());
        let chosen = group.map_or(Ok(None), |group| group.select(&payload, &instance.ctx));
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let polled = match (chosen, &routes.unhandled) {
            (Ok(Some(Call::Exclusive(handler))), _) | (Ok(None), Some(handler)) => {
                handler(instance, &mut payload, &waker)
            }
            (Ok(_), _) => Polled::ended(Some(instance), Outcome::Unhandled(None)),
            (Err(error), _) => Polled::ended(Some(instance), Outcome::Failed(error)),
        };
        let Finished { instance, outcome } = match polled {
            Polled::Done(instance) => Finished { instance: Some(instance), outcome: Outcome::Done },
            Polled::Replied(instance) => {
                Finished { instance: Some(instance), outcome: Outcome::Replied(payload) }
            }
            Polled::Ended(finished) => *finished,
            Polled::Waiting(turn) => contain_async(turn).await.unwrap_or_else(|panic| Finished {
                instance: None,
                outcome: Outcome::Crashed(panic.into()),
            }),
        };
        *slot = instance;
        slot.iter_mut().for_each(|instance| drop(instance.ctx.close()));
        outcome
    }

    fn note_crash(&self, cause: &Error) {
        tracing::error!(target: "agentbus", agent = self.id.as_str(), %cause, "agent crashed");
        self.kind.counters.add(Count::Crashed);
        self.lose_instance();
    }
}
