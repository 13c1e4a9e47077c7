//! Drops the mail of a durable agent that is being erased.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;

use super::durability::Durability;
use super::overflow::post_refill;
use super::refill::refill;
use super::stored::{StoredMessage, Unfinished};
use super::writer::call_store;
use crate::cell::Cell;
use crate::envelope::Envelope;
use crate::error::{Error, Result};
use crate::host;
use crate::id::AgentId;
use crate::payload::{Payload, TypeInfo};
use crate::report::Failed;
use crate::store::Change;

/// The wait for a shared store to hand over more mail.
const POLL: Duration = Duration::from_millis(2);
const PAGE: usize = 256;

/// Removes at least all that has been accepted so far, and says how much. It must be the agent's turn.
pub(crate) async fn drop_mail(durability: &Durability, cell: &Arc<Cell>) -> Result<usize> {
    durability.unwritten.forget(&cell.id);
    durability.flush().await?;
    let mut dropped = 0;
    if let Some(log) = durability.mail_log.get().and_then(Weak::upgrade) {
        let (mut caught_up, mut has_all) = (pin!(log.catch_up(&cell.id)), false);
        loop {
            let is_last = has_all && (cell.kind.shared.lifecycle.delivers() || cell.backlog() == 0);
            dropped += drop_queued(durability, cell).await?;
            if is_last {
                return Ok(dropped);
            }
            tokio::select! {
                biased;
                result = &mut caught_up, if !has_all => has_all = result.map(|()| true)?,
                () = host::sleep(POLL) => {}
            }
        }
    }
    let last = durability.writer.lock().last_number;
    let read = || durability.overflows.lock().get(&cell.id).map(|it| it.read);
    let emptied = async {
        loop {
            dropped += drop_queued(durability, cell).await?;
            if read().is_none_or(|read| read >= last) {
                return Ok(dropped);
            }
            refill(durability, cell).await?;
        }
    };
    let emptied = emptied.await;
    // Its own has gone with the mail.
    read().inspect(|_| post_refill(cell));
    emptied
}

/// Removes the mail that is in memory. What the store does not let go returns to the mailbox.
async fn drop_queued(durability: &Durability, cell: &Cell) -> Result<usize> {
    let mut postponed = None;
    durability.postponed.remove_if_mut(&cell.id, |_, mail| {
        postponed = Some(std::mem::take(mail));
        // Its retry is still due.
        false
    });
    postponed.as_ref().inspect(|_| cell.lock().rare().postponed = Some(0));
    let stored = |Envelope { mut payload, header, reply }| {
        Some(Unfinished::new(payload.take().ok()?, header, reply))
    };
    let mail = Vec::from_iter(
        postponed.into_iter().flatten().chain(cell.take_messages().into_iter().filter_map(stored)),
    );

    let removals = mail.iter().map(|it| (it.stored.number, it.check_lease()));
    let remove = async |(number, lease): (u64, Result<()>)| {
        lease?;
        durability.commit(durability.batch(Some(&cell.id)).with(Change::RemoveMail(number))).await
    };
    let removed = join_all(Vec::from_iter(removals).into_iter().map(remove)).await;
    let mut kept = Vec::new();
    for (Unfinished { stored, header, reply, .. }, removed) in mail.into_iter().zip(&removed) {
        if removed.is_ok() {
            let failed = Failed::new(header, TypeInfo::of::<StoredMessage>(), reply);
            failed.report(&cell.kind.shared, Some(&cell.id), Error::erased(&cell.id));
        } else {
            kept.push(Envelope { payload: Payload::new(stored), header, reply });
        }
    }
    cell.return_messages(kept);
    removed.into_iter().try_fold(0, |count, removed| removed.map(|()| count + 1))
}

/// For an agent whose type is not registered. Says how much mail it has, and keeps a later registration from
/// being given that.
pub(crate) async fn count_and_unclaim(durability: &Durability, agent: &AgentId) -> Result<usize> {
    durability.unclaimed.lock().retain(|_, unclaimed| {
        unclaimed.mail.retain(|mail| mail.recipient != *agent);
        unclaimed.more.retain(|(own, _)| own != agent);
        unclaimed.len() > 0
    });
    let (mut count, mut after) = (0, Some(0));
    while let Some(number) = after {
        let page = call_store("read", durability.writer.store.mail(agent, number, PAGE)).await?;
        (count, after) = (count + page.len(), page.get(PAGE - 1).map(|last| last.number));
    }
    Ok(count)
}
