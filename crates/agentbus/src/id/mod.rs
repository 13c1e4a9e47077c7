//! The names of agents, topics and messages.

mod agent;
mod check;
mod into_agent;
mod message;
mod name;
mod timer;
mod topic;

pub use agent::AgentId;
pub(crate) use check::{Part, quoted};
pub use into_agent::IntoAgentId;
pub use message::MessageId;
pub(crate) use message::{LazyId, derive};
pub use timer::TimerId;
pub(crate) use topic::{DEFAULT, Topic};
pub use topic::{DefaultTopic, IntoTopic, TopicId};
