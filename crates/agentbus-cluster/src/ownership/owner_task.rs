//! Takes a partition, serves it, and hands it on.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use agentbus::{ErrorKind, Result};
use bytes::Bytes;
use tokio::time::{sleep, timeout};

use super::control::Control;
use super::notice::Notice;
use super::partition::{Ownership, Partition};
use crate::engine::{Grant, PartitionPhase};
use crate::error::{in_doubt, moved};
use crate::names::{REMINDERS, short_hash};
use crate::shard::{Keeper, Shard};
use crate::wire;

/// For how long a move waits for an agent.
const MAX_DRAIN: Duration = Duration::from_secs(300);
/// How often the agents that have been kept are looked at.
const POLL: Duration = Duration::from_millis(20);

struct OwnerTask {
    control: Arc<Control>,
    partition: Arc<Partition>,
    shard: Arc<Shard>,
    ownership: Ownership,
}

pub(super) fn begin(control: &Arc<Control>, partition: &Arc<Partition>, is_durable: bool) {
    let (site, (before, revision)) = (&control.site, partition.ownership());
    // The ownership may have changed since the caller looked.
    if before.owner.is_some_and(|owner| owner != site.me && site.is_live(owner)) {
        return;
    }
    let ownership = Ownership { owner: Some(site.me), epoch: before.epoch + 1, is_durable };
    let Ok(notice) = Notice::Ownership(partition.id.clone(), ownership).encode() else { return };
    let grant = Grant::new(&partition.id, ownership.epoch, &site.engine.registry, notice);
    let shard = Arc::new(Shard::new(site, grant, &partition.retained));
    partition.set_shard(&shard);
    let owner_task =
        OwnerTask { control: control.clone(), partition: partition.clone(), shard, ownership };
    site.spawn(async move { owner_task.run(revision).await });
}

impl OwnerTask {
    async fn run(&self, revision: u64) {
        let Self { control, partition, .. } = self;
        let outcome = match self.write_ownership(self.ownership, revision).await {
            Ok(Some(revision)) => self.hold(revision).await,
            other => other.map(drop),
        };
        self.end().await;
        if let Err(error) = outcome {
            let (agent_type, partition) = (&*partition.id.agent_type, partition.id.number);
            tracing::warn!(target: "agentbus", agent_type, partition, %error, "a partition is given up");
            sleep(control.site.settings.heartbeat()).await;
        }
        while partition.retained.keepers().contains(&self.keeper())
            && self.retain(Vec::new(), None).await.is_err()
        {
            sleep(control.site.settings.heartbeat()).await;
        }
        partition.remove(&self.shard);
        control.position.send_modify(|_| ());
        control.moved.notify_one();
    }

    /// Whether or not this succeeds, the partition has the registry's ownership afterwards.
    async fn write_ownership(&self, ownership: Ownership, expected: u64) -> Result<Option<u64>> {
        let registry = &self.control.site.engine.registry;
        let (key, value) = Notice::Ownership(self.partition.id.clone(), ownership).encode()?;
        let written = registry.swap(&key, expected, value).await?;
        if let Some(revision) = written {
            // Whatever an earlier owner has kept, it has said so before it gave the ownership up.
            while ownership.owner.is_some()
                && !self.control.until(|| self.control.position() >= expected).await
            {}
            self.partition.set_ownership(ownership, revision);
        } else {
            let entry = registry.get(&key).await?.unwrap_or_default();
            if let Notice::Ownership(_, theirs) =
                wire::decode(&entry.value, "a partition's ownership")?
            {
                self.partition.set_ownership(theirs, entry.revision);
            }
        }
        Ok(written)
    }

    async fn hold(&self, revision: u64) -> Result<()> {
        let Self { control, partition, shard, .. } = self;
        partition.advance(PartitionPhase::Open);
        control.position.send_modify(|_| ());
        control.moved.notify_one();
        tokio::select! {
            () = shard.grant.stage.reaches(PartitionPhase::Leaving) => {}
            failed = self.serve() => failed?,
            failed = self.keep_tidy() => failed?,
        }
        let is_drained = self
            .unless_ended(control.site.closed.run_until_cancelled(self.drain()))
            .await?
            .unwrap_or(true);
        if is_drained {
            self.end().await;
        }
        shard.mail.tidy(true).await?;
        let release = self.write_ownership(Ownership { owner: None, ..self.ownership }, revision);
        if is_drained {
            release.await.map(drop)
        } else {
            self.unless_ended(self.linger(release)).await?
        }
    }

