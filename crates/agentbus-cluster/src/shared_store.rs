//! The runtime's store, in a cluster.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use agentbus::store::{
    Change, Commit, Contents, Cursor, DeadMail, Erasure, Listed, Mail, Maintenance, Note, Pruned,
    Record, RecordSink, Recovered, Reminder, State, Store,
};
use agentbus::{AgentId, BoxError, ErrorKind, MessageId, Result, async_trait};
use futures_util::future::{join_all, try_join_all};
use tokio::time::timeout;

use crate::commit::{commit_all, shard_of};
use crate::engine::{PartitionPhase, Storage};
use crate::error::refused;
use crate::export;
use crate::names::{REMINDERS, reminder_partition};
use crate::shard::Shard;
use crate::worker::Worker;

/// The worker, once it has joined.
#[derive(Clone, Default)]
pub(crate) struct Joined(pub(crate) Arc<OnceLock<Arc<Worker>>>);

pub(crate) struct SharedStore {
    joined: Joined,
    has_new_dead: AtomicBool,
}

impl Joined {
    pub(crate) fn get(&self) -> Result<&Arc<Worker>> {
        let text = "the runtime has yet to connect to its cluster; `start` does that";
        self.0.get().ok_or_else(|| refused(ErrorKind::NotStarted, text))
    }
}

impl SharedStore {
    pub(crate) fn new(joined: &Joined) -> Self {
        Self { joined: joined.clone(), has_new_dead: false.into() }
    }

    fn storage(&self) -> Result<&dyn Storage> {
        Ok(&*self.joined.get()?.site.engine.storage)
    }
}

fn reminder_shards(worker: &Worker) -> Vec<Arc<Shard>> {
    let mut shards =
        worker.control.directory.kind(REMINDERS).map_or_else(Vec::new, |it| it.shards());
    shards.retain(|shard| shard.stage() == PartitionPhase::Open);
    shards
}

#[async_trait]
impl Store for SharedStore {
    /// Mail comes with each partition, and subscriptions with the registry.
    async fn recover(&self) -> Result<Recovered, BoxError> {
        Ok(self.joined.get().map(|_| Recovered::default())?)
    }

    async fn commit(&self, commits: Vec<Commit>) -> Vec<Result<(), BoxError>> {
        let mut changes = commits.iter().flat_map(|commit| &commit.changes);
        self.has_new_dead.fetch_or(changes.any(|it| matches!(it, Change::AddDeadMail(_))), SeqCst);
        let results = match self.joined.get() {
            Ok(worker) => commit_all(&worker.site, &worker.control.directory, commits).await,
            Err(error) => vec![Err(error); commits.len()],
        };
        results.into_iter().map(|result| Ok(result?)).collect()
    }

    async fn identity(&self, if_new: u128) -> Result<u128, BoxError> {
        Ok(self.storage()?.identity(if_new).await?)
    }

    async fn state(&self, agent: &AgentId) -> Result<Option<State>, BoxError> {
        let Worker { site, control, .. } = &**self.joined.get()?;
        let shard = shard_of(&control.directory, agent).await?;
        // A first read may write the epoch.
        let _admitted = site.pause.admit().await;
        Ok(shard.store.state(agent).await?)
    }

    async fn mail(&self, agent: &AgentId, after: u64, limit: usize) -> Result<Vec<Mail>, BoxError> {
        Ok(self.storage()?.mail(agent, after, limit).await?)
    }

    async fn peek_state(&self, agent: &AgentId) -> Result<Option<State>, BoxError> {
        let partition = self.joined.get()?.site.partition_of(agent.agent_type(), agent.key());
        Ok(self.storage()?.state(&partition, agent).await?)
    }

    async fn agents(&self) -> Result<Vec<AgentId>, BoxError> {
        Ok(self.storage()?.agents().await?)
    }

    async fn notes(&self, agent: &AgentId, message: &MessageId) -> Result<Vec<Note>, BoxError> {
        Ok(self.storage()?.notes(agent, message).await?)
    }

