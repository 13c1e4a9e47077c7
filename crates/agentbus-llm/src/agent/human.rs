//! The host program's place in a conversation.

use agentbus::{AgentId, Listener, Result, Runtime};

use super::address::{GENERAL, HUMAN, channel_topic, resolve};
use super::message::AgentMessage;

/// Sends as `human/KEY`, and reads what is told to that address or published on its channels.
///
/// Only what comes while it exists can be read, and unread messages fill it as they fill a
/// [`Listener`]. Of a channel, only the last 1,024 unread messages are kept. Addresses are as for an
/// [`AgentContext`](crate::AgentContext). Dropping one of its futures loses no incoming message, and
/// does not take back one that is queued.
///
/// ```
/// # use agentbus::prelude::*;
/// # use agentbus_llm::{Conversational, Human, Model, Scripted};
/// # #[tokio::main] async fn main() -> Result<()> {
/// # let (runtime, model) = (Runtime::single_threaded(), Model::new(Scripted::new().say("Hello!")));
/// Conversational::new("greeter", "Greet people.", model).register(&runtime).await?;
/// runtime.start().await?;
///
/// let mut human = Human::join(&runtime, "conversation-1").await?;
/// human.tell("Hi", "greeter").await?;
/// assert_eq!(human.next().await.unwrap().text(), "Hello!");
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Human {
    runtime: Runtime,
    id: AgentId,
    listeners: Vec<Listener<AgentMessage>>,
}

impl Human {
    /// Joins the conversation with this key, and its channel `general`.
    pub async fn join(runtime: &Runtime, key: &str) -> Result<Self> {
        let listeners = vec![runtime.listen((HUMAN, key)).await?];
        let mut human = Self { runtime: runtime.clone(), id: AgentId::new(HUMAN, key)?, listeners };
        human.join_channel(GENERAL).await?;
        Ok(human)
    }

    /// Also reads this channel.
    pub async fn join_channel(&mut self, channel: &str) -> Result<()> {
        let topic = channel_topic(channel);
        if self.listeners.iter().all(|listener| listener.topic().topic_type() != topic) {
            self.listeners.push(self.runtime.listen((topic, self.id.key())).lossy().await?);
        }
        Ok(())
    }

    /// Queues a message. The answer comes from [`next`](Self::next).
    pub async fn tell(&self, message: impl Into<AgentMessage>, to: &str) -> Result<()> {
        let to = resolve(to, self.id.key())?;
        let message = AgentMessage { destination: Some(to.clone()), ..self.signed(message) };
        self.runtime.tell(message, to).sender(&self.id).await
    }

    /// Sends a message, and waits for its answer.
    pub async fn send(
        &self,
        message: impl Into<AgentMessage>,
        to: &str,
    ) -> Result<Option<AgentMessage>> {
        let to = resolve(to, self.id.key())?;
        let message = AgentMessage { destination: Some(to.clone()), ..self.signed(message) };
        self.runtime.send(message, to).sender(&self.id).await
    }

    /// Queues a message for every other member of a channel.
    pub async fn publish(&self, message: impl Into<AgentMessage>, channel: &str) -> Result<()> {
        let message = AgentMessage { channel: Some(channel.to_owned()), ..self.signed(message) };
        self.runtime
            .publish(message, (channel_topic(channel), self.id.key()))
            .sender(&self.id)
            .await
    }

    /// The next message, or `None` once the runtime has closed. Direct ones come before those on
    /// channels.
    pub async fn next(&mut self) -> Option<AgentMessage> {
        loop {
            let nexts = self.listeners.iter_mut().map(futures_util::StreamExt::next);
            let message = futures_util::future::select_all(nexts).await.0?;
            if message.source.as_ref() != Some(&self.id) {
                return Some(message);
            }
        }
    }

    fn signed(&self, message: impl Into<AgentMessage>) -> AgentMessage {
        AgentMessage { source: Some(self.id.clone()), ..message.into().passed_on().stamped(None) }
    }
}
