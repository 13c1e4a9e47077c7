//! Takes one stored message through its tries, and commits what comes of it.

use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::batch::{Batch, coder_for};
use super::durability::Durability;
use super::format::JournalEntry;
use super::journal::{HANDLED, Journal};
use super::stored::{StoredMessage, Unfinished};
use super::transaction::{Output, Transaction};
use crate::agent::{AgentType, Slot, start};
use crate::cell::{Cell, Finished, Outcome, Polled};
use crate::context::outcome::{Handled, failure, spawn_for};
use crate::envelope::Envelope;
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::lifecycle::Mode;
use crate::payload::{Payload, TypeInfo};
use crate::report::{self, Failed};
use crate::router::timers;
use crate::store::Change;
use crate::unwind::{catch_panic_async, discard};
use crate::wire::{Coder, Content, unknown_wire_name};

/// How long a last try keeps other last tries waiting.
const LAST_TRY_ALONE: Duration = Duration::from_secs(1);

/// Why a message has not been committed.
enum CommitError {
    /// It is not the message's doing, so that stays in the store.
    Fault(Error),
    /// The handler has refused it.
    Failed(Outcome),
    /// It cannot be handled as things stand, and is kept as a dead letter even if its caller is told.
    Poison(Error),
}

/// A durable agent during its turn.
pub(super) struct Handling<'a> {
    pub(super) durability: &'a Arc<Durability>,
    pub(super) agent_type: &'a Arc<AgentType>,
    pub(super) cell: &'a Arc<Cell>,
    pub(super) slot: Slot,
}

/// Takes back a try that a close has cut off, or a few restarts would use up a patient handler's.
struct TryGuard<'a> {
    durability: &'a Durability,
    cell: &'a Cell,
    number: u64,
    /// How many came before it.
    tries: u32,
}

impl Drop for TryGuard<'_> {
    fn drop(&mut self) {
        if self.cell.kind.shared.lifecycle.is(Mode::Closed) {
            let batch = self.durability.batch(Some(&self.cell.id));
            self.durability.write_ahead(batch.with(Change::SetTries(self.number, self.tries)));
        }
    }
}

