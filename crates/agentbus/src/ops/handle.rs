//! The operator's handle.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWrite;

use super::agents::{self, AgentDetails, AgentSummary};
use super::archive::ArchiveSummary;
use super::backup;
use super::dead_letters::{self, DeadLetterFilter, Repaired};
use super::erase::{self, Erased};
use super::health::{self, Health};
use super::local::{Ask, Local};
use super::metrics::{self, TypeMetrics};
use super::overview::{self, Overview};
use super::requests::{self, RequestSummary};
use super::views::{DeadLetterView, JournalView, MailView, Page, ReminderView};
use crate::durable::call_store;
use crate::durable::dead_mail::Removal;
use crate::error::{Error, ErrorKind, Result};
use crate::id::{AgentId, IntoAgentId, MessageId};
use crate::remote::Connection;
use crate::request_log::RequestStep;
use crate::runtime::Core;
use crate::store::{Change, Cursor};

/// The most that a page has.
const MAX_PAGE_LEN: usize = 1000;

/// What an operator can do with a runtime, or with its whole cluster. It does not keep the runtime alive.
///
/// Nothing here builds an agent or waits for a handler, unless it says so. A page has at most 1,000 items: begin
/// with `&Cursor::default()`, and go on with its [`next`](Page::next). Dropping the future of a look changes nothing.
#[derive(Clone)]
pub struct Operations(pub(crate) Arc<Core>);

fn page_size(limit: usize) -> usize {
    limit.clamp(1, MAX_PAGE_LEN)
}

/// Seeing.
impl Operations {
    fn local(&self) -> Local {
        Local { router: self.0.router.clone(), durability: self.0.durability.clone() }
    }

    async fn open(&self) -> Result<Local> {
        self.0.lifecycle().check_open()?;
        self.0.open().await.map(|()| self.local())
    }

    /// The agents that have an instance or saved state, or are about to. A `prefix` is empty, or a type, a `/` and
    /// the beginning of a key. They are in the order of their ids, but on NATS in that of their first commits.
    ///
    /// A page's cost does not grow with the number of agents. The first call sorts the ids of those in memory.
    pub async fn agents(
        &self,
        prefix: &str,
        after: &Cursor,
        limit: usize,
    ) -> Result<Page<AgentSummary>> {
        if !prefix.is_empty() {
            prefix.parse::<AgentId>()?;
        }
        agents::list(&self.open().await?, prefix.to_owned(), after, page_size(limit)).await
    }

    /// An agent's state and what it is doing, unless it does not exist.
    pub async fn agent(&self, id: impl IntoAgentId) -> Result<Option<AgentDetails>> {
        let id = id.into_agent_id()?;
        agents::details(&self.open().await?, id).await
    }

    /// The messages that wait for an agent, the oldest first. A durable agent's begin with the one that it is handling.
    pub async fn mail(
        &self,
        id: impl IntoAgentId,
        after: &Cursor,
        limit: usize,
    ) -> Result<Page<MailView>> {
        let id = id.into_agent_id()?;
        agents::mail(&self.open().await?, id, after, page_size(limit)).await
    }

    /// A durable agent's stored replies, effects and requests, in no particular order.
    pub async fn journal(
        &self,
        id: impl IntoAgentId,
        after: &Cursor,
        limit: usize,
    ) -> Result<Page<JournalView>> {
        let (id, limit) = (id.into_agent_id()?, page_size(limit));
        let Local { router, durability: Some(durability) } = self.open().await? else {
            return Ok(Page::default());
        };
        let notes =
            call_store("read", durability.maintenance()?.list_notes(&id, after, limit)).await?;
        Ok(Page::of(notes, limit, |note| JournalView::of(&router, note)))
    }

    /// All reminders, or those that were set by or for an agent. The earliest come first, but on NATS those that
    /// were set first.
    pub async fn reminders(
        &self,
        agent: Option<&AgentId>,
        after: &Cursor,
        limit: usize,
    ) -> Result<Page<ReminderView>> {
        let Local { router, durability: Some(durability) } = self.open().await? else {
            return Ok(Page::default());
        };
        let limit = page_size(limit);
        let reminders =
            call_store("read", durability.maintenance()?.list_reminders(agent, after, limit))
                .await?;
        Ok(Page::of(reminders, limit, |it| Some(ReminderView::of(&router, it))))
    }

    /// The stored dead letters that the filter picks, the oldest first.
    pub async fn dead_letters(
        &self,
        filter: &DeadLetterFilter,
        after: &Cursor,
        limit: usize,
    ) -> Result<Page<DeadLetterView>> {
        let Local { router, durability: Some(durability) } = self.open().await? else {
            return Ok(Page::default());
        };
        dead_letters::list(&router, &durability, filter, after, page_size(limit)).await
    }

    /// Each worker's metrics, the busiest agents and the owners of the partitions. It takes time in proportion to the
    /// number of live agents.
    pub async fn overview(&self) -> Result<Overview> {
        let local = self.open().await?;
        let cluster = self.0.connection.as_ref().and_then(Connection::cluster);
        overview::collect(&local, cluster.map(|it| it.partitions()).unwrap_or_default()).await
    }

    /// Whether this runtime is running, is connected, and has a store that answers. It takes at most 2 seconds.
    pub async fn health(&self) -> Health {
        health::check(&self.0).await
    }

    /// From now on, this runtime counts and times its messages, and keeps the steps of the latest requests.
    pub fn enable_metrics(&self) {
        metrics::enable(&self.0.router);
    }

    /// This runtime's metrics, by type. It takes time in proportion to the number of live agents.
    pub async fn metrics(&self) -> Vec<TypeMetrics> {
        metrics::collect(&self.0.router, self.0.durability.as_deref()).await.0
    }

