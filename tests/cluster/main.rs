//! Workers of a cluster, each a runtime of its own, on real NATS and PostgreSQL servers.
//!
//! `tests/durability` and the conformance cases run on both too, and `examples/bank` kills processes.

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
mod model_agents;
mod moving;
mod nats_server;
mod operations;
mod postgres;
mod postgres_server;
mod scopes;
mod server;
mod storage;
mod streams;
#[path = "../runtime/support.rs"]
mod support;
mod traces;
