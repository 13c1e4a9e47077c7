//! Adds and removes subscriptions at run time, and keeps those in the store if there is one.

use std::sync::Arc;

use arcstr::ArcStr;

use super::batch::Batch;
use super::format::{self, Pattern};
use crate::error::Result;
use crate::kernel::core::Core;
use crate::store::{self, Change};
use crate::subscription::{Rule, Subscription};
use crate::unwind::discard;

impl Pattern {
    /// A custom subscription is code, and so has none.
    pub(super) fn of(subscription: &Subscription) -> Option<Self> {
        let Rule::Fixed(fixed) = &subscription.rule else { return None };
        Some(Self {
            is_prefix: fixed.is_prefix,
            topic_type: fixed.pattern.to_string(),
            agent_type: fixed.agent_type.to_string(),
        })
    }

    pub(super) fn subscription(&self, id: &str) -> Result<Subscription> {
        let new = if self.is_prefix { Subscription::prefix } else { Subscription::topic };
        Ok(new(&self.topic_type, &self.agent_type)?.with_id(id))
    }

    pub(super) fn add(&self, id: &str) -> Result<Change> {
        Ok(Change::AddSubscription(store::StoredSubscription {
            id: id.to_owned(),
            body: format::encode(self)?,
        }))
    }
}

impl Core {
    pub(super) fn restore_rules(&self, rules: &[store::StoredSubscription]) -> Result<()> {
        let decode = |store::StoredSubscription { id, body }: &_| {
            format::decode::<Pattern>(body, format_args!("subscription {id}"))?.subscription(id)
        };
        let rules = rules.iter().map(decode).collect::<Result<Vec<_>>>()?;
        self.edit_subscriptions(|table| rules.into_iter().try_for_each(|it| table.restore(it)))
    }

    /// `may_repeat` is for a caller that may have added it in an earlier run.
    pub(crate) async fn add_subscription(
        self: &Arc<Self>,
        mut subscription: Subscription,
        may_repeat: bool,
    ) -> Result<ArcStr> {
        self.recover().await?;
        let _editing = self.lock_for_editing().await;
        let twin = self.subscriptions.read().twin_of(&subscription).cloned();
        match twin {
            Some(id) if may_repeat => return Ok(id),
            Some(_) => {}
            None => {
                self.subscriptions.read().check_is_new(&subscription)?;
                let id = subscription.id_or_new().clone();
                if let Some(pattern) = Pattern::of(&subscription).filter(|_| self.stores_rules()) {
                    self.commit(Batch::default().with(pattern.add(&id)?)).await?;
                }
                if let Some(transport) = self.transport_for(&subscription) {
                    transport.subscribe(&subscription).await?;
                }
            }
        }
        // The table gets a clone, so that a closure's last drop is not under its lock.
        self.edit_subscriptions(|table| table.add(subscription.clone()))
    }

    pub(crate) async fn remove_subscription(self: &Arc<Self>, id: &str) -> Result<()> {
        self.recover().await?;
        let _editing = self.lock_for_editing().await;
        let subscription = self.subscriptions.read().get(id);
        if let Some(subscription) = &subscription {
            if self.stores_rules() {
                self.commit(Batch::default().with(Change::RemoveSubscription(id.to_owned())))
                    .await?;
            }
            if let Some(transport) = self.transport_for(subscription) {
                transport.unsubscribe(subscription).await?;
            }
        }
        // The transport may have removed it already.
        let removed = self.edit_subscriptions(|table| table.remove(id)).map(discard);
        if subscription.is_some() { self.lifecycle.check_open() } else { removed }
    }

    async fn lock_for_editing(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        Some(self.durability.as_ref()?.editing.lock().await)
    }

    /// The transport of a shared store keeps them itself.
    fn stores_rules(&self) -> bool {
        self.durability.is_some() && !self.shares_store()
    }
}
