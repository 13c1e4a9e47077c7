//! Several agents behind one address.

mod ballot;
mod chat_run;
mod group_chat;
mod line;
mod minutes;
mod relay;
mod service;
mod vote;

pub use group_chat::{GroupChat, GroupChatActor};
pub use minutes::Utterance;
pub use service::{Team, TeamActor};
