//! Lays commits out as the arrays that `write_group` takes.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use agentbus::store::{Note, State};
use agentbus::{AgentId, Result};
use agentbus_cluster::engine::{Grant, NewMail, Outputs, Proof, ReminderChange};
use agentbus_cluster::{PartitionId, hash, reminder_partition, wire};
use bytes::Bytes;
use tokio_postgres::Row;

use super::text::{about, escape, escape_json, id_of};
use crate::server::{Connection, Param};
use crate::wakeups::Topic;

/// About how many bytes a row has beside its body.
const ROW_OVERHEAD: usize = 128;

/// One commit, with the numbers that its mail has in the table.
#[derive(Default)]
pub(super) struct CommitRows {
    pub(super) owner: Option<Owner>,
    pub(super) state: Option<(AgentId, Option<State>)>,
    /// Its tries, unless it is finished.
    pub(super) old_mail: Vec<(i64, Option<u32>)>,
    pub(super) new_mail: Vec<MailRow>,
    pub(super) notes: Vec<Note>,
    /// All but the mail.
    pub(super) outputs: Outputs,
}

pub(super) struct Owner {
    pub(super) grant: Arc<Grant>,
    /// The server process that the commit relies on, if it does.
    pub(super) server: Option<i64>,
}

pub(super) struct MailRow {
    pub(super) partition: PartitionId,
    pub(super) recipient: AgentId,
    pub(super) message: String,
    pub(super) body: Bytes,
}

impl MailRow {
    pub(super) fn new(NewMail { partition, envelope, .. }: NewMail) -> Result<Self> {
        let (recipient, message) =
            (envelope.recipient()?, envelope.message_id().as_str().to_owned());
        Ok(Self { partition, recipient, message, body: wire::encode(&envelope)? })
    }
}

pub(super) fn mail_topic(partition: &PartitionId) -> Topic {
    Topic::of(&["mail", partition.agent_type(), &partition.number().to_string()])
}

pub(super) fn reminder_topic(partition: u16) -> Topic {
    Topic::of(&["reminders", &partition.to_string()])
}

fn reminder_id(change: &ReminderChange) -> &str {
    match change {
        ReminderChange::Add(new) => &new.id,
        ReminderChange::Remove(id) | ReminderChange::Advance { id, .. } => id,
    }
}

impl CommitRows {
    pub(super) fn is_empty(&self) -> bool {
        self.size() == 0
            && self.state.is_none()
            && self.old_mail.is_empty()
            && self.outputs.revived.is_empty()
    }

    /// About how many bytes it writes.
    pub(super) fn size(&self) -> usize {
        let Outputs { reminders, dead_mail, .. } = &self.outputs;
        let reminder =
            |change: &_| if let ReminderChange::Add(new) = change { new.body.len() } else { 0 };
        let state = self.state.iter().flat_map(|(_, state)| state).map(|it| it.json.len());
        let bodies = state
            .chain(self.new_mail.iter().map(|it| it.body.len()))
            .chain(self.notes.iter().map(|it| it.body.len()))
            .chain(reminders.iter().map(reminder))
            .chain(dead_mail.iter().map(|it| it.body.len()));
        bodies.map(|length| length + ROW_OVERHEAD).sum()
    }
}

/// Commits that are written as one transaction.
pub(super) struct Group<'a> {
    entries: Vec<&'a CommitRows>,
    partitions: u16,
    /// Each grant once, with the proof that is sent for it.
    pub(super) proofs: Vec<(&'a Owner, Proof)>,
}

/// Collects tuples into one array for each of their fields.
macro_rules! arrays {
    ($rows:expr => $($field:ident),*) => {
        let ($($field,)*): ($(arrays!(@ $field),)*) = $rows.collect();
    };
    (@ $field:ident) => { Vec<_> };
}

impl<'a> Group<'a> {
    pub(super) fn new(entries: Vec<&'a CommitRows>, partitions: u16) -> Self {
        let (mut seen, owners) =
            (HashSet::new(), entries.iter().filter_map(|entry| entry.owner.as_ref()));
        let owners =
            owners.filter(|owner| seen.insert((Arc::as_ptr(&owner.grant).addr(), owner.server)));
        Self {
            proofs: owners.map(|owner| (owner, owner.grant.proof())).collect(),
            entries,
            partitions,
        }
    }

