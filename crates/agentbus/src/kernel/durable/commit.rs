//! Writes down what has come of a stored message.

use std::sync::Arc;

use super::batch::Batch;
use super::format::Fact;
use super::is_fault;
use super::job::{Job, Slot};
use super::run::{Journal, Output, Run};
use crate::coder::{Coder, Content};
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::cell::Cell;
use crate::kernel::turn::Outcome;
use crate::store::Change;
use crate::unwind::discard;

/// Why a message has not been committed.
pub(super) enum Setback {
    /// It is not the message's doing, so that stays in the store.
    Fault(Error),
    /// The handler has refused it.
    Failed(Outcome),
    /// It cannot be handled as things stand, and is kept as a dead letter even if its caller is told.
    Poison(Error),
}

impl Cell {
    pub(super) fn setback(&self, error: Error) -> Setback {
        match is_fault(self.core(), &error) {
            true => Setback::Fault(error),
            false => Setback::Failed(Outcome::Failed(error)),
        }
    }

    /// Commits all that a handler has done, if it has succeeded.
    pub(super) async fn commit_run(
        self: &Arc<Self>,
        slot: &mut Slot,
        job: &mut Job,
        run: &Run,
        coder: &Coder,
        outcome: Outcome,
    ) -> Result<Outcome, Setback> {
        let letter = &job.stored.letter;
        let reply = match outcome {
            Outcome::Replied(ref reply) if letter.is_request && letter.is_key => {
                Some(coder.reply.encode(reply).map_err(|error| self.setback(error))?)
            }
            Outcome::Done | Outcome::Replied(_) => None,
            Outcome::Unhandled(_) if letter.topic.is_some() => None,
            Outcome::Unhandled(_) => return Err(Setback::Failed(outcome)),
            Outcome::Failed(error) | Outcome::Crashed(error) => return Err(self.setback(error)),
            Outcome::Deferred(work) => {
                discard(work);
                let text = "a durable handler cannot defer its reply, which is part of its commit";
                return Err(self.setback(Error::new(ErrorKind::InvalidOption, text)));
            }
        };
        let written = self.write_run(slot, job, run, reply).await;
        written.map(|()| outcome).map_err(|error| self.setback(error))
    }

    async fn write_run(
        self: &Arc<Self>,
        slot: &mut Slot,
        job: &mut Job,
        run: &Run,
        reply: Option<Content>,
    ) -> Result<()> {
        let core = self.core();
        let mut batch = Batch::of(&self.id).with(Change::RemoveMail(job.stored.number));
        if job.stored.letter.is_key {
            batch.change(run.journal.note_outcome(Fact::Handled(reply))?);
        }
        let state = slot.as_mut().map(|it| self.stage_state(it, &mut batch)).transpose()?;
        let (mut spawns, mut cancels) = (Vec::new(), Vec::new());
        let staged = async {
            for output in run.take_outbox() {
                match output {
                    Output::Message(mut parcel) => {
                        if parcel.envelope.header.has_outlived_scope() {
                            parcel.envelope.header.extras_mut().ticket = None;
                        }
                        core.examine_into(&mut batch, parcel, false).await?;
                    }
                    Output::Change(change) => batch.change(change),
                    Output::Spawn(work, permit) => spawns.push((work, permit)),
                    Output::Cancel(timer) => cancels.push(timer),
                }
            }
            job.check_tenure().and(core.lifecycle.check_open())
        };
        if let Err(error) = staged.await {
            batch.abandon();
            return Err(error);
        }
        if core.shares_store() {
            // Such a store may relay these again for as long as it has the handler's message.
            for (mail, _) in &mut batch.mail {
                (mail.letter.is_key, mail.letter.holder) =
                    (true, Some(job.stored.letter.id.clone()));
            }
        }
        core.commit(batch).await?;
        self.note_saved(state.flatten());
        cancels.into_iter().for_each(|timer| core.timers.disarm(timer));
        job.outlive_scope();
        for (work, permit) in spawns {
            // If the runtime has closed, dropping the work has accounted for it.
            let _ = self.spawn_work(work, permit, job.header.clone());
        }
        Ok(())
    }

    pub(super) async fn remove(self: &Arc<Self>, job: &Job) -> Result<()> {
        job.check_tenure()?;
        self.core().commit(Batch::of(&self.id).with(Change::RemoveMail(job.stored.number))).await
    }

    /// Takes a message that has failed out of the mail. It is kept as a dead letter unless its sender
    /// will hear of it.
    pub(super) async fn give_up(
        self: &Arc<Self>,
        job: &Job,
        journal: &Journal,
        reason: &Error,
        is_poison: bool,
    ) -> Result<()> {
        job.check_tenure()?;
        let letter = &job.stored.letter;
        let mut batch = Batch::of(&self.id).with(Change::RemoveMail(job.stored.number));
        journal.forget_failures(&mut batch)?;
        let is_cut_off = job.reply.is_none() || job.stored.is_recovered;
        let will_ask_again = letter.is_request && letter.holder.is_some() && is_cut_off;
        if is_poison || !(job.has_caller() || will_ask_again) {
            batch.bury(letter, reason)?;
        }
        self.core().commit(batch).await
    }
}
