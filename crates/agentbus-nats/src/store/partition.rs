//! One partition's agents and mail, for one epoch.

use std::sync::Arc;
use std::time::Duration;

use agentbus::store::State;
use agentbus::transport::Link;
use agentbus::{AgentId, Error, Result, async_trait};
use agentbus_cluster::engine::{Feed, Grant, Mail, Outputs, PartitionStore, Writes};
use agentbus_cluster::error::moved;
use tokio::time::timeout;

use super::mail::MailLog;
use super::notes::StoredNote;
use super::output::{Output, Postman, SPARE};
use super::records::{Records, not_written};
use super::{dead, reminders};
use crate::names::Stream;
use crate::server::{Jet, gone_back};

pub(super) struct Partition {
    jet: Jet,
    link: Link,
    lease: Duration,
    postman: Arc<Postman>,
    grant: Arc<Grant>,
    records: Records,
    mail: Arc<MailLog>,
}

impl Partition {
    pub(super) fn new(
        jet: &Jet,
        link: &Link,
        lease: Duration,
        postman: &Arc<Postman>,
        grant: Arc<Grant>,
    ) -> Self {
        let (records, mail) =
            (Records::new(jet, &grant), Arc::new(MailLog::new(jet, grant.partition())));
        let (jet, link, postman) = (jet.clone(), link.clone(), postman.clone());
        Self { jet, link, lease, postman, grant, records, mail }
    }

    /// If the commit is left in doubt, the grant ends.
    pub(super) async fn commit(&self, agent: &AgentId, writes: Writes) -> Result<Vec<u64>> {
        let (jet, Writes { state, tries, finished, notes, outputs, .. }) = (&self.jet, writes);
        let Outputs { mail, reminders: changes, dead_mail, .. } = outputs;
        let input = finished.map(|it| self.mail.stamp(it.number).ok_or_else(moved)).transpose()?;
        let mut outputs = Vec::new();
        for mail in mail {
            outputs.push(self.postman.keyed(jet, mail)?);
        }
        for note in notes {
            jet.check_size("the reply or the effect's result", &note.body, SPARE)?;
            outputs.push(Output::Note(StoredNote::new(note, self.grant.epoch())));
        }
        let mut claim = self.records.claim(agent).await?;
        if !changes.is_empty() {
            let reserved =
                Box::pin(reminders::prepare(jet, changes, input.map(|it| it.sequence))).await;
            outputs.extend(reserved.map_err(not_written)?.into_iter().map(Output::Reminder));
        }
        state.into_iter().for_each(|state| claim.new.state = state);
        tries.inspect(|&tries| claim.new.progress.handled.tries = tries);
        input
            .zip(finished)
            .inspect(|&(stamp, it)| claim.new.progress.finish(stamp, it.first_unfinished));
        // A dead letter must be safe before its mail goes.
        if !dead_mail.is_empty() {
            self.grant.confirm().await?;
            Box::pin(dead::write_all(jet, input, dead_mail)).await?;
        }
        self.records.commit(claim, input.map(|it| it.sequence), outputs).await
    }
}

#[async_trait]
impl PartitionStore for Partition {
    fn mail(self: Arc<Self>) -> Box<dyn Feed<Mail>> {
        self.mail.feed(&self.link)
    }

    async fn read_mail(&self, number: u64) -> Result<Option<Mail>> {
        self.mail.read(number).await
    }

    async fn last_mail(&self) -> Result<u64> {
        self.mail.last().await
    }

    async fn tries(&self, agent: &AgentId, number: u64) -> Result<Option<u32>> {
        let stamp = self.mail.stamp(number).ok_or_else(moved)?;
        let (is_ahead, mut tries) =
            self.records.progress(agent, |it| (it.is_ahead_of(stamp), it.tries(stamp))).await?;
        if is_ahead {
            let mut claim = self.records.claim(agent).await?;
            claim.new.progress.go_back_to(stamp);
            tries = claim.new.progress.tries(stamp);
            self.records.keep(claim);
            let loss = gone_back(&self.jet.name(Stream::Mail));
            tracing::error!(target: "agentbus", %agent, %loss, "mail may have been lost");
            self.link.reject(loss);
        }
        // An earlier owner may have been cut off between burying it and its commit.
        let is_buried = tries.is_some()
            && self.mail.is_inherited(number)
            && dead::has(&self.jet, stamp).await?;
        Ok(tries.filter(|_| !is_buried))
    }

    async fn state(&self, agent: &AgentId) -> Result<Option<State>> {
        Ok(self.records.claim(agent).await?.new.state)
    }

    async fn set_aside(&self, Mail { number, body }: &Mail, reason: &Error) -> Result<()> {
        // No worker sends more than this.
        let kept = &body[..body.len().min(self.jet.max_bytes().saturating_sub(SPARE))];
        dead::write_all(
            &self.jet,
            self.mail.stamp(*number),
            vec![dead::unreadable(*number, kept, reason)?],
        )
        .await
    }

    fn forget_mail(&self, number: u64) {
        self.mail.finish(number);
    }

    async fn tidy(
        &self,
        is_last: bool,
        has_mail: &(dyn for<'a> Fn(&'a AgentId) -> bool + Sync),
    ) -> Result<()> {
        self.mail.trim(is_last).await?;
        if !is_last {
            return self.records.sweep(2 * self.lease, self.mail.first_finished(), has_mail).await;
        }
        // The next owner waits for this.
        let _ = timeout(
            self.lease / 20,
            self.records.sweep(Duration::ZERO, self.mail.first_finished(), has_mail),
        )
        .await;
        Ok(())
    }
}
