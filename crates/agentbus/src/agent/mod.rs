//! Agents: their handlers, how their instances are built, saved and released, and the one `dispatch`.

mod agent_type;
mod command;
mod concurrent;
mod dispatch;
mod exclusive;
mod handlers;
mod index;
mod instance;
mod perform;
mod residents;
mod state;
mod supervisor;

pub(crate) use agent_type::AgentType;
pub(crate) use command::Command;
pub(crate) use dispatch::{Dispatcher, run_with_outbox};
pub(crate) use exclusive::exclusive;
pub(crate) use handlers::{Call, Handler, Handlers, Only};
pub(crate) use instance::{Instance, Slot};
pub(crate) use state::{Json, StateAccess, StateStore};
pub(crate) use supervisor::Source;
