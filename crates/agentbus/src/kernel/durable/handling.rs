//! Takes one stored message from its mailbox to its commit.

use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::batch::Batch;
use super::format::Fact;
use super::intake::unknown_wire_name;
use super::is_fault;
use super::run::{Journal, Output, Run};
use super::writer::Receipt;
use crate::coder::{Coder, Content};
use crate::counters::Count;
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::kernel::agent_type::AgentType;
use crate::kernel::cell::Cell;
use crate::kernel::context::BoxedInstance;
use crate::kernel::envelope::{Envelope, Header};
use crate::kernel::ledger::Loss;
use crate::kernel::remote::{Stored, Tenure};
use crate::kernel::route::Call;
use crate::kernel::turn::{Finished, Outcome, Polled};
use crate::letter::Letter;
use crate::payload::{Payload, TypeInfo};
use crate::reply::{Responder, Stage};
use crate::store::Change;
use crate::unwind::{contain_async, discard};

/// How long a last try keeps other last tries waiting.
const QUARANTINE: Duration = Duration::from_secs(1);

pub(super) type Slot = Option<BoxedInstance>;

/// Stands in a durable agent's mailbox for a message that is in the store, or on its way there.
pub(crate) struct StoredMessage {
    pub(super) number: u64,
    pub(super) letter: Arc<Letter>,
    /// How often its handler has begun, or may have.
    tries: u32,
    /// An earlier process had it.
    is_recovered: bool,
    /// Its handler may have run, and so have left notes.
    pub(super) has_begun: bool,
    /// The write that stores it, and whether its sender hears if that fails.
    write: Option<(Receipt, bool)>,
    /// Present if the store is shared.
    tenure: Option<Tenure>,
}

/// A stored message with what belongs to this process alone.
pub(super) struct Job {
    pub(super) stored: StoredMessage,
    pub(super) header: Header,
    pub(super) reply: Option<Responder>,
}

impl StoredMessage {
    pub(super) fn new(number: u64, letter: Letter, write: Receipt, is_watched: bool) -> Self {
        let (letter, write) = (Arc::new(letter), Some((write, is_watched)));
        Self {
            number,
            letter,
            tries: 0,
            is_recovered: false,
            has_begun: false,
            write,
            tenure: None,
        }
    }

    pub(super) fn recovered(number: u64, letter: Letter, tries: u32, kind: &AgentType) -> Self {
        // A first try is not written down, unless it is also the last.
        let (letter, tries) = (Arc::new(letter), tries.max(u32::from(kind.config.max_tries > 1)));
        Self {
            number,
            letter,
            tries,
            is_recovered: true,
            has_begun: true,
            write: None,
            tenure: None,
        }
    }

    pub(in crate::kernel) fn shared(letter: Letter, stored: Stored, kind: &AgentType) -> Self {
        let Stored { number, earlier_tries, tenure } = stored;
        let message = Self::recovered(number, letter, earlier_tries.unwrap_or(0), kind);
        let is_recovered = earlier_tries.is_some();
        let tries = if is_recovered { message.tries } else { 0 };
        Self { tries, is_recovered, has_begun: is_recovered, tenure: Some(tenure), ..message }
    }

    /// Whether it is for another runtime to handle.
    pub(super) fn has_moved(&self) -> bool {
        self.tenure.as_ref().is_some_and(Tenure::is_leaving)
    }

    #[inline(always)]
    pub(in crate::kernel) fn is_in(envelope: &Envelope) -> bool {
        envelope.payload.info().is::<Self>()
    }
}

impl Job {
    pub(super) fn has_caller(&self) -> bool {
        let slot = self.reply.as_ref().map(Responder::slot);
        slot.is_some_and(|slot| slot.stage() != Stage::Over)
    }

    fn check_tenure(&self) -> Result<()> {
        match self.stored.tenure.as_ref().is_some_and(Tenure::has_ended) {
            true => Err(Error::new(ErrorKind::WorkerLost, "the agent has moved to another worker")),
            false => Ok(()),
        }
    }

    /// A scope that has ended cannot take back what is stored, so the message goes on without it.
    /// Only the message limit still holds, or it could not stop a loop.
    fn outlive_scope(&mut self) {
        let ending = self.header.scope().and_then(|scope| scope.check_live().err());
        if ending.is_some_and(|ending| ending.kind() != ErrorKind::LimitExceeded) {
            self.header.extras_mut().ticket = None;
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
        while job.stored.tries < config.max_tries {
            if crash.is_some() {
                host::sleep(config.restart.wait_after(job.stored.tries)).await;
            }
            let payload = coder.message.decode(&letter.content).map_err(Setback::Poison)?;
            if slot.is_none() {
                *slot = Some(self.build(None).await.map_err(Setback::Fault)?);
            }
            if crash.is_none() && job.reply.as_ref().is_some_and(|reply| !reply.begin()) {
                return self.remove(job).await.map(|()| Outcome::Done).map_err(Setback::Fault);
            }
            let run = Run::new(journal);
            let outcome = self.try_once(slot, job, &run, payload).await.map_err(Setback::Fault)?;
            if let Outcome::Crashed(cause) = outcome {
                discard((run.take_outbox(), slot.take()));
                self.note_crash(&cause);
                crash = Some(cause);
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

    fn setback(&self, error: Error) -> Setback {
        match is_fault(self.core(), &error) {
            true => Setback::Fault(error),
            false => Setback::Failed(Outcome::Failed(error)),
        }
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

    /// Commits all that a handler has done, if it has succeeded.
    async fn commit_run(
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
        job: &Job,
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
                    Output::Message(parcel) => core.examine_into(&mut batch, parcel, false).await?,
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
    async fn give_up(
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
        let will_ask_again = letter.is_request && letter.holder.is_some() && job.reply.is_none();
        if is_poison || !(job.has_caller() || will_ask_again) {
            batch.bury(letter, reason)?;
        }
        self.core().commit(batch).await
    }

    fn note_crash(&self, cause: &Error) {
        tracing::error!(target: "agentbus", agent = self.id.as_str(), %cause, "agent crashed");
        self.kind.counters.add(Count::Crashed);
        self.lose_instance();
    }
}

/// Why a message has not been committed.
enum Setback {
    /// It is not the message's doing, so that stays in the store.
    Fault(Error),
    /// The handler has refused it.
    Failed(Outcome),
    /// It cannot be handled as things stand, and is kept as a dead letter even if its caller is told.
    Poison(Error),
}
