//! The promises of docs/semantics.md and docs/embedding.md, each under every configuration that
//! applies. [`harness`] says how a test chooses those.

mod concurrent_calls;
mod dropped_scopes;
mod fairness;
#[path = "../embedding/fixtures.rs"]
mod fixtures;
#[path = "../durability/flaky.rs"]
mod flaky;
mod harness;
mod indirect_deadlock;
mod large_graphs;
mod overload;
mod send_loops;
mod senders_span;
#[path = "../runtime/support.rs"]
mod support;
mod timer_order;
mod unrouted;
mod wire_names;
