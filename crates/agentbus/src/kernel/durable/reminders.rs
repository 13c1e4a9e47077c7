//! Timers that are kept in the store. Only the time of the earliest is in memory.

use std::sync::{Arc, Weak};
use std::time::Duration;

use ahash::HashMap;
use futures_util::future::join_all;
use uuid::Uuid;

use super::batch::Batch;
use super::clock::micros;
use super::format::{self, Alarm};
use super::run::{Output, Sent};
use super::writer::{Receipt, consult};
use crate::error::{Error, Result};
use crate::host;
use crate::id::{MessageId, TimerId};
use crate::kernel::accept::{Destination, Parcel};
use crate::kernel::caller::Caller;
use crate::kernel::cell::Limit;
use crate::kernel::core::Core;
use crate::kernel::envelope::Header;
use crate::kernel::lifecycle::Mode;
use crate::letter::{Letter, shorten};
use crate::scheduler::Weight;
use crate::store::{Change, Reminder};

/// How many reminders are read and sent at a time.
const PAGE: usize = 256;
/// How long to leave the store alone after it has failed.
const RETRY: Duration = Duration::from_secs(5);

/// The periodic reminders whose last message may still be about.
pub(super) type Ticks = HashMap<String, Weak<()>>;

impl Caller<'_> {
    /// Whether a timer for this message belongs in the store.
    pub(in crate::kernel) fn is_reminder(&self, Parcel { envelope, to, .. }: &Parcel) -> bool {
        // Durable subscribers have no handler for a message without a wire name.
        let may_be_handled =
            || to.agent().is_some() || self.core.coder_of(envelope.payload.info()).is_ok();
        self.run().is_some() || (self.core.must_store(to) && may_be_handled())
    }

    /// Stores a timer, or holds it back for the handler's commit.
    pub(in crate::kernel) fn remind(
        &self,
        Parcel { mut envelope, to, .. }: Parcel,
        delay: Duration,
        repeats: bool,
    ) -> Result<(TimerId, Option<Receipt>)> {
        let (core, message) = (self.core, envelope.payload.info());
        if let Destination::Agent(cell) = &to
            && cell.is_stored()
        {
            cell.check_takes(message)?;
        }
        // An effect that runs again sets its timer again, though that may have been sent by then.
        if let Some(run) = self.run().filter(|run| !run.is_holding_back() && !repeats) {
            run.stamp(&mut envelope.header, run.next_id(Sent::Timer));
        }
        let examined = !core.config.interventions.is_empty() && !self.rights().intercepted;
        let letter = Letter { examined, ..Letter::of(core, &envelope, to.agent())? };
        let id = match self.run() {
            _ if letter.is_key => {
                let parts = [letter.destination(), letter.id.as_str()];
                format::derive(&Uuid::max(), &parts.map(str::as_bytes))
            }
            Some(run) => run.next_id(Sent::Timer),
            None => format::derive(&Uuid::new_v4(), &[b"timer"]),
        };
        let change = Change::AddReminder(Reminder {
            id: id.to_string(),
            due: core.durability()?.writer.clock.after(delay),
            body: format::encode(&Alarm { letter, period: repeats.then(|| micros(delay).max(1)) })?,
        });
        Ok((TimerId(id), self.write_or_hold_back(change)?))
    }

    pub(in crate::kernel) fn cancel_reminder(&self, timer: TimerId) -> Result<Option<Receipt>> {
        self.write_or_hold_back(Change::RemoveReminder(timer.0.to_string()))
    }

    fn write_or_hold_back(&self, change: Change) -> Result<Option<Receipt>> {
        match self.run().filter(|run| run.is_holding_back()) {
            Some(run) => run.hold_back(Output::Change(change)).map(|()| None),
            None => Ok(Some(self.core.write_ahead(Batch::default().with(change)))),
        }
    }
}

impl Core {
    pub(super) fn watch_reminders(self: &Arc<Self>) -> Result<()> {
        let (core, writer) = (self.clone(), self.durability()?.writer.clone());
        self.spawn(Weight::Nothing, async move {
            loop {
                writer.clock.alarm().await;
                writer.clock.clear_alarm();
                // A runtime that is not running looks for itself when it starts.
                if core.is_sending_reminders() && core.send_overdue_reminders().is_err() {
                    return;
                }
            }
        })
    }

