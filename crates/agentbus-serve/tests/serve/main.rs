//! Tests of agentbus-serve through its public API. `examples/support_desk` has those with real clients and kills.

mod a2a_client;
mod approvals;
mod chat;
mod formats;
mod routes;
mod runs;
mod support;