impl Handling<'_> {
    fn batch(&self) -> Batch {
        self.durability.batch(Some(&self.cell.id))
    }

    fn coder(&self, mail: &Unfinished) -> Option<Coder> {
        coder_for(
            self.agent_type,
            self.durability.router.coders.by_name(&mail.stored.message.wire_name),
        )
    }

    pub(super) fn type_of(&self, mail: &Unfinished) -> &'static TypeInfo {
        self.coder(mail).map_or(TypeInfo::of::<StoredMessage>(), |coder| coder.message_type)
    }

    fn classify(&self, error: Error) -> CommitError {
        if self.durability.is_fault(&error) {
            CommitError::Fault(error)
        } else {
            CommitError::Failed(Outcome::Failed(error))
        }
    }

    /// Accounts for a message that is not, or is no longer, in the store.
    pub(super) fn report(&self, mail: Unfinished, reason: Error) {
        let message = self.type_of(&mail);
        let failed = Failed::new(mail.header, message, mail.reply);
        failed.report(&self.cell.kind.shared, Some(&self.cell.id), reason);
    }

    /// Leaves a message to the agent's next owner. Its scope cannot follow it there, and is told so.
    pub(super) fn leave_to_next_owner(&self, Unfinished { header, reply, .. }: &Unfinished) {
        if header.scope().is_some() && reply.is_none() {
            let id = &self.cell.id;
            let text = format!("`{id}` has moved, and its mail goes on outside the scope");
            let failure = Error::new(ErrorKind::WorkerLost, text).at(id).in_doubt();
            report::collect(&self.cell.kind.shared, header.scope(), header.serial, failure);
        }
    }

    /// Finishes with a message, or gives the fault that keeps it in the store.
    pub(super) async fn handle(&mut self, mail: &mut Unfinished) -> Result<()> {
        if mail.stored.has_moved() {
            self.leave_to_next_owner(mail);
            return Ok(());
        }
        let journal = Journal::new(self.durability, &self.cell.id, &mail.stored.message);
        let (outcome, is_poison) = match self.try_until_settled(mail, &journal).await {
            Ok(outcome) => (outcome, None),
            Err(CommitError::Fault(fault)) => return Err(fault),
            Err(CommitError::Failed(outcome)) => (outcome, Some(false)),
            Err(CommitError::Poison(error)) => (Outcome::Failed(error), Some(true)),
        };
        let message = self.type_of(mail);
        if let Some(is_poison) = is_poison {
            let reason = failure(&self.cell.id, &outcome, message, mail.stored.message.is_request);
            self.give_up(mail, &journal, &reason, is_poison).await?;
        }
        let (header, reply) = (std::mem::take(&mut mail.header), mail.reply.take());
        let (cell, router) = (self.cell, &self.durability.router);
        Handled { cell, router, header, message, reply }.conclude(outcome);
        Ok(())
    }

    /// Gives the outcome that has been committed.
    async fn try_until_settled(
        &mut self,
        mail: &mut Unfinished,
        journal: &Arc<Journal>,
    ) -> Result<Outcome, CommitError> {
        let message = mail.stored.message.clone();
        let Some(coder) = self.coder(mail) else {
            if message.topic.is_none() || mail.stored.lease.is_none() {
                return Err(CommitError::Poison(unknown_wire_name(&message.wire_name)));
            }
            // Its publisher could not know that there is no handler for it.
            return self.remove_with(mail, Outcome::Unhandled(None)).await;
        };
        self.cell.lock().handling = Some(coder.message_type);
        if message.is_key || mail.stored.has_begun {
            journal.read().await.map_err(|error| self.classify(error))?;
        }
        if let Some(JournalEntry::Handled(reply)) = journal.get(HANDLED) {
            let reply = match reply {
                _ if mail.reply.is_none() => Ok(Outcome::Done),
                Some(content) => coder.reply.decode(&content).map(Outcome::Replied),
                None if coder.reply_type.is::<()>() => Ok(Outcome::Replied(Payload::new(()))),
                None => Err(journal.conflict("has been told, so there is no reply to repeat")),
            };
            let reply = reply.map_err(|error| self.classify(error))?;
            return self.remove_with(mail, reply).await;
        }

        let (durability, cell, supervisor) =
            (self.durability, self.cell, &self.agent_type.supervisor);
        let (mut crash, mut is_first) = (None, true);
        while mail.stored.tries < self.agent_type.max_tries {
            if crash.is_some() {
                host::sleep(supervisor.policy.wait_after(mail.stored.tries)).await;
            }
            let payload = coder.message.decode(&message.content).map_err(CommitError::Poison)?;
            if self.slot.is_none() {
                self.slot = Some(supervisor.build(cell, None).await.map_err(CommitError::Fault)?);
            }
            if std::mem::take(&mut is_first) && mail.reply.as_ref().is_some_and(|it| !it.begin()) {
                return self.remove_with(mail, Outcome::Done).await;
            }
            let _guard =
                TryGuard { durability, cell, number: mail.stored.number, tries: mail.stored.tries };
            let (transaction, outcome) =
                self.try_once(mail, journal, payload).await.map_err(CommitError::Fault)?;
            if let Outcome::Crashed(cause) = outcome {
                discard((transaction.take_outputs(), self.slot.take()));
                supervisor.note_crash(cell, &cause);
                crash = Some(cause);
                continue;
            }
            let error = match self.commit(mail, &transaction, &coder, outcome).await {
                Ok(outcome) => return Ok(outcome),
                Err(error) => error,
            };
            discard(transaction.take_outputs());
            supervisor.states.roll_back(cell, &mut self.slot);
            // It may have passed on the end of its scope in any words, so it runs again without.
            let runs_again =
                matches!(error, CommitError::Failed(Outcome::Failed(_))) && mail.outlast_scope();
            mail.stored.tries -= u32::from(runs_again || matches!(error, CommitError::Fault(_)));
            if !runs_again {
                return Err(error);
            }
        }
        let context = format!("it was given up after {} tries", mail.stored.tries);
        Err(CommitError::Poison(match crash {
            Some(cause) => Error::caused(cause.kind(), context, cause),
            None => {
                Error::caused(ErrorKind::Panicked, context, "the process ended during the last")
            }
        }))
    }

    /// Counts a try, and runs the handler.
    async fn try_once(
        &mut self,
        mail: &mut Unfinished,
        journal: &Arc<Journal>,
        payload: Payload,
    ) -> Result<(Arc<Transaction>, Outcome)> {
        let (durability, tries) = (self.durability, mail.stored.tries + 1);
        let is_last = tries == self.agent_type.max_tries;
        let mut alone = None;
        if mail.stored.is_recovered && is_last {
            alone = Some(durability.last_try.lock().await);
        }
        // The first try saves this write. Recovery takes it to have happened, unless it is the last.
        if tries > 1 || is_last {
            durability
                .commit(self.batch().with(Change::SetTries(mail.stored.number, tries)))
                .await?;
        }
        (mail.stored.tries, mail.stored.has_begun) = (tries, true);
        mail.outlast_scope();
        let transaction = Transaction::new(journal, mail.header.scope());
        let envelope = Envelope::new(payload, mail.header.clone());
        let handling = self.run_handler(envelope, &transaction, mail.stored.message.is_request);
        let release = async {
            if alone.is_some() {
                host::sleep(LAST_TRY_ALONE).await;
                drop(alone);
            }
            pending().await
        };
        let outcome = tokio::select! {
            biased;
            outcome = handling => outcome,
            never = release => never,
        };
        Ok((transaction, outcome))
    }

    async fn run_handler(
        &mut self,
        mut envelope: Envelope,
        transaction: &Arc<Transaction>,
        is_request: bool,
    ) -> Outcome {
        let Some(mut instance) = self.slot.take() else { return Outcome::Failed(Error::closed()) };
        instance.ctx.set_outbox(Some(transaction.clone()));
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let mut polled = {
            let alone = &mut crate::cell::Batch::empty();
            start(self.agent_type, instance, &mut envelope, is_request, alone, &waker)
        };
        let Finished { instance, outcome } = loop {
            let (instance, outcome) = match polled {
                Polled::Done(it) | Polled::Declined(it) => (Some(it), Outcome::Done),
                Polled::Replied(it) => (Some(it), Outcome::Replied(envelope.payload)),
                Polled::Ended(finished) => break *finished,
                Polled::Waiting(turn) => match catch_panic_async(turn.into_turn()).await {
                    Ok(ended) => {
                        polled = ended;
                        continue;
                    }
                    Err(panic) => (None, Outcome::Crashed(panic.into())),
                },
            };
            break Finished { instance, outcome };
        };
        self.slot = instance;
        if let Some(instance) = &mut self.slot {
            drop(instance.ctx.close());
            instance.ctx.set_outbox(None);
        }
        outcome
    }

    /// Commits all that a handler has done, if it has succeeded.
    async fn commit(
        &mut self,
        mail: &mut Unfinished,
        transaction: &Transaction,
        coder: &Coder,
        outcome: Outcome,
    ) -> Result<Outcome, CommitError> {
        let message = &mail.stored.message;
        let reply = match outcome {
            Outcome::Replied(ref reply) if message.is_request && message.is_key => {
                Some(coder.reply.encode(reply).map_err(|error| self.classify(error))?)
            }
            Outcome::Done | Outcome::Replied(_) => None,
            Outcome::Unhandled(_) if message.topic.is_some() => None,
            Outcome::Unhandled(_) => return Err(CommitError::Failed(outcome)),
            Outcome::Failed(error) | Outcome::Crashed(error) => return Err(self.classify(error)),
            Outcome::Deferred(work) => {
                discard(work);
                let text = "a durable handler cannot defer its reply, which is part of its commit";
                return Err(self.classify(Error::new(ErrorKind::InvalidOption, text)));
            }
        };
        let written = self.write(mail, transaction, reply).await;
        written.map(|()| outcome).map_err(|error| self.classify(error))
    }

    async fn write(
        &mut self,
        mail: &mut Unfinished,
        transaction: &Transaction,
        reply: Option<Content>,
    ) -> Result<()> {
        let (durability, cell, states) = (self.durability, self.cell, self.agent_type.states());
        let mut batch = self.batch().with(Change::RemoveMail(mail.stored.number));
        if mail.stored.message.is_key {
            batch.change(transaction.journal.change(HANDLED, JournalEntry::Handled(reply))?);
        }
        let staged = self.slot.as_mut().map(|instance| states.stage(cell, instance));
        let (json, record) = staged.transpose()?.unwrap_or_default();
        record.into_iter().for_each(|state| batch.change(Change::SetState(cell.id.clone(), state)));

        let (mut spawns, mut cancels) = (Vec::new(), Vec::new());
        let staged = async {
            for output in transaction.take_outputs() {
                match output {
                    Output::Message(message) => {
                        durability.examine_into(&mut batch, message).await?
                    }
                    Output::Change(change) => batch.change(change),
                    Output::Spawn(work, permit) => spawns.push((work, permit)),
                    Output::CancelTimer(timer) => cancels.push(timer),
                }
            }
            mail.check_lease().and(cell.kind.shared.lifecycle.check_open())
        };
        if let Err(error) = staged.await {
            batch.abandon();
            return Err(error);
        }
        if durability.is_shared() {
            // Such a store may relay these again for as long as it has the handler's message.
            for (sent, _) in &mut batch.mail {
                (sent.message.is_key, sent.message.holder) =
                    (true, Some(mail.stored.message.id.clone()));
            }
        }
        durability.commit(batch).await?;
        states.note_saved(cell, json);
        cancels.into_iter().for_each(|timer| timers::cancel(&durability.router, timer));
        for (work, permit) in spawns {
            let mut header = mail.header.clone();
            header.leave_ended_scope();
            // If the runtime has closed, dropping the work has accounted for it.
            let _ = spawn_for(cell, &durability.router, header, work, permit);
        }
        Ok(())
    }

    pub(super) async fn remove(&mut self, mail: &Unfinished) -> Result<()> {
        mail.check_lease()?;
        self.durability.commit(self.batch().with(Change::RemoveMail(mail.stored.number))).await
    }

    /// Removes a message whose outcome is known without its handler.
    async fn remove_with(
        &mut self,
        mail: &Unfinished,
        outcome: Outcome,
    ) -> Result<Outcome, CommitError> {
        self.remove(mail).await.map(|()| outcome).map_err(CommitError::Fault)
    }

    /// Takes a message that has failed out of the mail. It is kept as a dead letter unless its sender
    /// will hear of it.
    async fn give_up(
        &mut self,
        mail: &Unfinished,
        journal: &Journal,
        reason: &Error,
        is_poison: bool,
    ) -> Result<()> {
        mail.check_lease()?;
        let message = &mail.stored.message;
        let mut batch = self.batch().with(Change::RemoveMail(mail.stored.number));
        journal.forget_failures(&mut batch)?;
        let is_cut_off = mail.reply.is_none() || mail.stored.is_recovered;
        let will_ask_again = message.is_request && message.holder.is_some() && is_cut_off;
        if is_poison || !(mail.has_caller() || will_ask_again) {
            batch.dead_letter(message, reason)?;
        }
        self.durability.commit(batch).await
    }
}
