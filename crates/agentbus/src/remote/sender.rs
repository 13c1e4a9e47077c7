//! The part of a transport that messages use on their way out.

use crate::error::Result;
use crate::id::{AgentId, TopicId};
use crate::packet::{Packet, Signal};

/// Where an agent lives, for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// In this runtime.
    Here,
    /// In this runtime, but it is arriving or leaving, so new messages go to the transport.
    Moving,
    /// In another runtime.
    Away,
    /// Its mail goes through the transport's [store](crate::transport::Transport::store), wherever it lives.
    Stored,
    /// No runtime is known to have its type. Its messages go to the transport all the same.
    Unknown,
}

/// These are methods of [`Transport`](super::Transport). They stand apart, as the rest of that trait
/// needs the [`Link`](super::Link), which is built on what calls these.
pub(super) trait Sender: Send + Sync {
    fn is_hosted(&self, agent_type: &str) -> bool;
    fn is_foreign(&self) -> bool;
    fn place(&self, agent: &AgentId) -> Placement;
    fn send(&self, packet: Packet) -> Result<()>;
    fn publish(&self, packet: Packet) -> Result<()>;
    fn signal(&self, exchange: u64, signal: Signal);
    fn listen(&self, topic: &TopicId, gained: bool);
}
