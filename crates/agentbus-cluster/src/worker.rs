//! A worker's life: it joins, keeps its lease, and leaves.

use std::sync::Arc;

use agentbus::transport::{Hosting, Link};
use agentbus::{ErrorKind, Result};
use futures_util::StreamExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use crate::engine::Engine;
use crate::error::{in_doubt, refused};
use crate::inbox;
use crate::members::Member;
use crate::names::REMINDERS;
use crate::ownership::{Control, Intent, rebalance};
use crate::post::channel_of;
use crate::settings::Settings;
use crate::site::Site;

/// How many publishes may wait for this worker's listeners, beyond the network's own queue.
const MAX_OVERHEARD: usize = 256;

pub(crate) struct Worker {
    pub(crate) site: Arc<Site>,
    pub(crate) control: Arc<Control>,
    /// Locked while it is written, so that no older one lands last.
    lease: tokio::sync::Mutex<Member>,
    renewed: Mutex<Instant>,
    intent: Mutex<Intent>,
}

impl Worker {
    pub(crate) async fn join(settings: &Settings, engine: Engine, link: Link) -> Result<Arc<Self>> {
        let unless_joined = engine.stop.clone().drop_guard();
        let site = Arc::new(Site::new(settings.clone(), engine, link)?);
        let worker = Arc::new(Self {
            control: Control::start(&site).await?,
            lease: Member { lease: settings.lease, ..Member::default() }.into(),
            renewed: Mutex::new(Instant::now()),
            intent: Mutex::new(Intent::Stay),
            site,
        });
        worker.open_post().await?;
        for name in &settings.durable_types {
            worker.admit(name, Hosting::Durable).await?;
            worker.control.write_durable(name).await?;
        }
        worker.control.spread(worker.renew(|_| ()).await?).await;
        worker.repeat(async |worker| worker.keep_lease().await);
        worker.repeat(async |worker| worker.watch_exchanges().await);
        worker.repeat(async |worker| worker.tidy_storage().await);
        worker.repeat(async |worker| {
            worker.control.moved.notified().await;
            rebalance(&worker.control, *worker.intent.lock());
            Ok(())
        });
        let dropped = worker.clone();
        worker.site.spawn(async move {
            dropped.site.link.closed().await;
            dropped.vanish().await;
        });
        unless_joined.disarm();
        Ok(worker)
    }

    async fn open_post(&self) -> Result<()> {
        let (site, control) = (self.site.clone(), self.control.clone());
        let mut frames = site.engine.network.listen(&channel_of(site.me)).await?;
        let (outbox, (heard, mut overheard)) = (site.outbox.clone(), mpsc::channel(MAX_OVERHEARD));
        self.site.spawn(async move { outbox.run(heard).await });
        self.site.spawn(async move {
            loop {
                let message = tokio::select! {
                    Some(message) = frames.next() => message,
                    Some(message) = overheard.recv() => message,
                    else => return,
                };
                inbox::take_in(&site, &control, &message);
            }
        });
        Ok(())
    }

