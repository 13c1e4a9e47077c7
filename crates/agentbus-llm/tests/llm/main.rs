//! Tests agentbus-llm through its public API.

mod agents;
mod approvals;
mod attachments;
mod context;
mod conversation;
mod delegation;
mod durable;
mod durable_teams;
mod endings;
mod formats;
mod game;
mod graphs;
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
mod responses;
mod scopes;
mod store;
mod streams;
mod strict;
mod structured;
mod summaries;
mod support;
mod suspension;
mod teams;
mod telemetry;
mod tools;
