//! An actor runtime for agents on tokio, with the programming model of AutoGen Core.
//!
//! Register a factory for each type of agent. Then [`send`](Runtime::send) to an [`AgentId`] or
//! [`publish`](Runtime::publish) to a topic, and the runtime builds agents as their first messages
//! arrive. Each agent handles one message at a time, so handlers take `&mut self`.
//!
//! ```
//! use agentbus::prelude::*;
//!
//! #[derive(Message)]
//! #[message(reply = u64)]
//! struct Add(u64);
//!
//! struct Tally(u64);
//!
//! #[agent]
//! impl Tally {
//!     #[handler]
//!     async fn add(&mut self, Add(n): Add, _: &Context) -> Result<u64> {
//!         self.0 += n;
//!         Ok(self.0)
//!     }
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<()> {
//!     let runtime = Runtime::multi_threaded();
//!     runtime.register("tally", |_id| Tally(0)).await?;
//!     runtime.start().await?;
//!
//!     runtime.tell(Add(2), ("tally", "apples")).await?;
//!     assert_eq!(runtime.send(Add(3), ("tally", "apples")).await?, 5);
//!     assert_eq!(runtime.send(Add(1), ("tally", "pears")).await?, 1);
//!     runtime.stop_when_idle().await
//! }
//! ```
//!
//! | To | See |
//! |---|---|
//! | Write an agent | [`agent`], [`Context`], or without the macro [`Behavior`] |
//! | Configure the runtime or a type | [`RuntimeBuilder`], [`Registration`] |
//! | Wait for, stream or cancel one request | [`Scope`] |
//! | Outlast the process | [`Registration::durable`], [`Snapshot`] |
//! | Watch or edit traffic | [`Intervention`], [`Recorder`], [`Runtime::inspect`] |
//! | See, back up, repair or erase while it runs | [`ops`] |
//! | Test agents | [`testing`] |
//!
//! The tokio runtime must have its timer enabled, as `#[tokio::main]` does.

#![warn(missing_debug_implementations, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;
mod agent;
mod api;
mod backpressure;
mod blob;
mod cause;
mod cell;
mod codec;
mod cold;
mod commit;
mod config;
mod context;
mod counters;
mod dead_letter;
mod delivery;
mod durable;
mod envelope;
#[allow(unsafe_code, reason = "docs/performance.md gives what it buys")]
mod erased;
mod error;
mod event_copies;
mod failures;
mod feed;
mod histogram;
#[cfg_attr(test, path = "model/host.rs")]
mod host;
mod id;
mod inheritance;
mod intercept;
mod intervention;
mod json;
mod lifecycle;
mod measures;
mod message;
mod meter;
#[cfg(test)]
mod model;
pub mod ops;
mod packet;
mod payload;
mod question;
mod recorder;
mod remote;
mod reply;
mod report;
mod request_log;
mod retry;
mod router;
mod runtime;
mod scheduler;
mod scope;
mod seconds;
mod send_fn;
mod sharded;
mod shared;
pub mod store;
mod subscription;
mod subscription_table;
mod sync;
pub mod testing;
mod text;
mod trace;
mod trace_context;
pub mod transport;
mod unwind;
mod values;
mod wait_list;
mod wait_reasons;
mod wire;

pub use agentbus_macros::{Message, agent};
pub use async_trait::async_trait;
pub use tokio_util::sync::CancellationToken;

pub use api::{
    Address, Agent, AgentMetadata, Behavior, ClosureAgent, Continuation, DeadLetters, Deferred,
    Event, Events, HandlerOutput, Handles, Listen, Listener, Publish, Recipient, Registration,
    Replier, Request, RouteOptions, Runtime, RuntimeBuilder, RuntimeState, Scope, ScopeBuilder,
    Snapshot, StoredDeadLetter, StoredReplier, Tell,
};
pub use blob::Blob;
pub use codec::Codec;
pub use config::RestartPolicy;
pub use context::Context;
pub use dead_letter::DeadLetter;
pub use delivery::Delivery;
pub use error::{BoxError, Error, ErrorKind, Result};
pub use failures::FailurePolicy;
pub use id::{AgentId, DefaultTopic, IntoAgentId, IntoTopic, MessageId, TimerId, TopicId};
pub use intervention::{Intervention, Verdict};
pub use message::{Message, Wire};
pub use payload::Payload;
pub use recorder::Recorder;
pub use retry::RetryPolicy;
pub use runtime::{BusyAgent, ShutdownReport, Status};
pub use send_fn::SendFn;
pub use store::memory::MemoryStore;
pub use subscription::Subscription;

/// What most programs need.
pub mod prelude {
    pub use crate::{
        Address, Agent, AgentId, CancellationToken, Context, DefaultTopic, Error, ErrorKind,
        Message, Result, Runtime, Subscription, TopicId, agent,
    };
}
