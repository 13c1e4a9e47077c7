//! What durable agents promise, on every store.

mod backups;
mod blobs;
mod commits;
mod contract;
mod cut_off;
mod encoding;
mod erasing;
mod faults;
mod files;
mod fixtures;
mod flaky;
mod flaky_transport;
mod formats;
mod keys;
#[path = "../cluster/nats_server.rs"]
mod nats_server;
mod operations;
mod overflow;
#[path = "../cluster/postgres_server.rs"]
mod postgres_server;
mod random;
mod reminders;
mod reruns;
mod retries;
#[path = "../cluster/server.rs"]
mod server;
mod snapshots;
#[path = "../runtime/support.rs"]
mod support;
mod values;
mod waiting;
