//! What agents and humans say to each other.

use std::time::{SystemTime, UNIX_EPOCH};

use agentbus::{AgentId, Message, MessageId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::chat::{Attachment, ChatMessage};
use crate::error::{Error, ErrorKind};
use crate::provider::is_about_content;

/// The fields of a message's data that only carry its text.
const ENVELOPE: [&str; 2] = ["content", "agent_guid"];

// Fields of `meta`.
/// The key of the conversation on whose behalf an agent sends it, unless that is the agent's own.
pub(super) const CONVERSATION: &str = "conversation";
pub(super) const CALLER: &str = "caller";
/// It says that the answer will be told later, with [`WAS_PENDING`].
pub(super) const PENDING: &str = "pending";
pub(super) const WAS_PENDING: &str = "was_pending";
/// It is no question, but is about the one that has the same id.
pub(super) const FOLLOW_UP: &str = "follow_up";
/// It is an error answer whose question is in no history.
pub(crate) const UNHEARD: &str = "unheard";
/// The JSON Schema that a model is to answer by.
pub(crate) const ANSWER_SCHEMA: &str = "answer_schema";

/// What a tool or a team says about itself in its request.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Caller {
    /// The rest holds only for a request from this agent, and not for a copy that is passed on.
    pub(crate) id: AgentId,
    pub(crate) is_tool: bool,
    #[serde(default)]
    pub(crate) is_chat: bool,
    /// How many such requests it sends at once.
    pub(crate) overlapping: usize,
    /// Whether it takes a notice that the answer is pending.
    pub(crate) may_suspend: bool,
    /// Who is then to be told the answer, in its place.
    pub(crate) reply_to: Option<AgentId>,
}

/// What a tool or a team wants of an agent that has said that its answer is pending.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FollowUp {
    /// To know whether it still is. The number keeps this from being taken for a repeat.
    Check(u64),
    Withdraw,
}

/// What kind of message it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventType {
    /// Something said.
    #[default]
    Message,
    /// News about a request, such as its place in a queue.
    Notification,
    /// Something that happened.
    Event,
    /// Bookkeeping, which no agent responds to.
    InternalEvent,
}

/// A message between agents, teams and humans.
///
/// If it is sent as a request, the answer is the reply, or `None` if the agent has none. If it is
/// told, the answer is told to its source, and if it came on a channel, it is published there.
#[derive(Clone, Debug, PartialEq, Message, Serialize, Deserialize)]
#[message(wire = "agentbus.llm.AgentMessage", reply = Option<AgentMessage>)]
#[non_exhaustive]
pub struct AgentMessage {
    /// It is filled in on the way, unless you set it. So making the same message again gives an equal
    /// one, which a durable agent knows by the runtime's message id.
    pub message_id: String,
    /// When it was sent, in milliseconds since 1970. It is filled in on the way.
    pub timestamp: u64,
    /// What kind of message it is.
    #[serde(default)]
    pub event_type: EventType,
    /// Its sender, which is filled in on the way. One from outside the runtime is `human/KEY`.
    #[doc(alias = "sender")]
    pub source: Option<AgentId>,
    /// Its recipient, which is filled in on the way.
    #[doc(alias = "recipient")]
    pub destination: Option<AgentId>,
    /// The channel that it was published on.
    pub channel: Option<String>,
    /// Its text.
    pub content: Option<String>,
    /// Its data.
    pub structured_content: Option<Value>,
    /// Its images and files, of up to 10 MiB in all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// Anything else. We use `in_reply_to`, `message_type`, `error`, `cause`, `truncated`,
    /// `refused`, `votes`, `answer_schema`, `conversation`, `caller`, `pending`, `was_pending`, `follow_up`,
    /// `unheard` and `passed_on`.
    #[serde(default)]
    pub meta: Map<String, Value>,
}

impl AgentMessage {
    /// A message with this text.
    pub fn new(content: impl Into<String>) -> Self {
        Self {
            message_id: String::new(),
            timestamp: 0,
            event_type: EventType::Message,
            source: None,
            destination: None,
            channel: None,
            content: Some(content.into()),
            structured_content: None,
            attachments: Vec::new(),
            meta: Map::new(),
        }
    }

