//! Timers that are kept in the store. Only the time of the earliest is in memory.

use std::sync::{Arc, Weak};
use std::time::Duration;

use ahash::HashMap;
use futures_util::future::join_all;
use uuid::Uuid;

use super::batch::{Batch, check_takes};
use super::clock::micros;
use super::durability::Durability;
use super::format::{self, Death, ReminderBody, Schedule};
use super::writer::call_store;
use crate::cause::Repeat;
use crate::cell::Route;
use crate::envelope::Header;
use crate::error::{Error, Result};
use crate::host;
use crate::id::{AgentId, MessageId, TimerId, derive};
use crate::lifecycle::Mode;
use crate::payload::TypeInfo;
use crate::report::{Failed, collect_unscoped};
use crate::router::{Destination, Outgoing, Timing};
use crate::scheduler::TaskKind;
use crate::store::{Change, Reminder};
use crate::wire::{self, EncodedMessage, Id, error_text};

/// How many reminders are read and sent at a time.
const PAGE: usize = 256;

/// How long to leave the store alone after it has failed.
const RETRY: Duration = Duration::from_secs(5);

/// The change that sets a reminder.
pub(super) fn add(
    durability: &Durability,
    Outgoing { envelope, to, .. }: &Outgoing,
    Timing { delay, repeats, is_filtered }: Timing,
    new_id: impl Fn() -> Uuid,
) -> Result<(TimerId, Change)> {
    let router = &durability.router;
    if let Destination::Agent(cell) = to
        && cell.route() == Route::Store
    {
        check_takes(router, cell, envelope.payload.info())?;
    }
    let examined = router.filter.is_some() && !is_filtered;
    let mut message = EncodedMessage { examined, ..wire::encode(router, envelope, to.agent())? };
    let id = if message.is_key {
        let parts = [format::destination(&message), message.id.as_str()];
        derive(&Uuid::max(), &parts.map(str::as_bytes))
    } else {
        new_id()
    };
    if repeats {
        // The ids of its ticks come from this, and must differ if it is cancelled and set again.
        message.id = MessageId::of_uuid(if message.is_key { new_id() } else { id });
    }
    let due = durability.writer.clock.after(delay);
    let schedule = Schedule::new(repeats.then(|| micros(delay)), due, 0);
    let body = format::encode(&ReminderBody { message, schedule })?;
    Ok((TimerId(id), Change::AddReminder(Reminder { id: id.to_string(), due, body })))
}

pub(super) fn remove(timer: TimerId) -> Change {
    Change::RemoveReminder(timer.0.to_string())
}

/// Has the reminders sent whenever one is due.
pub(super) fn watch(durability: &Arc<Durability>) -> Result<()> {
    let own = durability.clone();
    durability.router.scheduler.spawn(TaskKind::Housekeeping, async move {
        loop {
            own.writer.clock.alarm().await;
            own.writer.clock.clear_alarm();
            // A runtime that is not running looks for itself when it starts.
            if is_sending(&own) && spawn_sender(&own).is_err() {
                return;
            }
        }
    })
}

pub(super) fn spawn_sender(durability: &Arc<Durability>) -> Result<()> {
    let (own, busy) = (durability.clone(), durability.router.scheduler.activity().guard());
    durability.router.scheduler.spawn(TaskKind::Housekeeping, async move {
        let _busy = busy;
        if let Err(failure) = send_overdue(&own).await {
            tracing::warn!(target: "agentbus", %failure, "reminders are held up");
            collect_unscoped(&own.router.shared, failure);
            own.writer.clock.wake_by(own.writer.clock.after(RETRY));
        }
    })
}

fn is_sending(durability: &Durability) -> bool {
    matches!(durability.router.shared.lifecycle.settled_mode(), Mode::Running | Mode::Starting)
}

