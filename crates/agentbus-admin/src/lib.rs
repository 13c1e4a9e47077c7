//! Puts a runtime's [operations](agentbus::ops) behind HTTP: a JSON API, a console, Prometheus text and a readiness
//! check. The program `agentbus` does the same from a terminal.
//!
//! ```
//! use agentbus::Runtime;
//! use agentbus_admin::Admin;
//!
//! # fn routes(runtime: Runtime, token: String) -> agentbus::Result<axum::Router> {
//! let admin = Admin::with_token(&runtime, token)?.allow_changes();
//! let service = axum::Router::new().nest("/admin", admin.into_router());
//! # Ok(service) }
//! ```
//!
//! `docs/operations.md` lists the routes and the commands.

#![warn(missing_debug_implementations, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod admin;
mod api;
#[cfg(feature = "approvals")]
mod approvals;
mod auth;
mod backup;
mod console;
mod failure;
mod prometheus;
mod state;

pub use admin::Admin;
pub use auth::Access;
