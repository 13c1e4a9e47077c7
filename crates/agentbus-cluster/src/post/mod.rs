//! What workers say to each other directly, over the network, which stores nothing.
//!
//! Frames from one worker to another keep their order, but some are lost if a connection breaks. So
//! a worker says at each heartbeat which exchanges it still holds, and their senders give up on the rest.

mod arrivals;
mod calls;
mod frame;
mod full_agents;
mod outbox;
mod parts;
mod questions;

pub(crate) use arrivals::Arrivals;
pub(crate) use calls::Calls;
pub(crate) use frame::{Batch, Frame, Question, Reply};
pub(crate) use full_agents::FullAgents;
pub(crate) use outbox::{Outbox, channel_of};
pub(crate) use parts::Parts;
pub(crate) use questions::Questions;
