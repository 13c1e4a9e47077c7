//! What an agent's logic can reach.

use std::time::SystemTime;

use agentbus::{AgentId, Context, Error, Result};
use parking_lot::Mutex;

use super::address::{channel_topic, deliver, is_human, resolve};
use super::later::{LateAnswers, Later, Reply};
use super::message::{AgentMessage, milliseconds};
use super::persona::Persona;
use crate::origin::conversation_of;

/// An agent's way to its persona, the clock and other agents.
///
/// An address is an agent's name, `team:NAME` or `human`, and means the one with this agent's key.
/// Add `/KEY` for another. If a future of this type is dropped, what it has queued stays queued.
#[derive(Clone, Copy, Debug)]
pub struct AgentContext<'a> {
    pub(super) ctx: &'a Context,
    pub(super) persona: &'a Persona,
    /// What the handler returns, if its answer has been put off.
    pub(super) reply: &'a Mutex<Option<Reply>>,
}

impl<'a> AgentContext<'a> {
    /// The handler's context, for model calls, the scope's values and other kinds of message.
    pub fn handler(self) -> &'a Context {
        self.ctx
    }

    /// The agent's id.
    pub fn id(self) -> &'a AgentId {
        self.ctx.id()
    }

    /// The agent's key as an integer, which is a game character's `agent_guid`.
    pub fn guid(self) -> Option<i64> {
        self.id().key().parse().ok()
    }

    /// The agent's name, profile and team.
    pub fn persona(self) -> &'a Persona {
        self.persona
    }

    /// The time. It advances with tokio's clock, so tests can pause it.
    pub fn now(self) -> SystemTime {
        self.persona.now()
    }

    /// Queues a message for an address. Any answer comes later, as a message.
    pub async fn tell(self, message: impl Into<AgentMessage>, to: &str) -> Result<()> {
        self.tell_id(message.into().passed_on(), resolve(to, self.id().key())?).await
    }

    /// Sends a message to an agent or a team, and waits for its answer.
    pub async fn send(
        self,
        message: impl Into<AgentMessage>,
        to: &str,
    ) -> Result<Option<AgentMessage>> {
        let to = resolve(to, self.id().key())?;
        if is_human(&to) {
            return Err(Error::other("a human can only be told, and answers with a new message"));
        }
        let message = self.outgoing(message.into(), Some(to.clone()), None);
        let to = message.destination.clone().unwrap_or(to);
        self.ctx
            .send(message.request(self.ctx, &to, &conversation_of(self.ctx), None).await?, to)
            .await
    }

    /// Queues a message for every other member of a channel who has this agent's key.
    pub async fn publish(self, message: impl Into<AgentMessage>, channel: &str) -> Result<()> {
        self.publish_as_it_is(message.into().passed_on(), channel).await
    }

    async fn publish_as_it_is(self, message: AgentMessage, channel: &str) -> Result<()> {
        let message = self.outgoing(message, None, Some(channel.to_owned()));
        let topic = channel_topic(message.channel.as_deref().unwrap_or(channel));
        self.ctx.publish(message, (topic, self.id().key())).await
    }

    /// Queues one copy for each distinct address, tagged with a
    /// [message type](AgentMessage::message_type). If any address is malformed, none is sent.
    #[doc(alias = "send_message_to_multiple")]
    pub async fn tell_each(
        self,
        message: impl Into<AgentMessage>,
        to: &[impl AsRef<str> + Sync],
        message_type: &str,
    ) -> Result<()> {
        let message = message.into().passed_on().with_meta("message_type", message_type);
        let ids = to.iter().map(|address| resolve(address.as_ref(), self.id().key()));
        let (ids, mut seen) = (ids.collect::<Result<Vec<_>>>()?, std::collections::HashSet::new());
        for id in ids {
            if seen.insert(id.clone()) {
                self.tell_id(message.clone(), id).await?;
            }
        }
        Ok(())
    }

    async fn tell_id(self, message: AgentMessage, to: AgentId) -> Result<()> {
        let message = self.outgoing(message, Some(to.clone()), None);
        let to = message.destination.clone().unwrap_or(to);
        deliver(self.ctx, message, &to).await
    }

    /// Sends an answer the way that its question came, or gives it back as a request's reply.
    pub(super) async fn answer(
        self,
        answer: AgentMessage,
        question: &AgentMessage,
    ) -> Result<Option<AgentMessage>> {
        let answer = answer.answering(question);
        match (&question.channel, question.source.clone()) {
            (Some(channel), _) => self.publish_as_it_is(answer, channel).await.map(|()| None),
            (None, Some(to)) if !self.ctx.is_request() => {
                self.tell_id(answer, to).await.map(|()| None)
            }
            (None, to) => Ok(Some(self.outgoing(answer, to, None))),
        }
    }

    /// Has the handler leave the question that it is handling to a later one.
    pub(super) fn put_off(self, question: &AgentMessage) -> Result<Later> {
        let (later, reply) = Later::new(self.ctx, question)?;
        *self.reply.lock() = Some(reply);
        Ok(later)
    }

    pub(super) async fn answer_later(
        self,
        later: &Later,
        answer: AgentMessage,
        late: &mut LateAnswers,
    ) -> Result<()> {
        let AgentMessage { source, channel, .. } = &later.question;
        let to = source.clone().filter(|_| channel.is_none());
        later
            .answer(
                self.ctx,
                self.outgoing(answer.answering(&later.question), to, channel.clone()),
                late,
            )
            .await
    }

    fn outgoing(
        self,
        message: AgentMessage,
        destination: Option<AgentId>,
        channel: Option<String>,
    ) -> AgentMessage {
        let (source, timestamp) = (Some(self.id().clone()), milliseconds(self.now()));
        let is_for_agent = destination.as_ref().is_some_and(|to| !is_human(to));
        let message = AgentMessage { source, destination, channel, timestamp, ..message };
        let mut message = match is_for_agent && message.in_reply_to().is_none() {
            true => message.repeatable(self.ctx),
            false => message.stamped(None),
        };
        if message.in_reply_to().is_none() {
            message = message.within(&conversation_of(self.ctx), self.id());
        }
        self.persona.hooks.iter().for_each(|hook| hook(&mut message));
        message
    }
}