    /// A message with this data. Its text is the data's `content`, or else all of the data.
    pub fn structured(data: Value) -> Self {
        if let Value::String(text) = data {
            return Self::new(text);
        }
        Self::new(text_of(data.get("content").unwrap_or(&data))).with_structured_content(data)
    }

    /// An answer that says why there is no better one.
    pub fn error(text: impl Into<String>) -> Self {
        let text = text.into();
        Self::new(&text).with_structured_content(json!({ "error": text })).with_meta("error", true)
    }

    /// An error answer that stands for a handler's failure.
    pub(crate) fn failure(error: &agentbus::Error) -> Self {
        Self::error(error.to_string()).with_meta("cause", json!(Error::from(error.clone())))
    }

    /// Sets its kind.
    #[must_use]
    pub fn with_event_type(self, event_type: EventType) -> Self {
        Self { event_type, ..self }
    }

    /// Sets its data.
    #[must_use]
    pub fn with_structured_content(self, data: Value) -> Self {
        Self { structured_content: Some(data), ..self }
    }

    /// Adds an image or a file.
    #[must_use]
    pub fn with_attachment(mut self, attachment: Attachment) -> Self {
        self.attachments.push(attachment);
        self
    }

    /// Sets a field of [`meta`](Self::meta).
    #[must_use]
    pub fn with_meta(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.meta.insert(name.into(), value.into());
        self
    }

    /// Its text, which is empty if it has none.
    pub fn text(&self) -> &str {
        self.content.as_deref().unwrap_or_default()
    }

