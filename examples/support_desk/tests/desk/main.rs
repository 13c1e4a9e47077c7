//! Runs the real desk, with real clients.

#[cfg(unix)]
#[path = "../../../../tests/browser.rs"]
mod browser;
mod clients;
mod conversation;
#[path = "../../../../tests/cluster/nats_server.rs"]
mod nats_server;
#[cfg(unix)]
mod page;
#[path = "../../../../tests/cluster/postgres_server.rs"]
mod postgres_server;
mod runs;
mod support;
