//! Serves [`agentbus`] agents over HTTP, with pieces that nest in your own axum `Router`.
//!
//! | To | See | Feature |
//! |---|---|---|
//! | Keep a request's events, so that a reader can come back | [`Runs`] | |
//! | Write routes of your own | `Gateway`, `Session`, `HttpError` | `axum`, on by default |
//! | Continue a request's `traceparent` | | `opentelemetry` |
//! | Put tower's layers around an agent | `AgentService` | `tower` |
//! | Expose a model-driven agent or a team | `Chat` | `chat` |
//! | Talk to a chat page | `AgUi` | `ag-ui` |
//! | Talk to other programs' agents | `A2a`, `A2aClient` | `a2a` |
//! | Offer agents and tools to an MCP client | `Mcp` | `mcp` |

#![warn(missing_debug_implementations, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[cfg(feature = "a2a")]
mod a2a;
#[cfg(feature = "ag-ui")]
mod ag_ui;
#[cfg(feature = "chat")]
#[cfg_attr(
    not(all(feature = "a2a", feature = "ag-ui")),
    allow(dead_code, unused_imports, reason = "each protocol uses a part")
)]
mod chat;
#[cfg(feature = "axum")]
mod http;
#[cfg(feature = "mcp")]
mod mcp;
mod runs;
#[cfg(feature = "tower")]
mod service;

#[cfg(feature = "a2a")]
pub use a2a::{A2a, A2aClient, A2aContexts};
#[cfg(feature = "ag-ui")]
pub use ag_ui::AgUi;
#[cfg(feature = "chat")]
pub use chat::{Chat, ChatRuns};
#[cfg(feature = "axum")]
pub use http::{Caller, Gateway, HttpError, Server, Session};
#[cfg(feature = "mcp")]
pub use mcp::{Mcp, McpBuilder};
pub use runs::{EventId, Run, RunEvent, RunId, Runs, RunsBuilder};
#[cfg(feature = "tower")]
pub use service::AgentService;

/// Runs the examples in the manual.
#[cfg(all(doctest, feature = "a2a", feature = "ag-ui", feature = "mcp"))]
#[doc = include_str!("../../../docs/serving.md")]
struct Manual;
