//! The tools of an MCP server.

mod connection;
mod process;
mod result;
mod server;

pub use server::McpServer;
pub(crate) use server::tools_for_turn;
