//! Claims the store, and takes up what an earlier runtime left in it.

use std::sync::Arc;

use super::durability::Durability;
use super::format::{self, SubscriptionBody};
use super::reminders;
use super::stored::StoredMessage;
use super::writer::call_store;
use crate::agent::AgentType;
use crate::backpressure::Limit;
use crate::cell::{Cell, Kind};
use crate::config::Persistence;
use crate::envelope::Envelope;
use crate::error::{Error, ErrorKind, Result};
use crate::payload::Payload;
use crate::report::collect_unscoped;
use crate::store::{Change, Mail, StoredSubscription};
use crate::wire::{self, Id, shorten};

/// Opens the store, unless that has been done.
pub(crate) async fn recover(durability: &Arc<Durability>) -> Result<()> {
    let router = &durability.router;
    router.shared.lifecycle.check_open()?;
    let recover = async || {
        let host = router.scheduler.start()?;
        let recovered = call_store("open", durability.writer.store.recover()).await?;
        let decode = |StoredSubscription { id, body }: &_| {
            format::decode::<SubscriptionBody>(body, format_args!("subscription {id}"))?
                .subscription(id)
        };
        let stored = recovered.subscriptions.iter().map(decode).collect::<Result<Vec<_>>>()?;
        router
            .edit_subscriptions(|table| stored.into_iter().try_for_each(|it| table.restore(it)))?;
        let mut unclaimed = durability.unclaimed.lock();
        for mail in recovered.mail {
            unclaimed.entry(mail.recipient.agent_type().to_owned()).or_default().push(mail);
        }
        drop(unclaimed);
        durability.writer.open(recovered.last_number, host);
        reminders::watch(durability)
    };
    durability.recovered.get_or_try_init(recover).await.copied()
}

/// Calls `register`, and gives the new type its recovered mail before it can get any other.
pub(crate) fn register_and_claim(
    durability: &Durability,
    (name, kind, agent_type): (&str, &Arc<Kind>, &AgentType),
    register: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let queue = durability.writer.lock();
    let mut unclaimed = durability.unclaimed.lock();
    if let Some(mail) =
        unclaimed.get(name).filter(|_| agent_type.persistence != Persistence::Durable)
    {
        let count = mail.len();
        let text = format!(
            "the store has {count} unfinished messages for the type `{name}`, so it must be \
             registered as `durable`"
        );
        return Err(Error::new(ErrorKind::InvalidOption, text));
    }
    register()?;
    let mut damaged = Vec::new();
    for mail in unclaimed.remove(name).into_iter().flatten() {
        match format::decode(&mail.body, format_args!("message {}", mail.id)) {
            Ok(message) => {
                let header = wire::header(&message, Id::Same);
                let stored =
                    StoredMessage::new(mail.number, message).recovered(mail.tries, agent_type);
                let mut envelope = Envelope::new(Payload::new(stored), header);
                let _ = Cell::new(mail.recipient, kind.clone()).post(&mut envelope, Limit::None);
            }
            Err(reason) => damaged.push((mail, reason)),
        }
    }
    drop((unclaimed, queue));
    for (Mail { number, recipient, id, body, .. }, reason) in damaged {
        let mut batch = durability.batch(Some(&recipient)).with(Change::RemoveMail(number));
        batch.dead_letter_body(id, body, shorten(&reason));
        durability.write_ahead(batch);
        collect_unscoped(&kind.shared, reason.at(&recipient));
    }
    Ok(())
}

/// Begins to send the reminders that fell due while the runtime was not running.
pub(crate) fn resume(durability: &Arc<Durability>) -> Result<()> {
    for (agent_type, mail) in durability.unclaimed.lock().iter() {
        let messages = mail.len();
        tracing::warn!(target: "agentbus", agent_type, messages, "stored mail waits for its type to be registered");
    }
    reminders::spawn_sender(durability)
}
