//! Puts the copies of a durable handler's events into its commit.

use uuid::Uuid;

use super::transaction::{Copied, Output, Transaction};
use crate::cell::Route;
use crate::context::Context;
use crate::envelope::{Envelope, Header};
use crate::error::{Error, ErrorKind, Result};
use crate::event_copies::{self, Attempt, Committed, Emitted, EventCopies};
use crate::event_copies::{MAX_COPIED_BYTES, too_many_events};
use crate::id::derive;
use crate::payload::Payload;
use crate::router::{Outgoing, Target};
use crate::scheduler::next_serial;
use crate::wire::Coder;

/// Sends a copy of an event, and keeps it for the commit if the handler is durable.
pub(crate) async fn copy(ctx: &Context, to: &EventCopies, json: String) -> Result<()> {
    let is_called_off = match Transaction::of(ctx) {
        None => event_copies::send(&ctx.router, to, Emitted::Plain(json)).await?,
        Some(transaction) => {
            let Some(emitted) = keep(transaction, to, json)? else { return Ok(()) };
            event_copies::send(&ctx.router, to, emitted).await.unwrap_or_else(|_| {
                transaction.copied.lock().iter_mut().for_each(|it| it.has_gap = true);
                false
            })
        }
    };
    // Stored mail goes on without its scope, and has no other way to hear of the end.
    if is_called_off && !ctx.is_cancelled() {
        return Err(Error::new(ErrorKind::Cancelled, "its run has been called off").into_final());
    }
    Ok(())
}

/// Gives what to send at once.
fn keep(transaction: &Transaction, to: &EventCopies, json: String) -> Result<Option<Emitted>> {
    let mut copied = transaction.copied.lock();
    let copied = copied.get_or_insert_with(|| {
        let (agent, message) = (&transaction.journal.agent, &transaction.journal.message.id);
        let message = derive(&Uuid::nil(), &[agent.as_str(), message.as_str()].map(str::as_bytes));
        let attempt = Attempt { message, id: Uuid::new_v4() };
        Box::new(Copied { to: to.clone(), attempt, lines: String::new(), count: 0, has_gap: false })
    });
    if copied.lines.len() + json.len() > MAX_COPIED_BYTES {
        return Err(too_many_events());
    }
    copied.lines.extend([&json, "\n"]);
    copied.count += 1;
    Ok((!copied.has_gap).then(|| Emitted::Tentative(copied.attempt, copied.count - 1, json)))
}

/// Holds back the messages that carry the events.
pub(super) fn stage(transaction: &Transaction) -> Result<()> {
    let copied = transaction.copied.lock();
    let Some(Copied { to, attempt, lines, .. }) = copied.as_deref() else { return Ok(()) };
    let router = &transaction.journal.durability.router;
    // A program that no longer keeps such events must still finish its mail.
    let Some(record) = router.cell(to.record.clone()).ok().filter(|it| it.route() == Route::Store)
    else {
        return Ok(());
    };
    Coder::of::<Committed>().map_or(Ok(()), |coder| router.coders.add(coder))?;
    Committed::pieces(*attempt, lines).into_iter().try_for_each(|piece| {
        let sender = Some(transaction.journal.agent.clone());
        let header = Header { sender, serial: next_serial(), extras: None };
        let envelope = Envelope::new(Payload::new(piece), header);
        transaction.hold_back(Output::Message(Outgoing::new(envelope, Target::Agent(&record))))
    })
}

/// Says that the events of an attempt which has failed are void. If that does not arrive, they are never committed.
pub(super) fn take_back(transaction: &Transaction) {
    if let Some(copied) = transaction.copied.lock().take() {
        let router = &transaction.journal.durability.router;
        drop(event_copies::send(router, &copied.to, Emitted::RolledBack(copied.attempt)));
    }
}
