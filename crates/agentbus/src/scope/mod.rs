//! Tracks all that one request causes.

mod event_queue;
pub(crate) mod events;
mod limit;
mod settings;
mod state;
mod ticket;

pub(crate) use event_queue::Reader;
pub(crate) use limit::Hop;
pub(crate) use settings::ScopeSettings;
pub(crate) use state::ScopeState;
pub(crate) use ticket::{EndWatch, Ticket};
