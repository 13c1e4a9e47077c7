//! Turns names, `human`, teams and channels into the runtime's ids and topics.

use agentbus::{AgentId, Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::message::{AgentMessage, CALLER, CONVERSATION, Caller, WAS_PENDING};

/// The agent type of a human's id, and the topic type on which one reads.
pub(super) const HUMAN: &str = "human";
pub(super) const GENERAL: &str = "general";

pub(crate) fn team_type(name: &str) -> String {
    format!("team.{name}")
}

pub(super) fn channel_topic(channel: &str) -> String {
    format!("channel.{channel}")
}

pub(crate) fn is_human(id: &AgentId) -> bool {
    id.agent_type() == HUMAN
}

/// `name`, `human` or `team:name` within a conversation, or any of them followed by `/key`.
pub(crate) fn resolve(address: &str, conversation: &str) -> Result<AgentId> {
    let (name, key) = address.split_once('/').unwrap_or((address, conversation));
    match name.strip_prefix("team:") {
        Some(team) => AgentId::new(team_type(team), key),
        None => AgentId::new(name, key),
    }
}

/// Queues a message for an agent or a human.
pub(crate) async fn deliver(ctx: &Context, message: AgentMessage, to: &AgentId) -> Result<()> {
    match is_human(to) {
        true => ctx.publish(message, (HUMAN, to.key())).await,
        false => ctx.tell(message, to).await,
    }
}

/// A request's id, time and what is added to its `meta`. This is part of durable journals, and version 1 has
/// only the first two.
#[derive(Serialize, Deserialize)]
struct Stamp(String, u64, #[serde(default)] Map<String, Value>);

impl AgentMessage {
    /// Makes it a request from this agent, which is the same in each run of a durable handler. A request
    /// that differed would not get its stored reply.
    pub(crate) async fn request(
        self,
        ctx: &Context,
        to: &AgentId,
        conversation: &str,
        caller: Option<Caller>,
    ) -> Result<Self> {
        let mut message = self.passed_on().stamped(None).within(conversation, ctx.id());
        message.meta.shift_remove(CALLER);
        let mut meta = Map::from_iter(message.meta.shift_remove_entry(CONVERSATION));
        meta.extend(caller.map(|caller| (CALLER.to_owned(), json!(caller))));
        let stamp = Stamp(message.message_id.clone(), message.timestamp, meta);
        let Stamp(message_id, timestamp, meta) =
            ctx.effect("stamp", |_| std::future::ready(Ok(stamp))).await?;
        message.meta.extend(meta);
        let (source, destination) = (Some(ctx.id().clone()), Some(to.clone()));
        Ok(Self { message_id, timestamp, source, destination, channel: None, ..message })
    }

    /// Fills in whom it is from and for, as the runtime knows them, whatever it says itself.
    pub(crate) fn received(mut self, ctx: &Context) -> Result<Self> {
        let human = || AgentId::new(HUMAN, ctx.id().key());
        self.source = Some(ctx.sender().cloned().map_or_else(human, Ok)?);
        // Nobody outside may speak for another conversation.
        if self.source.as_ref().is_some_and(is_human) {
            self.meta
                .retain(|name, _| ![CONVERSATION, CALLER, WAS_PENDING].contains(&name.as_str()));
        } else if !ctx.is_request() {
            self.meta.shift_remove(CALLER);
        }
        self.destination = Some(ctx.id().clone());
        let channel = ctx.topic().and_then(|topic| topic.topic_type().strip_prefix("channel."));
        self.channel = channel.map(str::to_owned);
        // Whoever waits for a reply is asking, even with another agent's answer.
        let message = if ctx.is_request() { self.passed_on() } else { self };
        Ok(message.stamped(Some(&ctx.message_id())))
    }
}
