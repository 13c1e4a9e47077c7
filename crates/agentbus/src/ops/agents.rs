//! Finds agents, in the store and in the memory of each runtime.

use serde::Serialize;
use serde_json::value::RawValue;

use super::local::{Ask, InMemory, Local, Presence};
use super::views::{MailView, Page, raw};
use crate::durable::{Durability, blobs, call_store};
use crate::error::Result;
use crate::id::AgentId;
use crate::runtime::BusyAgent;
use crate::store::Cursor;

/// An agent in a list.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct AgentSummary {
    /// Its id.
    pub id: AgentId,
    /// Whether it has an instance.
    pub is_resident: bool,
    /// What it is doing, if it has work.
    pub busy: Option<BusyAgent>,
}

/// An agent that exists: it has an instance, saved state or mail.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct AgentDetails {
    /// Its id.
    pub id: AgentId,
    /// Whether it has an instance.
    pub is_resident: bool,
    /// The id of the worker that has it in memory.
    pub worker: Option<String>,
    /// What it is doing, if it has work.
    pub busy: Option<BusyAgent>,
    /// A durable agent's state as it was last committed. Any other's is its instance's, or while that is in a
    /// handler, what it last saved.
    pub state: Option<Box<RawValue>>,
    /// The [`state_version`](crate::Registration::state_version) of that.
    pub state_version: Option<u32>,
    /// Whether `state` is the instance's, and so may not have been saved.
    pub is_state_live: bool,
}

pub(super) fn worker_name(id: u64) -> String {
    format!("{id:016x}")
}

/// Merges two lists, of which the store's need not be sorted. An agent that the store has is that one's to give.
pub(super) async fn list(
    local: &Local,
    prefix: String,
    after: &Cursor,
    limit: usize,
) -> Result<Page<AgentSummary>> {
    let (mut in_store, mut in_memory): (Cursor, String) = after.key()?;
    let ask = Ask::Agents { prefix: prefix.clone(), after: in_memory.clone(), limit };
    let mut live = Vec::from_iter(local.ask_all::<Vec<InMemory>>(ask).await?.into_iter().flatten());
    live.sort_by(|a, b| (&a.id, b.is_resident).cmp(&(&b.id, a.is_resident)));
    live.dedup_by(|a, b| a.id == b.id);
    live.truncate(limit);
    let stored = match &local.durability {
        Some(it) => {
            call_store("read", it.maintenance()?.list_agents(&prefix, &in_store, limit)).await?
        }
        None => Vec::new(),
    };
    let has_more = live.len() == limit || stored.len() == limit;
    let (mut live, mut stored) = (live.into_iter().peekable(), stored.into_iter().peekable());
    let mut items = Vec::new();
    while items.len() < limit {
        let first = stored.peek().map(|(id, _)| id.clone());
        let own = live.next_if(|it| first.as_ref().is_none_or(|first| it.id <= *first));
        let theirs = stored.next_if(|(id, _)| own.as_ref().is_none_or(|it| it.id == *id));
        own.iter().for_each(|it| in_memory = it.id.to_string());
        theirs.iter().for_each(|(_, cursor)| in_store = cursor.clone());
        match (own, theirs) {
            (None, None) => break,
            (Some(InMemory { is_stored: true, .. }), None) => {}
            (Some(InMemory { id, is_resident, busy, .. }), _) => {
                items.push(AgentSummary { id, is_resident, busy })
            }
            (None, Some((id, _))) => {
                items.push(AgentSummary { id, is_resident: false, busy: None })
            }
        }
    }
    fill_in(local, &mut items).await?;
    let has_more = has_more || live.peek().is_some() || stored.peek().is_some();
    Ok(Page { items, next: has_more.then(|| Cursor::new(&(in_store, in_memory))) })
}

/// A store that has another order may have given agents that are in memory too.
async fn fill_in(local: &Local, items: &mut [AgentSummary]) -> Result<()> {
    let unknown = Vec::from_iter(items.iter().filter(|it| !it.is_resident).map(|it| it.id.clone()));
    for found in local.ask_all::<Vec<InMemory>>(Ask::Among(unknown)).await?.into_iter().flatten() {
        if let Some(item) = items.iter_mut().find(|it| it.id == found.id) {
            (item.is_resident, item.busy) = (found.is_resident, found.busy);
        }
    }
    Ok(())
}

pub(super) async fn details(local: &Local, id: AgentId) -> Result<Option<AgentDetails>> {
    let (worker, busy, state, state_version) = Default::default();
    let mut it = AgentDetails {
        id: id.clone(),
        is_resident: false,
        worker,
        busy,
        state,
        state_version,
        is_state_live: false,
    };
    let mut reasons = Vec::new();
    for (worker, presence) in local.ask_each(Ask::Agent(id.clone())).await? {
        let Presence { cell, state, reasons: own } = presence?;
        reasons.extend(own);
        if let Some(cell) = cell.filter(|_| !it.is_resident) {
            (it.is_resident, it.busy, it.worker) =
                (cell.is_resident, cell.busy, Some(worker_name(worker)));
        }
        if let Some((json, version, is_live)) = state.filter(|_| !it.is_state_live) {
            (it.state, it.state_version, it.is_state_live) = (Some(json), Some(version), is_live);
        }
    }
    if let Some(busy) = &mut it.busy {
        busy.explain(reasons);
    }
    let mut exists = it.is_resident
        || it.state.is_some()
        || it.busy.as_ref().is_some_and(BusyAgent::has_messages);
    if let Some(durability) = local.durability.as_ref().filter(|_| it.state.is_none()) {
        if let Some(state) = call_store("read", durability.writer.store.peek_state(&id)).await? {
            let json = raw(blobs::without_blobs(&state.json));
            (it.state, it.state_version, exists) = (json, Some(state.version), true);
        }
        exists = exists || !stored_mail(local, durability, &id, 0, 1).await?.is_empty();
    }
    Ok(exists.then_some(it))
}

async fn stored_mail(
    local: &Local,
    durability: &Durability,
    agent: &AgentId,
    after: u64,
    limit: usize,
) -> Result<Vec<(MailView, Cursor)>> {
    // A store need have no index of its mail, so it is spared a search that would find nothing.
    let is_busy =
        local.router.cells.directory.get(agent).is_some_and(|it| it.lock().status().is_some());
    if !durability.is_shared() && !is_busy && local.router.kinds.contains_key(agent.agent_type()) {
        return Ok(Vec::new());
    }
    let page =
        call_store("read", durability.writer.store.mail(agent, after.min(i64::MAX as u64), limit))
            .await?;
    Ok(page
        .iter()
        .map(|it| (MailView::stored(&local.router, it), Cursor::new(&(it.number, 0))))
        .collect())
}

/// An agent's mail is all in the store, or all in memory.
pub(super) async fn mail(
    local: &Local,
    agent: AgentId,
    after: &Cursor,
    limit: usize,
) -> Result<Page<MailView>> {
    let (number, skip): (u64, usize) = after.key()?;
    if let Some(durability) = &local.durability
        && let page = stored_mail(local, durability, &agent, number, limit).await?
        && !page.is_empty()
    {
        return Ok(Page::of(page, limit, Some));
    }
    let queued = local.ask_all::<Vec<MailView>>(Ask::Mail { agent, skip, limit }).await?.concat();
    let next = Cursor::new(&(number, skip.saturating_add(limit)));
    Ok(Page { next: (queued.len() >= limit).then_some(next), items: queued })
}
