//! Removes all that an agent has.
//!
//! That happens in a turn of the agent, ahead of its mail, so that no handler runs meanwhile. What could still become
//! mail goes first, then the mail, and then what its handlers have left.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::agents;
use super::dead_letters::{self, DeadLetterFilter};
use super::local::{Ask, Local};
use crate::agent::{AgentType, Command};
use crate::cell::Cell;
use crate::config::Persistence;
use crate::context::request::ReplyFuture;
use crate::durable::dead_mail::Removal;
use crate::durable::{call_store, purge};
use crate::error::{Error, Result};
use crate::host;
use crate::id::AgentId;
use crate::payload::Payload;
use crate::report::undeliverable;
use crate::store::{Change, Cursor, Erasure};

/// How often a handler that is in the way is cancelled, as another may follow it.
const CANCEL_EVERY: Duration = Duration::from_millis(20);
const PAGE: usize = 256;

/// What has been erased.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Erased {
    /// How many of the agents had anything.
    pub agents: usize,
    /// Those that had nothing, as after an earlier erasure or a slip in an id.
    pub not_found: Vec<AgentId>,
    /// Messages that were queued.
    pub mail: usize,
    /// Reminders.
    pub reminders: usize,
    /// Stored dead letters, with that of a handler which had to be cancelled.
    pub dead_letters: usize,
}

/// Whether the agent exists or has a journal. It waits out any worker that has died, and might be taken for its host.
pub(super) async fn has_anything(local: &Local, agent: &AgentId) -> Result<bool> {
    Ok(match (agents::details(local, agent.clone()).await?, &local.durability) {
        (None, Some(durability)) => {
            let (store, start) = (durability.maintenance()?, Cursor::default());
            !call_store("read", store.list_notes(agent, &start, 1)).await?.is_empty()
        }
        (details, _) => details.is_some(),
    })
}

/// For an agent that lives in this runtime.
pub(crate) async fn here(local: &Local, cell: &Arc<Cell>) -> Result<Erased> {
    let (has_begun, own, agent) =
        (Arc::new(AtomicBool::new(false)), local.clone(), cell.id.clone());
    let begins = has_begun.clone();
    let (command, reply) = Command::envelope(Command::Erase(Box::pin(async move {
        begins.store(true, SeqCst);
        // It is listed for as long as its turn lasts.
        let cell = own.router.cell(agent.clone())?;
        erase(&own, &agent, Some(&cell)).await.map(Payload::new)
    })));
    cell.post_first(command);
    let make_way = async {
        loop {
            let listed = cell.kind.cells.directory.get(&cell.id);
            listed.map(|it| it.cancel(|_| !has_begun.load(SeqCst)));
            host::sleep(CANCEL_EVERY).await;
        }
    };
    tokio::select! {
        biased;
        erased = ReplyFuture::new(reply).reply(&local.router, cell) => erased?.take(),
        never = make_way => never,
    }
}

/// Without a cell, no runtime has the agent's type.
pub(super) async fn erase(
    local: &Local,
    agent: &AgentId,
    cell: Option<&Arc<Cell>>,
) -> Result<Erased> {
    let (mut erased, durability) = (Erased::default(), local.durability.as_deref());
    let store = durability.map(|it| it.maintenance().map(|store| (it, store))).transpose()?;
    cell.and_then(|cell| cell.lock().rare().erased.take()).inspect(|work| work.cancel());
    let hooks = local.router.erase_hooks.lock().clone();
    for hook in hooks {
        hook(agent.clone()).await?;
    }
    if let Some((durability, store)) = store {
        durability.flush().await?;
        let mut after = Some(Cursor::default());
        while let Some(cursor) = after {
            let page = call_store("read", store.list_reminders(Some(agent), &cursor, PAGE)).await?;
            (after, erased.reminders) =
                (page.get(PAGE - 1).map(|it| it.1.clone()), erased.reminders + page.len());
            let removals = page
                .into_iter()
                .map(|(it, _)| durability.batch(None).with(Change::RemoveReminder(it.id)));
            try_join_all(Vec::from_iter(removals.map(|batch| durability.commit(batch)))).await?;
        }
    }
    local.ask_all::<()>(Ask::Forget(agent.clone())).await?;

    match (cell.and_then(|cell| Some((cell, AgentType::of(cell)?))), durability) {
        (Some((cell, agent_type)), Some(durability))
            if agent_type.persistence == Persistence::Durable =>
        {
            erased.mail = purge::drop_mail(durability, cell).await?;
            agent_type.states().remove(agent).await?;
        }
        (Some((cell, agent_type)), _) => {
            for envelope in cell.take_messages() {
                erased.mail += 1;
                undeliverable(&cell.kind.shared, envelope, Some(agent), Error::erased(agent));
            }
            agent_type.states().remove(agent).await?;
        }
        (None, Some(durability)) => {
            erased.mail = purge::count_and_unclaim(durability, agent).await?
        }
        (None, None) => {}
    }
    if let Some((durability, store)) = store {
        let filter = DeadLetterFilter::default().agent(agent.clone());
        erased.dead_letters =
            dead_letters::remove(durability, &filter, Removal::Discard).await?.done;
        // A type that is not stored any more may have left state behind.
        let is_stored =
            cell.and_then(|cell| AgentType::of(cell)).is_some_and(|it| it.states().is_persistent());
        call_store(
            "write to",
            store.erase(agent, if is_stored { Erasure::Notes } else { Erasure::All }),
        )
        .await?;
    }
    Ok(erased)
}
