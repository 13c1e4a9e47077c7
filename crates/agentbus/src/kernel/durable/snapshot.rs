//! Takes an [`Image`] of a stopped runtime.

use std::sync::Arc;

use tokio::time::Instant;

use super::clock::micros;
use super::format::{self, Alarm, Pattern};
use super::image::{Image, SavedNote, SavedTimer};
use super::writer::consult;
use crate::error::{Error, ErrorKind, Result};
use crate::id::TimerId;
use crate::kernel::command::Command;
use crate::kernel::core::Core;
use crate::kernel::envelope::Envelope;
use crate::letter::Letter;
use crate::reply::Responder;
use crate::store::{Contents, State};

impl Core {
    pub(crate) fn check_is_whole(&self) -> Result<()> {
        let text = "a worker of a cluster has no snapshots, as it holds only a part of each thing";
        if self.shares_store() { Err(Error::new(ErrorKind::InvalidOption, text)) } else { Ok(()) }
    }

    /// The live agents must have been saved, and `starts` read before that.
    pub(crate) async fn image(self: &Arc<Self>, starts: u64) -> Result<Image> {
        let _no_timer_fires = self.timers.pause().await;
        let (mut image, last_number) = self.while_still(|| self.image_of_memory()).await??;
        if let Some(durability) = &self.durability {
            self.flush().await?;
            let contents = consult("read", durability.writer.store.contents()).await?;
            image.add_stored(contents, last_number, durability.writer.clock.now())?;
        }
        image.states.sort_by(|a, b| a.0.cmp(&b.0));
        image.timers.sort_by_key(|timer| (timer.due, timer.id));
        match self.check_stopped("snapshot")? == starts {
            true => Ok(image),
            false => {
                Err(Error::new(ErrorKind::AlreadyStarted, "the runtime ran during `snapshot`"))
            }
        }
    }

    /// Also gives the number of the last mail that had been stored by then.
    fn image_of_memory(&self) -> Result<(Image, u64)> {
        let mut image = Image::new();
        for entry in self.parked.iter() {
            let kind = self.types.get(entry.key().agent_type());
            let version = kind.map_or(1, |kind| kind.config.state_version);
            image
                .states
                .push((entry.key().clone(), State { version, json: entry.value().clone() }));
        }
        for cell in self.sorted_cells().iter().filter(|cell| !cell.kind.is_durable) {
            for envelope in cell.lock().mailbox.iter().filter(|it| is_message(it)) {
                image.mail.push(Letter::of(self, envelope, Some(&cell.id))?);
            }
        }
        self.lifecycle.each_in_backlog(|parcel| {
            if is_message(&parcel.envelope) {
                let letter = Letter::of(self, &parcel.envelope, parcel.to.agent())?;
                image.backlog.push(Letter { examined: false, ..letter });
            }
            Ok(())
        })?;
        let now = Instant::now();
        self.timers.each(|id, pending| {
            let letter = Letter::of(self, &pending.parcel.envelope, pending.parcel.to.agent())?;
            image.timers.push(SavedTimer {
                id,
                due: micros(pending.due.saturating_duration_since(now)),
                period: pending.repeat.map(|(period, _)| micros(period).max(1)),
                letter: Letter { examined: false, ..letter },
            });
            Ok(())
        })?;
        let subscriptions = self.subscriptions.read().all();
        let fixed =
            subscriptions.iter().filter_map(|it| Some((it.id()?.to_owned(), Pattern::of(it)?)));
        image.subscriptions = fixed.collect();
        Ok((image, self.durability.as_ref().map_or(0, |it| it.writer.lock().last_number)))
    }
}

fn is_message(envelope: &Envelope) -> bool {
    !Command::is_in(envelope) && !envelope.reply.as_ref().is_some_and(Responder::is_withdrawn)
}

impl Image {
    fn add_stored(&mut self, contents: Contents, last_number: u64, now: u64) -> Result<()> {
        self.states.extend(contents.states);
        // Later mail may have been in the backlog, and so be in the image already.
        for mail in contents.mail.iter().filter(|mail| mail.number <= last_number) {
            self.mail.push(format::decode(&mail.body, format_args!("message {}", mail.id))?);
        }
        for dead in contents.dead_mail {
            self.dead_letters.push((Letter::of_dead(&dead)?, dead.reason));
        }
        for note in contents.notes {
            self.notes.push(SavedNote {
                memo: format::decode(
                    &note.body,
                    format_args!("note about message {}", note.message),
                )?,
                expires: note.expires.saturating_sub(now),
                agent: note.agent,
                message: note.message,
                name: note.name,
                holder: note.holder,
            });
        }
        for reminder in contents.reminders {
            let what = format!("reminder {}", reminder.id);
            let Alarm { letter, period } = format::decode(&reminder.body, format_args!("{what}"))?;
            let id =
                reminder.id.parse().map_err(|cause| Error::caused(ErrorKind::Store, what, cause));
            let due = reminder.due.saturating_sub(now);
            self.timers.push(SavedTimer { id: TimerId(id?), due, period, letter });
        }
        Ok(())
    }
}
