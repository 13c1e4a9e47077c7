//! The tools of an MCP server.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{CallToolRequestParams, CallToolResult, ContentBlock, JsonObject};
use rmcp::service::RunningService;
use rmcp::transport::TokioChildProcess;
use rmcp::{RoleClient, ServiceError, ServiceExt};
use serde_json::Value;
use tokio::time::timeout;

use crate::error::{Error, Result, with_causes};
use crate::tool::{Tool, ToolError, Toolset};

const START_PATIENCE: Duration = Duration::from_secs(60);
const MOST_PAGES: usize = 100;

/// The variables that a server inherits. The rest could hold keys.
const INHERITED: [&str; 16] = [
    "HOME",
    "LANG",
    "LOGNAME",
    "PATH",
    "SHELL",
    "TERM",
    "TMPDIR",
    "TZ",
    "USER",
    "APPDATA",
    "LOCALAPPDATA",
    "PATHEXT",
    "SYSTEMDRIVE",
    "SYSTEMROOT",
    "TEMP",
    "USERPROFILE",
];

/// An MCP server that runs as a child process, and speaks over its standard input and output. It
/// is ended when this and all of its tools have been dropped.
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
    program: String,
    service: Arc<RunningService<RoleClient, ()>>,
    call_timeout: Duration,
}

impl McpServer {
    /// Starts a server, which has a minute to answer. It gets the variables that are set on the
    /// command, and of ours only basic ones such as `PATH` and `HOME`. Dropping the future ends it.
    pub async fn spawn(mut command: Command) -> Result<Self> {
        let program = command.get_program().to_string_lossy().into_owned();
        let own: Vec<_> = command
            .get_envs()
            .map(|(name, value)| (name.to_owned(), value.map(ToOwned::to_owned)))
            .collect();
        command
            .env_clear()
            .envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        for (name, value) in own {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let failed = |cause: &dyn std::error::Error| {
            Error::config(format!(
                "cannot start the MCP server `{program}`: {}",
                with_causes(cause)
            ))
        };
        let child = TokioChildProcess::new(tokio::process::Command::from(command))
            .map_err(|it| failed(&it))?;
        let service = timeout(START_PATIENCE, ().serve(child)).await.map_err(|it| failed(&it))?;
        let service = Arc::new(service.map_err(|it| failed(&it))?);
        Ok(Self { program, service, call_timeout: Duration::from_secs(300) })
    }

    /// Limits the time of each call of the tools that are listed from now on. The default is five
    /// minutes.
    #[must_use]
    pub fn call_timeout(self, call_timeout: Duration) -> Self {
        Self { call_timeout, ..self }
    }

    /// The server's tools as they are now. Dropping the future changes nothing.
    ///
    /// In a name, characters that providers refuse become `_`. A tool's own error and a timeout
    /// are recoverable, and a server that has gone is fatal.
    pub async fn tools<S>(&self) -> Result<Toolset<S>> {
        let failed = |cause: &dyn std::error::Error| {
            Error::config(format!("cannot list the tools of `{}`: {cause}", self.program))
        };
        let listed =
            timeout(START_PATIENCE, self.service.list_all_tools_with_max_pages(MOST_PAGES));
        let listed = listed.await.map_err(|it| failed(&it))?.map_err(|it| failed(&it))?;
        let mut tools = Toolset::new();
        for tool in listed.items {
            let mut name = tool.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
            name.truncate(64);
            if tools.get(&name).is_some() {
                return Err(failed(&Error::config(format!("two would be named {name:?}"))));
            }
            let (server, own_name) = (self.clone(), tool.name);
            let run = move |arguments: JsonObject| {
                server
                    .clone()
                    .call(CallToolRequestParams::new(own_name.clone()).with_arguments(arguments))
            };
            let mut schema = JsonObject::clone(&tool.input_schema);
            schema.entry("properties").or_insert(JsonObject::new().into());
            tools.insert(
                Tool::new(name, tool.description.unwrap_or_default(), run)
                    .parameters(schema.into()),
            );
        }
        Ok(tools)
    }

    async fn call(self, call: CallToolRequestParams) -> Result<Value, ToolError> {
        match timeout(self.call_timeout, self.service.call_tool(call)).await {
            Ok(Ok(result)) => value(result),
            Ok(Err(ServiceError::McpError(error))) => Err(error.message.into()),
            Ok(Err(error)) => Err(ToolError::fatal(format!("`{}`: {error}", self.program))),
            Err(_) => Err(format!("the tool did not answer within {:?}", self.call_timeout).into()),
        }
    }
}

/// A model reads only text from a tool, so it is told of an image or a sound in its place.
fn value(result: CallToolResult) -> Result<Value, ToolError> {
    let texts = result.content.iter().map(|block| match block {
        ContentBlock::Text(text) => text.text.clone(),
        ContentBlock::Image(image) => {
            format!("[an image of the type {}, not shown]", image.mime_type)
        }
        ContentBlock::Audio(sound) => {
            format!("[a sound of the type {}, not shown]", sound.mime_type)
        }
        other => serde_json::json!(other).to_string(),
    });
    let text = texts.collect::<Vec<_>>().join("\n");
    match (result.is_error, result.structured_content) {
        (Some(true), Some(data)) if text.is_empty() => Err(data.to_string().into()),
        (Some(true), _) => Err(text.into()),
        (_, data) => Ok(data.unwrap_or(text.into())),
    }
}

impl std::fmt::Debug for McpServer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("McpServer").field(&self.program).finish()
    }
}
