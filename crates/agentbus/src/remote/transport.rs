//! What a runtime asks of its transport.

use std::sync::Arc;

use async_trait::async_trait;

use super::link::Link;
use super::sender::{Placement, Sender};
use crate::error::Result;
use crate::id::{AgentId, TopicId};
use crate::packet::{Packet, Signal};
use crate::store::Store;
use crate::subscription::Subscription;

/// What kind of agent type a runtime has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Hosting {
    /// It takes no message that has a wire name, so no other runtime can reach it.
    Private,
    /// Its instances were registered one by one, and cannot be built anywhere else.
    ReadyMade,
    /// It has a factory.
    Movable,
    /// It has a factory, and its mail is stored.
    Durable,
}

/// Joins a runtime to others.
///
/// The runtime calls [`connect`](Self::connect) before the other async methods, and again if that
/// fails. The rest may come earlier, so keep an early [`listen`](Self::listen) until then. They are
/// called on the way of a message, and may not call the [`Link`] to [`receive`](Link::receive) for
/// a durable agent.
///
/// No method may block its thread, and the future of any may be dropped. A method that a later
/// release adds will have a default.
#[async_trait]
pub trait Transport: Send + Sync + 'static {
    /// Reaches the others. Whatever this starts must end with [`Link::closed`].
    async fn connect(&self, link: Link) -> Result<()>;

    /// Asks whether this runtime may register a type. If this fails, it does not. It may be repeated.
    async fn admit(&self, agent_type: &str, hosting: Hosting) -> Result<()>;

    /// Says that this runtime has registered a type that is not private, and can take its messages.
    async fn host(&self, _agent_type: &str, _hosting: Hosting) -> Result<()> {
        Ok(())
    }

    /// Whether some runtime has the type. It only decides what a request that is late says.
    fn is_hosted(&self, agent_type: &str) -> bool;

    /// Says that this runtime has a subscription, which is not a custom one. It may be repeated.
    async fn subscribe(&self, subscription: &Subscription) -> Result<()>;

    /// Says that this runtime is removing a subscription.
    async fn unsubscribe(&self, subscription: &Subscription) -> Result<()>;

    /// Whether the others are another kind of runtime, which knows nothing of scopes and tokens. A
    /// request that is late or cancelled then ends here, and is [forgotten](Signal::Forget).
    fn is_foreign(&self) -> bool {
        false
    }

    /// Where the agent lives. If its type is not registered here, `Here` counts as `Away`.
    fn place(&self, agent: &AgentId) -> Placement;

    /// Takes a packet for one agent, behind earlier ones for that agent. Unless this fails, its
    /// [exchange](Packet::exchange) must get [reports](Link::report) until it is over.
    fn send(&self, packet: Packet) -> Result<()>;

    /// Is given each publish that has a wire name, for those whom this runtime does not know of.
    fn publish(&self, packet: Packet) -> Result<()>;

    /// Passes a signal on to the [`Arrival`](super::Arrival) of the packet with this exchange.
    fn signal(&self, exchange: u64, signal: Signal);

    /// Says that the topic has gained a listener here, or has lost one.
    fn listen(&self, _topic: &TopicId, _gained: bool) {}

    /// Returns once all of the runtimes, this one too, have been idle at one instant.
    async fn idle(&self) -> Result<()> {
        Ok(())
    }

    /// The store that the runtimes share, if they do. It takes the place of any other.
    fn store(&self) -> Option<Box<dyn Store>> {
        None
    }

    /// Says that the runtime has begun to close, and would like its agents to be moved.
    fn leave(&self) {}

    /// Sends what is left, and says goodbye. The agents have been closed. This is not called
    /// unless `connect` succeeded, nor if the runtime is dropped.
    async fn close(&self) -> Result<()>;
}

impl Sender for Arc<dyn Transport> {
    fn is_hosted(&self, agent_type: &str) -> bool {
        Transport::is_hosted(&**self, agent_type)
    }

    fn is_foreign(&self) -> bool {
        Transport::is_foreign(&**self)
    }

    fn place(&self, agent: &AgentId) -> Placement {
        Transport::place(&**self, agent)
    }

    fn send(&self, packet: Packet) -> Result<()> {
        Transport::send(&**self, packet)
    }

    fn publish(&self, packet: Packet) -> Result<()> {
        Transport::publish(&**self, packet)
    }

    fn signal(&self, exchange: u64, signal: Signal) {
        Transport::signal(&**self, exchange, signal);
    }

    fn listen(&self, topic: &TopicId, gained: bool) {
        Transport::listen(&**self, topic, gained);
    }
}
