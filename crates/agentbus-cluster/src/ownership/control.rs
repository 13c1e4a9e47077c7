//! Writes and follows the registry.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use agentbus::Result;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use super::directory::Directory;
use super::notice::{Notice, Rule};
use crate::engine::RegistryEntry;
use crate::members::Member;
use crate::post::Question;
use crate::site::Site;
use crate::wire::{self, WorkerId};

/// For how long the registry says that a worker or a subscription has gone.
const TOMBSTONES_KEPT: Duration = Duration::from_secs(3600);

pub(crate) struct Control {
    pub(super) site: Arc<Site>,
    pub(crate) directory: Directory,
    /// Rung when a partition may have to move.
    pub(crate) moved: Notify,
    /// How far the registry has been followed. It is also touched when a shard opens or ends.
    pub(super) position: watch::Sender<u64>,
    rules: Mutex<HashMap<Rule, u64>>,
    /// The notices that something has gone, oldest first.
    tombstones: Mutex<VecDeque<(Instant, String, u64)>>,
}

impl Control {
    /// Returns once it knows all that the registry has.
    pub(crate) async fn start(site: &Arc<Site>) -> Result<Arc<Self>> {
        let control = Arc::new(Self {
            site: site.clone(),
            directory: Directory::new(site),
            moved: Notify::new(),
            position: watch::Sender::new(0),
            rules: Mutex::default(),
            tombstones: Mutex::default(),
        });
        let (mut feed, follower) = (site.engine.registry.watch(), control.clone());
        while let Some(entry) = feed.next().await? {
            control.take_in(&entry);
        }
        site.spawn(async move {
            loop {
                match feed.next().await {
                    Ok(entry) => entry.iter().for_each(|entry| follower.take_in(entry)),
                    Err(error) => {
                        tracing::error!(target: "agentbus", %error, "the registry is read anew");
                        follower.directory.forget_ownerships();
                        follower.rules.lock().clear();
                        sleep(follower.site.settings.heartbeat() / 10).await;
                    }
                }
            }
        });
        Ok(control)
    }

    fn take_in(&self, RegistryEntry { revision, value }: &RegistryEntry) {
        let notice = wire::decode(value, "a notice in the registry");
        if let Err(error) = notice.and_then(|notice| self.apply(notice, *revision)) {
            tracing::warn!(target: "agentbus", %error, "cannot follow a notice");
        }
        self.position.send_replace(*revision);
    }

    fn apply(&self, notice: Notice, revision: u64) -> Result<()> {
        let (site, directory) = (&self.site, &self.directory);
        if notice.is_tombstone() {
            self.tombstones.lock().push_back((Instant::now(), notice.key(), revision));
        }
        match notice {
            Notice::Lease(worker, Some(member)) => {
                member
                    .types
                    .iter()
                    .for_each(|(name, is_durable)| directory.learn(name, *is_durable));
                if site.members.write().update(site.me, worker, member, revision) {
                    self.review();
                }
            }
            Notice::Lease(worker, None) => self.forget(worker),
            Notice::Ownership(id, ownership) => {
                directory.learn(&id.agent_type, ownership.is_durable);
                directory
                    .partition(&id)
                    .inspect(|partition| partition.set_ownership(ownership, revision));
                self.moved.notify_one();
            }
            Notice::Rule(rule, Some(id)) => {
                self.rules.lock().insert(rule.clone(), revision);
                site.node.subscribe(rule.subscription()?.with_id(&id))?;
            }
            Notice::Rule(rule, None) => {
                self.rules.lock().remove(&rule);
                site.node.unsubscribe(rule.subscription()?)?;
            }
            Notice::Durable(agent_type) => directory.learn(&agent_type, true),
            Notice::Retained(id, keeper, keys) => {
                directory.learn(&id.agent_type, true);
                directory.partition(&id).inspect(|partition| partition.retained.set(keeper, keys));
            }
        }
        Ok(())
    }

    fn forget(&self, worker: WorkerId) {
        self.site.members.write().remove(worker);
        self.site.questions.forget(worker);
        self.review();
    }

    fn review(&self) {
        self.directory.refresh();
        self.moved.notify_one();
    }

    async fn write(&self, notice: Notice) -> Result<u64> {
        let (key, value) = notice.encode()?;
        self.site.engine.registry.put(&key, value).await
    }

    /// Makes a type durable, and waits until the workers know.
    pub(crate) async fn write_durable(&self, agent_type: &str) -> Result<()> {
        if !self.directory.kind(agent_type).is_some_and(|kind| kind.is_durable()) {
            self.spread(self.write(Notice::Durable(agent_type.to_owned())).await?).await;
        }
        Ok(())
    }

    pub(crate) async fn write_lease(&self, lease: Option<Member>) -> Result<u64> {
        self.write(Notice::Lease(self.site.me, lease)).await
    }

    /// Adds a subscription under its id, or removes it, and waits until the workers know.
    pub(crate) async fn write_rule(&self, rule: Rule, id: Option<&str>) -> Result<()> {
        if id.is_none() || !self.rules.lock().contains_key(&rule) {
            self.spread(self.write(Notice::Rule(rule, id.map(str::to_owned))).await?).await;
        }
        Ok(())
    }

    pub(crate) fn position(&self) -> u64 {
        *self.position.borrow()
    }

    /// Waits for at most a lease until `holds`, which is looked at whenever something has changed.
    pub(crate) async fn until(&self, holds: impl Fn() -> bool) -> bool {
        let mut changes = self.position.subscribe();
        let wait = async { while !holds() && changes.changed().await.is_ok() {} };
        tokio::time::timeout(self.site.settings.lease, wait).await.is_ok()
    }

    /// Waits until each worker that answers within a heartbeat has followed the registry to `revision`.
    pub(crate) async fn spread(&self, revision: u64) {
        self.until(|| self.position() >= revision).await;
        let mut others = self.site.members.read().all();
        others.retain(|&worker| worker != self.site.me);
        self.site
            .questions
            .ask(&others, Question::Seen(revision), self.site.settings.heartbeat())
            .await;
    }

    /// Ends the leases that have run out, frees the agents that their workers had kept, and removes old notices.
    pub(crate) async fn tidy(&self) -> Result<()> {
        let (site, registry) = (&self.site, &self.site.engine.registry);
        let expired = site.members.read().expired(site.settings.heartbeat());
        for (worker, revision) in expired {
            let (key, value) = Notice::Lease(worker, None).encode()?;
            if registry.swap(&key, revision, value).await?.is_some() {
                tracing::warn!(target: "agentbus", %worker, "a worker's lease has run out");
            } else if registry.get(&key).await?.is_none() {
                self.forget(worker);
            }
        }
        for partition in self.directory.kinds().iter().flat_map(|kind| &kind.partitions) {
            let has = |epoch| {
                partition
                    .shard()
                    .into_iter()
                    .chain(partition.lingering())
                    .any(|it| it.grant.epoch() == epoch)
            };
            // A write that this worker had given up on may have come about after all.
            let is_over = |&(worker, epoch): &_| match worker == site.me {
                true => !has(epoch),
                false => !site.is_live(worker) && partition.shard().is_some(),
            };
            for keeper in Vec::from_iter(partition.retained.keepers().into_iter().filter(is_over)) {
                self.write(Notice::Retained(partition.id.clone(), keeper, Vec::new())).await?;
            }
        }
        let oldest =
            || self.tombstones.lock().pop_front_if(|(seen, ..)| seen.elapsed() > TOMBSTONES_KEPT);
        while let Some((_, key, revision)) = oldest() {
            registry.remove(&key, revision).await?;
        }
        Ok(())
    }
}
