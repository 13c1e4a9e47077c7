//! Translates between the runtime's types and the protocol's.

use agentbus::transport::Packet;
use agentbus::{AgentId, Error, ErrorKind, Result, Subscription, TopicId};
use bytes::Bytes;
use uuid::Uuid;

use crate::error::{in_doubt, refused};
use crate::proto::{
    self, Attribute, Data, Event, Pattern, Payload, Request, Response, Rule, Value,
};

const JSON: &str = "application/json";

const CONTENT_TYPE: &str = "datacontenttype";
const SCHEMA: &str = "dataschema";
const SENDER_TYPE: &str = "agagentsendertype";
const SENDER_KEY: &str = "agagentsenderkey";
const KIND: &str = "agmsgkind";
/// Our own addition, by which a worker knows its publishes when the host sends them back.
const ORIGIN: &str = "agentbusorigin";

/// The type and key that stand for no sender.
const NOBODY: (&str, &str) = ("unknown", "unknown");

impl From<&AgentId> for proto::AgentId {
    fn from(id: &AgentId) -> Self {
        Self { agent_type: id.agent_type().to_owned(), key: id.key().to_owned() }
    }
}

impl proto::AgentId {
    fn parse(&self) -> Result<AgentId> {
        AgentId::new(&self.agent_type, &self.key)
    }
}

impl Payload {
    pub(crate) fn of_json(name: &str, json: Option<&str>) -> Result<Self> {
        let (data_type, content_type) = (name.to_owned(), JSON.to_owned());
        Ok(Self { data_type, content_type, data: json_bytes(name, json)? })
    }

    fn json(&self) -> Result<String> {
        if self.content_type != JSON {
            let text = format!("the payload is `{:.80}`, and not JSON", self.content_type);
            return Err(refused(ErrorKind::Codec, text));
        }
        utf8(&self.data)
    }
}

fn json_bytes(name: &str, json: Option<&str>) -> Result<Bytes> {
    let text = || format!("a `{name}` cannot go to AutoGen, as its codec is not JSON");
    let json = json.ok_or_else(|| refused(ErrorKind::Codec, text()))?;
    Ok(Bytes::copy_from_slice(json.as_bytes()))
}

fn utf8(bytes: &[u8]) -> Result<String> {
    let text = str::from_utf8(bytes).map(str::to_owned);
    text.map_err(|cause| refused(ErrorKind::Codec, format!("the payload is not UTF-8: {cause}")))
}

impl Request {
    pub(crate) fn of(packet: &Packet, id: String) -> Result<Self> {
        let delivery = packet.delivery();
        Ok(Self {
            id,
            source: delivery.sender().map(Into::into),
            target: delivery.recipient().map(Into::into),
            payload: Some(Payload::of_json(packet.wire_name(), packet.json())?),
            ..Self::default()
        })
    }

    pub(crate) fn recipient(&self) -> Result<AgentId> {
        let missing = || refused(ErrorKind::InvalidId, "the request has no target");
        self.target.as_ref().ok_or_else(missing)?.parse()
    }

    pub(crate) fn packet(&self) -> Result<Packet> {
        let missing = || refused(ErrorKind::Codec, "the request has no payload");
        let payload = self.payload.as_ref().ok_or_else(missing)?;
        let sender = self.source.as_ref().map(proto::AgentId::parse).transpose()?;
        let packet = Packet::request(self.recipient()?, &payload.data_type, payload.json()?);
        Ok(packet.with_sender(sender))
    }
}

impl Response {
    /// Its text is never empty, as Python would take that for success.
    pub(crate) fn failure(reason: &Error, max_bytes: usize) -> Self {
        let mut error = reason.to_string();
        error.truncate(error.floor_char_boundary(max_bytes));
        if error.is_empty() {
            error = format!("{:?}", reason.kind());
        }
        Self { error, ..Self::default() }
    }

    /// Python's answer to an exception without a text has neither an error nor a payload.
    pub(crate) fn explained(mut self) -> Self {
        if self.error.is_empty() && self.payload.is_none() {
            self.error = "the handler raised an exception that has no text".to_owned();
        }
        self
    }

    pub(crate) fn json(&self, callee: &AgentId) -> Result<String> {
        let Some(payload) = self.payload.as_ref().filter(|_| self.error.is_empty()) else {
            let text = format!("agent `{callee}` failed: {}", self.error);
            return Err(in_doubt(ErrorKind::HandlerFailed, text));
        };
        payload.json().map_err(|cause| {
            in_doubt(cause.kind(), format!("cannot read the reply of `{callee}`: {cause}"))
        })
    }
}

