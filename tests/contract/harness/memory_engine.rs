//! A cluster's engine in memory, on which three workers can run on a paused clock. It never fails.

use std::collections::HashSet;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use agentbus::store::{
    self, Change, Cursor, DeadMail, Erasure, Listed, Maintenance, Note, Record, RecordSink,
    Reminder, State, Store,
};
use agentbus::transport::cluster::Cluster;
use agentbus::transport::{Announcement, Link, Outgoing, Transport};
use agentbus::{AgentId, BoxError, Error, MemoryStore, MessageId, Result, async_trait};
use agentbus_cluster::engine::*;
use agentbus_cluster::{ClusterTransport, PartitionId, Settings, reminder_partition, wire};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::sync::{mpsc, watch};

pub(super) const PARTITIONS: u16 = 1;

/// What the workers share.
#[derive(Default)]
pub(super) struct Memory {
    tables: Mutex<Tables>,
    /// All that is stored but the mail.
    store: MemoryStore,
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct Tables {
    /// The last revision, or number of mail or of a dead letter.
    last: u64,
    registry: HashMap<String, RegistryEntry>,
    listeners: Vec<(String, mpsc::UnboundedSender<Bytes>)>,
    mail: BTreeMap<u64, (PartitionId, Bytes, u32)>,
    due_times: Vec<u64>,
}

pub(super) struct MemoryTransport(Arc<Memory>, ClusterTransport);

struct Worker(Arc<Memory>);

struct Partition(Arc<Memory>, PartitionId);

/// Gives what `first_after` finds behind the last that it has found.
struct Follower<F> {
    memory: Arc<Memory>,
    position: u64,
    is_caught_up: bool,
    first_after: F,
}

impl Memory {
    pub(super) fn transport(self: &Arc<Self>) -> MemoryTransport {
        MemoryTransport(self.clone(), ClusterTransport::default())
    }

    fn lock(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().unwrap()
    }

    fn edit<T>(&self, change: impl FnOnce(&mut Tables) -> T) -> T {
        let result = change(&mut self.lock());
        self.changed.send_replace(());
        result
    }

    fn follow<T: Send>(
        self: &Arc<Self>,
        first_after: impl Fn(&Tables, u64) -> Option<(u64, T)> + Send + 'static,
    ) -> Box<dyn Feed<T>> {
        Box::new(Follower { memory: self.clone(), position: 0, is_caught_up: false, first_after })
    }
}

impl Tables {
    fn next(&mut self) -> u64 {
        self.last += 1;
        self.last
    }

    fn all_mail(&self) -> Vec<store::Mail> {
        let decode = |(&number, (_, body, tries)): (_, &(_, Bytes, _))| match wire::mail_record(
            number, *tries, body,
        ) {
            Ok(Record::Mail(mail)) => mail,
            other => panic!("nothing damages mail in memory: {other:?}"),
        };
        self.mail.iter().map(decode).collect()
    }

    fn put(&mut self, key: &str, value: Bytes) -> u64 {
        let revision = self.next();
        self.registry.insert(key.to_owned(), RegistryEntry { revision, value });
        revision
    }
}

#[async_trait]
impl<T: Send, F: Fn(&Tables, u64) -> Option<(u64, T)> + Send> Feed<T> for Follower<F> {
    async fn next(&mut self) -> Result<Option<T>> {
        let mut changes = self.memory.changed.subscribe();
        loop {
            if let Some((position, item)) = (self.first_after)(&self.memory.lock(), self.position) {
                self.position = position;
                return Ok(Some(item));
            }
            if !std::mem::replace(&mut self.is_caught_up, true) {
                return Ok(None);
            }
            changes.changed().await.unwrap();
        }
    }
}

#[async_trait]
impl Transport for MemoryTransport {
    async fn connect(&self, link: Link) -> Result<()> {
        let (worker, mut settings) = (Arc::new(Worker(self.0.clone())), Settings::default());
        // Tests let hours pass, which would take many short beats.
        (settings.partitions, settings.lease) = (PARTITIONS, Duration::from_secs(600));
        let engine = Engine {
            registry: worker.clone(),
            network: worker.clone(),
            storage: worker,
            stop: Default::default(),
        };
        self.1.connect(link, &settings, engine).await
    }

    async fn announce(&self, announcement: Announcement<'_>) -> Result<()> {
        self.1.announce(announcement).await
    }

    fn send(&self, outgoing: Outgoing) -> Result<()> {
        self.1.send(outgoing)
    }

    async fn close(&self) -> Result<()> {
        self.1.close().await
    }

