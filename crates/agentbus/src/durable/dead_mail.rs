//! Lists, requeues and discards the dead letters in the store.

use super::durability::Durability;
use super::format::{self, Death};
use super::writer::call_store;
use crate::commit::CommitFuture;
use crate::error::{Error, ErrorKind, Result};
use crate::id::AgentId;
use crate::store::{Change, Commit, DeadMail, Mail};
use crate::sync::Ordering::SeqCst;
use crate::wire::{self, EncodedMessage, Id};

/// What becomes of a dead letter that is removed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Removal {
    /// It is sent again, in the same commit.
    Requeue,
    Discard,
}

pub(crate) fn decode(dead: &DeadMail) -> Result<(EncodedMessage, Option<Death>)> {
    let what = format_args!("dead letter {}", dead.number);
    match format::decode(&dead.body, what) {
        Ok((message, death)) => Ok((message, Some(death))),
        Err(_) => Ok((format::decode(&dead.body, what)?, None)),
    }
}

pub(crate) async fn list(
    durability: &Durability,
    after: u64,
    limit: usize,
) -> Result<Vec<DeadMail>> {
    call_store("read", durability.writer.store.dead_mail(after.min(i64::MAX as u64), limit)).await
}

pub(crate) async fn remove(durability: &Durability, number: u64, removal: Removal) -> Result<()> {
    let _editing = durability.editing.lock().await;
    // An earlier caller may have gone away while its commit was queued.
    durability.flush().await?;
    let found = list(durability, number.saturating_sub(1), 1).await?;
    let dead = found.first().filter(|dead| dead.number == number).ok_or_else(|| {
        let text = format!("no stored dead letter has the number {number}");
        Error::new(ErrorKind::UnknownDeadLetter, text)
    })?;
    let mut batch = durability.batch(None).with(Change::RemoveDeadMail(number));
    if removal == Removal::Requeue {
        let (message, death) = decode(dead)?;
        if death.is_some_and(|it| it.was_mail)
            && let Some(written) = for_a_later_runtime(durability, number, &message)?
        {
            return written.wait().await;
        } else if message.examined {
            batch.add_again(&message, wire::decode(&durability.router, &message, Id::Same)?)?;
        } else {
            let message = wire::decode(&durability.router, &message, Id::Same)?;
            durability.examine_into(&mut batch, message).await?;
        }
    }
    durability.commit(batch).await
}

/// Requeues it as it is, if its recipient's type is not registered. Whoever next has that finds it in the store.
fn for_a_later_runtime(
    durability: &Durability,
    dead: u64,
    message: &EncodedMessage,
) -> Result<Option<CommitFuture>> {
    let (mut queue, body) = (durability.writer.lock(), format::encode(message)?);
    let is_unknown = |it: &AgentId| {
        !durability.is_shared() && !durability.router.kinds.contains_key(it.agent_type())
    };
    let Some(recipient) = message.recipient.clone().filter(is_unknown) else { return Ok(None) };
    let mail =
        Mail { number: queue.next_number(), recipient, id: message.id.clone(), tries: 0, body };
    let (changes, written) = (
        vec![Change::RemoveDeadMail(dead), Change::AddMail(mail.clone())],
        CommitFuture::default(),
    );
    durability.writer.push(&mut queue, Commit::new(None, changes), written.sender());
    // So that its journal is read.
    durability.last_recovered.fetch_max(mail.number, SeqCst);
    durability
        .unclaimed
        .lock()
        .entry(mail.recipient.agent_type().to_owned())
        .or_default()
        .mail
        .push(mail);
    Ok(Some(written))
}
