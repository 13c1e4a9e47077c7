//! Several agents behind one address.

mod actor;
mod ballot;
mod chat_run;
mod condition;
mod edges;
mod graph;
mod group_chat;
mod line;
mod minutes;
mod relay;
mod service;
mod speaker;
mod utterance;
mod vote;

pub use actor::TeamActor;
pub use condition::Condition;
pub use graph::{Graph, GraphBuilder};
pub use group_chat::{GroupChat, GroupChatActor};
pub use service::Team;
pub use utterance::Utterance;
