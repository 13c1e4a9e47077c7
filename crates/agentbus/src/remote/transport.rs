//! What a runtime asks of its transport.

use std::sync::Arc;

use async_trait::async_trait;

use super::cluster::Cluster;
use super::link::Link;
use super::sender::{Outgoing, Sender};
use crate::error::Result;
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

/// A change to what a runtime has. The same may be announced twice.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Announcement<'a> {
    /// It is about to register this type. If announcing that fails, it does not.
    Registering(&'a str, Hosting),
    /// It has registered this type, which is not private, and can take its messages.
    Registered(&'a str, Hosting),
    /// It has this subscription, which is not a custom one.
    Subscribed(&'a Subscription),
    /// It is removing this subscription.
    Unsubscribed(&'a Subscription),
}

/// Joins a runtime to others.
///
/// The runtime calls [`connect`](Self::connect) before the other async methods, and again if that
/// fails. No method may block its thread, and the future of any may be dropped. Ignore a variant that a
/// later release adds.
#[async_trait]
pub trait Transport: Send + Sync + 'static {
    /// Reaches the others. Whatever this starts must end with [`Link::closed`].
    async fn connect(&self, link: Link) -> Result<()>;

    /// Tells the others of a type or a subscription.
    async fn announce(&self, announcement: Announcement<'_>) -> Result<()>;

    /// Takes something for the others, behind what it has taken before. This is called on the way of a
    /// message, and may not call the [`Link`] to [`receive`](Link::receive) for a durable agent.
    fn send(&self, outgoing: Outgoing) -> Result<()>;

    /// Sends what is left, and says goodbye. The agents have been closed. This is not called
    /// unless `connect` succeeded, nor if the runtime is dropped.
    async fn close(&self) -> Result<()>;

    /// Fails if the others are known to be out of reach.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// This is asked once. Without a cluster, the others are taken for another kind of runtime, which knows
    /// nothing of scopes and tokens and has the types that this one lacks. A request that is late or
    /// cancelled then ends here, and is [forgotten](crate::transport::Signal::Forget).
    fn cluster(&self) -> Option<Arc<dyn Cluster>> {
        None
    }
}

impl Sender for Arc<dyn Transport> {
    fn send(&self, outgoing: Outgoing) -> Result<()> {
        Transport::send(&**self, outgoing)
    }
}