impl Event {
    pub(crate) fn of(packet: &Packet, topic: &TopicId, origin: Uuid) -> Result<Self> {
        let delivery = packet.delivery();
        let sender = delivery.sender().map_or(NOBODY, |id| (id.agent_type(), id.key()));
        let attributes = [
            (CONTENT_TYPE, JSON),
            (SCHEMA, packet.wire_name()),
            (SENDER_TYPE, sender.0),
            (SENDER_KEY, sender.1),
            (KIND, "publish"),
            (ORIGIN, &origin.to_string()),
        ]
        .map(|(name, text)| (name.to_owned(), Attribute { value: Some(Value::Text(text.into())) }));
        Ok(Self {
            id: delivery.message_id().to_string(),
            source: topic.source().to_owned(),
            spec_version: "1.0".to_owned(),
            topic_type: topic.topic_type().to_owned(),
            attributes: attributes.into(),
            data: Some(Data::Binary(json_bytes(packet.wire_name(), packet.json())?)),
        })
    }

    pub(crate) fn topic(&self) -> Result<TopicId> {
        TopicId::new(&self.topic_type, &self.source)
    }

    pub(crate) fn is_from(&self, origin: Uuid) -> bool {
        self.attribute(ORIGIN).is_some_and(|text| text.parse() == Ok(origin))
    }

    /// There is none unless it holds JSON, as no handler in Rust takes anything else.
    pub(crate) fn packet(&self) -> Result<Option<Packet>> {
        let required = |name| {
            let missing = || refused(ErrorKind::Codec, format!("it has no attribute `{name}`"));
            self.attribute(name).ok_or_else(missing)
        };
        if required(CONTENT_TYPE)? != JSON {
            return Ok(None);
        }
        let json = match &self.data {
            Some(Data::Binary(bytes)) => utf8(bytes)?,
            Some(Data::Text(text)) => text.clone(),
            _ => return Err(refused(ErrorKind::Codec, "it holds no JSON")),
        };
        let sender = self.attribute(SENDER_TYPE).zip(self.attribute(SENDER_KEY));
        let sender = sender.filter(|it| *it != NOBODY).map(|(kind, key)| AgentId::new(kind, key));
        let packet = Packet::publish(self.topic()?, required(SCHEMA)?, json);
        let packet = packet.with_sender(sender.transpose()?);
        Ok(Some(if self.id.is_empty() { packet } else { packet.with_message_id(self.id.parse()?) }))
    }

    fn attribute(&self, name: &str) -> Option<&str> {
        match self.attributes.get(name)?.value.as_ref()? {
            Value::Text(text) | Value::Uri(text) | Value::UriReference(text) => Some(text),
            _ => None,
        }
    }
}

/// The agent that a packet is for, unless it is the copy of a publish.
pub(crate) fn callee(packet: &Packet) -> Result<AgentId> {
    let delivery = packet.delivery();
    match (delivery.recipient(), delivery.topic()) {
        (Some(callee), None) => Ok(callee.clone()),
        (recipient, _) => {
            let agent_type = recipient.map(AgentId::agent_type).unwrap_or_default();
            let text = format!(
                "agent type `{agent_type}` is not registered here, and an AutoGen worker gets only \
                 the topics that it has subscribed to itself"
            );
            Err(refused(ErrorKind::UnknownType, text))
        }
    }
}

/// The protocol has no one-way message for one agent, but each type is subscribed to this topic.
pub(crate) fn direct_topic(agent: &AgentId) -> Result<TopicId> {
    TopicId::new(format!("{}:", agent.agent_type()), agent.key())
}

impl Rule {
    /// A custom subscription has none.
    pub(crate) fn of(subscription: &Subscription) -> Option<Self> {
        let agent_type = subscription.agent_type()?.to_owned();
        let (rule, text): (fn(_) -> _, _) = match subscription.topic_type() {
            Some(topic_type) => (Self::Topic, topic_type),
            None => (Self::Prefix, subscription.topic_prefix()?),
        };
        Some(rule(Pattern { topic_type: text.to_owned(), agent_type }))
    }

    pub(crate) fn check(&self) -> Result<Subscription> {
        match self {
            Self::Topic(it) => Subscription::topic(&it.topic_type, &it.agent_type),
            Self::Prefix(it) => Subscription::prefix(&it.topic_type, &it.agent_type),
        }
    }

    pub(crate) fn agent_type(&self) -> &str {
        let (Self::Topic(pattern) | Self::Prefix(pattern)) = self;
        &pattern.agent_type
    }

    pub(crate) fn matches(&self, topic_type: &str) -> bool {
        match self {
            Self::Topic(pattern) => topic_type == pattern.topic_type,
            Self::Prefix(pattern) => topic_type.starts_with(&pattern.topic_type),
        }
    }
}
