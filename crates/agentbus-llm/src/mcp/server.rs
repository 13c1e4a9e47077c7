//! An MCP server as a set of tools.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use agentbus::Context;
use futures_util::future::join_all;
use parking_lot::Mutex;
use rmcp::ServiceError;
use rmcp::model::{CallToolRequestParams, JsonObject};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::connection::{Connection, START_TIMEOUT};
use super::result::value;
use crate::effect;
use crate::error::{Error, ErrorKind, Result};
use crate::tool::{Tool, ToolError, Toolset, warn};

const MAX_PAGES: usize = 100;
/// How long a turn waits for the list, and for how long none does once the server has not answered in time.
const LIST_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE_AFTER_TIMEOUT: Duration = Duration::from_secs(60);

type Filter = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// An MCP server, which is a child process or is reached over streamable HTTP. It may speak revision 2026-07-28 or an
/// earlier one. Clones share the connection, which ends when they and all of their tools have been dropped.
///
/// Give it to [`Conversational::mcp`](crate::Conversational::mcp), or take its [`tools`](Self::tools).
///
/// ```no_run
/// # use agentbus_llm::{Conversational, McpServer, Model};
/// # async fn agent(model: Model) -> Result<Conversational, agentbus_llm::Error> {
/// let time = McpServer::spawn(std::process::Command::new("mcp-server-time")).await?;
/// let shop = McpServer::connect("https://shop.example/mcp", Some("the token")).await?;
/// Ok(Conversational::new("clerk", "Help.", model).mcp(time).mcp(shop.prefixed("shop_")))
/// # }
/// ```
#[derive(Clone)]
pub struct McpServer {
    shared: Arc<Shared>,
    call_timeout: Duration,
    prefix: Arc<str>,
    filter: Filter,
}

struct Shared {
    connection: Connection,
    last_list: Mutex<Arc<[Listed]>>,
    timed_out_at: Mutex<Option<Instant>>,
}

/// A tool as its server describes it. This is part of durable journals.
#[derive(Serialize, Deserialize)]
struct Listed {
    name: String,
    description: String,
    schema: Arc<JsonObject>,
}

impl McpServer {
    /// Starts a server, which has a minute to answer. It gets the variables that are set on the
    /// command, and of ours only basic ones such as `PATH` and `HOME`. Dropping the future ends it.
    ///
    /// If it exits, the next call starts it again, after a wait that doubles from 100 ms to 30 seconds while it
    /// keeps failing.
    pub async fn spawn(command: Command) -> Result<Self> {
        Self::open(Connection::to_process(command)).await
    }

    /// Connects to a server's endpoint, with a bearer token if it needs one. No redirect is followed. After a
    /// failure, the next call connects again. Dropping the future changes nothing.
    pub async fn connect(url: &str, token: Option<&str>) -> Result<Self> {
        Self::open(Connection::to_url(url, token)?).await
    }

    async fn open(connection: Connection) -> Result<Self> {
        connection.service().await?;
        let shared = Arc::new(Shared {
            connection,
            last_list: Mutex::default(),
            timed_out_at: Mutex::default(),
        });
        shared.list(START_TIMEOUT).await?;
        Ok(Self {
            shared,
            call_timeout: Duration::from_secs(300),
            prefix: "".into(),
            filter: Arc::new(|_| true),
        })
    }

    /// Limits the time of each call of the tools that are listed from now on. The default is five
    /// minutes.
    #[must_use]
    pub fn call_timeout(self, call_timeout: Duration) -> Self {
        Self { call_timeout, ..self }
    }

    /// Puts `prefix` before each tool's name.
    #[must_use]
    pub fn prefixed(self, prefix: &str) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Offers only the tools whose names on the server `keep` accepts.
    #[must_use]
    pub fn filter(self, keep: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        let before = self.filter;
        Self { filter: Arc::new(move |name| before(name) && keep(name)), ..self }
    }

    /// The server's tools as they are now. Dropping the future changes nothing.
    ///
    /// In a name, characters that providers refuse become `_`. A tool's own error, a timeout
    /// and a lost connection are recoverable. A call during which the connection is lost is not made again.
    pub async fn tools<S>(&self) -> Result<Toolset<S>> {
        Ok(self.offer(&self.shared.list(START_TIMEOUT).await?).collect())
    }

