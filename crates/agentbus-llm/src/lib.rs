//! Model-driven agents for [`agentbus`]: model clients, tools, chat history, embeddings and teams.
//!
//! They are ordinary agents, so scopes, cancellation, release and durability work for them. Models
//! and tools fail with this crate's [`Error`], which `?` turns into [`agentbus::Error`] in a handler.
//!
//! | To | See |
//! |---|---|
//! | Call a model | [`Model`], [`ChatRequest`], and a client: [`OpenAi`] or [`Scripted`] |
//! | Retry, limit, cache, record or budget calls | [`Model`]'s layers, [`TokenBudget`] |
//! | Give a model tools | [`Tool`], [`ToolLoop`] |
//! | Have a person approve them | [`Approvals`], or your own [`Approver`] |
//! | Make an agent | [`Conversational`], or your own [`Logic`] with a [`Persona`] |
//! | Talk to it | [`AgentMessage`], [`Attachment`], [`Human`], [`ChatEvent`] |
//! | Make it remember | [`ChatHistory`], [`Recall`], [`Embedder`] |
//! | Make agents work together | [`Team`], [`GroupChat`], [`Graph`], [`Tool::agent`] |
//! | Put them in a game | [`GameBridge`], [`GameSink`], [`Vigor`] |
//!
//! | Feature | Adds |
//! |---|---|
//! | `genai` | `GenAi`, for Anthropic, Gemini and Bedrock in their own protocols |
//! | `mcp` | `McpServer`, whose tools agents can use |
//! | `minilm` | `MiniLm`, an embedder that runs in this process |

#![warn(missing_debug_implementations, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod agent;
mod budget;
mod chat;
mod client;
mod commit;
mod context_limit;
mod effect;
mod embed;
mod error;
mod game;
mod history;
mod http;
mod layer;
mod line_file;
#[cfg(feature = "mcp")]
mod mcp;
mod memory;
#[cfg(feature = "minilm")]
mod minilm;
mod model;
mod models;
#[cfg(feature = "genai")]
mod native;
mod openai;
mod origin;
mod provider;
mod refused_attachments;
mod schema;
mod scripted;
mod structured;
mod summary;
mod team;
mod telemetry;
mod tool;
mod usage;
mod version;
mod window;

pub use agent::{
    Actor, AgentContext, AgentMessage, Availability, Conversation, Conversational, EventType,
    Human, LiveTools, Logic, Persona, SelectClient, Start, Stop, UpdateSystemMessage, Vigor,
    normalize,
};
pub use budget::TokenBudget;
pub use chat::{
    Attachment, ChatMessage, ChatRequest, ChatResponse, FinishReason, OutputFormat, Part, Role,
    ToolCall, ToolChoice, ToolSpec,
};
pub use client::{Call, Delta, ModelClient};
pub use embed::{Embedder, cosine_similarity};
pub use error::{Error, ErrorKind, Result};
pub use game::{FrameError, GameBridge, GameSink};
pub use history::ChatHistory;
/// For `agentbus-serve`, which depends on this exact version.
#[doc(hidden)]
pub use http::client as http_client;
pub use layer::{Limiter, RetryPolicy};
#[cfg(feature = "mcp")]
pub use mcp::McpServer;
pub use memory::{Recall, VectorMemory};
#[cfg(feature = "minilm")]
pub use minilm::MiniLm;
pub use model::Model;
pub use models::{ModelConfig, Models};
#[cfg(feature = "genai")]
pub use native::GenAi;
pub use openai::{OpenAi, OpenAiEmbedder};
pub use scripted::Scripted;
pub use team::{
    Condition, Graph, GraphBuilder, GroupChat, GroupChatActor, Team, TeamActor, Utterance,
};
pub use tool::{
    Approval, ApprovalPage, Approvals, Approver, ChatEvent, Decision, Ending, LoopOutcome,
    Observation, Tool, ToolContext, ToolError, ToolLoop, Toolset,
};
pub use usage::Usage;
pub use window::Window;

/// Runs the examples in the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../docs/models.md")]
    struct Models;

    #[doc = include_str!("../../../docs/model-agents.md")]
    struct ModelAgents;
    #[doc = include_str!("../../../docs/teams.md")]
    struct Teams;

    #[doc = include_str!("../../../docs/games.md")]
    struct Games;
}
