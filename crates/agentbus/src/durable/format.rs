//! The bodies of a store's records. That of mail is an [`EncodedMessage`], and a dead letter adds a [`Death`].
//!
//! Each is a version byte and then bincode. Format 2 is format 1 with more variants at the ends of its
//! enums, so one decoder reads both. Fields may never be added, removed or reordered. The fixtures in
//! `tests/durability` hold them to that.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::codec::Codec;
use crate::error::{Error, ErrorKind, Result};
use crate::id::{AgentId, TopicId, derive};
use crate::store::{Change, StoredSubscription};
use crate::subscription::{Rule, Subscription};
use crate::values::EncodedValue;
use crate::wire::{Content, EncodedMessage, EncodedPayload, Failure};

const VERSION: u8 = 2;
/// A message and its reply of the greatest size, with room for ids and values.
const MAX_BYTES: usize = 3 * crate::codec::MAX_BYTES;

/// The body of a reminder.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReminderBody {
    pub(crate) message: EncodedMessage,
    pub(crate) schedule: Schedule,
}

/// In microseconds. Format 1 has the first two variants, which are those of an `Option`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Schedule {
    Once,
    Every(u64),
    /// Its ticks are numbered from `first`, which a restore moves along with the time that is due.
    EveryFrom {
        period: u64,
        first: u64,
    },
}

impl Schedule {
    /// That of a reminder whose tick of this number is `due`.
    pub(crate) fn new(period: Option<u64>, due: u64, tick: u64) -> Self {
        period.map_or(Self::Once, |period| {
            let period = period.max(1);
            Self::EveryFrom { period, first: due.wrapping_sub(tick.wrapping_mul(period)) }
        })
    }

    pub(crate) fn period(self) -> Option<u64> {
        match self {
            Self::Once => None,
            Self::Every(period) | Self::EveryFrom { period, .. } => Some(period.max(1)),
        }
    }

    /// The number of the tick that is `due`.
    pub(crate) fn tick(self, due: u64) -> u64 {
        let first = if let Self::EveryFrom { first, .. } = self { first } else { 0 };
        self.period().map_or(0, |period| due.wrapping_sub(first) / period)
    }
}

/// The body of a note.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct NoteBody {
    /// The [`digest`] of the message that it is about. In format 1 it is the [`fingerprint`].
    pub(crate) input: Uuid,
    pub(crate) fact: JournalEntry,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum JournalEntry {
    /// The message has been handled, and if it was a request, this was the reply.
    Handled(Option<Content>),
    /// An effect with this key may have failed. In format 1, so may a request with this fingerprint.
    Asked(Uuid, Option<Failure>),
    /// An effect has finished, and gave this JSON. Format 2 writes `NamedEffect`.
    Effect(String),
    /// The handler made this request, which may have failed.
    Requested(AgentId, EncodedPayload, Option<Failure>),
    /// The request has been handled, and a later handler is to give its reply.
    Deferred,
    /// A later handler has failed the request.
    Refused(Failure),
    /// Every entry of a journal of format 2 is stored inside this.
    About(Box<Subject>),
    /// The effect of this name has finished, and gave this JSON.
    NamedEffect(String, String),
    /// A chunk of a [blob](super::blobs) in the agent's state. It is about no message, and stands by itself.
    Blob(String),
}

/// Follows the message in the body of a dead letter, unless that is of format 1 or was never readable.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Death {
    /// In microseconds since 1970.
    pub(crate) time: u64,
    /// How often its handler has run, as far as its last process knew.
    pub(crate) tries: u32,
    /// It has been the mail of a durable agent, and not a reminder.
    pub(crate) was_mail: bool,
}

/// An entry, with what tells its message from another of the same id.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Subject {
    pub(crate) entry: JournalEntry,
    pub(crate) identity: Option<EncodedValue>,
    /// Only the first and the last entry about a message have it.
    pub(crate) message: Option<EncodedPayload>,
    /// The entry goes when that agent is erased.
    pub(crate) sender: Option<AgentId>,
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
        Some((1..=VERSION, rest)) => match Codec::Bincode.decode_within(rest, MAX_BYTES) {
            Ok(body) => return Ok(body),
            Err(error) => format!("it is damaged: {error}"),
        },
        Some((newer @ 1.., _)) => {
            format!("it has format {newer}, and this release reads up to {VERSION}")
        }
        _ => "it is damaged".to_owned(),
    };
    Err(Error::caused(ErrorKind::Store, format_args!("cannot read the stored {what}"), cause))
}

/// Is the same for messages that are encoded alike.
pub(super) fn digest(message: &EncodedMessage) -> Uuid {
    derive(&Uuid::max(), &[message.wire_name.as_bytes(), message.body.content.parts().1])
}

/// How format 1 tells messages apart. It ignores the order of keys, and rounds integers beyond 64 bits.
pub(super) fn fingerprint(message: &EncodedMessage) -> Uuid {
    let sorted;
    let content = match &message.body.content {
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
