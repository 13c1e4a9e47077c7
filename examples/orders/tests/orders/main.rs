//! Runs the real service on free loopback ports.

#![cfg(unix)]

#[path = "../../../../tests/browser.rs"]
mod browser;
mod console;
mod http;
mod manual;
#[path = "../../../../tests/cluster/nats_server.rs"]
mod nats_server;
#[path = "../../../../tests/cluster/postgres_server.rs"]
mod postgres_server;
mod support;
