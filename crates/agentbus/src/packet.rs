//! What a [`Transport`](crate::transport::Transport) carries.

use serde::{Deserialize, Serialize};
use tracing::Span;

use crate::delivery::Delivery;
use crate::error::{Error, Result};
use crate::id::{AgentId, MessageId, TopicId};
use crate::wire::Content;
use crate::wire::{EncodedMessage, Failure};

/// Names a scope or a token in all runtimes: the nonce of one, and a serial number.
pub(crate) type Key = (u64, u64);

/// The nonce of a token that stands for a periodic timer's tick. Only that one message has it, so its timer hears
/// when it has been handled.
pub(crate) const TICK: u64 = 0;
/// That of a token which was cancelled before its message left.
pub(crate) const CANCELLED: u64 = 1;

/// What a scope asks of its proxies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ScopeTerms {
    pub(crate) key: Key,
    pub(crate) messages_left: u64,
    /// The wire names of the events that have a reader.
    pub(crate) events: Vec<String>,
}

/// How a proxy has ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub(crate) failures: Vec<Failure>,
    /// How many more failures there were.
    pub(crate) unlisted: u64,
    /// Whether it has reached the message limit, which is then the first failure.
    pub(crate) is_at_limit: bool,
    /// How many events it has sent.
    pub(crate) events: u64,
}

/// A message on its way between runtimes.
///
/// Between two agentbus runtimes, serialize it whole. Every later release reads what this one
/// writes, but an earlier one may refuse what a later one writes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Packet {
    #[serde(rename = "letter")]
    pub(crate) message: EncodedMessage,
    pub(crate) exchange: Option<u64>,
    pub(crate) scope: Option<ScopeTerms>,
    pub(crate) token: Option<Key>,
    /// The agents that can do nothing else until this request has its reply.
    pub(crate) waiters: Vec<AgentId>,
    #[serde(skip)]
    pub(crate) span: Option<Span>,
}

impl Packet {
    /// A request from another kind of runtime. It has yet to pass the interventions.
    pub fn request(to: AgentId, wire_name: &str, json: String) -> Self {
        Self::foreign(Some(to), None, wire_name, json)
    }

    /// As [`request`](Self::request), for a publish.
    pub fn publish(topic: TopicId, wire_name: &str, json: String) -> Self {
        Self::foreign(None, Some(topic), wire_name, json)
    }

    fn foreign(
        recipient: Option<AgentId>,
        topic: Option<TopicId>,
        name: &str,
        json: String,
    ) -> Self {
        Self::of(EncodedMessage {
            id: MessageId::of_uuid(uuid::Uuid::new_v4()),
            is_key: false,
            holder: None,
            sender: None,
            is_request: recipient.is_some(),
            recipient,
            topic,
            examined: false,
            wire_name: name.to_owned(),
            body: Content::Json(json).into(),
        })
    }

    pub(crate) fn of(message: EncodedMessage) -> Self {
        let (exchange, scope, token, waiters, span) = Default::default();
        Self { message, exchange, scope, token, waiters, span }
    }

    /// Names its sender.
    #[must_use]
    pub fn with_sender(mut self, sender: Option<AgentId>) -> Self {
        self.message.sender = sender;
        self
    }

    /// Sets its id, which a durable agent handles once.
    #[must_use]
    pub fn with_message_id(mut self, id: MessageId) -> Self {
        (self.message.id, self.message.is_key) = (id, true);
        self
    }

    /// Its id, sender, recipient and topic.
    pub fn delivery(&self) -> Delivery {
        let EncodedMessage { id, sender, recipient, topic, is_request, .. } = &self.message;
        let (id, sender, recipient) = (id.clone().into(), sender.clone(), recipient.clone());
        Delivery { id, sender, recipient, topic: topic.clone(), is_request: *is_request }
    }

    /// The wire name of its type.
    pub fn wire_name(&self) -> &str {
        &self.message.wire_name
    }

    /// The message, unless its codec is another.
    pub fn json(&self) -> Option<&str> {
        self.message.body.content.json()
    }

    /// The number under which its sender awaits [`Report`]s, if it does.
    pub fn exchange(&self) -> Option<u64> {
        self.exchange
    }

    /// The agents that can do nothing else until it has its reply, as far as they are known.
    pub fn waiters(&self) -> &[AgentId] {
        &self.waiters
    }

    /// The span in which it was sent. This stays in the sender's process.
    pub fn span(&self) -> Option<&Span> {
        self.span.as_ref()
    }
}

/// News of a [`Packet`], for its sender.
///
/// Between two agentbus runtimes, serialize it whole, on the same terms as a packet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report(pub(crate) News);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum News {
    /// A one-way message is in its mailbox, and there is room for more.
    Accepted,
    /// With the name of the reply's type.
    Replied(Content, #[serde(skip)] String),
    /// A request has failed, or a one-way message was refused.
    Failed(Failure),
    /// An event for its scope, with its wire name.
    Event(String, Content),
    /// Its scope need wait for it no longer.
    ScopeIdle(Ending),
    /// Nothing that it caused has its token any more.
    TokenUnused,
    /// No more news will come.
    Lost(Failure),
    /// As `Lost`, but nothing is amiss.
    Over(Option<Content>),
}

impl Report {
    /// The last word on a packet that another kind of runtime has taken: its reply if it was a request.
    pub fn done(reply_json: Option<String>) -> Self {
        Self(News::Over(reply_json.map(Content::Json)))
    }

    /// The last word on a packet that has failed, or whose fate is unknown.
    pub fn lost(reason: &Error) -> Self {
        Self(News::Lost(reason.into()))
    }

    /// The outcome of a request, if that is what this reports: the name of the reply's type, and
    /// the reply unless its codec is not JSON. The name is a wire name if the runtime knows one for
    /// that type, and otherwise the Rust name without its path. It is empty once the report has been
    /// serialized.
    pub fn reply(&self) -> Option<Result<(&str, Option<&str>)>> {
        match &self.0 {
            News::Replied(content, name) => Some(Ok((name, content.json()))),
            News::Failed(failure) | News::Lost(failure) => Some(Err(failure.clone().into())),
            _ => None,
        }
    }
}

/// What a sender says about a [`Packet`] after it has gone.
// Bincode numbers the variants, so a new one goes last. The same holds for `News`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Signal {
    /// Its token has been cancelled.
    CancelToken,
    /// Its scope has ended.
    CancelScope,
    /// Its scope has ended because a runtime has closed or was lost.
    LoseScope,
    /// The sender awaits no more reports.
    Forget,
    /// Its scope has run past its timeout.
    TimeOutScope,
    /// Its scope was dropped before anyone had waited for it.
    AbandonScope,
}