    fn repeat<F>(self: &Arc<Self>, chore: impl Fn(Arc<Self>) -> F + Send + 'static)
    where
        F: Future<Output = Result<()>> + Send,
    {
        let worker = self.clone();
        self.site.spawn(async move {
            loop {
                if let Err(error) = chore(worker.clone()).await {
                    tracing::warn!(target: "agentbus", %error, "a worker's upkeep has failed");
                }
            }
        });
    }

    async fn renew(&self, change: impl FnOnce(&mut Member)) -> Result<u64> {
        let mut lease = self.lease.lock().await;
        change(&mut lease);
        self.control
            .write_lease(Some(lease.clone()))
            .await
            .inspect(|_| *self.renewed.lock() = Instant::now())
    }

    /// A worker whose lease was ended joins again by this too. Its ownerships say what it still owns.
    async fn keep_lease(&self) -> Result<()> {
        sleep(self.site.settings.heartbeat()).await;
        let heartbeat = |lease: &mut Member| {
            lease.heartbeats += 1;
            // A runtime that has stopped sends no reminders.
            match self.site.node.is_running() {
                true => lease.types.insert(REMINDERS.to_owned(), false),
                false => lease.types.remove(REMINDERS),
            };
        };
        self.renew(heartbeat).await?;
        // Time for the renewal to come round, as that is what tells of others' silence.
        sleep(self.site.settings.heartbeat() / 50).await;
        self.control.tidy().await
    }

    async fn watch_exchanges(&self) -> Result<()> {
        let site = &self.site;
        sleep(site.settings.heartbeat()).await;
        let (lease_heartbeats, is_live) = (site.lease_heartbeats(), |worker| site.is_live(worker));
        self.control.directory.heartbeat();
        site.arrivals.heartbeat(lease_heartbeats, is_live);
        site.parts.heartbeat(lease_heartbeats);
        site.full_agents.heartbeat(lease_heartbeats);
        let look_for = async |(exchange, (partition, number))| {
            if site
                .engine
                .storage
                .has_mail(&partition, number)
                .await
                .is_ok_and(|is_there| !is_there)
            {
                site.calls.taken(exchange);
            }
        };
        let unheard = site.calls.heartbeat(lease_heartbeats, is_live);
        let _ =
            timeout(site.settings.heartbeat(), join_all(unheard.into_iter().map(look_for))).await;
        Ok(())
    }

    async fn tidy_storage(&self) -> Result<()> {
        sleep(self.site.settings.lease).await;
        let is_leader = self.site.members.read().all().first() == Some(&self.site.me);
        let Some(_admitted) = self.site.pause.try_admit() else { return Ok(()) };
        self.site.engine.storage.tidy(is_leader).await
    }

    /// Fails if its last renewal is so long ago that the server must be out of reach.
    pub(crate) fn check(&self) -> Result<()> {
        let silence = self.renewed.lock().elapsed();
        if silence < self.site.settings.lease / 2 {
            return Ok(());
        }
        let text = format!(
            "the cluster's server has not renewed this worker's lease for {:.1} s",
            silence.as_secs_f32()
        );
        Err(refused(ErrorKind::Transport, text))
    }

    /// Returns once [`check`](Self::check) fails.
    pub(crate) async fn until_cut_off(&self) {
        while self.check().is_ok() {
            sleep(self.site.settings.heartbeat()).await;
        }
    }

    /// Fails if any other worker is there, unless its lease runs out meanwhile.
    pub(crate) async fn check_is_alone(&self) -> Result<()> {
        let (site, control) = (&self.site, &self.control);
        let revision = self.renew(|_| ()).await?;
        let is_alone = || control.position() >= revision && site.members.read().all() == [site.me];
        let is_soon_alone = control.until(is_alone).await || control.until(is_alone).await;
        is_soon_alone
            .then_some(())
            .ok_or_else(|| refused(ErrorKind::Busy, "other workers are using the store"))
    }

    pub(crate) async fn admit(&self, name: &str, hosting: Hosting) -> Result<()> {
        let (site, control) = (&self.site, &self.control);
        let is_alone = || site.members.read().hosts(name).iter().all(|&host| host == site.me);
        // One that has just died keeps its lease for a little longer than that lasts.
        let is_soon_alone = async || control.until(is_alone).await || control.until(is_alone).await;
        let problem = match (hosting, control.directory.kind(name).map(|kind| kind.is_durable())) {
            (Hosting::Private, _) | (Hosting::Durable, Some(true)) => return Ok(()),
            (_, Some(true)) => "is durable in this namespace, so it must be registered so",
            (Hosting::Durable, Some(false)) if !is_alone() => {
                "is not durable on the workers that host it"
            }
            (Hosting::ReadyMade, _) if !is_soon_alone().await => "has instances on another worker",
            _ => return Ok(()),
        };
        Err(refused(ErrorKind::InvalidOption, format!("the type `{name}` {problem}")))
    }

    /// Returns once the type's partitions have owners, and the workers know them. Says whether this
    /// worker is new to it.
    pub(crate) async fn host(&self, name: &str, is_durable: bool) -> Result<bool> {
        if self.lease.lock().await.types.contains_key(name) {
            return Ok(false);
        }
        let (control, directory) = (&self.control, &self.control.directory);
        let revision =
            self.renew(|lease| _ = lease.types.insert(name.to_owned(), is_durable)).await?;
        let is_leaving = || *self.intent.lock() != Intent::Stay;
        control
            .until(|| is_leaving() || directory.kind(name).is_some_and(|kind| kind.is_settled()))
            .await;
        control.spread(revision.max(control.position())).await;
        Ok(true)
    }

    fn intend(&self, new: Intent) {
        let mut intent = self.intent.lock();
        *intent = new;
        rebalance(&self.control, new);
    }

    pub(crate) fn leave(self: &Arc<Self>) {
        self.intend(Intent::Leave);
        let worker = self.clone();
        self.site.spawn(async move { _ = worker.renew(|lease| lease.is_leaving = true).await });
    }

    pub(crate) async fn close(&self) -> Result<()> {
        let (site, control) = (&self.site, &self.control);
        let _stop = site.stop.clone().drop_guard();
        site.closed.cancel();
        self.intend(Intent::Close);
        let goodbye = async {
            self.renew(|lease| lease.is_leaving = true).await?;
            control.until(|| control.directory.shards().is_empty()).await;
            // After the first round nothing more is sent here, and after the second all that had been
            // is back with its senders.
            let revision = self.renew(|_| ()).await?;
            control.spread(revision).await;
            control.spread(revision).await;
            site.outbox.flush().await;
            self.end_lease().await
        };
        timeout(2 * site.settings.lease, goodbye).await.unwrap_or_else(|_| {
            Err(in_doubt(ErrorKind::Transport, "the server did not hear this worker leave"))
        })
    }

    /// For a runtime that was dropped: the others need not wait for its lease to run out.
    async fn vanish(&self) {
        *self.intent.lock() = Intent::Close;
        self.control.directory.shards().iter().for_each(|shard| drop(shard.grant.end()));
        let _ = timeout(self.site.settings.lease, self.end_lease()).await;
        self.site.stop.cancel();
    }

    async fn end_lease(&self) -> Result<()> {
        let _no_renewal = self.lease.lock().await;
        let written = self.control.write_lease(None).await;
        self.site.stop.cancel();
        written.map(drop)
    }
}
