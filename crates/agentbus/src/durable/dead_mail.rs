//! Lists, requeues and discards the dead letters in the store.

use super::durability::Durability;
use super::format;
use super::writer::call_store;
use crate::error::{Error, ErrorKind, Result};
use crate::store::{Change, DeadMail};
use crate::wire::{self, EncodedMessage, Id};

/// What becomes of a dead letter that is removed.
#[derive(PartialEq)]
pub(crate) enum Removal {
    /// It is sent again, in the same commit.
    Requeue,
    Discard,
}

pub(crate) fn decode(dead: &DeadMail) -> Result<EncodedMessage> {
    format::decode(&dead.body, format_args!("dead letter {}", dead.number))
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
        let message = decode(dead)?;
        if message.examined {
            batch.add_again(&message, wire::decode(&durability.router, &message, Id::Same)?)?;
        } else {
            let message = wire::decode(&durability.router, &message, Id::Same)?;
            durability.examine_into(&mut batch, message).await?;
        }
    }
    durability.commit(batch).await
}