    fn offer<S>(&self, list: &[Listed]) -> impl Iterator<Item = Tool<S>> {
        list.iter().filter(|it| (self.filter)(&it.name)).map(
            |Listed { name, description, schema }| {
                let mut offered =
                    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
                offered.truncate(64);
                let (server, name, mut schema) =
                    (self.clone(), name.clone(), JsonObject::clone(schema));
                let run = move |arguments: JsonObject| {
                    server
                        .clone()
                        .call(CallToolRequestParams::new(name.clone()).with_arguments(arguments))
                };
                schema.entry("properties").or_insert(JsonObject::new().into());
                Tool::new(format!("{}{offered}", self.prefix), description, run)
                    .parameters(schema.into())
                    .checking_itself()
            },
        )
    }

    async fn call(self, call: CallToolRequestParams) -> Result<Value, ToolError> {
        let connection = &self.shared.connection;
        let calling = async {
            let service = connection.service().await?;
            match service.call_tool(call).await {
                Ok(result) => {
                    connection.note_answer();
                    value(result).map_err(|error| connection.hide(error.to_string()).into())
                }
                Err(ServiceError::McpError(error)) => {
                    Err(connection.hide(error.message.into()).into())
                }
                Err(error) => {
                    connection.give_up(&service);
                    Err(ToolError::new(format!(
                        "the MCP server `{}` has failed, and the call may or may not have taken effect: {}",
                        connection.name,
                        connection.describe(&error)
                    )))
                }
            }
        };
        let late = |_| {
            let limit = self.call_timeout;
            Err(ToolError::new(format!(
                "the tool did not answer within {limit:?}, and the call may or may not have taken effect"
            )))
        };
        timeout(self.call_timeout, calling).await.unwrap_or_else(late)
    }
}

impl Shared {
    async fn list(&self, limit: Duration) -> Result<Arc<[Listed]>> {
        let connection = &self.connection;
        let failed = |kind, cause: &(dyn std::error::Error + 'static)| {
            let text = format!(
                "cannot list the tools of `{}`: {}",
                connection.name,
                connection.describe(cause)
            );
            Error::new(kind, text)
        };
        let attempt = || async {
            let service = connection.service().await?;
            if service.peer_info().is_some_and(|it| it.capabilities.tools.is_none()) {
                return Ok(Vec::new());
            }
            let listed = service.list_all_tools_with_max_pages(MAX_PAGES).await.map(|it| it.items);
            listed
                .inspect_err(|_| connection.give_up(&service))
                .map_err(|it| failed(ErrorKind::Connection, &it))
        };
        // The first may only have found out that the connection has ended.
        let listing =
            async { if let Ok(tools) = attempt().await { Ok(tools) } else { attempt().await } };
        let tools =
            timeout(limit, listing).await.map_err(|it| failed(ErrorKind::Timeout, &it))??;
        let list = Arc::from_iter(tools.into_iter().map(|it| Listed {
            name: it.name.into(),
            description: it.description.unwrap_or_default().into(),
            schema: it.input_schema,
        }));
        self.last_list.lock().clone_from(&list);
        Ok(list)
    }

    async fn current_or_last_list(&self, ctx: &Context) -> Arc<[Listed]> {
        if self.timed_out_at.lock().is_none_or(|it| it.elapsed() >= PAUSE_AFTER_TIMEOUT) {
            match self.list(LIST_TIMEOUT).await {
                Ok(list) => return list,
                Err(error) => {
                    *self.timed_out_at.lock() =
                        (error.kind() == ErrorKind::Timeout).then(Instant::now);
                    warn(error.to_string(), ctx).await;
                }
            }
        }
        self.last_list.lock().clone()
    }
}

/// The servers' tools. The lists are an effect, so that a turn which runs again finds the calls that it has made.
pub(crate) async fn tools_for_turn<S>(servers: &[McpServer], ctx: &Context) -> Vec<Tool<S>> {
    if servers.is_empty() {
        return Vec::new();
    }
    let ask = |_| async {
        Ok(join_all(servers.iter().map(|it| it.shared.current_or_last_list(ctx))).await)
    };
    // After a cancel or a fault of the store, the turn's next effect fails too.
    let last = |_| servers.iter().map(|it| it.shared.last_list.lock().clone()).collect();
    let lists: Vec<_> = effect::once(Some(ctx), "mcp tools", ask).await.unwrap_or_else(last);
    let mut tools = Vec::new();
    servers.iter().zip(&lists).for_each(|(server, list)| tools.extend(server.offer(list)));
    tools
}

impl std::fmt::Debug for McpServer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("McpServer").field(&self.shared.connection.name).finish()
    }
}
