//! Takes an [`Image`] of a stopped runtime.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

use super::control::while_quiet;
use super::core::Core;
use super::image::{Image, SavedNote, SavedTimer};
use crate::agent::{AgentType, Command};
use crate::config::Persistence;
use crate::context::Origin;
use crate::durable::format::{self, ReminderBody, SubscriptionBody};
use crate::durable::{blobs, call_store, dead_mail, micros};
use crate::envelope::Envelope;
use crate::error::{Error, ErrorKind, Result};
use crate::id::{AgentId, TimerId};
use crate::store::{Contents, Note, State};
use crate::wire::{self, EncodedMessage};

pub(super) fn check_is_whole(core: &Core) -> Result<()> {
    let text = "a worker of a cluster has no snapshots, as it holds only a part of each thing; take a backup";
    if core.shares_store() { Err(Error::new(ErrorKind::InvalidOption, text)) } else { Ok(()) }
}

pub(crate) async fn take(core: &Core) -> Result<Image> {
    check_is_whole(core)?;
    core.open().await?;
    let (router, starts) = (&core.router, core.lifecycle().check_stopped("snapshot")?);
    while_quiet(core, || ()).await?;
    for cell in router.cells.directory.sorted() {
        Command::Store.send(Origin::Runtime(router), &cell).await?;
    }
    let _no_timer_fires = router.timers.firing.lock().await;
    let (mut image, last_number) = while_quiet(core, || of_memory(core)).await??;
    if let Some(durability) = &core.durability {
        durability.flush().await?;
        image.identity = *durability.identity.lock();
        let contents = call_store("read", durability.writer.store.contents()).await?;
        add_stored(&mut image, contents, last_number, durability.writer.clock.now())?;
    }
    image.states.sort_by(|a, b| a.0.cmp(&b.0));
    // Timers that are due together stay in the order in which they were set.
    image.timers.sort_by_key(|timer| timer.due);
    if core.lifecycle().check_stopped("snapshot")? != starts {
        return Err(Error::new(ErrorKind::AlreadyStarted, "the runtime ran during `snapshot`"));
    }
    Ok(image)
}

/// Also gives the number of the last mail that had been stored by then.
fn of_memory(core: &Core) -> Result<(Image, u64)> {
    let (router, mut image) = (&*core.router, Image::new());
    for (_, agent_type) in core.agent_types() {
        let (states, version) = (agent_type.states(), agent_type.states().version);
        let saved = states.in_memory.all().into_iter();
        image.states.extend(saved.map(|it| (it.0.clone(), State { version, json: it.1.clone() })));
    }
    let mut causes = HashMap::new();
    let mut encode = |envelope: &Envelope, to: Option<&AgentId>, examined| -> Result<_> {
        let message = EncodedMessage { examined, ..wire::encode(router, envelope, to)? };
        if let Some(cause) = envelope.header.cause() {
            let n = *causes.entry(Arc::as_ptr(cause)).or_insert_with(|| {
                image.causes.push((cause.save(), Vec::new()));
                image.causes.len() - 1
            });
            image.causes[n].1.push((message.id.clone(), message.recipient.clone()));
        }
        Ok(message)
    };
    let is_message = |envelope: &&Envelope| !envelope.is_command() && !envelope.is_withdrawn();
    for cell in router.cells.directory.sorted() {
        if AgentType::of(&cell).is_some_and(|it| it.persistence != Persistence::Durable) {
            for envelope in cell.lock().mailbox.iter().filter(is_message) {
                image.mail.push(encode(envelope, Some(&cell.id), true)?);
            }
        }
    }
    router.backlog.each(|message| {
        if is_message(&&message.envelope) {
            image.backlog.push(encode(&message.envelope, message.to.agent(), false)?);
        }
        Ok(())
    })?;
    let now = router.timers.nanos(Instant::now());
    router.timers.each(|id, timer| {
        image.timers.push(SavedTimer {
            id,
            due: micros(Duration::from_nanos(timer.due.saturating_sub(now))),
            period: timer.periodic.as_ref().map(|it| micros(it.period).max(1)),
            tick: 0,
            message: encode(&timer.envelope, timer.agent(), false)?,
        });
        Ok::<(), Error>(())
    })?;
    let subscriptions = router.topics.subscriptions.read().all();
    let fixed = subscriptions
        .iter()
        .filter_map(|it| Some((it.id()?.to_owned(), SubscriptionBody::of(it)?)));
    image.subscriptions = fixed.collect();
    // Without a store it has had no keys, so any identity will do.
    image.identity = Uuid::new_v4();
    Ok((image, core.durability.as_ref().map_or(0, |it| it.writer.lock().last_number)))
}

fn add_stored(image: &mut Image, contents: Contents, last_number: u64, now: u64) -> Result<()> {
    let (mut chunks, mut notes) = (HashMap::new(), Vec::new());
    for note in contents.notes {
        let body = format::decode(&note.body, format_args!("note about message {}", note.message))?;
        if blobs::is_chunk(&note.name) {
            chunks.insert((note.agent, note.message, note.name), body);
        } else {
            notes.push((note, body));
        }
    }
    for (agent, State { version, json }) in contents.states {
        let whole =
            blobs::join(&json, |id, name| chunks.get(&(agent.clone(), id.clone(), name.into())));
        let json = whole?.into();
        image.states.push((agent, State { version, json }));
    }
    // Later mail may have been in the backlog, and so be in the image already.
    for mail in contents.mail.iter().filter(|mail| mail.number <= last_number) {
        image.mail.push(format::decode(&mail.body, format_args!("message {}", mail.id))?);
    }
    for dead in contents.dead_mail {
        let (message, death) = dead_mail::decode(&dead)?;
        image.dead_letters.push((message, dead.reason));
        image.deaths.push(death);
    }
    for (note, entry) in notes {
        image.notes.push(SavedNote {
            entry,
            expires: if note.expires == Note::NEVER {
                Note::NEVER
            } else {
                note.expires.saturating_sub(now)
            },
            agent: note.agent,
            message: note.message,
            name: note.name,
            holder: note.holder,
        });
    }
    for reminder in contents.reminders {
        let what = format!("reminder {}", reminder.id);
        let ReminderBody { message, schedule } =
            format::decode(&reminder.body, format_args!("{what}"))?;
        let id = reminder.id.parse().map_err(|cause| Error::caused(ErrorKind::Store, what, cause));
        let due = reminder.due.saturating_sub(now);
        let (period, tick) = (schedule.period(), schedule.tick(reminder.due));
        image.timers.push(SavedTimer { id: TimerId(id?), due, period, tick, message });
    }
    Ok(())
}
