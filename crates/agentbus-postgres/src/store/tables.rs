//! The tables as the storage of a cluster.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::SystemTime;

use agentbus::store::{
    Cursor, DeadMail, Erasure, Listed, Mail, Maintenance, Note, Record, RecordSink, Reminder, State,
};
use agentbus::transport::Link;
use agentbus::{AgentId, BoxError, ErrorKind, MessageId, Result, async_trait};
use agentbus_cluster::engine::{
    Commit, Feed, Grant, NewMail, PartitionStore, ReminderChange, Storage, Writes,
};
use agentbus_cluster::error::unreadable;
use agentbus_cluster::{PartitionId, Settings};
use tokio::sync::watch;

use super::group::{CommitRows, MailRow, reminder_topic, time};
use super::partition::Partition;
use super::reads::Reads;
use super::text::{escape, id_of};
use super::writer::Writer;
use super::{export, rows};
use crate::server::{Connection, column};
use crate::wakeups::Wakeups;

pub(crate) struct Tables {
    connection: Arc<Connection>,
    /// For slow statements, which only the leader and operators make.
    upkeep: Arc<Connection>,
    reads: Arc<Reads>,
    writer: Arc<Writer>,
    wakeups: Arc<Wakeups>,
    partitions: u16,
}

struct DueTimes {
    partition: u16,
    reads: Arc<Reads>,
    woken: watch::Receiver<()>,
    is_caught_up: bool,
    /// The earliest reminder's time and id, at the last look.
    first: Option<(i64, String)>,
}

impl Tables {
    pub(crate) fn new(
        reads: &Arc<Connection>,
        writes: &Arc<Connection>,
        wakeups: &Arc<Wakeups>,
        settings: &Settings,
        link: &Link,
    ) -> Self {
        Self {
            connection: reads.clone(),
            upkeep: Connection::new(&reads.server),
            reads: Arc::new(Reads::new(reads)),
            writer: Arc::new(Writer::new(writes, wakeups, settings.partitions, link)),
            wakeups: wakeups.clone(),
            partitions: settings.partitions,
        }
    }
}

fn entry(commit: Commit) -> Result<CommitRows> {
    let (owner, Writes { state, tries, finished, notes, mut outputs, .. }) =
        (commit.owner::<Partition>(), commit.writes);
    let new_mail = outputs.mail.drain(..).map(MailRow::new).collect::<Result<_>>()?;
    let mut entry = CommitRows { new_mail, notes, outputs, ..CommitRows::default() };
    if let Some((agent, partition)) = owner {
        let old = tries
            .map(|(number, tries)| (number, Some(tries)))
            .into_iter()
            .chain(finished.map(|it| (it.number, None)));
        entry.old_mail = old
            .map(|(number, tries)| Ok((partition.row(number)?, tries)))
            .collect::<Result<_>>()?;
        (entry.owner, entry.state) = (Some(partition.owner()), state.map(|state| (agent, state)));
    }
    Ok(entry)
}