    async fn unless_ended<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.shard.grant.stage.reaches(PartitionPhase::Ended) => Err(moved()),
            output = work => Ok(output),
        }
    }

    async fn serve(&self) -> Result<()> {
        let (shard, id) = (&self.shard, &self.partition.id);
        if &*id.agent_type == REMINDERS {
            shard.follow_reminders(&self.control.site).await
        } else if self.ownership.is_durable {
            shard.mail.follow().await
        } else {
            pending().await
        }
    }

    async fn keep_tidy(&self) -> Result<()> {
        loop {
            sleep(self.control.site.settings.heartbeat()).await;
            self.shard.mail.tidy(false).await?;
        }
    }

    /// Returns false if durable agents are left, which can finish while the next owner has the others.
    async fn drain(&self) -> bool {
        let (shard, heartbeat) = (&self.shard, self.control.site.settings.heartbeat());
        if self.ownership.is_durable {
            let _ = timeout(heartbeat, shard.mail.finished()).await;
            return timeout(heartbeat / 10, shard.term.drain()).await.is_ok();
        }
        if timeout(MAX_DRAIN, shard.term.drain()).await.is_err() {
            self.report_cut("have moved unsaved");
        }
        true
    }

    /// Hands the partition on by `release`, and each agent that is in a handler once that has ended.
    async fn linger(&self, release: impl Future<Output = Result<Option<u64>>>) -> Result<()> {
        let Self { control, partition, shard, .. } = self;
        let keys = || {
            let mut keys =
                Vec::from_iter(shard.term.agents().iter().map(|it| short_hash(it.key())));
            keys.sort_unstable();
            keys
        };
        let mut kept = keys();
        let mut revision = self.retain(kept.clone(), None).await?;
        control.until(|| control.position() >= revision).await;
        shard.grant.last_until(self.retained(Vec::new())?);
        partition.advance(PartitionPhase::Lingering);
        *shard.kept.write() = Some(kept.clone());
        release.await?.ok_or_else(moved)?;
        partition.set_lingering();
        control.position.send_modify(|_| ());
        control.moved.notify_one();
        let release_each = async {
            while !kept.is_empty() {
                sleep(POLL).await;
                let (left, before) = (keys(), kept.len());
                kept.retain(|key| left.binary_search(key).is_ok());
                if kept.len() < before {
                    *shard.kept.write() = Some(kept.clone());
                    revision = self.retain(kept.clone(), Some(revision)).await?;
                }
            }
            control.until(|| control.position() >= revision).await;
            Ok(())
        };
        let drained = async {
            shard.term.drain().await;
            pending().await
        };
        tokio::select! {
            released = release_each => released,
            never = drained => never,
            () = control.site.closed.cancelled() => Ok(()),
            () = sleep(MAX_DRAIN) => {
                self.report_cut("run their messages again elsewhere");
                Ok(())
            }
        }
    }

    /// Says which agents this worker keeps. Another may have freed them since the `expected` revision.
    async fn retain(&self, keys: Vec<u64>, expected: Option<u64>) -> Result<u64> {
        let ((key, value), registry) = (self.retained(keys)?, &self.control.site.engine.registry);
        match expected {
            Some(expected) => registry.swap(&key, expected, value).await?.ok_or_else(moved),
            None => registry.put(&key, value).await,
        }
    }

    fn keeper(&self) -> Keeper {
        (self.control.site.me, self.ownership.epoch)
    }

    fn retained(&self, keys: Vec<u64>) -> Result<(String, Bytes)> {
        Notice::Retained(self.partition.id.clone(), self.keeper(), keys).encode()
    }

    fn report_cut(&self, result: &str) {
        let text = format!(
            "`{}` agents were busy for {MAX_DRAIN:?}, and {result}",
            self.partition.id.agent_type
        );
        self.control.site.link.reject(in_doubt(ErrorKind::WorkerLost, text));
    }

    async fn end(&self) {
        self.partition.end(&self.shard);
        self.shard.term.end().await;
    }
}
