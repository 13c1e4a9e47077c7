//! What a runtime asks of the cluster that it is a worker of.

use async_trait::async_trait;
use serde::Serialize;

use crate::error::Result;
use crate::id::AgentId;
use crate::question::{Answers, Question};
use crate::store::Store;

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
    /// Its mail goes through the cluster's store, wherever it lives.
    Stored,
    /// No runtime is known to have its type. Requests go to the transport all the same.
    Unknown,
}

/// The partitions of one agent type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Partitions {
    /// The type's name.
    pub agent_type: String,
    /// Whether its mail is stored.
    pub is_durable: bool,
    /// The id of the worker that owns each, in 16 hexadecimal digits, unless none does.
    pub owners: Vec<Option<String>>,
}

/// The agentbus runtimes that a [`Transport`](super::Transport) joins, on the same terms as that.
#[async_trait]
pub trait Cluster: Send + Sync + 'static {
    /// The store that they share. It takes the place of any other.
    fn store(&self) -> Box<dyn Store>;

    /// Where the agent lives. If its type is not registered here, `Here` counts as `Away`.
    fn place(&self, agent: &AgentId) -> Placement;

    /// Whether some runtime has the type.
    fn is_hosted(&self, agent_type: &str) -> bool;

    /// Says whether a durable agent lives here. If so, this runtime has by then been given the mail that was
    /// stored for it before the call, unless the runtime is not running.
    async fn catch_up(&self, agent: &AgentId) -> Result<bool>;

    /// Has each runtime of the question's recipients [answer](super::Node::answer) it. One that has left is left out.
    async fn ask(&self, question: Question) -> Result<Answers>;

    /// If a durable agent lives here: how much of its stored mail this runtime has yet to be given.
    fn backlog(&self, agent: &AgentId) -> Option<usize>;

    /// Who owns the partitions of each type, in the order of their names.
    fn partitions(&self) -> Vec<Partitions>;

    /// Returns once all of the runtimes, this one too, have been idle at one instant.
    async fn idle(&self) -> Result<()>;

    /// Says that this runtime has begun to close, and would like its agents to be moved.
    fn leave(&self);
}