    fn cluster(&self) -> Option<Arc<dyn Cluster>> {
        Some(self.1.cluster())
    }
}

#[async_trait]
impl Registry for Worker {
    async fn get(&self, key: &str) -> Result<Option<RegistryEntry>> {
        Ok(self.0.lock().registry.get(key).cloned())
    }

    async fn put(&self, key: &str, value: Bytes) -> Result<u64> {
        Ok(self.0.edit(|tables| tables.put(key, value)))
    }

    async fn swap(&self, key: &str, expected: u64, value: Bytes) -> Result<Option<u64>> {
        let is_expected =
            |tables: &Tables| tables.registry.get(key).map_or(0, |it| it.revision) == expected;
        Ok(self.0.edit(|tables| is_expected(tables).then(|| tables.put(key, value))))
    }

    async fn remove(&self, _: &str, revision: u64) -> Result<()> {
        self.0.lock().registry.retain(|_, entry| entry.revision != revision);
        Ok(())
    }

    fn watch(&self) -> Box<dyn Feed<RegistryEntry>> {
        self.0.follow(|tables, after| {
            let later = tables.registry.values().filter(|it| it.revision > after);
            later.min_by_key(|it| it.revision).map(|it| (it.revision, it.clone()))
        })
    }
}

#[async_trait]
impl Network for Worker {
    fn max_len(&self) -> usize {
        1 << 20
    }

    async fn send(&self, channel: &str, message: Bytes) -> Result<()> {
        self.0
            .lock()
            .listeners
            .retain(|(name, it)| name != channel || it.send(message.clone()).is_ok());
        Ok(())
    }

    async fn listen(&self, channel: &str) -> Result<BoxStream<'static, Bytes>> {
        let (sender, mut messages) = mpsc::unbounded_channel();
        self.0.lock().listeners.push((channel.to_owned(), sender));
        Ok(stream::poll_fn(move |cx| messages.poll_recv(cx)).boxed())
    }

    async fn flush(&self) {}
}

impl Worker {
    /// Writes the mail, and gives its numbers and the other changes.
    fn stage(tables: &mut Tables, commit: Commit) -> (Vec<u64>, Vec<Change>) {
        let agent = commit.owner::<Partition>().map(|(agent, _)| agent);
        let Writes { state, tries, finished, notes, outputs, .. } = commit.writes;
        let mut changes = Vec::from_iter(notes.into_iter().map(Change::SetNote));
        changes.extend(agent.zip(state).map(|(agent, state)| match state {
            Some(state) => Change::SetState(agent, state),
            None => Change::RemoveState(agent),
        }));
        tries.inspect(|&(number, tries)| tables.mail.get_mut(&number).unwrap().2 = tries);
        finished.map(|it| tables.mail.remove(&it.number));
        changes.extend(outputs.reminders.into_iter().map(|change| match change {
            ReminderChange::Add(new) => {
                tables.due_times.push(new.due);
                Change::AddReminder(new)
            }
            ReminderChange::Remove(id) => Change::RemoveReminder(id),
            ReminderChange::Advance { id, due, next } => Change::AdvanceReminder { id, due, next },
        }));
        changes.extend(
            outputs
                .dead_mail
                .into_iter()
                .map(|it| Change::AddDeadMail(DeadMail { number: tables.next(), ..it })),
        );
        changes.extend(outputs.revived.into_iter().map(Change::RemoveDeadMail));
        let add = |mail: NewMail| {
            let number = tables.next();
            tables.mail.insert(number, (mail.partition, wire::encode(&mail.envelope).unwrap(), 0));
            number
        };
        (outputs.mail.into_iter().map(add).collect(), changes)
    }
}

#[async_trait]
impl Storage for Worker {
    fn open(self: Arc<Self>, grant: Arc<Grant>) -> Arc<dyn PartitionStore> {
        Arc::new(Partition(self.0.clone(), grant.partition().clone()))
    }

    async fn commit(&self, group: Vec<Commit>) -> Vec<Result<Vec<u64>>> {
        let mut results = Vec::new();
        for commit in group {
            let (numbers, changes) = self.0.edit(|tables| Self::stage(tables, commit));
            self.0
                .store
                .commit(vec![agentbus::store::Commit::new(None, changes)])
                .await
                .remove(0)
                .unwrap();
            results.push(Ok(numbers));
        }
        results
    }

    async fn has_mail(&self, _: &PartitionId, number: u64) -> Result<bool> {
        Ok(self.0.lock().mail.contains_key(&number))
    }

    fn due_times(self: Arc<Self>, _: u16) -> Box<dyn Feed<u64>> {
        self.0.follow(|tables, after| Some((after + 1, *tables.due_times.get(after as usize)?)))
    }

