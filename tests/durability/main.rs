//! What durable agents promise, on every store.

mod commits;
mod contract;
mod cut_off;
mod faults;
mod files;
mod fixtures;
mod flaky;
mod flaky_transport;
mod formats;
#[path = "../cluster/nats_server.rs"]
mod nats_server;
mod reminders;
mod reruns;
mod snapshots;
#[path = "../runtime/support.rs"]
mod support;
