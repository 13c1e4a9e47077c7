//! The actor of a durable type. It handles each agent's mail in the store's order.
//!
//! Mail that a fault stands in the way of, such as a full disk or unreadable state, is safe in the
//! store. It is postponed here, and tried again before the agent's next message and after a backoff.
//! Meanwhile it does not keep the runtime from being idle.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use super::durability::Durability;
use super::handling::Handling;
use super::overflow::Refill;
use super::refill::refill;
use super::stored::{StoredMessage, Unfinished};
use crate::agent::{Command, Dispatcher, Slot};
use crate::backpressure::Limit;
use crate::cell::{Actor, Batch, Cell, Finished, Polled};
use crate::envelope::Envelope;
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::lifecycle::Mode;
use crate::payload::Payload;
use crate::reply::Responder;
use crate::report;
use crate::scheduler::TaskKind;
use crate::unwind::discard;
use crate::wait_reasons::WaitReason;

/// A page that cannot be read is tried again after as long as this many failures would give.
const FAILURES_AFTER_A_READ: u32 = 4;

#[derive(Clone)]
pub(crate) struct DurableActor(Arc<Inner>);

struct Inner {
    /// Commands go to this, as they do for a plain type.
    plain: Dispatcher,
    durability: Arc<Durability>,
}

/// The command to try the postponed mail, with how often that has failed.
struct Retry(u32);

impl Actor for DurableActor {
    fn dispatch<'a>(
        &self,
        cell: &Arc<Cell>,
        instance: Slot,
        envelope: &'a mut Envelope,
        batch: &mut Batch<'a>,
        waker: &Waker,
    ) -> Polled {
        let payload = &envelope.payload;
        if !(payload.is::<StoredMessage>() || payload.is::<Retry>() || payload.is::<Refill>()) {
            return self.0.plain.dispatch(cell, instance, envelope, batch, waker);
        }
        if cell.kind.shared.lifecycle.is_closed() {
            self.abandon(cell, envelope.take());
            return Polled::skipped(instance);
        }
        Polled::begin_task(self.clone().turn(cell.clone(), instance, envelope.take()), waker)
    }

    fn settle(&self, cell: &Arc<Cell>, finished: Finished, reply: Option<Responder>) -> Slot {
        self.0.plain.settle(cell, finished, reply)
    }

    /// The next runtime finds stored mail in the store.
    fn abandon(&self, cell: &Cell, envelope: Envelope) {
        if envelope.is_command() { self.0.plain.abandon(cell, envelope) } else { discard(envelope) }
    }

    fn remove_resident(&self, residence: u64) {
        self.0.plain.remove_resident(residence);
    }
}

impl DurableActor {
    pub(crate) fn new(plain: Dispatcher, durability: Arc<Durability>) -> Self {
        Self(Arc::new(Inner { plain, durability }))
    }

    async fn turn(
        self,
        cell: Arc<Cell>,
        slot: Slot,
        Envelope { mut payload, header, reply }: Envelope,
    ) -> Slot {
        let Inner { plain, durability, .. } = &*self.0;
        let mut agent = Handling { durability, agent_type: &plain.0, cell: &cell, slot };
        if let Ok(stored) = payload.take() {
            self.handle(&mut agent, Unfinished::new(stored, header, reply)).await;
        } else if let Ok(Retry(failures)) = payload.take() {
            self.retry(&mut agent, failures).await;
            discard(reply.map(|reply| reply.answer(Ok(Payload::new(())))));
        } else {
            // After a fault, the retry that is due reports it.
            let _ = self.catch_up(&mut agent).await;
            self.refill(&cell).await;
        }
        agent.slot
    }

    /// Handles `mail` after all that was postponed, or else postpones it too.
    async fn handle(&self, agent: &mut Handling<'_>, mut mail: Unfinished) {
        let mut journal = None;
        if let Some((write, is_watched)) = mail.stored.write.take() {
            // The journal is read during the write, unless earlier mail may yet change it.
            let is_next = mail.stored.message.is_key && agent.cell.lock().postponed().is_none();
            let unread = is_next.then(|| agent.journal(&mail));
            let read = async { unread.as_ref()?.read().await.ok().and(unread.clone()) };
            let written;
            (written, journal) = tokio::join!(biased; write.wait(), read);
            if let Err(reason) = written {
                if !is_watched {
                    agent.report(mail, reason.at(&agent.cell.id));
                }
                return;
            }
        }
        let handled = match self.catch_up(agent).await {
            Ok(()) => agent.handle(&mut mail, journal).await,
            Err(fault) => Err(fault),
        };
        if let Err(fault) = handled {
            self.postpone(agent, mail, fault).await;
        }
    }