    async fn reminders(&self, partitions: &[u16], limit: usize) -> Result<Vec<Reminder>> {
        let mut all = self.0.store.reminders(limit).await.unwrap();
        all.retain(|it| partitions.contains(&reminder_partition(&it.id, PARTITIONS)));
        Ok(all)
    }

    async fn state(&self, _: &PartitionId, agent: &AgentId) -> Result<Option<State>> {
        Ok(self.0.store.state(agent).await.unwrap())
    }

    async fn mail(&self, agent: &AgentId, after: u64, limit: usize) -> Result<Vec<store::Mail>> {
        let is_wanted = |it: &store::Mail| it.recipient == *agent && it.number > after;
        Ok(self.0.lock().all_mail().into_iter().filter(is_wanted).take(limit).collect())
    }

    async fn identity(&self, if_new: u128) -> Result<u128> {
        Ok(self.0.store.identity(if_new).await.unwrap())
    }

    async fn agents(&self) -> Result<Vec<AgentId>> {
        Ok(self.0.store.agents().await.unwrap())
    }

    async fn notes(&self, agent: &AgentId, message: &MessageId) -> Result<Vec<Note>> {
        Ok(self.0.store.notes(agent, message).await.unwrap())
    }

    async fn dead_mail(&self, after: u64, limit: usize) -> Result<Vec<DeadMail>> {
        Ok(self.0.store.dead_mail(after, limit).await.unwrap())
    }

    async fn keep_dead_mail(&self, count: usize) -> Result<usize> {
        Ok(self.0.store.prune(0, count).await.unwrap().dead_mail)
    }

    async fn tidy(&self, _: bool) -> Result<()> {
        Ok(())
    }
}

/// The suite's agents that use these are not durable, so they pass by the mail.
#[async_trait]
impl Maintenance for Worker {
    async fn list_agents(&self, prefix: &str, after: &Cursor, limit: usize) -> Listed<AgentId> {
        self.0.store.list_agents(prefix, after, limit).await
    }

    async fn list_notes(&self, agent: &AgentId, after: &Cursor, limit: usize) -> Listed<Note> {
        self.0.store.list_notes(agent, after, limit).await
    }

    async fn list_reminders(
        &self,
        agent: Option<&AgentId>,
        after: &Cursor,
        limit: usize,
    ) -> Listed<Reminder> {
        self.0.store.list_reminders(agent, after, limit).await
    }

    async fn export(&self, sink: &mut dyn RecordSink) -> Result<(), BoxError> {
        self.0.store.export(sink).await
    }

    async fn is_empty(&self) -> Result<bool, BoxError> {
        self.0.store.is_empty().await
    }

    async fn import(&self, records: Vec<Record>) -> Result<(), BoxError> {
        self.0.store.import(records).await
    }

    async fn erase(&self, agent: &AgentId, erasure: Erasure) -> Result<(), BoxError> {
        self.0.store.erase(agent, erasure).await
    }

    async fn erase_notes_from(&self, senders: &HashSet<AgentId>) -> Result<(), BoxError> {
        self.0.store.erase_notes_from(senders).await
    }
}

#[async_trait]
impl PartitionStore for Partition {
    fn mail(self: Arc<Self>) -> Box<dyn Feed<Mail>> {
        self.0.clone().follow(move |tables, after| {
            let (&number, (_, body, _)) =
                tables.mail.range(after + 1..).find(|(_, it)| it.0 == self.1)?;
            Some((number, Mail { number, body: body.clone() }))
        })
    }

    async fn read_mail(&self, number: u64) -> Result<Option<Mail>> {
        Ok(self.0.lock().mail.get(&number).map(|(_, body, _)| Mail { number, body: body.clone() }))
    }

    async fn last_mail(&self) -> Result<u64> {
        Ok(self
            .0
            .lock()
            .mail
            .iter()
            .rfind(|(_, it)| it.0 == self.1)
            .map_or(0, |(&number, _)| number))
    }

    async fn tries(&self, _: &AgentId, number: u64) -> Result<Option<u32>> {
        Ok(self.0.lock().mail.get(&number).map(|it| it.2))
    }

    async fn state(&self, agent: &AgentId) -> Result<Option<State>> {
        Ok(self.0.store.state(agent).await.unwrap())
    }

    async fn set_aside(&self, _: &Mail, reason: &Error) -> Result<()> {
        panic!("nothing damages mail in memory: {reason}")
    }

    fn forget_mail(&self, _: u64) {}

    async fn tidy(&self, _: bool, _: &(dyn for<'a> Fn(&'a AgentId) -> bool + Sync)) -> Result<()> {
        Ok(())
    }
}
