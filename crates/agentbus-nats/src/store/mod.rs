//! The mail, state, notes and reminders of agents, in streams.
//!
//! JetStream has no transactions, so an agent's commit is one compare-and-swap of its record, which holds the
//! commit's outputs too. Those are then written to their own streams, and only then does the input leave the mail.
//! An owner that finds a record whose input is still there writes its outputs again, which is harmless.

mod backup;
mod dead;
mod index;
mod intents;
mod large;
mod mail;
mod notes;
mod order;
mod output;
mod partition;
mod progress;
mod record;
mod records;
mod reminders;
mod scan;
mod schedule;
mod streams;

pub(crate) use streams::Streams;