    pub(super) fn send_overdue_reminders(self: &Arc<Self>) -> Result<()> {
        let (core, writer) = (self.clone(), self.durability()?.writer.clone());
        self.spawn(Weight::Busy, async move {
            if let Err(failure) = core.send_overdue().await {
                tracing::warn!(target: "agentbus", %failure, "reminders are held up");
                core.collect(&Header::default(), failure);
                writer.clock.ring_by(writer.clock.after(RETRY));
            }
        })
    }

    fn is_sending_reminders(&self) -> bool {
        matches!(self.lifecycle.settled_mode(), Mode::Running | Mode::Starting)
    }

    async fn send_overdue(self: &Arc<Self>) -> Result<()> {
        let durability = self.durability()?;
        let (store, clock) = (&durability.writer.store, &durability.writer.clock);
        let mut ticks = durability.reminders.lock().await;
        ticks.retain(|_, tick| tick.strong_count() > 0);
        // Fixed, or a short period would keep this going for ever.
        let now = clock.now();
        while self.is_sending_reminders() {
            let mut due = consult("read", store.reminders(PAGE)).await?;
            let is_last_page = due.len() < PAGE;
            let later = due.split_off(due.partition_point(|reminder| reminder.due <= now));
            let mut batches = Vec::with_capacity(due.len());
            for reminder in due {
                batches.push(self.stage_reminder(reminder, now, &mut ticks).await);
            }
            let written = join_all(batches.into_iter().map(|batch| self.commit(batch))).await;
            written.into_iter().collect::<Result<()>>()?;
            later.first().inspect(|next| clock.ring_by(next.due));
            if is_last_page || !later.is_empty() {
                break;
            }
            host::yield_now().await;
        }
        Ok(())
    }

    /// The commit that turns a reminder into its message, or else into a dead letter.
    async fn stage_reminder(
        self: &Arc<Self>,
        Reminder { id, due, body }: Reminder,
        now: u64,
        ticks: &mut Ticks,
    ) -> Batch {
        let mut batch = Batch::default();
        let advance = |next| Change::AdvanceReminder { id: id.clone(), due, next };
        let fail = |reason: &Error| self.collect(&Header::default(), reason.clone());
        let Alarm { letter, period } = match format::decode(&body, format_args!("reminder {id}")) {
            Ok(alarm) => alarm,
            Err(reason) => {
                fail(&reason);
                let message = id.parse().unwrap_or_else(|_| Header::default().id(self));
                batch.bury_body(message, body, shorten(&reason));
                return batch.with(advance(None));
            }
        };
        let mut tick = None;
        match period.map(|period| period.max(1)) {
            None => batch.change(advance(None)),
            Some(period) => {
                let next = (now - (now - due) % period).saturating_add(period);
                batch.change(advance(Some(next)));
                if ticks.contains_key(&id) {
                    return batch;
                }
                ticks.insert(id.clone(), Arc::downgrade(tick.insert(Arc::new(()))));
            }
        }
        let staged = async {
            let mut parcel = self.parcel_from(&letter, letter.is_key && period.is_none())?;
            let extras = parcel.envelope.header.extras_mut();
            extras.tick = tick;
            // A shared store sends it and then removes it, and may be cut off in between.
            if self.shares_store() && extras.id.is_none() {
                let sending = format::derive(&Uuid::max(), &[id.as_bytes(), &due.to_be_bytes()]);
                extras.id = Some(MessageId::of_uuid(sending));
            }
            parcel.limit = Limit::Overload;
            self.examine_into(&mut batch, parcel, letter.examined).await
        };
        if let Err(cause) = staged.await {
            let reason = Error::caused(cause.kind(), format_args!("reminder {id}"), cause);
            fail(&reason);
            // A periodic one is still in the store.
            if period.is_none() && batch.bury(&letter, &reason).is_err() {
                batch.bury_body(letter.id, body, shorten(&reason));
            }
        }
        batch
    }
}