    async fn retry(&self, agent: &mut Handling<'_>, failures: u32) {
        let cell = agent.cell;
        let fault = if cell.kind.shared.lifecycle.delivers() {
            self.catch_up(agent).await.err()
        } else {
            None
        };
        if let Some(fault) = &fault {
            tracing::warn!(target: "agentbus", agent = cell.id.as_str(), %fault, "mail is still postponed");
        }
        if self.0.durability.postponed.remove_if(&cell.id, |_, mail| mail.is_empty()).is_some() {
            cell.lock().rare().postponed = None;
            self.0
                .durability
                .overflows
                .lock()
                .entry(cell.id.clone())
                .and_modify(|it| it.resume(cell));
        } else {
            self.retry_after(cell, failures.saturating_add(1), fault.as_ref());
        }
    }

    /// Reads more of the agent's mail, or leaves that to a retry while a fault holds up what it has.
    async fn refill(&self, cell: &Arc<Cell>) {
        let durability = &self.0.durability;
        let postponed = cell.lock().postponed();
        if postponed.is_none_or(|count| count == 0) {
            let Err(fault) = Box::pin(refill(durability, cell)).await else { return };
            tracing::warn!(target: "agentbus", agent = cell.id.as_str(), %fault, "mail waits in the store");
        }
        if postponed.is_none() {
            self.edit(cell, |_| ());
            self.retry_after(cell, FAILURES_AFTER_A_READ, None);
        }
        durability.overflows.lock().entry(cell.id.clone()).and_modify(|it| it.is_stalled = true);
    }

    /// Changes an agent's postponed mail, and tells its cell how much there is.
    fn edit<T>(&self, cell: &Cell, edit: impl FnOnce(&mut VecDeque<Unfinished>) -> T) -> T {
        let mut postponed = self.0.durability.postponed.entry(cell.id.clone()).or_default();
        let (result, len) = (edit(&mut postponed), postponed.len());
        drop(postponed);
        cell.lock().rare().postponed = Some(len);
        result
    }

    async fn catch_up(&self, agent: &mut Handling<'_>) -> Result<()> {
        let cell = agent.cell;
        if cell.lock().postponed().is_none() {
            return Ok(());
        }
        while let Some(mut mail) = self.edit(cell, VecDeque::pop_front) {
            if let Err(fault) = agent.handle(&mut mail, None).await {
                self.edit(cell, |postponed| postponed.push_front(mail));
                return Err(fault);
            }
        }
        Ok(())
    }

    async fn postpone(&self, agent: &mut Handling<'_>, mut mail: Unfinished, fault: Error) {
        if mail.stored.has_moved() {
            return agent.leave_to_next_owner(&mail);
        }
        let (cell, shared) = (agent.cell, &agent.cell.kind.shared);
        // A caller who is told of the fault decides what follows, unless it may be going too.
        let is_cut_off =
            shared.lifecycle.mode().is_ending() || fault.kind() == ErrorKind::NotStarted;
        if !is_cut_off && mail.has_caller() && agent.remove(&mail).await.is_ok() {
            let fault = if mail.stored.has_begun { fault.in_doubt() } else { fault };
            return agent.report(mail, fault);
        }
        let context = format!("a `{}` for `{}` waits in the store", agent.type_of(&mail), cell.id);
        let failure = Error::caused(fault.kind(), context, fault).at(&cell.id).in_doubt();
        let is_told = mail.reply.take().is_some_and(|it| it.answer(Err(failure.clone())).is_ok());
        if !is_told && !matches!(failure.kind(), ErrorKind::Closed | ErrorKind::NotStarted) {
            tracing::warn!(target: "agentbus", %failure);
            report::collect(shared, mail.header.scope(), mail.header.serial, failure.clone());
        }
        // Its values are in its body too.
        let extras = mail.header.extras_mut();
        let _released = (extras.ticket.take(), extras.token.take(), extras.trace.take());
        let is_first = cell.lock().postponed().is_none();
        self.edit(cell, |postponed| postponed.push_back(mail));
        if is_first {
            self.retry_after(cell, 1, Some(&failure));
        }
    }

    fn retry_after(&self, cell: &Arc<Cell>, failures: u32, fault: Option<&Error>) {
        let reasons = &cell.kind.shared.wait_reasons;
        let reason = fault.map(|fault| reasons.add(&cell.id, WaitReason::retry(failures, fault)));
        let cell = cell.clone();
        // If the runtime has closed, the next one finds the mail.
        let _ = self.0.durability.router.scheduler.spawn(TaskKind::Housekeeping, async move {
            host::sleep(Durability::wait_after(failures)).await;
            cell.kind.shared.lifecycle.reaches(Mode::delivers).await;
            drop(reason);
            let _ = cell.post(&mut Command::envelope(Retry(failures)).0, Limit::None);
        });
    }
}
