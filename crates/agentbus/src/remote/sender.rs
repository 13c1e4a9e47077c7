//! The part of a transport that messages use on their way out.

use crate::error::Result;
use crate::id::TopicId;
use crate::packet::{Packet, Signal};

/// What a runtime [sends](super::Transport::send).
#[derive(Debug)]
#[non_exhaustive]
pub enum Outgoing {
    /// A packet for one agent. Unless sending it fails, its [exchange](Packet::exchange) must get
    /// [reports](super::Link::report) until it is over.
    Message(Packet),
    /// Each publish that has a wire name, for those whom this runtime does not know of.
    Publish(Packet),
    /// For the [`Arrival`](super::Arrival) of the packet with this exchange.
    Signal(u64, Signal),
    /// The topic has gained a listener here. This may come before `connect`.
    Listen(TopicId),
    /// The topic has lost one.
    Unlisten(TopicId),
}

/// This stands apart from [`Transport`](super::Transport), as that needs the [`Link`](super::Link), which is
/// built on what calls this.
pub(super) trait Sender: Send + Sync {
    fn send(&self, outgoing: Outgoing) -> Result<()>;
}
