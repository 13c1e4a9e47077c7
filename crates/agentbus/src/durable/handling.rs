//! Takes one stored message through its tries, and commits what comes of it.

use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::time::Instant;

use super::batch::{Batch, coder_for};
use super::blobs::{self, Reader};
use super::counted_try::CountedTry;
use super::deferred;
use super::durability::Durability;
use super::events;
use super::format::{Death, JournalEntry};
use super::journal::{HANDLED, Journal};
use super::outputs::Outputs;
use super::stored::{StoredMessage, Unfinished};
use super::transaction::Transaction;
use super::tries::Tries;
use crate::agent::{AgentType, Slot, run_with_outbox};
use crate::cell::{Cell, Finished, HandlerResult};
use crate::context::outcome::{Handled, failure};
use crate::counters::Count;
use crate::envelope::Envelope;
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::payload::{Payload, TypeInfo};
use crate::report::{self, Failed};
use crate::request_log::StepKind;
use crate::shared::Shared;
use crate::store::Change;
use crate::sync::Ordering::Relaxed;
use crate::unwind::discard;
use crate::values::Received;
use crate::wait_reasons::WaitReason;
use crate::wire::{Coder, unknown_wire_name};

/// For how long a handler that passes on another's failure of a store or a transport is run again.
const RELAYED_FAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// How long a last try keeps other last tries waiting.
const LAST_TRY_ALONE: Duration = Duration::from_secs(1);

/// Why a message has not been committed.
enum CommitError {
    /// It is not the message's doing, so that stays in the store.
    Fault(Error),
    /// The handler has refused it.
    Failed(HandlerResult),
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

impl Handling<'_> {
    fn batch(&self) -> Batch {
        self.durability.batch(Some(&self.cell.id))
    }

