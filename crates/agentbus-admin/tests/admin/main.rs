//! The routes and the command, against a service on a loopback port.

mod access;
mod api;
mod command;
mod support;
