//! Sets an MCP server up, and gives it a transport.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use agentbus::{Error, ErrorKind, Result, Runtime};
use agentbus_llm::{Tool, Toolset};
use axum::Router;
use axum::extract::Request;
use axum::response::IntoResponse;
use axum::routing::any;
use rmcp::ServiceExt;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};

use super::handler::{Handler, Offer};
use super::tools::Tools;
use crate::chat::Chat;
use crate::http::{Caller, Gateway, HttpError};

const IDLE_TIME: Duration = Duration::from_secs(60);

/// An MCP server whose tools are the agents and tools that it is given. It keeps no sessions, so any worker can take
/// any request. Cloning is cheap.
#[derive(Clone)]
pub struct Mcp {
    offer: Arc<Offer>,
    runtime: Runtime,
}

/// What an [`Mcp`] server offers.
#[derive(Debug)]
#[must_use = "finish with `register`"]
pub struct McpBuilder {
    name: String,
    chats: Vec<Chat>,
    tools: Vec<Tool>,
}

impl McpBuilder {
    /// Offers the chat as a tool of its name, which takes a `message` and may take a `thread`. A call that would wait for
    /// the [caller's approval](Chat::caller_approves) is refused.
    pub fn agent(mut self, chat: &Chat) -> Self {
        self.chats.push(chat.clone());
        self
    }

    /// Offers the tool. It runs in the request's scope, with no approval, and the client is told what a model would be.
    pub fn tool(mut self, tool: Tool) -> Self {
        self.tools.push(tool);
        self
    }

    /// Registers the agent type `mcp.NAME`, in which the tools run. Its keys are the callers' names.
    pub async fn register(self, runtime: &Runtime) -> Result<Mcp> {
        let Self { name, chats, tools } = self;
        let mut names = HashSet::new();
        let mut all = chats.iter().map(Chat::name).chain(tools.iter().map(|it| it.spec().name()));
        if let Some(taken) = all.find(|name| !names.insert(*name)) {
            return Err(Error::new(
                ErrorKind::InvalidOption,
                format!("two MCP tools are named `{taken}`"),
            ));
        }
        let tools = Arc::new(tools.into_iter().fold(Toolset::new(), Toolset::with));
        let offer = Arc::new(Offer { name, chats, tools: tools.clone() });
        let agents = runtime.register(offer.agent_type(), move |_| Tools(tools.clone()));
        agents.releasable().release_after(IDLE_TIME).await?;
        Ok(Mcp { offer, runtime: runtime.clone() })
    }
}

impl Mcp {
    /// A server that offers nothing yet.
    pub fn builder(name: impl Into<String>) -> McpBuilder {
        McpBuilder { name: name.into(), chats: Vec::new(), tools: Vec::new() }
    }

    /// Streamable HTTP at `/mcp`, to merge into your own routes or nest in them.
    pub fn router<S: Clone + Send + Sync + 'static>(&self, gateway: &Gateway) -> Router<S> {
        let handler = Handler { offer: self.offer.clone(), gateway: gateway.clone(), caller: None };
        // The gateway decides who may call.
        let config = StreamableHttpServerConfig::default().disable_allowed_hosts();
        let config = config
            .with_legacy_session_mode(false)
            .with_max_request_body_bytes(gateway.max_body_bytes());
        let sessions = Arc::new(NeverSessionManager::default());
        let (service, gateway) = (
            StreamableHttpService::new(move || Ok(handler.clone()), sessions, config),
            gateway.clone(),
        );
        let handle = move |request: Request| async move {
            let (parts, body) = request.into_parts();
            gateway.identify(&parts)?;
            Ok::<_, HttpError>(
                service.handle(Request::from_parts(parts, body)).await.into_response(),
            )
        };
        Router::new().route("/mcp", any(handle))
    }

    /// Serves this caller on standard input and output, until that input ends. Nothing else may print to standard
    /// output. A tool has a minute. Dropping the future ends the serving.
    pub async fn serve_stdio(&self, caller: impl Into<String>) -> Result<()> {
        let (gateway, caller) =
            (Gateway::new(&self.runtime, |_| None), Some(Caller(caller.into())));
        let handler = Handler { offer: self.offer.clone(), gateway, caller };
        let running = handler.serve(rmcp::transport::stdio()).await.map_err(Error::other)?;
        running.waiting().await.map(drop).map_err(Error::other)
    }
}

impl std::fmt::Debug for Mcp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Mcp").field(&self.offer.name).finish()
    }
}
