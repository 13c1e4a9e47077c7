//! The streams as the storage of a cluster.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use agentbus::store::{
    Cursor, DeadMail, Erasure, Listed, Mail, Maintenance, Note, Record, RecordSink, Reminder, State,
};
use agentbus::transport::Link;
use agentbus::{AgentId, BoxError, MessageId, Result, async_trait};
use agentbus_cluster::engine::{
    Commit, Feed, Grant, Outputs, PartitionStore, ReminderChange, Storage,
};
use agentbus_cluster::{PartitionId, Settings, reminder_partition, wire};
use tokio_util::sync::CancellationToken;

use super::intents::{self, Intents};
use super::output::{Output, Postman, SPARE, write_outputs};
use super::partition::Partition;
use super::reminders::{self, ReminderFeed};
use super::schedule::Schedules;
use super::{backup, dead, index, notes, order, records, scan};
use crate::names::Stream;
use crate::server::Jet;

/// How many leases pass between prunings of the notes.
const LEASES_TO_PRUNE: u32 = 12;

pub(crate) struct Streams {
    jet: Jet,
    for_new_work: Jet,
    link: Link,
    lease: Duration,
    postman: Arc<Postman>,
    intents: Intents,
    leases: AtomicU32,
    schedules: Schedules,
}

impl Streams {
    pub(crate) async fn open(
        jet: &Jet,
        link: &Link,
        settings: &Settings,
        stop: &CancellationToken,
    ) -> Result<Self> {
        index::migrate(jet).await?;
        jet.reserve.look().await?;
        tokio::spawn(
            stop.clone().run_until_cancelled_owned(jet.reserve.clone().keep(settings.heartbeat())),
        );
        Ok(Self {
            jet: jet.clone(),
            for_new_work: jet.for_new_work(),
            link: link.clone(),
            lease: settings.lease,
            postman: Arc::new(Postman::new()),
            intents: Intents::default(),
            leases: AtomicU32::new(0),
            schedules: Schedules::default(),
        })
    }

    async fn commit_one(&self, commit: Commit) -> Result<Vec<u64>> {
        let (owner, mut writes) = (commit.owner::<Partition>(), commit.writes);
        let is_advance = |it: &mut _| matches!(it, ReminderChange::Advance { .. });
        let advances = Vec::from_iter(writes.outputs.reminders.extract_if(.., is_advance));
        let changes_record = writes.state.is_some()
            || writes.tries.is_some()
            || writes.finished.is_some()
            || !writes.notes.is_empty();
        let revived = std::mem::take(&mut writes.outputs.revived);
        let write = async {
            match owner {
                Some((agent, partition)) if changes_record => {
                    partition.commit(&agent, writes).await
                }
                _ => self.write(writes.outputs, owner.is_none()).await,
            }
        };
        let numbers = match revived.is_empty() {
            true => write.await?,
            false => Box::pin(dead::remove_after(&self.jet, revived, write)).await?,
        };
        for change in advances {
            if let ReminderChange::Advance { id, due, next } = change {
                // The schedule has the result at once, or the runtime would send the reminder again.
                let entry = Box::pin(reminders::advance(&self.jet, &id, due, next)).await?;
                self.schedules.update(reminder_partition(&id, self.jet.partitions), entry);
            }
        }
        Ok(numbers)
    }

    /// Where room is short, it refuses what `is_new` work, so that what has been accepted can finish.
    async fn write(&self, outputs: Outputs, is_new: bool) -> Result<Vec<u64>> {
        let (jet, Outputs { mail, reminders: changes, dead_mail, .. }) = (&self.jet, outputs);
        let (is_several, mut outputs) = (mail.len() > 1, Vec::new());
        let address = if is_new && !is_several { Postman::counted } else { Postman::keyed };
        for mail in mail {
            outputs.push(address(&self.postman, jet, mail)?);
        }
        outputs.extend(
            reminders::prepare(jet, changes, None).await?.into_iter().map(Output::Reminder),
        );
        let size = outputs.iter().map(Output::size).sum();
        let first = if is_new && size > 0 {
            jet.reserve.admit(size).await.map(|()| &self.for_new_work)?
        } else {
            jet
        };
        dead::write_all(jet, None, dead_mail).await?;
        match is_several {
            true => Box::pin(intents::write(first, jet, &outputs)).await,
            false => write_outputs(first, &outputs).await,
        }
    }
}

#[async_trait]
impl Storage for Streams {
    fn open(self: Arc<Self>, grant: Arc<Grant>) -> Arc<dyn PartitionStore> {
        Arc::new(Partition::new(&self.jet, &self.link, self.lease, &self.postman, grant))
    }

    async fn commit(&self, group: Vec<Commit>) -> Vec<Result<Vec<u64>>> {
        order::in_order(group, |commit| self.commit_one(commit)).await
    }

