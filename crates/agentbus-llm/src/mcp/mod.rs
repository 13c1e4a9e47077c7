//! The tools of an MCP server.

mod process;
mod result;
mod server;

pub use server::McpServer;