    /// Its data as a `T`, such as the [output](crate::Conversational::output) of an agent. An error answer
    /// gives its error.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let invalid = |text| Error::new(ErrorKind::InvalidOutput, text);
        if self.is_error() {
            return Err(self.cause().unwrap_or_else(|| invalid(self.text().to_owned())));
        }
        T::deserialize(self.structured_content.as_ref().unwrap_or(&Value::Null)).map_err(|cause| {
            invalid(format!("the message's data is no `{}`: {cause}", std::any::type_name::<T>()))
        })
    }

    /// Whether it was made with [`error`](Self::error).
    pub fn is_error(&self) -> bool {
        self.meta.get("error") == Some(&Value::Bool(true))
    }

    /// The error that ended the turn, if this is an error answer that stands for one.
    ///
    /// A durable agent that has run a tool gives such an answer where another would fail the request.
    pub fn cause(&self) -> Option<Error> {
        Error::deserialize(self.meta.get("cause")?).ok()
    }

    /// The id of the message that it answers.
    pub fn in_reply_to(&self) -> Option<&str> {
        self.meta.get("in_reply_to")?.as_str()
    }

    /// The type that it was tagged with, such as `ballot`.
    pub fn message_type(&self) -> Option<&str> {
        self.meta.get("message_type")?.as_str()
    }

    pub(crate) fn caller(&self) -> Option<Caller> {
        Caller::deserialize(self.meta.get(CALLER)?)
            .ok()
            .filter(|it| Some(&it.id) == self.source.as_ref())
    }

    /// Whether a failure must be its answer, as the kind of an error may get lost on the way to its caller.
    pub(crate) fn must_answer_with(&self, error: &agentbus::Error) -> bool {
        match (Error::find(error), self.caller()) {
            (Some(error), Some(caller)) if error.kind() == ErrorKind::Tool => caller.is_tool,
            (Some(error), Some(caller)) => caller.is_chat && is_about_content(error),
            _ => false,
        }
    }

    /// Marks the current span as failed, if this is an error answer.
    pub(crate) fn trace_failure(&self) {
        if self.is_error() {
            crate::telemetry::record_error_answer(self.cause());
        }
    }

    pub(crate) fn is_pending(&self) -> bool {
        self.meta.contains_key(PENDING)
    }

    pub(crate) fn follow_up(&self) -> Option<FollowUp> {
        FollowUp::deserialize(self.meta.get(FOLLOW_UP)?).ok().filter(|_| self.caller().is_some())
    }

    /// A message about the question that has this id.
    pub(crate) fn about(id: &str, purpose: FollowUp) -> Self {
        Self { message_id: id.to_owned(), ..Self::new("").with_meta(FOLLOW_UP, json!(purpose)) }
    }

    /// The id of the question, if this is an answer that was pending.
    pub(crate) fn settles(&self) -> Option<&str> {
        self.in_reply_to().filter(|_| self.meta.contains_key(WAS_PENDING))
    }

    /// The key of the conversation in which it has been received.
    pub(crate) fn conversation(&self) -> &str {
        let own = if self.in_reply_to().is_some() { &self.destination } else { &self.source };
        let given = self.meta.get(CONVERSATION).and_then(Value::as_str);
        given.or(own.as_ref().map(AgentId::key)).unwrap_or_default()
    }

    /// Whose history it belongs to. An agent that asks on behalf of many has one for each of them.
    pub(crate) fn requester(&self) -> Option<AgentId> {
        let (source, key) =
            (self.source.as_ref()?, self.meta.get(CONVERSATION).and_then(Value::as_str));
        key.and_then(|key| AgentId::new(source.agent_type(), key).ok())
            .or_else(|| Some(source.clone()))
    }

    /// Says on whose behalf `sender` sends it.
    pub(super) fn within(mut self, conversation: &str, sender: &AgentId) -> Self {
        self.meta.shift_remove(CONVERSATION);
        if conversation == sender.key() { self } else { self.with_meta(CONVERSATION, conversation) }
    }

    /// A field of its data.
    pub(crate) fn field(&self, name: &str) -> Option<&Value> {
        self.structured_content.as_ref()?.get(name)
    }

    /// Gives it an id and a time, if it has none.
    pub(super) fn stamped(mut self, id: Option<&MessageId>) -> Self {
        if self.message_id.is_empty() {
            self.message_id = id.map_or_else(|| Uuid::new_v4().to_string(), MessageId::to_string);
        }
        if self.timestamp == 0 {
            self.timestamp = milliseconds(SystemTime::now());
        }
        self
    }

    /// Makes it a new message, though it may have been an answer.
    pub(super) fn passed_on(mut self) -> Self {
        self.meta.retain(|name, _| !["in_reply_to", WAS_PENDING].contains(&name.as_str()));
        self
    }

    pub(super) fn to_chat(&self) -> ChatMessage {
        self.attachments
            .iter()
            .cloned()
            .fold(ChatMessage::user(self.for_model()), ChatMessage::with_attachment)
    }

    /// Its text, and its data if that says more.
    pub(crate) fn for_model(&self) -> String {
        let (text, mut data) = (self.text(), self.structured_content.clone().unwrap_or_default());
        let is_text = self.is_error() || text_of(&data) == text;
        data.as_object_mut()
            .into_iter()
            .for_each(|it| it.retain(|name, _| !ENVELOPE.contains(&&**name)));
        match data.is_null() || data == json!({}) || is_text {
            true => text.to_owned(),
            false => format!("{text}\n\n{data}").trim_start().to_owned(),
        }
    }

    /// Makes it the answer to `question`.
    pub(crate) fn answering(mut self, question: &Self) -> Self {
        self.source.clone_from(&question.destination);
        self.destination.clone_from(&question.source);
        self.meta.retain(|name, _| ![CONVERSATION, WAS_PENDING].contains(&name.as_str()));
        self.meta.extend(
            question
                .meta
                .get_key_value(CONVERSATION)
                .map(|(name, key)| (name.clone(), key.clone())),
        );
        self.with_meta("in_reply_to", question.message_id.as_str()).stamped(None)
    }
}

impl From<&str> for AgentMessage {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<String> for AgentMessage {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}

/// Text as it is, and any other value as JSON.
pub(super) fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub(super) fn milliseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}