    async fn has_mail(&self, _: &PartitionId, number: u64) -> Result<bool> {
        Ok(self.jet.get(Stream::Mail, number).await?.is_some())
    }

    fn due_times(self: Arc<Self>, partition: u16) -> Box<dyn Feed<u64>> {
        Box::new(ReminderFeed::new(
            &self.jet,
            &self.link,
            partition,
            self.schedules.open(partition),
        ))
    }

    async fn reminders(&self, partitions: &[u16], limit: usize) -> Result<Vec<Reminder>> {
        Ok(self.schedules.earliest(partitions, limit))
    }

    async fn state(&self, partition: &PartitionId, agent: &AgentId) -> Result<Option<State>> {
        records::peek(&self.jet, partition, agent).await
    }

    async fn mail(&self, agent: &AgentId, after: u64, limit: usize) -> Result<Vec<Mail>> {
        scan::mail(&self.jet, agent, after, limit).await
    }

    fn exports_in_a_pause(&self) -> bool {
        true
    }

    /// Its subject is that of no partition.
    async fn identity(&self, if_new: u128) -> Result<u128> {
        let (jet, subject) = (&self.jet, self.jet.subject(Stream::Agents, "identity"));
        loop {
            // Looked at first: a worker that has an identity writes it before anything else.
            let mut is_new = true;
            for stream in [Stream::Agents, Stream::Mail, Stream::Reminders] {
                is_new &= jet.end(stream, &jet.subject(stream, ">")).await? == 0;
            }
            if let Some(entry) = jet.last(Stream::Agents, &subject).await? {
                return wire::decode(&entry.body, "the cluster's identity");
            }
            let identity = if is_new { if_new } else { 0 };
            if jet.swap(Stream::Agents, &subject, 0, wire::encode(&identity)?).await?.is_some() {
                return Ok(identity);
            }
        }
    }

    async fn agents(&self) -> Result<Vec<AgentId>> {
        index::all(&self.jet).await
    }

    async fn notes(&self, agent: &AgentId, message: &MessageId) -> Result<Vec<Note>> {
        notes::read(&self.jet, agent, message).await
    }

    async fn dead_mail(&self, after: u64, limit: usize) -> Result<Vec<DeadMail>> {
        dead::read(&self.jet, after, limit).await
    }

    async fn keep_dead_mail(&self, count: usize) -> Result<usize> {
        self.jet.keep_last(Stream::Dead, count).await
    }

    async fn tidy(&self, is_leader: bool) -> Result<()> {
        let is_time_to_prune =
            (self.leases.fetch_add(1, Relaxed) + 1).is_multiple_of(LEASES_TO_PRUNE);
        if is_leader {
            self.intents.finish_old(&self.jet, &self.link).await?;
        }
        if is_leader && is_time_to_prune {
            notes::prune(
                &self.jet,
                SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64,
            )
            .await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Maintenance for Streams {
    async fn list_agents(&self, prefix: &str, after: &Cursor, limit: usize) -> Listed<AgentId> {
        Ok(scan::agents(&self.jet, prefix, after.key()?, limit).await?)
    }

    async fn list_notes(&self, agent: &AgentId, after: &Cursor, limit: usize) -> Listed<Note> {
        Ok(scan::notes(&self.jet, agent, after.key()?, limit).await?)
    }

    async fn list_reminders(
        &self,
        agent: Option<&AgentId>,
        after: &Cursor,
        limit: usize,
    ) -> Listed<Reminder> {
        Ok(scan::reminders(&self.jet, agent, after.key()?, limit).await?)
    }

    async fn export(&self, sink: &mut dyn RecordSink) -> Result<(), BoxError> {
        // Any that is there now has lost its sender.
        let intents = Intents::default();
        for _ in 0..2 {
            intents.finish_old(&self.jet, &self.link).await?;
        }
        backup::export(&self.jet, sink).await
    }

    async fn is_empty(&self) -> Result<bool, BoxError> {
        Ok(backup::is_empty(&self.jet).await?)
    }

    /// Mail gains an envelope.
    fn max_body(&self) -> usize {
        self.jet.max_bytes().saturating_sub(SPARE + 8)
    }

    async fn import(&self, records: Vec<Record>) -> Result<(), BoxError> {
        Ok(backup::import(&self.jet, &self.postman, records).await?)
    }

    async fn erase(&self, agent: &AgentId, erasure: Erasure) -> Result<(), BoxError> {
        Ok(scan::erase(&self.jet, agent, erasure).await?)
    }

    async fn erase_notes_from(&self, senders: &HashSet<AgentId>) -> Result<(), BoxError> {
        Ok(scan::erase_notes_from(&self.jet, senders).await?)
    }
}
