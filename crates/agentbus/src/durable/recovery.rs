//! Claims the store, and takes up what an earlier runtime left in it.

use std::sync::Arc;

use ahash::HashMap;
use uuid::Uuid;

use super::durability::{Durability, Unclaimed};
use super::format::{self, SubscriptionBody};
use super::overflow::Overflow;
use super::writer::call_store;
use super::{refill, reminders};
use crate::agent::AgentType;
use crate::backpressure::Limit;
use crate::cell::{Cell, Kind};
use crate::config::Persistence;
use crate::error::{Error, ErrorKind, Result};
use crate::store::StoredSubscription;
use crate::sync::Ordering::SeqCst;

/// The identity of a store while an archive is being restored into it.
pub(crate) const RESTORING: u128 = u128::MAX;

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
        let if_new = durability.identity.lock().as_u128();
        let identity = call_store("open", durability.writer.store.identity(if_new)).await?;
        if identity == RESTORING {
            let text = "a restore into this store has not finished; if it was cut off, remove the store and restore again";
            return Err(Error::new(ErrorKind::Store, text));
        }
        router
            .edit_subscriptions(|table| stored.into_iter().try_for_each(|it| table.restore(it)))?;
        *durability.identity.lock() = Uuid::from_u128(identity);
        durability.last_recovered.store(recovered.last_number, SeqCst);
        let mut unclaimed = durability.unclaimed.lock();
        for mail in recovered.mail {
            unclaimed.entry(mail.recipient.agent_type().to_owned()).or_default().mail.push(mail);
        }
        for more in recovered.more_mail {
            unclaimed.entry(more.0.agent_type().to_owned()).or_default().more.push(more);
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
    let Unclaimed { mail, more } = unclaimed.remove(name).unwrap_or_default();
    let mut read = HashMap::from_iter(more.into_iter().map(|(agent, len)| (agent, (0, len))));
    let mut damaged = Vec::new();
    for mail in mail {
        read.entry(mail.recipient.clone()).and_modify(|(read, _)| *read = mail.number);
        match refill::envelope_of(durability, &mail) {
            Ok(mut envelope) => {
                drop(Cell::new(mail.recipient, kind.clone()).post(&mut envelope, Limit::None))
            }
            Err(reason) => damaged.push((mail, reason)),
        }
    }
    for (agent, (read, len)) in read {
        let mut overflow = Overflow::begin(&Cell::new(agent.clone(), kind.clone()), read);
        (overflow.last, overflow.len) = (durability.last_recovered.load(SeqCst), len);
        durability.overflows.lock().insert(agent, overflow);
    }
    drop((unclaimed, queue));
    damaged.into_iter().for_each(|(mail, reason)| refill::dead_letter(durability, mail, reason));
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
