//! Gives the runtime the mail of a partition.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use agentbus::transport::Report;
use agentbus::transport::cluster::Term;
use agentbus::{AgentId, ErrorKind, Result};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::inboxes::Inboxes;
use super::retained::Retained;
use crate::engine::{Finished, Grant, Mail, PartitionPhase, PartitionStore};
use crate::error::{in_doubt, unreadable};
use crate::names::short_hash;
use crate::post::Frame;
use crate::site::Site;
use crate::wire::{self, Envelope};

/// The longest wait between two looks at whether an agent has been given its mail.
const MAX_WAIT: Duration = Duration::from_millis(100);

pub(crate) struct Mailroom {
    site: Arc<Site>,
    grant: Arc<Grant>,
    store: Arc<dyn PartitionStore>,
    term: Term,
    retained: Arc<Retained>,
    inboxes: Mutex<Inboxes>,
    /// Rung when mail is finished.
    room: Notify,
    /// The last mail that an earlier owner may have had, once the feed has come so far.
    last_inherited: OnceLock<u64>,
    /// The hashes of the keys of agents that an earlier owner still had at first.
    were_retained: OnceLock<HashSet<u64>>,
}

impl Mailroom {
    pub(super) fn new(
        site: &Arc<Site>,
        grant: &Arc<Grant>,
        store: &Arc<dyn PartitionStore>,
        term: &Term,
        retained: &Arc<Retained>,
    ) -> Self {
        let (inboxes, room, last_inherited, were_retained) = Default::default();
        let (site, grant, store, term, retained) =
            (site.clone(), grant.clone(), store.clone(), term.clone(), retained.clone());
        Self { site, grant, store, term, retained, inboxes, room, last_inherited, were_retained }
    }

    pub(crate) async fn follow(self: &Arc<Self>) -> Result<()> {
        let _ = self.were_retained.set(self.retained.keys());
        let (mut feed, mut capacity) = (self.store.clone().mail(), None);
        loop {
            self.until(|| !self.inboxes.lock().is_full()).await;
            let Some(mail) = feed.next().await? else {
                let _ = self.last_inherited.set(self.inboxes.lock().position);
                continue;
            };
            match self.open(&mail) {
                Ok((agent, envelope)) => {
                    let capacity = *capacity.get_or_insert_with(|| {
                        self.site.node.capacity(&agent).unwrap_or(usize::MAX)
                    });
                    let mut inboxes = self.inboxes.lock();
                    if inboxes.add(&agent, mail.number, envelope, mail.body.len(), capacity) {
                        self.say_full(&agent, true);
                    }
                    drop(inboxes);
                    self.start_pump(&agent);
                }
                Err(reason) => {
                    let _admitted = self.site.pause.admit().await;
                    self.store.set_aside(&mail, &reason).await?;
                    self.store.forget_mail(mail.number);
                    self.inboxes.lock().position = mail.number;
                    self.site.link.reject(reason);
                }
            }
        }
    }

    async fn until(&self, holds: impl Fn() -> bool) {
        loop {
            let finished = self.room.notified();
            if holds() {
                return;
            }
            finished.await;
        }
    }

    /// Waits until the runtime has finished all that it was given.
    pub(crate) async fn finished(&self) {
        self.until(|| !self.inboxes.lock().has_given()).await;
    }

    /// Whether the runtime has been given all the mail that there is, or all that it can take.
    pub(crate) async fn is_caught_up(&self) -> Result<bool> {
        let end = self.store.last_mail().await?;
        let inboxes = self.inboxes.lock();
        Ok(end <= inboxes.position && inboxes.is_quiet())
    }

    /// Waits until no earlier owner has the agent.
    pub(crate) async fn released(&self, agent: &AgentId) {
        self.retained.released(agent, self.grant.epoch()).await;
    }

    /// Waits until a running runtime has been given the agent's mail so far. Returns false if the agent moves first.
    pub(crate) async fn catch_up(&self, agent: &AgentId) -> Result<bool> {
        let (mut end, mut wait) = (u64::MAX, Duration::from_millis(1));
        while self.grant.stage.get() == PartitionPhase::Open {
            // An earlier owner may remove it before it is fed.
            end = end.min(self.store.last_mail().await?);
            if self.inboxes.lock().has_been_given(agent, end) || !self.site.node.is_running() {
                self.released(agent).await;
                return Ok(self.grant.stage.get() == PartitionPhase::Open);
            }
            sleep(wait).await;
            wait = (2 * wait).min(MAX_WAIT);
        }
        Ok(false)
    }

    fn open(&self, mail: &Mail) -> Result<(AgentId, Envelope)> {
        let envelope: Envelope = wire::decode(&mail.body, "stored mail")?;
        let agent = envelope.recipient()?;
        match self.site.partition_of(agent.agent_type(), agent.key()) == self.grant.id {
            true => Ok((agent, envelope)),
            false => Err(unreadable("stored mail", "it is for another partition")),
        }
    }

    /// What a commit must know of mail that it finishes.
    pub(crate) fn finishing(&self, agent: &AgentId, number: u64) -> Finished {
        Finished { number, first_unfinished: self.inboxes.lock().first_unfinished(agent, number) }
    }