fn count(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

#[async_trait]
impl Storage for Tables {
    fn open(self: Arc<Self>, grant: Arc<Grant>) -> Arc<dyn PartitionStore> {
        Arc::new(Partition::new(grant, &self.reads, &self.writer, &self.wakeups))
    }

    async fn commit(&self, group: Vec<Commit>) -> Vec<Result<Vec<u64>>> {
        self.writer.write(group.into_iter().map(entry).collect()).await
    }

    async fn has_mail(&self, partition: &PartitionId, number: u64) -> Result<bool> {
        Ok(column::<Option<i64>>(&self.reads.find_mail(partition, number as i64, false).await?, 0)?
            .is_some())
    }

    fn due_times(self: Arc<Self>, partition: u16) -> Box<dyn Feed<u64>> {
        let mut woken = self.wakeups.subscribe(reminder_topic(partition));
        woken.mark_changed();
        Box::new(DueTimes {
            partition,
            reads: self.reads.clone(),
            woken,
            is_caught_up: false,
            first: None,
        })
    }

    async fn reminders(&self, partitions: &[u16], limit: usize) -> Result<Vec<Reminder>> {
        let partitions = Vec::from_iter(partitions.iter().copied().map(i32::from));
        self.connection
            .call("read_reminders", &[&partitions, &count(limit)])
            .await?
            .iter()
            .map(rows::reminder)
            .collect()
    }

    async fn state(&self, _: &PartitionId, agent: &AgentId) -> Result<Option<State>> {
        self.reads.state(agent).await
    }

    async fn mail(&self, agent: &AgentId, after: u64, limit: usize) -> Result<Vec<Mail>> {
        let (partition, key) =
            (i32::from(PartitionId::of(agent, self.partitions).number()), escape(agent.key()));
        let page = self
            .upkeep
            .call(
                "list_mail",
                &[&agent.agent_type(), &partition, &key, &time(after), &count(limit)],
            )
            .await?;
        let records = page.iter().map(rows::mail).collect::<Result<Vec<_>>>()?.into_iter();
        Ok(records
            .filter_map(|it| if let Record::Mail(mail) = it { Some(mail) } else { None })
            .collect())
    }

    async fn identity(&self, if_new: u128) -> Result<u128> {
        let row = self.connection.call_one("take_identity", &[&format!("{if_new:032x}")]).await?;
        u128::from_str_radix(column(&row, 0)?, 16)
            .map_err(|cause| unreadable("the cluster's identity", cause))
    }

    async fn agents(&self) -> Result<Vec<AgentId>> {
        self.connection.call("read_agents", &[]).await?.iter().map(rows::agent).collect()
    }

    async fn notes(&self, agent: &AgentId, message: &MessageId) -> Result<Vec<Note>> {
        self.reads.notes(agent, message).await
    }

    async fn dead_mail(&self, after: u64, limit: usize) -> Result<Vec<DeadMail>> {
        self.connection
            .call("read_dead_letters", &[&time(after), &count(limit)])
            .await?
            .iter()
            .map(rows::dead_letter)
            .collect()
    }

    async fn keep_dead_mail(&self, most: usize) -> Result<usize> {
        Ok(
            column::<i64>(
                &self.connection.call_one("keep_dead_letters", &[&count(most)]).await?,
                0,
            )? as usize,
        )
    }

    async fn tidy(&self, is_leader: bool) -> Result<()> {
        self.writer.look_for_losses().await?;
        if !is_leader {
            return Ok(());
        }
        // These turn over many times before autovacuum would look at them.
        let tables = ["commits", "mail", "messages", "registry"]
            .map(|it| format!("\"{}\".{it}", self.upkeep.server.schema));
        let vacuumed =
            self.upkeep.query(&format!("VACUUM (SKIP_LOCKED) {}", tables.join(", ")), &[]).await;
        let now = time(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64);
        while column(&self.upkeep.call_one("prune", &[&now]).await?, 0)? {}
        vacuumed.map(drop)
    }
}

#[async_trait]
impl Maintenance for Tables {
    async fn list_agents(&self, prefix: &str, after: &Cursor, limit: usize) -> Listed<AgentId> {
        let after: Option<AgentId> = after.key()?;
        let (agent_type, key) =
            after.as_ref().map_or(prefix, AgentId::as_str).split_once('/').unwrap_or_default();
        let later = self
            .connection
            .call("list_agents", &[&agent_type, &escape(key), &count(limit + 1)])
            .await?;
        let later = later.iter().map(rows::agent).collect::<Result<Vec<_>>>()?.into_iter();
        let page = later
            .take_while(|it| it.as_str().starts_with(prefix))
            .filter(|it| Some(it) != after.as_ref());
        Ok(page.take(limit).map(|it| (it.clone(), Cursor::new(&it))).collect())
    }

    async fn list_notes(&self, agent: &AgentId, after: &Cursor, limit: usize) -> Listed<Note> {
        let (about, id) = after
            .key::<Option<(String, String)>>()?
            .unwrap_or_else(|| ("0".repeat(32), "0".repeat(32)));
        let page = self
            .connection
            .call("list_notes", &[&id_of(agent), &about, &id, &count(limit)])
            .await?;
        let place = |row| {
            Ok::<_, BoxError>(Cursor::new(&(column::<&str>(row, 6)?, column::<&str>(row, 7)?)))
        };
        page.iter().map(|row| Ok((rows::note(row)?, place(row)?))).collect()
    }

    async fn list_reminders(
        &self,
        agent: Option<&AgentId>,
        after: &Cursor,
        limit: usize,
    ) -> Listed<Reminder> {
        let (due, id): (u64, String) = after.key()?;
        let (due, id, limit) = (time(due), escape(&id), count(limit));
        let page = match agent {
            Some(agent) => {
                self.connection
                    .call("list_reminders_of", &[&id_of(agent), &due, &id, &limit])
                    .await?
            }
            None => self.connection.call("list_reminders", &[&due, &id, &limit]).await?,
        };
        let placed = |it: Reminder| (it.clone(), Cursor::new(&(it.due, it.id)));
        page.iter().map(|row| Ok(placed(rows::reminder(row)?))).collect()
    }

    async fn export(&self, sink: &mut dyn RecordSink) -> Result<(), BoxError> {
        export::export(&self.connection.server, sink).await
    }

    async fn is_empty(&self) -> Result<bool, BoxError> {
        Ok(column(&self.upkeep.call_one("is_empty", &[]).await?, 0)?)
    }

    async fn import(&self, records: Vec<Record>) -> Result<(), BoxError> {
        let mut entries = Vec::new();
        for record in records {
            let mut entry = CommitRows::default();
            match record {
                Record::Identity(new) => {
                    _ = self.connection.call("set_identity", &[&format!("{new:032x}")]).await?
                }
                Record::State(agent, state) => entry.state = Some((agent, Some(state))),
                Record::Note(note) => entry.notes.push(note),
                Record::Mail(mail) => {
                    entry.new_mail.push(MailRow::new(NewMail::of(&mail, self.partitions)?)?)
                }
                Record::Reminder(reminder) => {
                    entry.outputs.reminders.push(ReminderChange::Add(reminder))
                }
                Record::DeadMail(letter) => entry.outputs.dead_mail.push(letter),
                _ => return Err("the tables cannot hold this kind of record".into()),
            }
            entries.push(Ok(entry));
        }
        Ok(self.writer.write(entries).await.into_iter().try_for_each(|it| it.map(drop))?)
    }

    async fn erase(&self, agent: &AgentId, erasure: Erasure) -> Result<(), BoxError> {
        let (partition, key) =
            (i32::from(PartitionId::of(agent, self.partitions).number()), escape(agent.key()));
        self.upkeep
            .call(
                "erase",
                &[&id_of(agent), &agent.agent_type(), &partition, &key, &(erasure == Erasure::All)],
            )
            .await?;
        Ok(())
    }

    async fn erase_notes_from(&self, senders: &HashSet<AgentId>) -> Result<(), BoxError> {
        let senders = Vec::from_iter(senders.iter().map(id_of));
        self.upkeep.call("erase_notes_from", &[&senders, &time(Note::NEVER)]).await?;
        Ok(())
    }
}

#[async_trait]
impl Feed<u64> for DueTimes {
    /// It keeps nothing, and so is caught up from the start.
    async fn next(&mut self) -> Result<Option<u64>> {
        while std::mem::replace(&mut self.is_caught_up, true) {
            let _ = self.woken.changed().await;
            let row = match self.reads.first_due.read((self.partition.into(),)).await {
                Err(outage) if outage.kind() == ErrorKind::Transport => continue,
                row => row?,
            };
            let first = column::<Option<i64>>(&row, 0)?.zip(column(&row, 1)?);
            if std::mem::replace(&mut self.first, first) != self.first
                && let Some((due, _)) = self.first
            {
                return Ok(Some(due as u64));
            }
        }
        Ok(None)
    }
}
