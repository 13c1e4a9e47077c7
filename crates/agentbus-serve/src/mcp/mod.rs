//! An MCP server, whose tools are agents and tools.

mod handler;
mod server;
mod tools;

pub use server::{Mcp, McpBuilder};
