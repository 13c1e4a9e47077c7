//! The tables as the storage of a cluster.

use std::sync::Arc;
use std::time::SystemTime;

use agentbus::store::{DeadMail, Note, Reminder, State};
use agentbus::transport::Link;
use agentbus::{AgentId, ErrorKind, MessageId, Result, async_trait};
use agentbus_cluster::engine::{Commit, Feed, Grant, NewMail, PartitionStore, Storage, Writes};
use agentbus_cluster::error::unreadable;
use agentbus_cluster::{PartitionId, Settings, wire};
use tokio::sync::watch;
use tokio_postgres::Row;

use super::group::{Entry, MailRow, reminder_topic, time};
use super::partition::Partition;
use super::reads::Reads;
use super::text::unescape;
use super::writer::Writer;
use crate::server::{Connection, column};
use crate::wakeups::Wakeups;

pub(crate) struct Tables {
    connection: Arc<Connection>,
    /// For slow statements, which only the leader makes.
    upkeep: Arc<Connection>,
    reads: Arc<Reads>,
    writer: Arc<Writer>,
    wakeups: Arc<Wakeups>,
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
        }
    }
}

fn entry(commit: Commit) -> Result<Entry> {
    let (owner, Writes { state, tries, finished, notes, mut outputs, .. }) =
        (commit.owner::<Partition>(), commit.writes);
    let row = |NewMail { partition, envelope, .. }| {
        let (recipient, message) =
            (envelope.recipient()?, envelope.message_id().as_str().to_owned());
        Ok(MailRow { partition, recipient, message, body: wire::encode(&envelope)? })
    };
    let new_mail = outputs.mail.drain(..).map(row).collect::<Result<_>>()?;
    let mut entry = Entry { new_mail, notes, outputs, ..Entry::default() };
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
        let reminder = |row: &Row| {
            Ok(Reminder {
                id: unescape(column(row, 0)?),
                due: column::<i64>(row, 1)? as u64,
                body: column(row, 2)?,
            })
        };
        self.connection
            .call("read_reminders", &[&partitions, &count(limit)])
            .await?
            .iter()
            .map(reminder)
            .collect()
    }

    async fn state(&self, _: &PartitionId, agent: &AgentId) -> Result<Option<State>> {
        self.reads.state(agent).await
    }

    async fn identity(&self, if_new: u128) -> Result<u128> {
        let row = self.connection.call_one("take_identity", &[&format!("{if_new:032x}")]).await?;
        u128::from_str_radix(column(&row, 0)?, 16)
            .map_err(|cause| unreadable("the cluster's identity", cause))
    }

    async fn agents(&self) -> Result<Vec<AgentId>> {
        let agent = |row: &Row| AgentId::new(column::<&str>(row, 0)?, unescape(column(row, 1)?));
        self.connection.call("read_agents", &[]).await?.iter().map(agent).collect()
    }

    async fn notes(&self, agent: &AgentId, message: &MessageId) -> Result<Vec<Note>> {
        self.reads.notes(agent, message).await
    }

    async fn dead_mail(&self, after: u64, limit: usize) -> Result<Vec<DeadMail>> {
        let letter = |row: &Row| {
            let (id, reason) = (unescape(column(row, 1)?).parse()?, unescape(column(row, 2)?));
            Ok(DeadMail {
                number: column::<i64>(row, 0)? as u64,
                id,
                reason,
                body: column(row, 3)?,
            })
        };
        self.connection
            .call("read_dead_letters", &[&time(after), &count(limit)])
            .await?
            .iter()
            .map(letter)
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
