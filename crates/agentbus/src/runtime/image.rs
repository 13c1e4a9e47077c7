//! The contents of a snapshot. As JSON, this is its format 2, which only adds to format 1.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::cause::SavedCause;
use crate::durable::format::{Death, NoteBody, SubscriptionBody};
use crate::error::{Error, ErrorKind, Result};
use crate::id::{AgentId, MessageId, TimerId};
use crate::store::State;
use crate::wire::EncodedMessage;

const FORMAT: u32 = 2;

/// Times are microseconds from the taking of the snapshot.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Image {
    format: u32,
    /// That of its store. Format 1 has none, and so keeps its keys.
    #[serde(default)]
    pub(super) identity: Uuid,
    pub(super) states: Vec<(AgentId, State)>,
    /// Each recipient's are in their order.
    pub(super) mail: Vec<EncodedMessage>,
    /// What has yet to be routed.
    pub(super) backlog: Vec<EncodedMessage>,
    pub(super) subscriptions: Vec<(String, SubscriptionBody)>,
    pub(super) timers: Vec<SavedTimer>,
    pub(super) notes: Vec<SavedNote>,
    /// Each with the messages in memory that stem from it.
    #[serde(default)]
    pub(super) causes: Vec<(SavedCause, Vec<Addressed>)>,
    /// With their reasons.
    pub(super) dead_letters: Vec<(EncodedMessage, String)>,
    /// One for each dead letter.
    #[serde(default)]
    pub(super) deaths: Vec<Option<Death>>,
}

/// A message's id and its recipient.
type Addressed = (MessageId, Option<AgentId>);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SavedTimer {
    pub(super) id: TimerId,
    pub(super) due: u64,
    pub(super) period: Option<u64>,
    /// The number of a periodic reminder's next tick.
    #[serde(default)]
    pub(super) tick: u64,
    #[serde(rename = "letter")]
    pub(super) message: EncodedMessage,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SavedNote {
    pub(super) agent: AgentId,
    pub(super) message: MessageId,
    pub(super) name: String,
    pub(super) holder: Option<MessageId>,
    pub(super) expires: u64,
    #[serde(rename = "memo")]
    pub(super) entry: NoteBody,
}

impl Image {
    pub(super) fn new() -> Self {
        let (states, mail, backlog, subscriptions, timers, notes, causes, dead_letters, deaths) =
            Default::default();
        let (format, identity) = (FORMAT, Uuid::nil());
        Self {
            format,
            identity,
            states,
            mail,
            backlog,
            subscriptions,
            timers,
            notes,
            causes,
            dead_letters,
            deaths,
        }
    }

    pub(crate) fn to_json(&self) -> String {
        // It has no map keys, floats or user types, so this cannot fail.
        serde_json::to_string(self).unwrap_or_default()
    }

    pub(crate) fn from_json(json: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let unreadable = |cause| Error::caused(ErrorKind::State, "cannot read the snapshot", cause);
        let parse_error = |cause: serde_json::Error| unreadable(cause.to_string());
        match serde_json::from_str::<Version>(json).map_err(parse_error)?.format {
            1..=FORMAT => serde_json::from_str(json).map_err(parse_error),
            other => Err(unreadable(format!(
                "it has format {other}, and this release reads up to {FORMAT}"
            ))),
        }
    }
}
