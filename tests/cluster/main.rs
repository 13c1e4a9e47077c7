//! Workers of a cluster, each a runtime of its own, on a real NATS server.
//!
//! `tests/durability` and the conformance cases run on NATS too, and `examples/bank` kills processes.

mod budgets;
mod commands;
mod connecting;
mod damage;
mod deadlocks;
mod durable;
mod fixtures;
mod formats;
mod handover;
mod messaging;
mod moving;
mod nats_server;
mod scopes;
mod storage;
mod streams;
#[path = "../runtime/support.rs"]
mod support;
mod traces;
