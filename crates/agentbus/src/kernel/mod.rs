//! The runtime's working parts.
//!
//! A [`Core`] lists [`Cell`]s, a cell holds an instance, and an instance's [`Context`] leads back
//! to both. So this is one layer, whose files each add one duty to those types. It is not generic
//! over agents or messages; the `api` layer erases their types.
//!
//! Locks nest only in these orders: directory, then cell; residents, then cell; lifecycle, then
//! cell; any of them, then a reply slot; and the store's writer before all. No user code runs under
//! any of them, except that a snapshot encodes messages where they lie.

mod accept;
mod agent_type;
mod audience;
mod background;
mod broadcast;
mod caller;
mod cell;
mod close;
mod command;
mod concurrent;
mod context;
mod core;
mod directory;
mod durable;
mod envelope;
mod express;
mod gate;
mod inline;
mod ledger;
mod lifecycle;
mod listeners;
mod mailbox;
mod observe;
mod remote;
mod request;
mod residency;
mod route;
mod run;
mod scope;
mod settle;
mod state;
mod supervise;
mod take_up;
mod task;
mod timer;
mod turn;
mod watch;

pub(crate) use accept::{Accepted, Parcel};
pub(crate) use agent_type::{AgentType, Source};
pub(crate) use background::Work;
pub(crate) use caller::{Caller, Options, Origin};
pub(crate) use cell::Cell;
pub(crate) use command::Command;
pub(crate) use context::BoxedInstance;
pub use context::Context;
pub(crate) use core::Core;
pub(crate) use durable::{Image, Receipt};
pub(crate) use listeners::Sink;
pub use remote::{Arrival, Hosting, Link, Placement, Stored, Tenure, Transport};
pub(crate) use route::{Call, Only, Route, Routes, StateAccess};
pub(crate) use scope::{ScopeSettings, ScopeState};
pub(crate) use turn::{Finished, Outcome, Polled, enter, guard};
pub(crate) use watch::Watch;