    fn all<T: 'a>(&self, list: impl Fn(&'a CommitRows) -> &'a [T]) -> impl Iterator<Item = &'a T> {
        self.entries.iter().flat_map(move |&entry| list(entry))
    }

    /// What readers are to look at afterwards.
    pub(super) fn topics(&self) -> BTreeSet<Topic> {
        let mail: HashSet<_> = self.all(|it| &it.new_mail).map(|row| &row.partition).collect();
        let partition = |change| reminder_partition(reminder_id(change), self.partitions);
        let reminders: HashSet<_> = self.all(|it| &it.outputs.reminders).map(partition).collect();
        mail.into_iter().map(mail_topic).chain(reminders.into_iter().map(reminder_topic)).collect()
    }

    pub(super) async fn write(
        &self,
        connection: &Connection,
        worker: i64,
        serial: i64,
    ) -> Result<Row> {
        let proofs = self
            .proofs
            .iter()
            .map(|(owner, it)| (&*it.key, &it.value[..], it.must_equal, owner.server));
        arrays!(proofs => proof_keys, proof_values, proof_equals, proof_servers);

        // A statement may change a row only once, so the last change of each counts.
        let states: HashMap<_, _> =
            self.all(|it| it.state.as_slice()).map(|(agent, state)| (agent, state)).collect();
        let states = states.into_iter().map(|(agent, state)| {
            let (version, json) =
                state.as_ref().map(|it| (i64::from(it.version), escape_json(&it.json))).unzip();
            (id_of(agent), agent.agent_type(), escape(agent.key()), version, json)
        });
        arrays!(states => state_ids, state_types, state_keys, state_versions, states);

        let owned = self
            .entries
            .iter()
            .filter_map(|it| Some((it.owner.as_ref()?.grant.partition(), &it.old_mail)));
        let old: HashMap<_, _> = owned
            .flat_map(|(at, old)| old.iter().map(move |&(number, tries)| (number, (at, tries))))
            .collect();
        let old = old.into_iter().map(|(number, (at, tries))| {
            (at.agent_type(), i32::from(at.number()), number, tries.map(i64::from))
        });
        arrays!(old => old_types, old_parts, old_numbers, old_tries);

        let new = self.all(|it| &it.new_mail).map(
            |MailRow { partition: at, recipient, message, body }| {
                (
                    at.agent_type(),
                    i32::from(at.number()),
                    escape(recipient.key()),
                    escape(message),
                    &body[..],
                )
            },
        );
        arrays!(new => new_types, new_parts, new_keys, new_messages, new_bodies);

        let notes: HashMap<_, _> =
            self.all(|it| &it.notes).map(|it| ((&it.agent, &it.message, &it.name), it)).collect();
        let notes = notes.into_values().map(
            |note @ Note { agent, message, name, holder, expires, body }| {
                let (about, id, holder) = (
                    about(agent, message),
                    hash(&[name]),
                    holder.as_ref().map(|it| escape(it.as_str())),
                );
                (
                    id_of(agent),
                    about,
                    id,
                    time(*expires),
                    escape(agent.as_str()),
                    escape(message.as_str()),
                    escape(name),
                    holder,
                    &body[..],
                    note.sender().as_ref().map(id_of),
                )
            },
        );
        arrays!(notes => note_agent_ids, note_abouts, note_ids, note_times, note_agents, note_messages, note_names, note_holders, note_bodies, note_senders);

        let timers = self.all(|it| &it.outputs.reminders).map(|change| self.reminder(change));
        arrays!(timers => timer_ids, timer_parts, timer_were_due, timer_dues, timer_bodies, timer_recipients, timer_senders);

        let dead = self
            .all(|it| &it.outputs.dead_mail)
            .map(|it| (escape(it.id.as_str()), escape(&it.reason), &it.body[..]));
        arrays!(dead => dead_messages, dead_reasons, dead_bodies);
        let revived =
            Vec::from_iter(self.all(|it| &it.outputs.revived).map(|&number| number as i64));

        #[rustfmt::skip]
        let params: [&dyn Param; _] = [
            &worker, &serial,
            &proof_keys, &proof_values, &proof_equals, &proof_servers,
            &state_ids, &state_types, &state_keys, &state_versions, &states,
            &old_types, &old_parts, &old_numbers, &old_tries,
            &new_types, &new_parts, &new_keys, &new_messages, &new_bodies,
            &note_agent_ids, &note_abouts, &note_ids, &note_times, &note_agents, &note_messages, &note_names, &note_holders, &note_bodies, &note_senders,
            &timer_ids, &timer_parts, &timer_were_due, &timer_dues, &timer_bodies, &timer_recipients, &timer_senders,
            &dead_messages, &dead_reasons, &dead_bodies, &revived,
        ];
        connection.call_one("write_group", &params).await
    }

    fn reminder(&self, change: &'a ReminderChange) -> ReminderRow<'a> {
        let (was_due, due, body) = match change {
            ReminderChange::Add(new) => (None, Some(new.due), Some(&new.body[..])),
            ReminderChange::Remove(_) => (None, None, None),
            ReminderChange::Advance { due, next, .. } => (Some(*due), *next, None),
        };
        let agents =
            if let ReminderChange::Add(new) = change { new.agents() } else { [None, None] };
        let (id, [recipient, sender]) =
            (reminder_id(change), agents.map(|it| it.as_ref().map(id_of)));
        (
            escape(id),
            reminder_partition(id, self.partitions).into(),
            was_due.map(time),
            due.map(time),
            body,
            recipient,
            sender,
        )
    }
}

type ReminderRow<'a> =
    (Cow<'a, str>, i32, Option<i64>, Option<i64>, Option<&'a [u8]>, Option<String>, Option<String>);

pub(super) fn time(micros: u64) -> i64 {
    micros.try_into().unwrap_or(i64::MAX)
}
