//! The store as the router and the agents see it.

use std::sync::Arc;

use async_trait::async_trait;
use uuid::Uuid;

use super::batch::Batch;
use super::blobs::{self, Reader};
use super::durability::Durability;
use super::overflow::has_room;
use super::{deferred, query, reminders};
use crate::agent::StateStore;
use crate::backpressure::{Limit, mailbox_overloaded};
use crate::cell::{Cell, Inbox, Route};
use crate::commit::{CommitFuture, CommitSender};
use crate::envelope::{Envelope, Header};
use crate::error::Result;
use crate::id::{AgentId, TimerId, derive};
use crate::router::{MailStore, Outgoing, Timing};
use crate::store::{Change, State};
use crate::wire::Provenance;

/// The inbox of a durable type.
pub(crate) struct StoreInbox(pub(crate) Arc<Durability>);

/// What a handler sends ahead of its commit must not overtake its journal, and so is its agent's work.
fn batch_for(durability: &Durability, header: &Header) -> Batch {
    let is_ahead = Provenance::of(header).is_some_and(|it| it.holder.is_some() && !it.has_arrived);
    durability.batch(header.sender.as_ref().filter(|_| is_ahead))
}

impl Inbox for StoreInbox {
    fn route(&self, _: &AgentId) -> Route {
        Route::Store
    }

    fn backlog(&self, agent: &AgentId) -> usize {
        self.0.overflows.backlog(agent)
    }

    fn put(
        &self,
        cell: &Arc<Cell>,
        envelope: &mut Envelope,
        limit: Limit,
        commit: &mut Option<CommitSender>,
    ) -> Result<()> {
        if let Some(agent_type) = query::queried(cell, envelope) {
            return query::begin(agent_type, cell, envelope);
        }
        if !self.0.is_shared() && !has_room(cell, limit) {
            return Err(mailbox_overloaded(&cell.id));
        }
        let mut batch = batch_for(&self.0, &envelope.header);
        batch.add_mail(cell, envelope)?;
        self.0.queue(batch, commit.take()).run();
        Ok(())
    }
}

impl MailStore for Durability {
    fn put_copies(
        &self,
        subscribers: &[Arc<Cell>],
        envelope: &Envelope,
        commit: &mut Option<CommitSender>,
    ) -> Result<()> {
        let mut batch = batch_for(self, &envelope.header);
        batch.add_copies(subscribers, envelope)?;
        self.queue(batch, commit.take()).run();
        Ok(())
    }

    fn set_timer(
        &self,
        message: Outgoing,
        timing: Timing,
        seed: Option<Uuid>,
    ) -> Result<(TimerId, CommitFuture)> {
        let new_id = || seed.unwrap_or_else(|| derive(&Uuid::new_v4(), &[b"timer"]));
        let (id, change) = reminders::add(self, &message, timing, new_id)?;
        Ok((id, self.write_ahead(self.batch(None).with(change))))
    }

    fn cancel_timer(&self, timer: TimerId) -> CommitFuture {
        self.write_ahead(self.batch(None).with(reminders::remove(timer)))
    }
}

#[async_trait]
impl StateStore for Durability {
    async fn get(&self, agent: &AgentId) -> Result<Option<State>> {
        blobs::read_whole(self, agent, Reader::Owner).await
    }

    fn is_shared(&self) -> bool {
        Durability::is_shared(self)
    }

    async fn peek(&self, agent: &AgentId) -> Result<Option<State>> {
        blobs::read_whole(self, agent, Reader::Anyone).await
    }

    async fn set(&self, agent: &AgentId, state: Option<State>) -> Result<()> {
        let mut batch = self.batch(Some(agent));
        if self.router.cell(agent.clone())?.route() != Route::Store {
            let agent = agent.clone();
            batch.change(match state {
                Some(state) => Change::SetState(agent, state),
                None => Change::RemoveState(agent),
            });
            return self.commit(batch).await;
        }
        // State that cannot be read may still be replaced.
        let before = blobs::read_stored(self, agent, Reader::Owner).await.ok().flatten();
        let [was, is] = [&before, &state].map(|it| it.as_ref().map_or("", |it| &it.json));
        let dropped = deferred::dropped(was, is, None);
        for request in &dropped {
            deferred::stage(self, &mut batch, agent, request, &Err(deferred::was_dropped(agent)))
                .await?;
        }
        blobs::stage(&mut batch, agent, before.as_ref(), state)?;
        self.commit(batch).await?;
        for request in dropped {
            self.replies.give(agent, request, Err(deferred::was_dropped(agent)));
        }
        Ok(())
    }
}
