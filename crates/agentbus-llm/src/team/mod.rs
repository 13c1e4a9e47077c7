//! Several agents behind one address.

mod group_chat;
mod line;
mod relay;
mod service;
mod vote;

pub use group_chat::{GroupChat, GroupChatActor, Utterance};
pub use service::{Team, TeamActor};