    /// The latest requests from outside, or those in which an agent had a part. The newest come first.
    ///
    /// With metrics on, each worker records up to 100 a second, with up to 256 steps and no contents. It keeps the
    /// last 1,000, and 200 more that have failed or are still under way.
    pub async fn requests(
        &self,
        agent: Option<&AgentId>,
        only_failed: bool,
        limit: usize,
    ) -> Result<Vec<RequestSummary>> {
        requests::latest(&self.open().await?, agent.cloned(), only_failed, page_size(limit)).await
    }

    /// What the message with this recipient and id has caused on all workers, in the order of time, as far as that
    /// has been [recorded](Self::requests).
    pub async fn request(
        &self,
        recipient: impl IntoAgentId,
        id: MessageId,
    ) -> Result<Vec<RequestStep>> {
        let recipient = recipient.into_agent_id()?;
        requests::steps(&self.open().await?, recipient, id).await
    }

    /// Writes all that the store has to an archive, as of one instant after this call, while agents go on.
    /// [`RuntimeBuilder::restore`](crate::RuntimeBuilder::restore) reads that into any store.
    ///
    /// Persistent agents are asked to save their state first. On NATS, commits wait while the streams are copied to a
    /// temporary file. If this fails or is dropped, what it has written is an archive that a restore refuses.
    pub async fn backup(&self, archive: impl AsyncWrite + Unpin + Send) -> Result<ArchiveSummary> {
        backup::backup(&self.open().await?, archive).await
    }
}

/// Changing.
impl Operations {
    /// [Requeues](crate::Runtime::requeue_dead_letter) the dead letters that the filter picks now, the oldest first.
    /// If the future is dropped, some may have been.
    pub async fn requeue(&self, filter: &DeadLetterFilter) -> Result<Repaired> {
        dead_letters::remove(self.open().await?.durability()?, filter, Removal::Requeue).await
    }

    /// As [`requeue`](Self::requeue), but removes them.
    pub async fn discard(&self, filter: &DeadLetterFilter) -> Result<Repaired> {
        dead_letters::remove(self.open().await?.durability()?, filter, Removal::Discard).await
    }

    /// Drops the agent's handler at the `await` that it is at, if it has been [busy](crate::BusyAgent::busy_for) for
    /// `at_least` so long. Give the time that you have seen, and a later handler is spared. Returns whether there
    /// was one.
    ///
    /// Its message fails with [`Cancelled`](ErrorKind::Cancelled), as if the handler had returned that. A durable
    /// one is rolled back, is not retried, and is kept as a dead letter. Overlapping handlers all go. One that blocks
    /// its thread goes at its next `await`.
    pub async fn cancel_handler(&self, id: impl IntoAgentId, at_least: Duration) -> Result<bool> {
        let ask = Ask::Cancel(id.into_agent_id()?, at_least);
        let (found, silent): (Vec<_>, Vec<_>) = self
            .open()
            .await?
            .ask_each::<bool>(ask)
            .await?
            .into_iter()
            .map(|it| it.1)
            .partition(Result::is_ok);
        let is_found = found.into_iter().flatten().any(|it| it);
        silent.into_iter().find(|_| !is_found).unwrap_or(Ok(is_found))
    }

    /// Removes the reminder with this [id](ReminderView::id). It is no error if that has gone.
    pub async fn cancel_reminder(&self, id: &str) -> Result<()> {
        let id = uuid::Uuid::try_parse(id)
            .map_err(|it| Error::caused(ErrorKind::InvalidId, "it is no reminder's id", it))?;
        let local = self.open().await?;
        let durability = local.durability()?;
        durability.commit(durability.batch(None).with(Change::RemoveReminder(id.to_string()))).await
    }

    /// Removes each agent's instance, state, mail, journal and spawned work, and the timers, reminders and dead
    /// letters that are for it or from it. Its handler is cancelled, its close hook does not run, and those who wait for
    /// it get an error. Other agents' journals lose its finished messages, but what they have kept of those,
    /// or have yet to finish, is theirs. A new message makes it anew.
    ///
    /// A SQLite file is then rewritten, while commits wait, so erase many agents in one call. If this fails or is
    /// dropped, call it again.
    pub async fn erase(&self, agents: impl IntoIterator<Item: IntoAgentId>) -> Result<Erased> {
        let agents =
            agents.into_iter().map(IntoAgentId::into_agent_id).collect::<Result<Vec<_>>>()?;
        let (local, mut all) = (self.open().await?, Erased::default());
        for agent in &agents {
            let had_anything = erase::has_anything(&local, agent).await?;
            let cell = self
                .0
                .has_type(agent.agent_type())
                .then(|| local.router.cell(agent.clone()))
                .transpose()?;
            let Erased { mail, reminders, dead_letters, .. } = match (cell, &self.0.connection) {
                (Some(cell), Some(connection)) if cell.kind.inbox.is_some() => {
                    connection.erase(&cell).await?
                }
                (Some(cell), _) => erase::here(&local, &cell).await?,
                (None, _) => erase::erase(&local, agent, None).await?,
            };
            match had_anything || mail + reminders + dead_letters > 0 {
                true => all.agents += 1,
                false => all.not_found.push(agent.clone()),
            }
            all.mail += mail;
            all.reminders += reminders;
            all.dead_letters += dead_letters;
        }
        if let Some(durability) = &local.durability {
            let store = durability.maintenance()?;
            call_store("write to", store.erase_notes_from(&agents.into_iter().collect())).await?;
            call_store("write to", store.scrub()).await?;
        }
        Ok(all)
    }
}

impl std::fmt::Debug for Operations {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Operations").finish_non_exhaustive()
    }
}
