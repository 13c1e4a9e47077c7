//! Agents that exchange [`AgentMessage`]s with each other and with a human.

mod actor;
mod address;
mod context;
mod conversation;
mod conversational;
mod direct;
mod human;
mod later;
mod message;
mod persona;
mod replies;
mod resume;
mod suspended;
mod tools;
mod turn;

pub use actor::{Actor, Logic, Start, Stop};
pub(crate) use address::{ask, deliver, is_human, resolve, team_type, withdraw};
pub use context::AgentContext;
pub use conversation::{Conversation, SelectClient, UpdateSystemMessage, Vigor};
pub use conversational::{Conversational, LiveTools};
pub use direct::normalize;
pub use human::Human;
pub(crate) use later::{LateAnswers, Later, Reply, notice, withdrawn};
pub(crate) use message::{ANSWER_SCHEMA, Caller, FollowUp, UNHEARD};
pub use message::{AgentMessage, EventType};
pub use persona::{Availability, Persona};
pub(crate) use suspended::Resume;
