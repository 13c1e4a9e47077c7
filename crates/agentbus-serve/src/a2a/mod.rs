//! A2A 1.0 over JSON-RPC, which agents of different programs speak to each other.

mod client;
mod parts;
mod rpc;
mod server;
mod task;

pub use client::{A2aClient, A2aContexts};
pub use server::A2a;