    pub(super) fn journal(&self, mail: &Unfinished) -> Arc<Journal> {
        Journal::new(self.durability, &self.cell.id, &mail.stored.message)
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
        if self.durability.should_run_again(&error) {
            CommitError::Fault(error)
        } else {
            CommitError::Failed(HandlerResult::Failed(error))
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
    /// `journal` is the message's, if that has just been read.
    pub(super) async fn handle(
        &mut self,
        mail: &mut Unfinished,
        journal: Option<Arc<Journal>>,
    ) -> Result<()> {
        if mail.stored.has_moved() {
            self.leave_to_next_owner(mail);
            return Ok(());
        }
        let must_read = journal.is_none() && (mail.stored.message.is_key || mail.stored.has_begun);
        let journal = journal.unwrap_or_else(|| self.journal(mail));
        let (outcome, is_poison) = match self.try_until_settled(mail, &journal, must_read).await {
            Ok(outcome) => (outcome, None),
            Err(CommitError::Fault(fault)) => return Err(fault),
            Err(CommitError::Failed(outcome)) => (outcome, Some(false)),
            Err(CommitError::Poison(error)) => (HandlerResult::Failed(error), Some(true)),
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
        must_read: bool,
    ) -> Result<HandlerResult, CommitError> {
        let message = mail.stored.message.clone();
        let Some(coder) = self.coder(mail) else {
            if message.topic.is_none() || mail.stored.lease.is_none() {
                return Err(CommitError::Poison(unknown_wire_name(&message.wire_name)));
            }
            // Its publisher could not know that there is no handler for it.
            return self.remove_with(mail, HandlerResult::Unhandled(None)).await;
        };
        self.cell.lock().handling = Some(coder.message_type);
        if must_read {
            journal.read().await.map_err(|error| self.classify(error))?;
        }
        if let Some(entry) = journal.get(HANDLED) {
            let reply = self.repeat(mail, journal, entry, coder).map_err(|it| self.classify(it))?;
            return self.remove_with(mail, reply).await;
        }

        let (durability, cell, agent_type) = (self.durability, self.cell, self.agent_type);
        let supervisor = &agent_type.supervisor;
        // Of an agent's recovered mail, only the first can have been running.
        let is_suspect = mail.stored.is_recovered && self.slot.is_none();
        let (mut crash, mut attempts, mut is_first) = (None, 0, true);
        while mail.stored.tries.whole() < agent_type.max_tries {
            let before = mail.stored.tries;
            let payload =
                coder.message.decode(&message.body.content).map_err(CommitError::Poison)?;
            if self.slot.is_none() {
                self.slot = Some(supervisor.build(cell, None).await.map_err(CommitError::Fault)?);
            }
            if std::mem::take(&mut is_first) && mail.reply.as_ref().is_some_and(|it| !it.begin()) {
                return self.remove_with(mail, HandlerResult::Done).await;
            }
            let is_last = before.whole() + 1 == agent_type.max_tries;
            let mut alone = None;
            if mail.stored.is_recovered && is_last {
                alone = Some(durability.last_try.lock().await);
            }
            let mut counted = None;
            if is_suspect || is_last || before != Tries::default() {
                let begun = CountedTry::begin(durability, cell, mail.stored.number, before).await;
                counted = Some(begun.map_err(CommitError::Fault)?);
            }
            let (transaction, outcome) = tokio::select! {
                biased;
                ran = self.run(mail, journal, payload, counted.as_ref()) => ran,
                never = hold_for_a_while(alone) => never,
            };
            if let HandlerResult::Crashed(cause) = outcome {
                roll_back(&transaction);
                discard((self.slot.take(), counted));
                supervisor.note_crash(cell, &cause);
                (mail.stored.tries, crash) = (before.and_one(), Some(cause));
                if !is_last {
                    host::sleep(supervisor.policy.wait_after(mail.stored.tries.whole())).await;
                }
                continue;
            }
            let error = match self.commit(mail, &transaction, &coder, outcome).await {
                Ok(outcome) => return Ok(outcome),
                Err(error) => error,
            };
            roll_back(&transaction);
            supervisor.states.roll_back(cell, &mut self.slot);
            counted.into_iter().for_each(CountedTry::take_back);
            let CommitError::Failed(HandlerResult::Failed(failure)) = &error else {
                return Err(error);
            };
            if cell.take_cancel() {
                return Err(CommitError::Poison(Error::by_operator()));
            }
            // It may have passed on the end of its scope in any words, so it runs again without.
            if !mail.outlast_scope() {
                attempts += 1;
                let Some(wait) = agent_type.retry.wait_after(attempts, failure) else {
                    return Err(error);
                };
                self.prepare_retry(mail, journal, (attempts, failure), wait)
                    .await
                    .map_err(CommitError::Fault)?;
                if cell.take_cancel() {
                    let context = format!(
                        "an operator has cancelled it after {attempts} attempt{}",
                        if attempts == 1 { "" } else { "s" }
                    );
                    return Err(CommitError::Poison(Error::caused(
                        ErrorKind::Cancelled,
                        context,
                        failure.clone(),
                    )));
                }
            }
        }
        let context = format!("it was given up after {} tries", mail.stored.tries.whole());
        Err(CommitError::Poison(match crash {
            Some(cause) => Error::caused(cause.kind(), context, cause),
            None => {
                Error::caused(ErrorKind::Panicked, context, "the process ended during the last")
            }
        }))
    }

    /// The outcome for a message that has been handled before.
    fn repeat(
        &self,
        mail: &Unfinished,
        journal: &Journal,
        entry: JournalEntry,
        coder: Coder,
    ) -> Result<HandlerResult> {
        match entry {
            _ if mail.reply.is_none() => Ok(HandlerResult::Done),
            JournalEntry::Handled(Some(reply)) => {
                coder.reply.decode(&reply).map(HandlerResult::Replied)
            }
            JournalEntry::Refused(failure) => Ok(HandlerResult::Failed(failure.into())),
            JournalEntry::Deferred => {
                let work = self.durability.replies.wait(
                    &self.cell.id,
                    &journal.message.id,
                    coder,
                    mail.stored.lease.clone(),
                );
                Ok(HandlerResult::Deferred(Payload::new(work)))
            }
            _ if coder.reply_type.is::<()>() => Ok(HandlerResult::Replied(Payload::new(()))),
            _ => Err(journal.conflict("has been told, so there is no reply to repeat")),
        }
    }

    async fn prepare_retry(
        &mut self,
        mail: &mut Unfinished,
        journal: &Journal,
        (attempts, failure): (u32, &Error),
        wait: Duration,
    ) -> Result<()> {
        let agent = self.cell.id.as_str();
        tracing::warn!(target: "agentbus", agent, %failure, ?wait, "a handler will be tried again");
        let (cell, shared @ Shared { lifecycle, wait_reasons, .. }) =
            (self.cell, &*self.cell.kind.shared);
        cell.kind.counters.add(Count::Failed);
        let _reason = wait_reasons.add(&cell.id, WaitReason::retry(attempts, failure));
        if let Some(log) = mail.header.log() {
            let delivery =
                mail.header.delivery(shared, Some(&cell.id), mail.stored.message.is_request);
            log.add(StepKind::Failure, &self.type_of(mail).to_string(), &delivery, Some(failure));
        }
        let mut batch = self.batch();
        journal.forget_failures(&mut batch)?;
        self.durability.commit(batch).await?;
        let is_awaited = mail.reply.as_ref().is_some_and(|it| it.is_urgent());
        tokio::select! {
            biased;
            slept = lifecycle.sleep(wait) => slept,
            // A cancel wakes the cell.
            () = poll_fn(|_| if cell.is_cancelled() { Poll::Ready(()) } else { Poll::Pending }) => Ok(()),
            () = lifecycle.reaches(|mode| !mode.delivers()), if !is_awaited => {
                Err(Error::new(ErrorKind::NotStarted, "the runtime has stopped before its retry"))
            }
        }
    }

    /// Runs the handler once.
    async fn run(
        &mut self,
        mail: &mut Unfinished,
        journal: &Arc<Journal>,
        payload: Payload,
        counted: Option<&CountedTry<'_>>,
    ) -> (Arc<Transaction>, HandlerResult) {
        mail.stored.has_begun = true;
        mail.runs = mail.runs.saturating_add(1);
        mail.outlast_scope();
        mail.header.prepare_log(&self.cell.kind.shared);
        let (message, header) = (&mail.stored.message, &mut mail.header);
        if header.scope().is_none() && !message.body.inherited.values.is_empty() {
            header.extras_mut().values = Received::new(&message.body.inherited.values);
        }
        let transaction = Transaction::new(journal, header, mail.stored.lease.clone());
        let Some(instance) = self.slot.take() else {
            return (transaction, HandlerResult::Failed(Error::closed()));
        };
        let message = (Envelope::new(payload, header.clone()), message.is_request);
        let handler = run_with_outbox(self.agent_type, instance, message, transaction.clone());
        let Finished { instance, outcome } = match counted {
            Some(counted) => Box::pin(counted.run(handler)).await,
            None => handler.await,
        };
        self.slot = instance;
        (transaction, outcome)
    }

    /// Commits all that a handler has done, if it has succeeded.
    async fn commit(
        &mut self,
        mail: &mut Unfinished,
        transaction: &Transaction,
        coder: &Coder,
        outcome: HandlerResult,
    ) -> Result<HandlerResult, CommitError> {
        mail.header.check_values().map_err(CommitError::Poison)?;
        let message = &mail.stored.message;
        let (entry, outcome) = match outcome {
            HandlerResult::Replied(ref reply) if message.is_request && message.is_key => {
                let reply = coder.reply.encode(reply).map_err(|error| self.classify(error))?;
                (JournalEntry::Handled(Some(reply)), outcome)
            }
            HandlerResult::Done | HandlerResult::Replied(_) => {
                (JournalEntry::Handled(None), outcome)
            }
            HandlerResult::Unhandled(_) if message.topic.is_some() => {
                (JournalEntry::Handled(None), outcome)
            }
            HandlerResult::Unhandled(_) => return Err(CommitError::Failed(outcome)),
            HandlerResult::Failed(error) | HandlerResult::Crashed(error) => {
                return Err(self.classify_handlers(mail, error));
            }
            HandlerResult::Deferred(_) if transaction.has_deferred.load(Relaxed) => (
                JournalEntry::Deferred,
                if mail.reply.is_some() { outcome } else { HandlerResult::Done },
            ),
            HandlerResult::Deferred(work) => {
                discard(work);
                let text = "a durable handler defers its reply with `ctx.defer()`, which is stored";
                return Err(self.classify(Error::new(ErrorKind::InvalidOption, text)));
            }
        };
        let written = self.write(mail, transaction, entry).await;
        written.map(|()| outcome).map_err(|error| self.classify(error))
    }

    /// As [`classify`](Self::classify), but a fault that is not this runtime's own counts only for a time.
    fn classify_handlers(&self, mail: &mut Unfinished, error: Error) -> CommitError {
        let is_own =
            error.is_outage() || self.durability.router.shared.lifecycle.mode().is_ending();
        if error.is_transient() && error.kind() != ErrorKind::Overloaded && !is_own {
            let (since, count) = mail.relayed_faults.get_or_insert((Instant::now(), 0));
            *count += 1;
            if *count >= self.agent_type.max_tries && since.elapsed() >= RELAYED_FAULT_TIMEOUT {
                return CommitError::Failed(HandlerResult::Failed(error.into_final()));
            }
        }
        self.classify(error)
    }

    async fn write(
        &mut self,
        mail: &mut Unfinished,
        transaction: &Transaction,
        entry: JournalEntry,
    ) -> Result<()> {
        let (durability, cell, states) = (self.durability, self.cell, self.agent_type.states());
        let mut batch = self.batch().with(Change::RemoveMail(mail.stored.number));
        let staged = self.slot.as_mut().map(|instance| states.stage(cell, instance));
        let (json, record) = staged.transpose()?.unwrap_or_default();
        let deferred = matches!(entry, JournalEntry::Deferred).then_some(&mail.stored.message.id);
        let before = states.last_saved(cell).filter(|it| Some(it) != json.as_ref());
        let [before, after] = [&before, &json].map(|it| it.as_deref().unwrap_or(""));
        let dropped = deferred::dropped(before, after, deferred);
        if let Some(state) = record {
            let mut stored = None;
            if blobs::may_have_blobs(before) {
                stored = Box::pin(blobs::read_stored(durability, &cell.id, Reader::Owner)).await?;
            }
            blobs::stage(&mut batch, &cell.id, stored.as_ref(), Some(state))?;
        }

        let mut outputs = Outputs::default();
        let staged = async {
            events::stage(transaction)?;
            let own_reply = outputs.stage(transaction, &mut batch, dropped).await?;
            let entry = own_reply.unwrap_or(entry);
            if mail.stored.message.is_key || matches!(entry, JournalEntry::Deferred) {
                batch.change(transaction.journal.finish(entry)?);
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
        let timed = cell.kind.counters.measures.totals().map(|totals| (totals, Instant::now()));
        durability.commit(batch).await?;
        timed.inspect(|(totals, began)| totals.commit_time.record(began.elapsed(), 1));
        states.note_saved(cell, json);
        outputs.release(durability, cell, &mail.header);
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
        outcome: HandlerResult,
    ) -> Result<HandlerResult, CommitError> {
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
            let (time, tries) =
                (self.durability.writer.clock.now(), mail.runs.max(mail.stored.tries.whole()));
            batch.dead_letter(message, Death { time, tries, was_mail: true }, reason)?;
        }
        self.durability.commit(batch).await
    }
}

fn roll_back(transaction: &Transaction) {
    transaction.roll_back();
    events::take_back(transaction);
}

/// Lets the next last try begin once this one has had a while alone.
async fn hold_for_a_while<T>(alone: Option<tokio::sync::MutexGuard<'_, ()>>) -> T {
    if alone.is_some() {
        host::sleep(LAST_TRY_ALONE).await;
        drop(alone);
    }
    pending().await
}
