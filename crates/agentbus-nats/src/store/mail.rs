//! Gives the runtime the mail of a partition, and removes from the stream what it has finished.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use agentbus::transport::{Report, Stored};
use agentbus::{AgentId, Error, ErrorKind, Result};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::dead;
use super::record::Handled;
use super::shard::{AT_ONCE, Shard};
use super::stage::Stage;
use crate::error::{in_doubt, unreadable};
use crate::names::Stream;
use crate::post::SPARE;
use crate::server::{Entry, Tail};
use crate::wire::{self, Envelope};

impl Shard {
    fn mail_subject(&self) -> String {
        self.site.jet.subject(Stream::Mail, &self.id)
    }

    pub(crate) async fn follow_mail(self: &Arc<Self>) -> Result<()> {
        let (jet, subject) = (&self.site.jet, self.mail_subject());
        self.inherited.store(jet.end(Stream::Mail, &subject).await?, Relaxed);
        let mut tail = Tail::new(jet, Stream::Mail, subject);
        loop {
            self.until(|| !self.inboxes.lock().is_full()).await;
            let entry = tail.next().await;
            match self.open(&entry) {
                Ok((agent, envelope)) => {
                    self.inboxes.lock().add(&agent, entry.sequence, envelope, entry.body.len());
                    self.start_pump(&agent);
                }
                Err(reason) => {
                    self.bury(&entry, reason).await?;
                    self.inboxes.lock().skip(entry.sequence);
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
    pub(crate) async fn mail_finished(&self) {
        self.until(|| !self.inboxes.lock().has_given()).await;
    }

    /// Whether the runtime has been given all the mail that there is, or all that it can take.
    pub(crate) async fn is_caught_up(&self) -> Result<bool> {
        let end = self.site.jet.end(Stream::Mail, &self.mail_subject()).await?;
        let inboxes = self.inboxes.lock();
        Ok(end <= inboxes.position && inboxes.is_quiet())
    }

    fn open(&self, entry: &Entry) -> Result<(AgentId, Envelope)> {
        let envelope: Envelope = wire::decode(&entry.body, "stored mail")?;
        let agent = envelope.recipient()?;
        match self.site.partition_of(agent.agent_type(), agent.key()) == self.id {
            true => Ok((agent, envelope)),
            false => Err(unreadable("stored mail", "it is for another partition")),
        }
    }

    async fn bury(&self, Entry { sequence, body, .. }: &Entry, reason: Error) -> Result<()> {
        // No worker sends more than this.
        let kept = &body[..body.len().min(self.site.jet.most_bytes().saturating_sub(SPARE))];
        dead::write(&self.site, Some(*sequence), dead::unreadable(*sequence, kept, &reason)?)
            .await?;
        self.site.link.reject(reason);
        Ok(())
    }

    pub(crate) fn finish(self: &Arc<Self>, agent: &AgentId, sequence: u64) {
        self.inboxes.lock().finish(agent, sequence);
        self.room.notify_waiters();
        self.start_pump(agent);
    }

    fn start_pump(self: &Arc<Self>, agent: &AgentId) {
        if !self.inboxes.lock().needs_pump(agent) {
            return;
        }
        let (shard, agent) = (self.clone(), agent.clone());
        self.site.spawn(async move {
            match shard.pump(&agent).await {
                Err(error)
                    if shard.stage.get() == Stage::Open && error.kind() != ErrorKind::Closed =>
                {
                    tracing::warn!(target: "agentbus", %agent, %error, "cannot take up mail");
                    shard.stage.advance(Stage::Ended);
                }
                _ => {}
            }
        });
    }

    async fn pump(self: &Arc<Self>, agent: &AgentId) -> Result<()> {
        let handled = match self.handled(agent).await {
            // The runtime meets this fault too, reports it, and sets the mail aside.
            Err(damaged) if damaged.kind() == ErrorKind::State => Handled::default(),
            handled => handled?,
        };
        while self.stage.get() == Stage::Open {
            let Some((sequence, envelope)) = self.inboxes.lock().next(agent) else { break };
            let envelope = match envelope {
                Some(envelope) => Some(envelope),
                None => self.read_again(agent, sequence).await?,
            };
            // An earlier owner may have been cut off between burying it and its commit.
            let is_done = handled.has(sequence)
                || (self.is_inherited(sequence) && dead::has(&self.site, sequence).await?);
            match envelope {
                Some(envelope) if !is_done => self.give(sequence, envelope, &handled)?,
                repeat => {
                    repeat.inspect(|repeat| self.report_repeat(repeat));
                    self.finish(agent, sequence);
                }
            }
        }
        Ok(())
    }

    fn is_inherited(&self, sequence: u64) -> bool {
        sequence <= self.inherited.load(Relaxed)
    }

    async fn read_again(&self, agent: &AgentId, sequence: u64) -> Result<Option<Envelope>> {
        let Some(entry) = self.site.jet.get(Stream::Mail, sequence).await? else { return Ok(None) };
        self.inboxes.lock().weigh(agent, sequence, entry.body.len());
        Ok(Some(self.open(&entry)?.1))
    }

    fn give(self: &Arc<Self>, sequence: u64, envelope: Envelope, handled: &Handled) -> Result<()> {
        let earlier_tries = self.is_inherited(sequence).then(|| handled.tries_of(sequence));
        let mut stored = Stored::new(sequence, self.tenure.clone());
        stored.earlier_tries = earlier_tries;
        let (span, Envelope { origin, packet, .. }) = (envelope.span(), envelope);
        let exchange = packet.exchange();
        let arrival = span.in_scope(|| self.site.link.receive_stored(packet, stored))?;
        // Given up now, a dead sender's scope does not end under the handler and make it run twice.
        let is_orphan = earlier_tries.is_some() && !self.site.is_live(origin);
        if let Some(exchange) = exchange.filter(|_| !is_orphan) {
            // The next owner answers for what is left unfinished.
            let shard = self.clone();
            let has_moved = move || {
                (shard.stage.get() >= Stage::Leaving || shard.site.link.is_closing())
                    && shard.inboxes.lock().is_unfinished(sequence)
            };
            let wanted =
                move |report: &Report| !(matches!(report.reply(), Some(Err(_))) && has_moved());
            self.site.arrivals.follow((origin, exchange), arrival, wanted);
        }
        Ok(())
    }

    /// If its sender is still waiting, the reply was lost with the owner that handled it.
    fn report_repeat(&self, repeat: &Envelope) {
        if let Some(exchange) = repeat.packet.exchange() {
            let lost = in_doubt(ErrorKind::WorkerLost, "the worker that handled it has been lost");
            self.site.arrivals.report((repeat.origin, exchange), Report::lost(&lost));
        }
    }

    /// Removes finished mail. What lies behind unfinished mail has to go one by one, so only that up
    /// to `limit` does. Gives the limit for the next time.
    pub(crate) async fn trim_mail(&self, limit: u64) -> Result<u64> {
        let (position, (last, others)) = {
            let inboxes = self.inboxes.lock();
            (inboxes.position, inboxes.removable(limit))
        };
        let jet = &self.site.jet;
        jet.trim(Stream::Mail, &self.mail_subject(), last).await?;
        let deletions = stream::iter(others.clone()).map(Ok);
        deletions.try_for_each_concurrent(AT_ONCE, |it| jet.delete(Stream::Mail, it)).await?;
        self.inboxes.lock().removed(last, &others);
        Ok(position)
    }
}
