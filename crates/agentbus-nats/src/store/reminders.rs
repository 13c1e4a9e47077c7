//! Reminders. Each is the one message of its subject, and an empty message says that it has gone.
//!
//! A commit's outputs may be written late or again, when its reminder has been sent or cancelled. So the subject
//! is reserved before the commit, and the output only replaces that reservation.

use std::collections::HashSet;
use std::sync::Arc;

use agentbus::store::Reminder;
use agentbus::transport::Link;
use agentbus::{Result, async_trait};
use agentbus_cluster::engine::{Feed, ReminderChange};
use agentbus_cluster::{hash, reminder_partition, wire};
use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::schedule::{ReminderEntry, Schedule};
use crate::names::Stream;
use crate::server::{Jet, StreamMessage, Tail};

/// The version byte of a reservation, which has the number of the commit's input.
const RESERVATION: u8 = 2;
/// The room that a reminder leaves for its id, and for its message to become a dead letter.
const SPARE: usize = 31 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StoredReminder {
    id: String,
    due: u64,
    pub(super) body: Bytes,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum ReminderOutput {
    Add(StoredReminder),
    Remove(String),
    /// In place of the reservation that has this sequence number.
    Confirm(StoredReminder, u64),
}

fn subject(jet: &Jet, id: &str) -> String {
    let partition = reminder_partition(id, jet.partitions);
    jet.subject(Stream::Reminders, format_args!("{partition}.{}", hash(&[id])))
}

fn reservation(entry: &StreamMessage) -> Option<u64> {
    (entry.body.first() == Some(&RESERVATION))
        .then(|| wire::decode_as(RESERVATION, &entry.body, "a reservation").ok())?
}

pub(super) fn decode(entry: &StreamMessage) -> Result<Option<StoredReminder>> {
    let is_reminder = !entry.body.is_empty() && reservation(entry).is_none();
    is_reminder.then(|| wire::decode(&entry.body, "a stored reminder")).transpose()
}

fn entry_of(subject: String, revision: u64, stored: Option<StoredReminder>) -> ReminderEntry {
    ReminderEntry { subject, revision, reminder: stored.map(Reminder::from) }
}

impl From<StoredReminder> for Reminder {
    fn from(StoredReminder { id, due, body }: StoredReminder) -> Self {
        Self { id, due, body: body.into() }
    }
}

/// The outputs for a commit's changes. `input` is the mail that it finishes.
pub(super) async fn prepare(
    jet: &Jet,
    changes: Vec<ReminderChange>,
    input: Option<u64>,
) -> Result<Vec<ReminderOutput>> {
    let (mut outputs, mut removed) = (Vec::new(), HashSet::new());
    for change in changes {
        let is_removed = match &change {
            ReminderChange::Add(new) => removed.contains(&new.id),
            ReminderChange::Remove(id) => removed.insert(id.clone()),
            ReminderChange::Advance { .. } => false,
        };
        // The removal would take a reservation too.
        outputs.extend(prepare_one(jet, change, input.filter(|_| !is_removed)).await?);
    }
    Ok(outputs)
}

/// Gives nothing if there is nothing to do.
async fn prepare_one(
    jet: &Jet,
    change: ReminderChange,
    input: Option<u64>,
) -> Result<Option<ReminderOutput>> {
    let Reminder { id, due, body } = match change {
        ReminderChange::Add(new) => new,
        ReminderChange::Remove(id) => return Ok(Some(ReminderOutput::Remove(id))),
        ReminderChange::Advance { .. } => return Ok(None),
    };
    jet.check_size("the reminder", &body, SPARE)?;
    let (subject, new) = (subject(jet, &id), StoredReminder { id, due, body: body.into() });
    let Some(input) = input else { return Ok(Some(ReminderOutput::Add(new))) };
    let mut expected = 0;
    loop {
        if let Some(reserved) = jet
            .swap(Stream::Reminders, &subject, expected, wire::encode_as(RESERVATION, &input)?)
            .await?
        {
            return Ok(Some(ReminderOutput::Confirm(new, reserved)));
        }
        match jet.last(Stream::Reminders, &subject).await?.unwrap_or_default() {
            // Replacing it would take it from whoever has just committed.
            entry if reservation(&entry) == Some(input) => {
                return Ok(Some(ReminderOutput::Confirm(new, entry.sequence)));
            }
            entry if reservation(&entry).is_some() => return Ok(Some(ReminderOutput::Add(new))),
            entry if decode(&entry)?.is_some() => return Ok(None),
            entry => expected = entry.sequence,
        }
    }
}

/// Gives `change` the stored reminder until what it makes of that has been written, if it is anything else.
async fn edit(
    jet: &Jet,
    id: &str,
    change: impl Fn(Option<StoredReminder>) -> Option<StoredReminder>,
) -> Result<ReminderEntry> {
    let subject = subject(jet, id);
    loop {
        let entry = jet.last(Stream::Reminders, &subject).await?.unwrap_or_default();
        let after = change(decode(&entry)?);
        let body = after.as_ref().map(wire::encode).transpose()?.unwrap_or_default();
        let is_kept = body == entry.body || (after.is_none() && reservation(&entry).is_some());
        let written = match is_kept {
            true => Some(if entry.sequence == 0 { u64::MAX } else { entry.sequence }),
            false => jet.swap(Stream::Reminders, &subject, entry.sequence, body).await?,
        };
        if let Some(revision) = written {
            return Ok(entry_of(subject, revision, after));
        }
    }
}

pub(super) async fn write(jet: &Jet, output: &ReminderOutput) -> Result<()> {
    match output {
        ReminderOutput::Add(new) => {
            edit(jet, &new.id, |old| old.or_else(|| Some(new.clone()))).await.map(drop)
        }
        ReminderOutput::Remove(id) => edit(jet, id, |_| None).await.map(drop),
        ReminderOutput::Confirm(new, reserved) => jet
            .swap(Stream::Reminders, &subject(jet, &new.id), *reserved, wire::encode(new)?)
            .await
            .map(drop),
    }
}

pub(super) async fn advance(
    jet: &Jet,
    id: &str,
    due: u64,
    next: Option<u64>,
) -> Result<ReminderEntry> {
    let change = |old: Option<StoredReminder>| match old? {
        old if old.due == due => next.map(|due| StoredReminder { due, ..old }),
        newer => Some(newer),
    };
    edit(jet, id, change).await
}

/// Follows one partition's, and removes the messages that have served their purpose.
pub(super) struct ReminderFeed {
    jet: Jet,
    link: Link,
    tail: Tail,
    schedule: Arc<Mutex<Schedule>>,
    is_caught_up: bool,
    /// The empty messages, and the reservations that were there at first.
    spent: Vec<StreamMessage>,
}

impl ReminderFeed {
    pub(super) fn new(
        jet: &Jet,
        link: &Link,
        partition: u16,
        schedule: Arc<Mutex<Schedule>>,
    ) -> Self {
        let tail = Tail::new(
            jet,
            Stream::Reminders,
            jet.subject(Stream::Reminders, format_args!("{partition}.*")),
        );
        Self {
            jet: jet.clone(),
            link: link.clone(),
            tail,
            schedule,
            is_caught_up: false,
            spent: Vec::new(),
        }
    }

    async fn remove(&self, entry: StreamMessage) -> Result<()> {
        // A commit may yet confirm it for as long as its input is there.
        if let Some(input) = reservation(&entry)
            && self.jet.get(Stream::Mail, input).await?.is_some()
        {
            return Ok(());
        }
        self.jet.delete(Stream::Reminders, entry.sequence, |it| it.time == entry.time).await
    }
}

#[async_trait]
impl Feed<u64> for ReminderFeed {
    async fn next(&mut self) -> Result<Option<u64>> {
        loop {
            while let Some(entry) = self.spent.pop_if(|_| self.is_caught_up) {
                self.remove(entry).await?;
            }
            let Some(entry) =
                self.tail.next().await.inspect_err(|error| self.link.reject(error.clone()))?
            else {
                self.is_caught_up = true;
                return Ok(None);
            };
            let reminder = decode(&entry).unwrap_or_else(|reason| {
                self.link.reject(reason);
                None
            });
            let due = reminder.as_ref().map(|it| it.due);
            self.schedule.lock().update(entry_of(entry.subject.clone(), entry.sequence, reminder));
            if entry.body.is_empty() || (!self.is_caught_up && reservation(&entry).is_some()) {
                self.spent.push(entry);
            }
            if due.is_some() {
                return Ok(due);
            }
        }
    }
}