    /// Only those that this worker is to send. It has a share while its runtime runs.
    async fn reminders(&self, limit: usize) -> Result<Vec<Reminder>, BoxError> {
        let worker = self.joined.get()?;
        if worker.host(REMINDERS, false).await? {
            let shards = reminder_shards(worker);
            let loaded = join_all(shards.iter().map(|shard| shard.reminders_loaded()));
            let _ = timeout(worker.site.settings.lease, loaded).await;
        }
        loop {
            let mut shards = reminder_shards(worker);
            let numbers = Vec::from_iter(shards.iter().map(|shard| shard.grant.id.number));
            let earliest = self.storage()?.reminders(&numbers, limit).await?;
            let partition =
                |it: &Reminder| reminder_partition(&it.id, worker.site.settings.partitions);
            let used: HashSet<_> = earliest.iter().map(partition).collect();
            shards.retain(|shard| used.contains(&shard.grant.id.number));
            match try_join_all(shards.iter().map(|shard| shard.grant.confirm())).await {
                Err(moved) if moved.kind() == ErrorKind::WorkerLost => {}
                confirmed => return Ok(confirmed.map(|_| earliest)?),
            }
        }
    }

    async fn dead_mail(&self, after: u64, limit: usize) -> Result<Vec<DeadMail>, BoxError> {
        Ok(self.storage()?.dead_mail(after, limit).await?)
    }

    /// Notes take too long for this, and so are pruned apart.
    async fn prune(&self, _now: u64, max_dead: usize) -> Result<Pruned, BoxError> {
        let mut pruned = Pruned::default();
        if self.has_new_dead.swap(false, SeqCst) && max_dead != usize::MAX {
            pruned.dead_mail = self.storage()?.keep_dead_mail(max_dead).await?;
        }
        Ok(pruned)
    }

    async fn contents(&self) -> Result<Contents, BoxError> {
        Err("a cluster's store can only be exported".into())
    }

    fn maintenance(&self) -> Option<&dyn Maintenance> {
        Some(self)
    }

    async fn close(&self) -> Result<(), BoxError> {
        Ok(())
    }
}

#[async_trait]
impl Maintenance for SharedStore {
    async fn list_agents(&self, prefix: &str, after: &Cursor, limit: usize) -> Listed<AgentId> {
        self.storage()?.list_agents(prefix, after, limit).await
    }

    async fn list_notes(&self, agent: &AgentId, after: &Cursor, limit: usize) -> Listed<Note> {
        self.storage()?.list_notes(agent, after, limit).await
    }

    async fn list_reminders(
        &self,
        agent: Option<&AgentId>,
        after: &Cursor,
        limit: usize,
    ) -> Listed<Reminder> {
        self.storage()?.list_reminders(agent, after, limit).await
    }

    async fn export(&self, sink: &mut dyn RecordSink) -> Result<(), BoxError> {
        match self.storage()? {
            storage if storage.exports_in_a_pause() => {
                export::in_a_pause(&self.joined.get()?.site, sink).await
            }
            storage => storage.export(sink).await,
        }
    }

    async fn is_empty(&self) -> Result<bool, BoxError> {
        let is_empty = self.storage()?.is_empty().await?;
        if is_empty {
            self.joined.get()?.check_is_alone().await?;
        }
        Ok(is_empty)
    }

    fn max_body(&self) -> usize {
        self.storage().map_or(0, |it| it.max_body())
    }

    /// A type that has mail is durable from then on, so that no worker takes it up in any other way.
    async fn import(&self, records: Vec<Record>) -> Result<(), BoxError> {
        let recipients = records.iter().filter_map(|it| {
            if let Record::Mail(mail) = it { Some(&mail.recipient) } else { None }
        });
        for agent_type in HashSet::<_>::from_iter(recipients.map(AgentId::agent_type)) {
            self.joined.get()?.control.write_durable(agent_type).await?;
        }
        self.storage()?.import(records).await
    }

    async fn erase(&self, agent: &AgentId, erasure: Erasure) -> Result<(), BoxError> {
        let _admitted = self.joined.get()?.site.pause.admit().await;
        self.storage()?.erase(agent, erasure).await
    }

    async fn erase_notes_from(&self, senders: &HashSet<AgentId>) -> Result<(), BoxError> {
        let _admitted = self.joined.get()?.site.pause.admit().await;
        self.storage()?.erase_notes_from(senders).await
    }
}
