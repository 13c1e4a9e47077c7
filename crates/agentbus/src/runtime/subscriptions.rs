//! Adds and removes subscriptions at run time, in the store and the transport too.

use arcstr::ArcStr;

use super::core::Core;
use super::registration::check_nothing_waits;
use crate::config::Persistence;
use crate::durable::Durability;
use crate::durable::format::SubscriptionBody;
use crate::error::Result;
use crate::remote::{Announcement, Transport};
use crate::store::Change;
use crate::subscription::Subscription;
use crate::unwind::discard;

/// `may_repeat` is for a caller that may have added it in an earlier run.
pub(crate) async fn add(
    core: &Core,
    mut subscription: Subscription,
    may_repeat: bool,
) -> Result<ArcStr> {
    core.open().await?;
    let (_editing, table) = (lock(core).await, &core.router.topics.subscriptions);
    let twin = table.read().twin_of(&subscription).cloned();
    match twin {
        Some(id) if may_repeat => return Ok(id),
        Some(_) => {}
        None => {
            table.read().check_is_new(&subscription)?;
            if let Some(body) = SubscriptionBody::of(&subscription)
                && core.agent_types().iter().any(|(name, it)| {
                    *name == body.agent_type && it.persistence == Persistence::Durable
                })
            {
                check_nothing_waits(core, std::slice::from_ref(&subscription))?;
            }
            let id = subscription.id_or_new().clone();
            if let Some((store, body)) = store(core).zip(SubscriptionBody::of(&subscription)) {
                store.commit(store.batch(None).with(body.add(&id)?)).await?;
            }
            if let Some(transport) = transport(core, &subscription) {
                transport.announce(Announcement::Subscribed(&subscription)).await?;
            }
        }
    }
    // The table gets a clone, so that a closure's last drop is not under its lock.
    core.router.edit_subscriptions(|table| table.add(subscription.clone()))
}

pub(crate) async fn remove(core: &Core, id: &str) -> Result<()> {
    core.open().await?;
    let _editing = lock(core).await;
    let subscription = core.router.topics.subscriptions.read().get(id);
    if let Some(subscription) = &subscription {
        if let Some(store) = store(core) {
            store.commit(store.batch(None).with(Change::RemoveSubscription(id.to_owned()))).await?;
        }
        if let Some(transport) = transport(core, subscription) {
            transport.announce(Announcement::Unsubscribed(subscription)).await?;
        }
    }
    // The transport may have removed it already.
    let removed = core.router.edit_subscriptions(|table| table.remove(id)).map(discard);
    if subscription.is_some() { core.lifecycle().check_open() } else { removed }
}

async fn lock(core: &Core) -> Option<tokio::sync::MutexGuard<'_, ()>> {
    Some(core.durability.as_ref()?.editing.lock().await)
}

/// The transport of a shared store keeps subscriptions itself.
fn store(core: &Core) -> Option<&Durability> {
    core.durability.as_deref().filter(|it| !it.is_shared())
}

fn transport<'a>(core: &'a Core, subscription: &Subscription) -> Option<&'a dyn Transport> {
    Some(&*core.connection.as_ref().filter(|it| it.is_wanted(subscription))?.transport)
}
