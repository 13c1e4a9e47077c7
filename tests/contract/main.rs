//! The promises of docs/semantics.md and docs/embedding.md, each under every configuration that
//! applies. [`harness`] says how a test chooses those.

mod autogen_defects;
mod background;
mod backpressure;
mod cancellation;
mod closing;
mod concurrent;
mod concurrent_calls;
mod dead_letters;
mod deadlock;
mod dropped_scopes;
mod errors;
mod failures;
mod fairness;
#[path = "../runtime/fixtures.rs"]
mod fixtures;
#[path = "../durability/flaky.rs"]
mod flaky;
mod harness;
mod indirect_deadlock;
mod inspect;
mod interventions;
mod large_graphs;
mod lifecycle;
mod listeners;
#[path = "../cluster/nats_server.rs"]
mod nats_server;
mod nested_scopes;
mod operations;
mod order;
mod overload;
#[path = "../cluster/postgres_server.rs"]
mod postgres_server;
mod recorder;
mod registration;
mod release;
mod routing;
mod runs;
mod scope_endings;
mod scope_events;
mod scopes;
mod send_loops;
mod senders_span;
mod sending;
#[path = "../cluster/server.rs"]
mod server;
mod shutdown;
mod state;
mod supervision;
#[path = "../runtime/support.rs"]
mod support;
mod timer_order;
mod timers;
mod topics;
mod unrouted;
mod wire_names;
