//! Tests agentbus-llm through its public API.

mod agents;
mod approvals;
mod context;
mod conversation;
mod delegation;
mod durable;
mod endings;
mod formats;
mod game;
mod history;
mod isolation;
mod layers;
#[cfg(feature = "mcp")]
mod mcp;
mod mock;
#[cfg(feature = "genai")]
mod native;
mod openai;
mod real;
mod refusals;
mod repeats;
mod scopes;
mod streams;
mod strict;
mod structured;
mod support;
mod suspension;
mod teams;
mod tools;
