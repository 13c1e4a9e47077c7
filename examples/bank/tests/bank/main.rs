//! Runs the real bank on free loopback ports.

#[cfg(unix)]
mod backup;
#[cfg(unix)]
mod cluster;
#[path = "../../../../tests/cluster/nats_server.rs"]
mod nats_server;
mod one_file;
#[cfg(unix)]
mod postgres;
#[cfg(unix)]
#[path = "../../../../tests/cluster/postgres_server.rs"]
mod postgres_server;
mod support;
