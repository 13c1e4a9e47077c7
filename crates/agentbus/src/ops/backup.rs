//! Writes a store's records to an archive.

use tokio::io::AsyncWrite;

use super::archive::{ArchiveSummary, Writer};
use super::local::{Ask, Local};
use crate::durable::call_store;
use crate::durable::format::{self, SubscriptionBody};
use crate::error::Result;
use crate::store::{Record, RecordSink, StoredSubscription};

pub(super) async fn backup(
    local: &Local,
    output: impl AsyncWrite + Unpin + Send,
) -> Result<ArchiveSummary> {
    let durability = local.durability()?;
    let store = durability.maintenance()?;
    // A worker that is silent has nothing in its memory that a crash would not lose.
    let unsaved =
        local.ask_each::<usize>(Ask::Save).await?.into_iter().flat_map(|(_, answer)| answer).sum();
    let identity = durability.identity.lock().as_u128();
    let mut archive = Writer::begin(output, durability.writer.clock.now(), identity).await?;
    // A cluster's are with its leases, and each worker has a copy.
    if durability.is_shared() {
        let subscriptions = local.router.topics.subscriptions.read().all();
        for subscription in subscriptions {
            if let Some((id, body)) = subscription.id().zip(SubscriptionBody::of(&subscription)) {
                let stored = StoredSubscription { id: id.to_owned(), body: format::encode(&body)? };
                call_store("read", archive.put(Record::Subscription(stored))).await?;
            }
        }
    }
    call_store("read", store.export(&mut archive)).await?;
    archive.end(unsaved).await
}
