//! The mail, state, notes and reminders of agents, in tables.

mod export;
mod group;
mod partition;
mod reads;
mod rows;
mod tables;
mod text;
mod writer;

pub(crate) use tables::Tables;
