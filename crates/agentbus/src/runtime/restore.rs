//! Fills a new runtime from an [`Image`].

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::core::Core;
use super::image::{Image, SavedNote, SavedTimer};
use super::snapshot::check_is_whole;
use crate::agent::{AgentType, Command, Json};
use crate::cause::Cause;
use crate::cell::{Cell, Route};
use crate::context::Origin;
use crate::durable::format::{self, ReminderBody, Schedule};
use crate::durable::{Batch, blobs, call_store};
use crate::error::{Error, ErrorKind, Result};
use crate::id::TimerId;
use crate::payload::Copier;
use crate::router::{Outgoing, timers};
use crate::store::{Change, Note, Reminder};
use crate::subscription::Subscription;
use crate::wire::{self, EncodedMessage, Id};

/// What goes to memory once the store has its part.
#[derive(Default)]
struct InMemory {
    states: Vec<(Arc<Cell>, Json)>,
    subscriptions: Vec<Subscription>,
    backlog: Vec<Outgoing>,
    timers: Vec<Timer>,
}

struct Timer {
    id: TimerId,
    message: Outgoing,
    delay: Duration,
    repeat: Option<(Duration, Copier)>,
}

/// Whose identity a restored store has.
#[derive(PartialEq)]
pub(crate) enum Identity {
    Original,
    Own,
}

/// Changes nothing unless all of the image fits.
pub(crate) async fn restore(core: &Core, image: &Image, identity: Identity) -> Result<()> {
    let router = &core.router;
    check_is_whole(core)?;
    core.open().await?;
    router.scheduler.start()?;
    core.lifecycle().check_stopped("restore")?;
    check_is_new(core).await?;
    let (mut batch, mut in_memory) = (Batch::local(router), InMemory::default());
    if let Err(cause) = stage(core, image, &mut batch, &mut in_memory) {
        batch.abandon();
        return Err(Error::caused(cause.kind(), "cannot restore the snapshot", cause));
    }
    let identity = match (&core.durability, identity) {
        (Some(durability), Identity::Original) => Some((durability, image.identity)),
        (Some(it), Identity::Own) if *it.identity.lock() == image.identity => {
            Some((it, Uuid::new_v4()))
        }
        _ => None,
    };
    let identity = identity.filter(|(durability, new)| *durability.identity.lock() != *new);
    identity.inspect(|(_, new)| batch.change(Change::SetIdentity(new.as_u128())));
    if batch.is_empty() {
        batch.finish()
    } else {
        core.durability()?.commit(batch).await?
    }
    identity.inspect(|(durability, new)| *durability.identity.lock() = *new);

    let InMemory { states, subscriptions, backlog, timers } = in_memory;
    router
        .edit_subscriptions(|it| subscriptions.into_iter().try_for_each(|new| it.restore(new)))?;
    for (cell, json) in &states {
        if let Some(states) =
            AgentType::of(cell).map(AgentType::states).filter(|it| !it.is_persistent())
        {
            states.keep_in_memory(&cell.id, json.clone());
        }
    }
    router.backlog.extend(backlog);
    for Timer { id, message, delay, repeat } in timers {
        timers::set(router, message, delay, repeat, router.filter.is_some(), Some(id))?;
    }
    for (cell, json) in states {
        if let Some(live) = router.cells.directory.get(&cell.id).filter(|it| it.is_resident()) {
            Command::Load(json).send(Origin::Runtime(router), &live).await?;
        }
    }
    Ok(())
}

async fn check_is_new(core: &Core) -> Result<()> {
    let router = &core.router;
    let mut is_new = core.agents_with_state().await?.is_empty()
        && router.timers.is_empty()
        && router.backlog.len() == 0
        && !router.cells.directory.all().iter().any(|cell| cell.has_mail());
    if let Some(durability) = &core.durability {
        let (store, last_number) = (&durability.writer.store, durability.writer.lock().last_number);
        is_new &= last_number == 0 && call_store("read", store.reminders(1)).await?.is_empty();
    }
    let text = "`restore` needs a runtime with no saved state, mail or timers of its own";
    if is_new { Ok(()) } else { Err(Error::new(ErrorKind::State, text)) }
}

fn stage(core: &Core, image: &Image, batch: &mut Batch, in_memory: &mut InMemory) -> Result<()> {
    let router = &core.router;
    for (id, state) in &image.states {
        let cell = router.cell(id.clone())?;
        let states = AgentType::of(&cell).ok_or_else(|| router.unknown_type(id))?.states();
        let json = states.migrate(id, state.clone())?;
        states.check(id, "load", &json)?;
        if cell.route() == Route::Store {
            blobs::stage(batch, id, None, Some(states.record(id, json.clone())?))?;
        } else if states.is_persistent() {
            batch.change(Change::SetState(id.clone(), states.record(id, json.clone())?));
        }
        in_memory.states.push((cell, json));
    }
    for (id, body) in &image.subscriptions {
        let table = router.topics.subscriptions.read();
        // What registration has added again is there under a new id.
        if table.twin_of(&body.subscription("")?).is_none() {
            table.check_is_new(in_memory.subscriptions.push_mut(body.subscription(id)?))?;
            if core.durability.is_some() {
                batch.change(body.add(id)?);
            }
        }
    }
    let mut causes = HashMap::new();
    for (cause, messages) in &image.causes {
        let cause = Cause::load(cause.clone());
        causes.extend(messages.iter().map(|(id, to)| ((id, to), cause.clone())));
    }
    let decode = |message: &EncodedMessage, id| -> Result<_> {
        let mut outgoing = wire::decode(router, message, id)?;
        let cause = causes.get(&(&message.id, &message.recipient)).cloned();
        outgoing.envelope.header.extras_mut().cause = cause;
        Ok(outgoing)
    };
    image
        .mail
        .iter()
        .try_for_each(|message| batch.add_again(message, decode(message, Id::Same)?))?;
    for message in &image.backlog {
        in_memory.backlog.push(decode(message, Id::Same)?);
    }
    for SavedTimer { id, due, period, tick, message } in image.timers.iter().cloned() {
        let keeps_id = message.is_key && period.is_none();
        let outgoing = decode(&message, if keeps_id { Id::Same } else { Id::New })?;
        let (delay, period) = (Duration::from_micros(due), period.map(|period| period.max(1)));
        if id.is_stored() {
            let due = core.durability()?.writer.clock.after(delay);
            let schedule = Schedule::new(period, due, tick);
            let body = format::encode(&ReminderBody { message, schedule })?;
            batch.change(Change::AddReminder(Reminder { id: id.0.to_string(), due, body }));
        } else {
            let copy = router.coders.get(outgoing.envelope.payload.info())?.copy;
            let repeat = period.map(|period| (Duration::from_micros(period), copy));
            in_memory.timers.push(Timer { id, message: outgoing, delay, repeat });
        }
    }
    for SavedNote { agent, message, name, holder, expires, entry } in image.notes.iter().cloned() {
        let clock = &core.durability()?.writer.clock;
        let expires = if expires == Note::NEVER {
            expires
        } else {
            clock.after(Duration::from_micros(expires))
        };
        let body = format::encode(&entry)?;
        batch.change(Change::SetNote(Note { agent, message, name, holder, expires, body }));
    }
    for (place, (message, reason)) in image.dead_letters.iter().enumerate() {
        let body = match image.deaths.get(place) {
            Some(Some(death)) => format::encode(&(message, death)),
            _ => format::encode(message),
        };
        batch.dead_letter_body(message.id.clone(), body?, reason.clone());
    }
    Ok(())
}
