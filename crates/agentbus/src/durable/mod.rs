//! Agents whose mail, state and reminders outlast the process.
//!
//! Mail for a durable agent is encoded, queued for the writer and posted in one step. Its turn waits
//! for that write, runs the handler in a transaction that holds back what it sends, and commits the
//! results as one [`Batch`].
//!
//! This attaches to the rest as the [`Inbox`](crate::cell::Inbox) and the
//! [`Actor`](crate::cell::Actor) of durable types, and as the [`Outbox`](crate::context::Outbox) of
//! their handlers.

mod actor;
mod batch;
pub(crate) mod blobs;
mod clock;
mod counted_try;
pub(crate) mod dead_mail;
pub(crate) mod deferred;
mod durability;
mod effect;
pub(crate) mod events;
pub(crate) mod format;
mod handling;
pub(crate) mod journal;
mod layers;
mod lease;
mod outputs;
mod overflow;
pub(crate) mod purge;
pub(crate) mod query;
pub(crate) mod recovery;
mod refill;
pub(crate) mod reminders;
mod replies;
mod stored;
mod transaction;
mod tries;
mod unwritten;
mod writer;

pub(crate) use actor::DurableActor;
pub(crate) use batch::{Batch, Outbound};
pub(crate) use clock::micros;
pub(crate) use durability::{Durability, MailLog};
pub(crate) use effect::effect;
pub(crate) use layers::StoreInbox;
pub(crate) use lease::Lease;
pub(crate) use stored::StoredMessage;
pub(crate) use tries::Tries;
pub(crate) use writer::call_store;
