//! Turns names, `human`, teams and channels into the runtime's ids and topics.

use agentbus::__private::{may_be_repeated, repeatable_id};
use agentbus::{AgentId, CancellationToken, Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::message::{
    AgentMessage, CALLER, CONVERSATION, Caller, FOLLOW_UP, FollowUp, WAS_PENDING,
};
use crate::origin::conversation_of;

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

/// Sends a question that has been made a [request](AgentMessage::request), and gives its answer or the notice
/// that this is pending.
pub(crate) async fn ask<F: IntoFuture<Output = Result<Option<AgentMessage>>>>(
    question: AgentMessage,
    ctx: &Context,
    send: impl Fn(AgentMessage) -> F,
) -> Result<Option<AgentMessage>> {
    let must_check = may_be_repeated(ctx) && question.follow_up().is_none();
    let meta = must_check.then(|| question.meta.clone());
    let answer = send(question).await?;
    // The notice may be a stored one, whose answer was told long ago.
    let Some((id, mut meta)) =
        answer.as_ref().filter(|it| it.is_pending()).and_then(AgentMessage::in_reply_to).zip(meta)
    else {
        return Ok(answer);
    };
    let check = AgentMessage::about(id, FollowUp::Check(uuid::Uuid::new_v4().as_u64_pair().1));
    meta.extend(check.meta.clone());
    send(AgentMessage { meta, ..check }).await
}

/// Takes back the question with this id, whose answer is pending. If that fails, its approval's deadline does.
pub(crate) async fn withdraw(id: &str, to: &AgentId, conversation: &str, ctx: &Context) {
    let request = async {
        let caller = Caller {
            id: ctx.id().clone(),
            is_tool: false,
            is_chat: false,
            overlapping: 1,
            may_suspend: true,
            reply_to: None,
        };
        let message = AgentMessage::about(id, FollowUp::Withdraw)
            .request(ctx, to, conversation, Some(caller))
            .await?;
        ctx.send(message, to).unscoped().cancellation_token(CancellationToken::new()).await
    };
    if let Err(error) = request.await {
        tracing::warn!(%to, %error, "a question could not be withdrawn");
    }
}

/// A request's id, time and what is added to its `meta`. This is part of durable journals, and version 1 has
/// only the first two.
#[derive(Serialize, Deserialize)]
struct Stamp(String, u64, #[serde(default)] Map<String, Value>);

impl AgentMessage {
    /// Stamps it. If the handler's message may come again, a new id or time would hide from a durable
    /// recipient that this is a repeat. So the id then comes from the text, and the recipient adds the time.
    pub(super) fn repeatable(mut self, ctx: &Context) -> Self {
        if !may_be_repeated(ctx) {
            return self.stamped(None);
        }
        if self.message_id.is_empty() {
            let conversation = conversation_of(ctx);
            self.message_id =
                repeatable_id(ctx, &[conversation.as_bytes(), self.text().as_bytes()])
                    .unwrap_or_default();
        }
        Self { timestamp: 0, ..self }
    }

    /// Makes it a request from this agent, which is the same each time that the handler's message comes. A
    /// request that differed would not get its stored reply.
    pub(crate) async fn request(
        self,
        ctx: &Context,
        to: &AgentId,
        conversation: &str,
        caller: Option<Caller>,
    ) -> Result<Self> {
        // A random id would be another after a restore, and so would the keys that a team derives from it.
        let takes_key = ctx.is_durable() && self.message_id.is_empty();
        let mut message = self.repeatable(ctx).passed_on().within(conversation, ctx.id());
        message.meta.shift_remove(CALLER);
        let mut meta = Map::from_iter(message.meta.shift_remove_entry(CONVERSATION));
        meta.extend(caller.map(|caller| (CALLER.to_owned(), json!(caller))));
        let id = |key| if takes_key { key } else { message.message_id.clone() };
        let stamp = |key| Stamp(id(key), message.timestamp, meta);
        let Stamp(message_id, timestamp, meta) =
            ctx.effect("stamp", |key| std::future::ready(Ok(stamp(key)))).await?;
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
            self.meta.retain(|name, _| {
                ![CONVERSATION, CALLER, FOLLOW_UP, WAS_PENDING].contains(&name.as_str())
            });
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