    pub(crate) fn finish(self: &Arc<Self>, agent: &AgentId, number: u64) {
        self.store.forget_mail(number);
        let mut inboxes = self.inboxes.lock();
        if inboxes.finish(agent, number) {
            self.say_full(agent, false);
        }
        drop(inboxes);
        self.room.notify_waiters();
        self.start_pump(agent);
    }

    /// The inboxes are locked meanwhile, which keeps what is said in order.
    fn say_full(&self, agent: &AgentId, is_full: bool) {
        let (frame, workers) =
            (Frame::Full(agent.clone(), is_full), self.site.members.read().all());
        workers.into_iter().for_each(|worker| self.site.outbox.send(worker, &frame));
    }

    pub(crate) async fn tidy(&self, is_last: bool) -> Result<()> {
        self.inboxes.lock().full().for_each(|agent| self.say_full(agent, !is_last));
        let Some(_admitted) = self.site.pause.try_admit() else { return Ok(()) };
        self.store.tidy(is_last, &|agent| self.inboxes.lock().has(agent)).await
    }

    /// For the start of a pause: has the storage drop all finished mail, which may take it two heartbeats.
    pub(crate) async fn trim(&self) -> Result<()> {
        for _ in 0..2 {
            self.store.tidy(false, &|agent| self.inboxes.lock().has(agent)).await?;
        }
        Ok(())
    }

    /// How much of the agent's mail the runtime has yet to be given.
    pub(crate) fn backlog(&self, agent: &AgentId) -> usize {
        self.inboxes.lock().backlog(agent)
    }

    fn start_pump(self: &Arc<Self>, agent: &AgentId) {
        if !self.inboxes.lock().needs_pump(agent) {
            return;
        }
        let (room, agent) = (self.clone(), agent.clone());
        let mut pump = Box::pin(async move {
            match room.pump(&agent).await {
                Err(error)
                    if room.grant.stage.get() == PartitionPhase::Open
                        && error.kind() != ErrorKind::Closed =>
                {
                    tracing::warn!(target: "agentbus", %agent, %error, "cannot take up mail");
                    room.grant.end();
                }
                _ => {}
            }
        });
        // It seldom has to wait.
        if pump.as_mut().now_or_never().is_none() {
            self.site.spawn(pump);
        }
    }

    async fn pump(self: &Arc<Self>, agent: &AgentId) -> Result<()> {
        self.released(agent).await;
        while self.grant.stage.get() == PartitionPhase::Open {
            let Some((number, envelope)) = self.inboxes.lock().next(agent) else { break };
            let envelope = match envelope {
                Some(envelope) => Some(envelope),
                None => self.read_again(agent, number).await?,
            };
            // A first read may write the epoch.
            let read = async {
                let _admitted = self.site.pause.admit().await;
                self.store.tries(agent, number).await
            };
            let tries = match read.await {
                // The runtime meets this fault too, reports it, and sets the mail aside.
                Err(damaged) if damaged.kind() == ErrorKind::State => Some(0),
                tries => tries?,
            };
            match (envelope, tries) {
                (Some(envelope), Some(tries)) => self.give(number, envelope, tries)?,
                (repeat, _) => {
                    repeat.inspect(|repeat| self.report_repeat(agent, repeat));
                    self.finish(agent, number);
                }
            }
        }
        Ok(())
    }

    async fn read_again(&self, agent: &AgentId, number: u64) -> Result<Option<Envelope>> {
        let Some(mail) = self.store.read_mail(number).await? else { return Ok(None) };
        self.inboxes.lock().weigh(agent, number, mail.body.len());
        Ok(Some(self.open(&mail)?.1))
    }

    fn give(self: &Arc<Self>, number: u64, envelope: Envelope, tries: u32) -> Result<()> {
        let is_inherited = self.last_inherited.get().is_none_or(|&last| number <= last);
        let mut stored = self.term.stored(number);
        stored.earlier_tries = is_inherited.then_some(tries);
        let (span, Envelope { origin, packet, .. }) = (envelope.span(), envelope);
        let exchange = packet.exchange();
        let arrival = span.in_scope(|| self.site.node.receive_stored(packet, stored))?;
        // Given up now, a dead sender's scope does not end under the handler and make it run twice.
        let is_orphan = is_inherited && !self.site.is_live(origin);
        if let Some(exchange) = exchange.filter(|_| !is_orphan) {
            // The next owner answers for what is left unfinished.
            let room = self.clone();
            let has_moved = move || {
                (room.grant.stage.get() >= PartitionPhase::Leaving || room.site.link.is_closing())
                    && room.inboxes.lock().is_unfinished(number)
            };
            let wanted =
                move |report: &Report| !(matches!(report.reply(), Some(Err(_))) && has_moved());
            self.site.arrivals.follow((origin, exchange), arrival, wanted);
        }
        Ok(())
    }

    /// If its sender is still waiting, the reply was lost with the owner that handled it. One that has kept the
    /// agent for a while reports for itself.
    fn report_repeat(&self, agent: &AgentId, repeat: &Envelope) {
        let was_retained =
            self.were_retained.get().is_some_and(|it| it.contains(&short_hash(agent.key())));
        if let Some(exchange) = repeat.packet.exchange().filter(|_| !was_retained) {
            let lost = in_doubt(ErrorKind::WorkerLost, "the worker that handled it has been lost");
            self.site.arrivals.report((repeat.origin, exchange), Report::lost(&lost));
        }
    }
}
