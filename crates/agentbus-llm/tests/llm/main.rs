//! Tests agentbus-llm through its public API.

mod agents;
mod approvals;
mod conversation;
mod durable;
mod endings;
mod formats;
mod game;
mod history;
mod layers;
#[cfg(feature = "mcp")]
mod mcp;
mod mock;
#[cfg(feature = "genai")]
mod native;
mod openai;
mod real;
mod scopes;
mod streams;
mod structured;
mod support;
mod teams;
mod tools;
