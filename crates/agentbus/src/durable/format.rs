//! The bodies of a store's records. That of mail and of a dead letter is an [`EncodedMessage`].
//!
//! Each is a version byte and then bincode, so fields and variants here may never be added, removed
//! or reordered without a new version. `tests/durability/format-1` holds them to that.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::codec::Codec;
use crate::error::{Error, ErrorKind, Result};
use crate::id::{AgentId, TopicId};
use crate::store::{Change, StoredSubscription};
use crate::subscription::{Rule, Subscription};
use crate::wire::Content;
use crate::wire::{EncodedMessage, Failure};

const VERSION: u8 = 1;
/// A payload of the greatest size, with room for ids.
const MAX_BYTES: usize = crate::codec::MAX_BYTES + (1 << 20);

/// The body of a reminder.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReminderBody {
    pub(crate) message: EncodedMessage,
    /// In microseconds.
    pub(crate) period: Option<u64>,
}

/// The body of a note.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct NoteBody {
    /// The fingerprint of the message that it is about.
    pub(crate) input: Uuid,
    pub(crate) fact: JournalEntry,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum JournalEntry {
    /// The message has been handled, and if it was a request, this was the reply.
    Handled(Option<Content>),
    /// The handler made a request with this fingerprint, which may have failed. An effect that has
    /// failed is noted so too.
    Asked(Uuid, Option<Failure>),
    /// An effect has finished, and gave this JSON.
    Effect(String),
}

/// The body of a stored subscription.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SubscriptionBody {
    pub(crate) is_prefix: bool,
    pub(crate) topic_type: String,
    pub(crate) agent_type: String,
}

pub(crate) fn encode(body: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Codec::Bincode.encode_within(body, MAX_BYTES)?;
    bytes.insert(0, VERSION);
    Ok(bytes)
}

/// `what` names the record in an error.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8], what: std::fmt::Arguments) -> Result<T> {
    let cause = match bytes.split_first() {
        Some((&VERSION, rest)) => match Codec::Bincode.decode_within(rest, MAX_BYTES) {
            Ok(body) => return Ok(body),
            Err(error) => format!("it is damaged: {error}"),
        },
        Some((newer @ 1.., _)) => {
            format!("it has format {newer}, and this release reads {VERSION}")
        }
        _ => "it is damaged".to_owned(),
    };
    Err(Error::caused(ErrorKind::Store, format_args!("cannot read the stored {what}"), cause))
}

/// An id that depends on nothing but its arguments.
pub(super) fn derive(from: &Uuid, parts: &[&[u8]]) -> Uuid {
    parts.iter().fold(*from, |id, part| Uuid::new_v5(&id, part))
}

/// Tells different messages apart, whatever the order of the keys in their JSON.
pub(super) fn fingerprint(message: &EncodedMessage) -> Uuid {
    let sorted;
    let content = match &message.content {
        Content::Bincode(bytes) => bytes,
        Content::Json(text) => {
            sorted = serde_json::from_str(text).map(|mut value: serde_json::Value| {
                value.sort_all_objects();
                value.to_string()
            });
            sorted.as_ref().unwrap_or(text).as_bytes()
        }
    };
    derive(&Uuid::nil(), &[destination(message).as_bytes(), message.wire_name.as_bytes(), content])
}

pub(super) fn destination(message: &EncodedMessage) -> &str {
    let topic = || message.topic.as_ref().map_or("", TopicId::as_str);
    message.recipient.as_ref().map_or_else(topic, AgentId::as_str)
}

impl SubscriptionBody {
    /// A custom subscription is code, and so has none.
    pub(crate) fn of(subscription: &Subscription) -> Option<Self> {
        let Rule::Fixed(fixed) = &subscription.rule else { return None };
        Some(Self {
            is_prefix: fixed.is_prefix,
            topic_type: fixed.pattern.to_string(),
            agent_type: fixed.agent_type.to_string(),
        })
    }

    pub(crate) fn subscription(&self, id: &str) -> Result<Subscription> {
        let new = if self.is_prefix { Subscription::prefix } else { Subscription::topic };
        Ok(new(&self.topic_type, &self.agent_type)?.with_id(id))
    }

    /// The change that stores it.
    pub(crate) fn add(&self, id: &str) -> Result<Change> {
        Ok(Change::AddSubscription(StoredSubscription { id: id.to_owned(), body: encode(self)? }))
    }
}
