//! Snapshots, and the dead letters that durable agents leave in the store.

use super::runtime::Runtime;
use crate::delivery::Delivery;
use crate::durable::dead_mail::{self, Removal};
use crate::error::{Error, ErrorKind, Result};
use crate::id::MessageId;
use crate::message::Message;
use crate::runtime::restore::Identity;
use crate::runtime::{Image, restore, snapshot};
use crate::wire::Coder;
use crate::wire::EncodedMessage;

/// The most dead letters that one call gives.
const PAGE: usize = 1000;

/// All that a stopped runtime holds: state, queued messages, subscriptions, timers, and its store's
/// journal and dead letters. To copy the store of a runtime that is running, take a
/// [backup](crate::ops::Operations::backup).
///
/// ```
/// # use agentbus::{Snapshot, prelude::*};
/// # async fn fork(runtime: Runtime, elsewhere: Runtime) -> Result<()> {
/// // It stops in any case, and reports the messages that have failed since it was last asked.
/// if let Err(failure) = runtime.stop().await {
///     eprintln!("{failure}");
/// }
/// let snapshot = runtime.snapshot().await;
/// runtime.start().await?;
/// let json = snapshot?.to_json();
///
/// // With the same types registered:
/// elsewhere.restore(&Snapshot::from_json(&json)?).await?;
/// elsewhere.start().await
/// # }
/// ```
#[derive(Clone)]
pub struct Snapshot(Image);

impl Snapshot {
    /// Its versioned text form, which every later release reads.
    pub fn to_json(&self) -> String {
        self.0.to_json()
    }

    /// Reads the text form. It fails with [`State`](ErrorKind::State) if that is damaged or newer.
    pub fn from_json(json: &str) -> Result<Self> {
        Image::from_json(json).map(Self)
    }
}

/// A message that a durable agent gave up on, and that is kept in the store.
pub struct StoredDeadLetter {
    number: u64,
    id: MessageId,
    reason: String,
    message: Result<EncodedMessage>,
}

impl StoredDeadLetter {
    /// Its key in the store. Later ones have higher numbers.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The text of the error that it ended with, up to 16 KiB.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// Its id, sender, recipient and topic. A damaged one has only its id.
    pub fn delivery(&self) -> Delivery {
        let message = self.message.as_ref().ok();
        Delivery {
            id: self.id.clone().into(),
            sender: message.and_then(|it| it.sender.clone()),
            recipient: message.and_then(|it| it.recipient.clone()),
            topic: message.and_then(|it| it.topic.clone()),
            is_request: message.is_some_and(|it| it.is_request),
        }
    }

    /// The wire name of its type, unless it is damaged.
    pub fn wire_name(&self) -> Option<&str> {
        Some(&self.message.as_ref().ok()?.wire_name)
    }

    /// Decodes the message. It fails with [`WrongType`](ErrorKind::WrongType) unless that is an `M`.
    pub fn message<M: Message>(&self) -> Result<M> {
        let EncodedMessage { wire_name, body, .. } = self.message.as_ref().map_err(Clone::clone)?;
        let coder = Coder::of::<M>()
            .filter(|it| it.names().any(|name| name == wire_name))
            .ok_or_else(|| {
                let text = format!(
                    "the message is a {wire_name:?}, not a `{}`",
                    std::any::type_name::<M>()
                );
                Error::new(ErrorKind::WrongType, text)
            })?;
        coder.message.decode(&body.content)?.take()
    }
}

impl std::fmt::Debug for StoredDeadLetter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StoredDeadLetter")
            .field("number", &self.number)
            .field("wire_name", &self.wire_name())
            .field("delivery", &self.delivery())
            .field("reason", &self.reason)
            .finish()
    }
}

impl Runtime {
    /// Whether it has a store, its own or its transport's, and so can have durable agents.
    pub fn has_store(&self) -> bool {
        self.core.durability().is_ok()
    }

    /// Copies all that this runtime holds. It must be stopped, and every queued message and timer
    /// must have a wire name. Like [`save_state`](Self::save_state), it saves the live agents.
    ///
    /// Custom subscriptions, scopes, tokens and the callers of requests belong to this process, and
    /// are left out. Dropping the future loses nothing.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        self.check_outside("snapshot")?;
        snapshot::take(&self.core).await.map(Snapshot)
    }

    /// Fills a new runtime from a snapshot. It must be stopped, have the snapshot's types
    /// registered, and have no saved state, mail or timers of its own. Timers go on with the time
    /// that they had left, and effects keep their keys.
    ///
    /// If anything in the snapshot does not fit, nothing changes. If the future is dropped, the
    /// runtime may have only a part.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        self.check_outside("restore")?;
        restore::restore(&self.core, &snapshot.0, Identity::Original).await
    }

    /// As [`restore`](Self::restore), for a system that runs beside the original. Its store keeps an
    /// [identity](crate::RuntimeBuilder::store_identity) of its own, so its effects get other keys.
    pub async fn restore_as_copy(&self, snapshot: &Snapshot) -> Result<()> {
        self.check_outside("restore_as_copy")?;
        restore::restore(&self.core, &snapshot.0, Identity::Own).await
    }

    /// Up to 1,000 of the store's dead letters whose numbers are above `after`, the oldest first.
    /// Begin with zero. Dropping the future changes nothing.
    pub async fn stored_dead_letters(&self, after: u64) -> Result<Vec<StoredDeadLetter>> {
        self.core.open().await?;
        let page =
            dead_mail::list(self.core.durability()?, after, PAGE).await?.into_iter().map(|dead| {
                let message = dead_mail::decode(&dead).map(|(message, _)| message);
                StoredDeadLetter { number: dead.number, id: dead.id, reason: dead.reason, message }
            });
        Ok(page.collect())
    }

    /// Moves a stored dead letter to the back of its recipient's mail, with all its tries again.
    /// The effects that it has finished are not repeated. It is moved whole or not at all, also if
    /// the future is dropped.
    pub async fn requeue_dead_letter(&self, number: u64) -> Result<()> {
        self.core.open().await?;
        dead_mail::remove(self.core.durability()?, number, Removal::Requeue).await
    }

    /// Removes a stored dead letter. If the future is dropped, it may be removed or not.
    pub async fn discard_dead_letter(&self, number: u64) -> Result<()> {
        self.core.open().await?;
        dead_mail::remove(self.core.durability()?, number, Removal::Discard).await
    }
}

super::opaque_debug!(Snapshot);