async fn send_overdue(durability: &Durability) -> Result<()> {
    let (store, clock) = (&durability.writer.store, &durability.writer.clock);
    let mut ticks = durability.ticks.lock().await;
    ticks.retain(|_, tick| tick.strong_count() > 0);
    // Fixed, or a short period would keep this going for ever.
    let now = clock.now();
    while is_sending(durability) {
        let mut due = call_store("read", store.reminders(PAGE)).await?;
        let is_last_page = due.len() < PAGE;
        let later = due.split_off(due.partition_point(|reminder| reminder.due <= now));
        let mut batches = Vec::with_capacity(due.len());
        for reminder in due {
            batches.push(stage(durability, reminder, now, &mut ticks).await);
        }
        let written = join_all(batches.into_iter().map(|batch| durability.commit(batch))).await;
        written.into_iter().collect::<Result<()>>()?;
        later.first().inspect(|next| clock.wake_by(next.due));
        if is_last_page || !later.is_empty() {
            break;
        }
        host::yield_now().await;
    }
    Ok(())
}

/// The commit that turns a reminder into its message, or else into a dead letter.
async fn stage(
    durability: &Durability,
    Reminder { id, due, body }: Reminder,
    now: u64,
    ticks: &mut HashMap<String, Weak<()>>,
) -> Batch {
    let (router, mut batch) = (&durability.router, durability.batch(None));
    let advance = |next| Change::AdvanceReminder { id: id.clone(), due, next };
    let fail = |header, agent: Option<&AgentId>, reason: &Error| {
        let failed = Failed::new(header, TypeInfo::of::<Reminder>(), None);
        failed.report(&router.shared, agent, reason.clone());
    };
    let ReminderBody { message, schedule } =
        match format::decode(&body, format_args!("reminder {id}")) {
            Ok(body) => body,
            Err(reason) => {
                fail(Header::default(), None, &reason);
                let message = id.parse().unwrap_or_else(|_| Header::default().id(&router.shared));
                batch.dead_letter_body(message, body, error_text(&reason));
                return batch.with(advance(None));
            }
        };
    let (mut tick, period) = (None, schedule.period());
    if let Some(period) = period {
        batch.change(advance(Some((now - (now - due) % period).saturating_add(period))));
        if ticks.contains_key(&id) {
            return batch;
        }
        ticks.insert(id.clone(), Arc::downgrade(tick.insert(Arc::new(()))));
    } else {
        batch.change(advance(None));
    }
    let staged = async {
        let keeps_id = message.is_key && period.is_none();
        let mut outgoing =
            wire::decode(router, &message, if keeps_id { Id::Same } else { Id::New })?;
        let header = &mut outgoing.envelope.header;
        header.own_mut().tick = tick.map(|it| it as _);
        // Sent again after a restore, it has the same id, and so its handler's effects the same keys.
        if !keeps_id {
            let series = if period.is_some() { message.id.as_str() } else { "" };
            let parts = [id.as_bytes(), series.as_bytes(), &schedule.tick(due).to_be_bytes()];
            // A shared store sends it and then removes it, and may be cut off in between.
            let repeat = if durability.is_shared() {
                Repeat::Anytime(Weak::new())
            } else {
                Repeat::AfterRestore
            };
            let id = MessageId::of_uuid(derive(&Uuid::max(), &parts));
            wire::set_id(header, id, message.recipient.as_ref(), repeat);
        }
        if message.examined {
            batch.add(outgoing)
        } else {
            durability.examine_into(&mut batch, outgoing).await
        }
    };
    if let Err(cause) = staged.await {
        let reason = Error::caused(cause.kind(), format_args!("reminder {id}"), cause);
        fail(wire::header(&message, Id::Same), message.recipient.as_ref(), &reason);
        // A periodic one is still in the store.
        if period.is_none()
            && batch
                .dead_letter(&message, Death { time: now, tries: 0, was_mail: false }, &reason)
                .is_err()
        {
            batch.dead_letter_body(message.id, body, error_text(&reason));
        }
    }
    batch
}

/// Returns once the reminders that are being sent now have become mail.
pub(crate) async fn finish_sending(durability: &Durability) {
    drop(durability.ticks.lock().await);
}
