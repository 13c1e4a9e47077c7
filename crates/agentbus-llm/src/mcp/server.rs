//! An MCP server as a set of tools.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use rmcp::ServiceError;
use rmcp::model::{CallToolRequestParams, JsonObject};
use serde_json::Value;
use tokio::time::timeout;

use super::process::{Process, START_PATIENCE};
use super::result::value;
use crate::error::{Error, Result};
use crate::tool::{Tool, ToolError, Toolset};

const MOST_PAGES: usize = 100;

/// An MCP server that runs as a child process, and speaks over its standard input and output. It
/// is ended when this and all of its tools have been dropped. If it exits, the next call starts it
/// again, after a wait that doubles from 100 ms to 30 seconds while it keeps failing.
///
/// ```no_run
/// # use agentbus_llm::{McpServer, Toolset};
/// # async fn tools() -> Result<Toolset, agentbus_llm::Error> {
/// let server = McpServer::spawn(std::process::Command::new("mcp-server-time")).await?;
/// server.tools().await
/// # }
/// ```
#[derive(Clone)]
pub struct McpServer {
    process: Arc<Process>,
    call_timeout: Duration,
}

impl McpServer {
    /// Starts a server, which has a minute to answer. It gets the variables that are set on the
    /// command, and of ours only basic ones such as `PATH` and `HOME`. Dropping the future ends it.
    pub async fn spawn(command: Command) -> Result<Self> {
        let process = Arc::new(Process::new(command));
        process.peer().await?;
        Ok(Self { process, call_timeout: Duration::from_secs(300) })
    }

    /// Limits the time of each call of the tools that are listed from now on. The default is five
    /// minutes.
    #[must_use]
    pub fn call_timeout(self, call_timeout: Duration) -> Self {
        Self { call_timeout, ..self }
    }

    /// The server's tools as they are now. Dropping the future changes nothing.
    ///
    /// In a name, characters that providers refuse become `_`. A tool's own error, a timeout
    /// and the server's exit are recoverable. A call during which the server exits is not made again.
    pub async fn tools<S>(&self) -> Result<Toolset<S>> {
        let failed = |cause: &dyn std::error::Error| {
            Error::config(format!("cannot list the tools of `{}`: {cause}", self.process.program))
        };
        let peer = self.process.peer().await?;
        let listed = timeout(START_PATIENCE, peer.list_all_tools_with_max_pages(MOST_PAGES));
        let listed = listed.await.map_err(|it| failed(&it))?.map_err(|it| failed(&it))?;
        let mut tools = Toolset::new();
        for tool in listed.items {
            let mut name = tool.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
            name.truncate(64);
            let (server, own_name) = (self.clone(), tool.name);
            let run = move |arguments: JsonObject| {
                server
                    .clone()
                    .call(CallToolRequestParams::new(own_name.clone()).with_arguments(arguments))
            };
            let mut schema = JsonObject::clone(&tool.input_schema);
            schema.entry("properties").or_insert(JsonObject::new().into());
            let description = tool.description.unwrap_or_default();
            tools.extend([Tool::new(name, description, run).parameters(schema.into())]);
        }
        Ok(tools)
    }

    async fn call(self, call: CallToolRequestParams) -> Result<Value, ToolError> {
        let calling = async {
            let result = self.process.peer().await?.call_tool(call).await;
            match result {
                Ok(result) => {
                    self.process.note_answer();
                    value(result)
                }
                Err(ServiceError::McpError(error)) => Err(error.message.into()),
                Err(error) => Err(ToolError::new(format!(
                    "the MCP server `{}` has failed, and the call may or may not have taken effect: {error}",
                    self.process.program
                ))),
            }
        };
        let late =
            |_| Err(format!("the tool did not answer within {:?}", self.call_timeout).into());
        timeout(self.call_timeout, calling).await.unwrap_or_else(late)
    }
}

impl std::fmt::Debug for McpServer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("McpServer").field(&self.process.program).finish()
    }
}
