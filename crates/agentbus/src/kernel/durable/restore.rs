//! Fills a new runtime from an [`Image`].

use std::sync::Arc;
use std::time::Duration;

use super::batch::Batch;
use super::format::{self, Alarm};
use super::image::{Image, SavedNote, SavedTimer};
use super::writer::consult;
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::id::{AgentId, TimerId};
use crate::kernel::accept::Parcel;
use crate::kernel::core::Core;
use crate::kernel::state::Json;
use crate::kernel::timer::Pending;
use crate::store::{Change, Note, Reminder};
use crate::subscription::Subscription;

/// What goes to memory once the store has its part.
#[derive(Default)]
struct Volatile {
    states: Vec<(AgentId, Json)>,
    subscriptions: Vec<Subscription>,
    backlog: Vec<Parcel>,
    timers: Vec<(TimerId, Pending)>,
}

impl Core {
    /// Changes nothing unless all of the image fits. Gives the states that live agents must load.
    pub(crate) async fn restore(self: &Arc<Self>, image: &Image) -> Result<Vec<(AgentId, Json)>> {
        self.recover().await?;
        self.ensure_workers()?;
        self.check_stopped("restore")?;
        self.check_is_new().await?;
        let (mut batch, mut volatile) = (Batch::default(), Volatile::default());
        if let Err(cause) = self.stage_image(image, &mut batch, &mut volatile) {
            batch.abandon();
            return Err(Error::caused(cause.kind(), "cannot restore the snapshot", cause));
        }
        self.commit(batch).await?;
        let Volatile { mut states, subscriptions, backlog, timers } = volatile;
        self.edit_subscriptions(|it| {
            subscriptions.into_iter().try_for_each(|new| it.restore(new))
        })?;
        for (id, json) in &states {
            if !self.cell(id.clone())?.kind.is_persistent() {
                self.parked.insert(id.clone(), json.clone());
            }
        }
        self.lifecycle.extend_backlog(backlog);
        timers.into_iter().try_for_each(|(id, pending)| self.arm(id, pending))?;
        states
            .retain(|(id, _)| self.directory.get(id.clone()).is_ok_and(|cell| cell.is_resident()));
        Ok(states)
    }

    async fn check_is_new(&self) -> Result<()> {
        let mut is_new = self.agents_with_state().await?.is_empty()
            && self.timers.is_empty()
            && self.lifecycle.backlog() == 0
            && !self.cells().iter().any(|cell| cell.has_mail());
        if let Some(durability) = &self.durability {
            let (store, last_number) =
                (&durability.writer.store, durability.writer.lock().last_number);
            is_new &= last_number == 0 && consult("read", store.reminders(1)).await?.is_empty();
        }
        let text = "`restore` needs a runtime with no saved state, mail or timers of its own";
        if is_new { Ok(()) } else { Err(Error::new(ErrorKind::State, text)) }
    }

    fn stage_image(
        self: &Arc<Self>,
        image: &Image,
        batch: &mut Batch,
        volatile: &mut Volatile,
    ) -> Result<()> {
        for (id, state) in &image.states {
            let kind = self.cell(id.clone())?.kind.clone();
            let json = kind.migrate(id, state.clone())?;
            kind.check_state(id, "load", &json)?;
            if kind.is_persistent() {
                batch.change(kind.set_state(id, json.clone())?);
            }
            volatile.states.push((id.clone(), json));
        }
        for (id, pattern) in &image.subscriptions {
            let table = self.subscriptions.read();
            // What registration has added again is there under a new id.
            if table.twin_of(&pattern.subscription("")?).is_none() {
                table.check_is_new(volatile.subscriptions.push_mut(pattern.subscription(id)?))?;
                if self.durability.is_some() {
                    batch.change(pattern.add(id)?);
                }
            }
        }
        for letter in &image.mail {
            batch.add_again(self, letter)?;
        }
        for letter in &image.backlog {
            volatile.backlog.push(self.parcel_from(letter, true)?);
        }
        for SavedTimer { id, due, period, letter } in image.timers.iter().cloned() {
            let parcel = self.parcel_from(&letter, letter.is_key && period.is_none())?;
            let (delay, period) = (Duration::from_micros(due), period.map(|period| period.max(1)));
            if id.is_stored() {
                batch.change(Change::AddReminder(Reminder {
                    id: id.0.to_string(),
                    due: self.durability()?.writer.clock.after(delay),
                    body: format::encode(&Alarm { letter, period })?,
                }));
            } else {
                let copy = self.coder_of(parcel.envelope.payload.info())?.copy;
                let repeat = period.map(|period| (Duration::from_micros(period), copy));
                let intercepted = !self.config.interventions.is_empty();
                let pending = Pending { parcel, due: host::after(delay), repeat, intercepted };
                volatile.timers.push((id, pending));
            }
        }
        for SavedNote { agent, message, name, holder, expires, memo } in image.notes.iter().cloned()
        {
            let expires = self.durability()?.writer.clock.after(Duration::from_micros(expires));
            let body = format::encode(&memo)?;
            batch.change(Change::SetNote(Note { agent, message, name, holder, expires, body }));
        }
        for (letter, reason) in &image.dead_letters {
            batch.bury_body(letter.id.clone(), format::encode(letter)?, reason.clone());
        }
        Ok(())
    }
}
