//! Puts off the reply to a request, and gives it from a later handler.
//!
//! The request's journal says that it is deferred, in an entry that does not expire. The later handler's
//! commit replaces that with the reply. So does any commit that takes the replier out of the state, with an error.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::batch::Batch;
use super::durability::Durability;
use super::format::{self, JournalEntry};
use super::journal::{HANDLED, Journal, read_notes};
use super::transaction::{Output, Transaction};
use crate::context::{Context, Work};
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::id::{AgentId, MessageId};
use crate::store::{Change, Note};
use crate::sync::Ordering::Relaxed;
use crate::wire::{Content, EncodedMessage, unknown_wire_name};

/// The times between two looks for a reply that is given on another worker.
const FIRST_WAIT: Duration = Duration::from_millis(20);
const MAX_WAIT: Duration = Duration::from_secs(1);

fn transaction_of(ctx: &Context) -> Result<&Transaction> {
    let text = "a query only reads, and so can neither defer a reply nor give one";
    Transaction::of(ctx).ok_or_else(|| Error::new(ErrorKind::InvalidOption, text))
}

/// Gives the request's id, and the work that waits for its reply.
pub(crate) fn defer(ctx: &Context) -> Result<(MessageId, Work)> {
    let transaction = transaction_of(ctx)?;
    let (durability, message) = (&transaction.journal.durability, &transaction.journal.message);
    let coder = durability.router.coders.by_name(&message.wire_name);
    let coder = *coder.ok_or_else(|| unknown_wire_name(&message.wire_name))?;
    transaction.has_deferred.store(true, Relaxed);
    Ok((
        message.id.clone(),
        durability.replies.wait(ctx.id(), &message.id, coder, transaction.lease.clone()),
    ))
}

/// For a caller who has lost the worker that had its request. Gives the reply if the store has one, and waits for
/// one that has been deferred.
pub(crate) async fn stored_reply(
    durability: &Arc<Durability>,
    agent: &AgentId,
    request: EncodedMessage,
) -> Option<Result<Content>> {
    let (journal, mut is_deferred) = (Journal::new(durability, agent, &Arc::new(request)), false);
    let mut wait = FIRST_WAIT;
    loop {
        match journal.read().await.map(|()| journal.get(HANDLED)) {
            Ok(Some(JournalEntry::Handled(reply))) => return reply.map(Ok),
            Ok(Some(JournalEntry::Refused(failure))) => return Some(Err(failure.into())),
            Ok(Some(JournalEntry::Deferred)) => is_deferred = true,
            Err(fault) if is_deferred && durability.should_run_again(&fault) => {}
            _ => return None,
        }
        host::sleep(wait).await;
        wait = (2 * wait).min(MAX_WAIT);
    }
}

pub(crate) fn answer(
    ctx: &Context,
    agent: &AgentId,
    request: MessageId,
    reply: Result<Content>,
) -> Result<()> {
    let transaction = transaction_of(ctx)?;
    if agent != ctx.id() {
        let text = format!("`{}` cannot give a reply that `{agent}` has deferred", ctx.id());
        return Err(Error::new(ErrorKind::InvalidOption, text));
    }
    transaction.hold_back(Output::Reply(request, reply))
}

pub(super) fn entry_for(reply: &Result<Content>) -> JournalEntry {
    match reply {
        Ok(content) => JournalEntry::Handled(Some(content.clone())),
        Err(error) => JournalEntry::Refused(error.into()),
    }
}

/// Stores the reply to an earlier request, unless that has had one.
pub(super) async fn stage(
    durability: &Durability,
    batch: &mut Batch,
    agent: &AgentId,
    request: &MessageId,
    reply: &Result<Content>,
) -> Result<()> {
    let mut notes = read_notes(durability, agent, request).await?.into_iter();
    if let Some((note, mut body)) = notes.find(|(note, _)| note.name == HANDLED)
        && let JournalEntry::About(subject) = &mut body.fact
        && matches!(subject.entry, JournalEntry::Deferred)
    {
        subject.entry = entry_for(reply);
        let (expires, body) = (durability.expiry(), format::encode(&body)?);
        batch.change(Change::SetNote(Note { expires, body, ..note }));
    }
    Ok(())
}

/// The requests that had a replier in the state `before`, or are `new`, and have none `after`.
pub(super) fn dropped(before: &str, after: &str, new: Option<&MessageId>) -> BTreeSet<MessageId> {
    let mut dropped: BTreeSet<_> = repliers(before).chain(new.cloned()).collect();
    if !dropped.is_empty() {
        for kept in repliers(after) {
            dropped.remove(&kept);
        }
    }
    dropped
}

/// No string can hold this key, as its quotes would be escaped there.
fn repliers(state: &str) -> impl Iterator<Item = MessageId> {
    const KEY: &str = r#""$reply_to":"#;
    let after_keys = state.contains(KEY).then(|| state.split(KEY).skip(1)).into_iter().flatten();
    after_keys.filter_map(|rest| serde_json::Deserializer::from_str(rest).into_iter().next()?.ok())
}

pub(super) fn was_dropped(agent: &AgentId) -> Error {
    let text = format!("`{agent}` has deferred its reply, and its state no longer has the replier");
    Error::new(ErrorKind::Dropped, text).at(agent)
}
