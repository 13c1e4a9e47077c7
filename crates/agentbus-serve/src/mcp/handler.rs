//! Answers MCP's requests.

use std::sync::Arc;

use agentbus_llm::{AgentMessage, Attachment, Toolset};
use axum::http::request::Parts;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ResourceContents,
    ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::Span;
use uuid::Uuid;

use super::tools::CallTool;
use crate::chat::{Chat, Step};
use crate::http::{Caller, Gateway, HttpError, Session};
use crate::runs::{RunEvent, RunId};

/// What a server offers.
pub(super) struct Offer {
    pub(super) name: String,
    pub(super) chats: Vec<Chat>,
    pub(super) tools: Arc<Toolset>,
}

#[derive(Clone)]
pub(super) struct Handler {
    pub(super) offer: Arc<Offer>,
    pub(super) gateway: Gateway,
    /// The caller of requests that do not come over HTTP.
    pub(super) caller: Option<Caller>,
}

#[derive(Deserialize)]
struct Question {
    message: String,
    thread: Option<String>,
}

impl Offer {
    pub(super) fn agent_type(&self) -> String {
        format!("mcp.{}", self.name)
    }

    pub(super) fn list(&self) -> Vec<Tool> {
        let tool = |name: &str, description: &str, schema: &Value| {
            Tool::new(
                name.to_owned(),
                description.to_owned(),
                schema.as_object().cloned().unwrap_or_default(),
            )
        };
        let question = json!({
            "type": "object",
            "properties": {
                "message": { "type": "string", "description": "What to say to the agent" },
                "thread": { "type": "string", "description": "Names a conversation, to keep it apart from others" },
            },
            "required": ["message"],
        });
        let chats = self.chats.iter().map(|it| tool(it.name(), &it.description, &question));
        let specs = self.tools.specs();
        chats
            .chain(specs.iter().map(|it| tool(it.name(), it.description(), it.parameters())))
            .collect()
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let server = Implementation::new(self.offer.name.clone(), env!("CARGO_PKG_VERSION"));
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(server)
    }

    fn get_tool(&self, name: &str) -> Option<Tool> {
        self.offer.list().into_iter().find(|it| it.name == name)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.offer.list()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (name, arguments) =
            (request.name.into_owned(), request.arguments.unwrap_or_default().into());
        let chat = self.offer.chats.iter().find(|it| it.name() == name);
        if chat.is_none() && self.offer.tools.get(&name).is_none() {
            return Err(ErrorData::invalid_params(format!("there is no tool {name:.100}"), None));
        }
        let called = async {
            let session = self.session(&context)?;
            let _permit = session.stream_permit()?;
            if let Some(chat) = chat {
                return ask(chat, &session, arguments, &context).await;
            }
            let to = (self.offer.agent_type(), session.caller());
            let call =
                context.ct.run_until_cancelled(session.send(CallTool { name, arguments }, to));
            Ok(match call.await.unwrap_or_else(|| Ok(Err(CANCELLED.to_owned())))? {
                Ok(mut value) => {
                    let files = Attachment::take_from(&mut value);
                    success(
                        value.as_str().map_or_else(|| value.to_string(), str::to_owned),
                        Some(value),
                        &files,
                    )
                }
                Err(text) => failure(text),
            })
        };
        Ok(called.await.unwrap_or_else(|error: HttpError| failure(error.to_string())).into())
    }
}

impl Handler {
    fn session(&self, context: &RequestContext<RoleServer>) -> Result<Session, HttpError> {
        match (context.extensions.get::<Parts>(), &self.caller) {
            (Some(request), _) => Session::of(self.gateway.clone(), request),
            (None, Some(caller)) => {
                Ok(Session::new(self.gateway.clone(), caller.clone(), Span::current()))
            }
            (None, None) => Err(HttpError::bad_request("the caller is not known")),
        }
    }
}

const CANCELLED: &str = "the call was cancelled";

fn failure(text: impl Into<String>) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(text)])
}

fn success(text: String, data: Option<Value>, files: &[Attachment]) -> CallToolResult {
    let files = files.iter().enumerate().map(|(index, file)| match file.media_type() {
        media_type if media_type.starts_with("image/") => {
            ContentBlock::image(file.base64(), media_type)
        }
        media_type if media_type.starts_with("audio/") => {
            ContentBlock::audio(file.base64(), media_type)
        }
        media_type => {
            let uri = format!("attachment:{index}");
            // Clients show a model text, and seldom a blob.
            let contents = match String::from_utf8(file.bytes()) {
                Ok(text) if media_type != "application/pdf" => ResourceContents::text(text, uri),
                _ => ResourceContents::blob(file.base64(), uri),
            };
            ContentBlock::resource(contents.with_mime_type(media_type))
        }
    });
    let mut result =
        CallToolResult::success([ContentBlock::text(text)].into_iter().chain(files).collect());
    result.structured_content = data.filter(Value::is_object);
    result
}

async fn ask(
    chat: &Chat,
    session: &Session,
    arguments: Value,
    context: &RequestContext<RoleServer>,
) -> Result<CallToolResult, HttpError> {
    let Question { message, thread } = serde_json::from_value(arguments)
        .map_err(|error| HttpError::bad_request(error.to_string()))?;
    let id =
        chat.run_id(session, thread.as_deref().unwrap_or("default"), &Uuid::new_v4().to_string())?;
    chat.start(session, &id, AgentMessage::new(message)).await?;
    match context.ct.run_until_cancelled(follow(chat, &id, context)).await {
        Some(result) => result,
        None => chat.cancel(&id).await.map(|()| failure(CANCELLED)),
    }
}

/// Waits for the answer. Each event is progress, which keeps a client from giving up.
async fn follow(
    chat: &Chat,
    id: &RunId,
    context: &RequestContext<RoleServer>,
) -> Result<CallToolResult, HttpError> {
    let (mut run, mut transcript, mut progress) =
        (chat.attach(id).await?, chat.transcript(id), 0.0);
    while let Some(event) = run.next().await? {
        let steps = match event {
            RunEvent::Item(_, event) => transcript.add(event),
            RunEvent::End(result) => transcript.end(id.agent(), result),
            RunEvent::Reset => {
                transcript = chat.transcript(id);
                continue;
            }
        };
        for step in steps {
            match step {
                // The client is a model's, and cannot speak for its user.
                Step::Ask(approval, _) => chat.decide(id, &approval.id, false).await?,
                Step::Answered(answer) => {
                    let answer = answer.unwrap_or_else(|| "".into());
                    return Ok(success(
                        answer.text().to_owned(),
                        answer.structured_content,
                        &answer.attachments,
                    ));
                }
                Step::Failed(error) => return Err(error),
                _ => {}
            }
        }
        if let Some(token) = context.meta.get_progress_token() {
            progress += 1.0;
            // A client that has left has cancelled the call.
            let _ =
                context.peer.notify_progress(ProgressNotificationParam::new(token, progress)).await;
        }
    }
    Ok(failure(CANCELLED))
}
