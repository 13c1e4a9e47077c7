//! Brings mail from the store into a mailbox.

use std::sync::Arc;

use super::durability::Durability;
use super::format;
use super::overflow::{Awaited, post_refill};
use super::stored::StoredMessage;
use super::writer::call_store;
use crate::backpressure::Limit;
use crate::cell::Cell;
use crate::envelope::{Envelope, Header};
use crate::error::{Error, Result};
use crate::id::AgentId;
use crate::payload::{Payload, TypeInfo};
use crate::report::Failed;
use crate::store::{Change, Mail};
use crate::sync::Ordering::SeqCst;
use crate::wire::{self, Id, error_text};

const PAGE: usize = 1024;

/// Reads the next page of an agent's overflow.
pub(super) async fn refill(durability: &Durability, cell: &Arc<Cell>) -> Result<()> {
    let bounds = durability.overflows.lock().get(&cell.id).map(|it| (it.read, it.last));
    let Some((read, last)) = bounds else { return Ok(()) };
    durability.flush().await?;
    let limit = PAGE.min(cell.kind.bounds.overload_limit);
    let mut page = call_store("read", durability.writer.store.mail(&cell.id, read, limit)).await?;
    page.retain(|mail| mail.number <= last);
    // What is missing up to there was never written.
    let read = page.get(limit - 1).map_or(last, |mail| mail.number);

    let (mut damaged, mut unwritten) = (Vec::new(), Vec::new());
    {
        let (_queue, mut overflows) = (durability.writer.lock(), durability.overflows.lock());
        let Some(overflow) = overflows.get_mut(&cell.id) else { return Ok(()) };
        let commands = Vec::from_iter(std::iter::from_fn(|| cell.lock().mailbox.take_command()));
        let count = overflow.awaited.partition_point(|it| it.number <= read);
        let awaited = Vec::from_iter(overflow.awaited.drain(..count));
        cell.expect_urgent(awaited.iter().map(|it| -i32::from(it.is_urgent())).sum());
        let mut awaited = awaited.into_iter().peekable();
        overflow.len = overflow.len.saturating_sub(page.len());
        for mail in page {
            unwritten.extend(std::iter::from_fn(|| awaited.next_if(|it| it.number < mail.number)));
            let own = awaited.next_if(|it| it.number == mail.number);
            match envelope_of(durability, &mail) {
                Ok(mut envelope) => {
                    overflow.inherit(mail.number, &mut envelope.header);
                    if let Some(Awaited { header, reply, .. }) = own {
                        (envelope.header, envelope.reply) = (header, reply);
                    }
                    let _ = cell.post(&mut envelope, Limit::None);
                }
                Err(reason) => damaged.push((mail, reason)),
            }
        }
        unwritten.extend(awaited);
        overflow.read = read;
        // Commands go behind the mail that there was when they came, and not behind all that follows.
        let end = overflow.before_commands.take().unwrap_or(overflow.last);
        let is_commands_turn = read >= end;
        overflow.before_commands = (!is_commands_turn && !commands.is_empty()).then_some(end);
        if !is_commands_turn {
            post_refill(cell);
        }
        for mut command in commands {
            let _ = cell.post(&mut command, Limit::None);
        }
        let _ended = if read >= overflow.last {
            overflows.remove(&cell.id)
        } else {
            is_commands_turn.then(|| post_refill(cell));
            None
        };
    }
    damaged.into_iter().for_each(|(mail, reason)| dead_letter(durability, mail, reason));
    for Awaited { header, reply, write, .. } in unwritten {
        let reason = write.wait().await.err().unwrap_or_else(Error::closed);
        report(
            durability,
            Failed::new(header, TypeInfo::of::<StoredMessage>(), reply),
            &cell.id,
            reason,
        );
    }
    Ok(())
}

/// For mail that has been read from the store.
pub(super) fn envelope_of(durability: &Durability, mail: &Mail) -> Result<Envelope> {
    let message = format::decode(&mail.body, format_args!("message {}", mail.id))?;
    let (header, mut stored) =
        (wire::header(&message, Id::Same), StoredMessage::new(mail.number, message));
    if mail.number <= durability.last_recovered.load(SeqCst) {
        stored = stored.recovered(mail.tries);
    }
    Ok(Envelope::new(Payload::new(stored), header))
}

/// For mail that cannot be decoded.
pub(super) fn dead_letter(durability: &Durability, mail: Mail, reason: Error) {
    let Mail { number, recipient, id, body, .. } = mail;
    let mut header = Header::default();
    header.own_mut().id = Some(id.clone());
    let mut batch = durability.batch(Some(&recipient)).with(Change::RemoveMail(number));
    batch.dead_letter_body(id, body, error_text(&reason));
    durability.write_ahead(batch);
    report(
        durability,
        Failed::new(header, TypeInfo::of::<StoredMessage>(), None),
        &recipient,
        reason,
    );
}

fn report(durability: &Durability, failed: Failed, agent: &AgentId, reason: Error) {
    failed.report(&durability.router.shared, Some(agent), reason.at(agent));
}
