//! A2A's routes.

use agentbus_llm::AgentMessage;
use axum::extract::rejection::JsonRejection;
use axum::extract::{DefaultBodyLimit, FromRef, OriginalUri, State};
use axum::http::{HeaderMap, header};
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::parts;
use super::rpc::{self, CARD_PATH, RpcError, VERSION, VERSION_HEADER};
use super::task::{Task, TaskId};
use crate::chat::Chat;
use crate::http::{Gateway, HttpError, Session};

const PATH: &str = "/a2a";

/// Serves a [`Chat`] by A2A 1.0, over JSON-RPC at `POST /a2a`. Anyone may read its card, at
/// `/.well-known/agent-card.json`.
///
/// A task is a run, and a context is a thread. Sending a `messageId` again gives the same task.
#[derive(Clone, Debug)]
#[must_use]
pub struct A2a {
    gateway: Gateway,
    chat: Chat,
    url: Option<String>,
    card: Map<String, Value>,
}

impl A2a {
    /// Its card has the chat's name and description, and one skill.
    pub fn new(gateway: &Gateway, chat: &Chat) -> Self {
        Self { gateway: gateway.clone(), chat: chat.clone(), url: None, card: Map::new() }
    }

    /// Where clients reach `/a2a`. By default the card has the request's `Host` and `X-Forwarded-Proto`.
    pub fn url(self, url: impl Into<String>) -> Self {
        Self { url: Some(url.into()), ..self }
    }

    /// Sets a field of the card, such as `version`, `skills` or `securitySchemes`.
    pub fn card_field(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.card.insert(name.into(), value.into());
        self
    }

    /// The routes, to merge into your own or nest in them.
    pub fn router<S>(self) -> Router<S> {
        Router::new()
            .route(CARD_PATH, get(card))
            .route(PATH, post(call))
            .layer(DefaultBodyLimit::max(self.gateway.max_body_bytes()))
            .with_state(self)
    }
}

impl FromRef<A2a> for Gateway {
    fn from_ref(state: &A2a) -> Self {
        state.gateway.clone()
    }
}

async fn card(
    State(a2a): State<A2a>,
    OriginalUri(uri): OriginalUri,
    headers: HeaderMap,
) -> Json<Value> {
    let url = a2a.url.unwrap_or_else(|| {
        let is_secure = headers.get("x-forwarded-proto").is_some_and(|it| it == "https");
        let host = headers.get(header::HOST).and_then(|it| it.to_str().ok());
        let host = host.or(uri.authority().map(|it| it.as_str())).unwrap_or("localhost");
        let base = uri.path().strip_suffix(CARD_PATH).unwrap_or_default();
        format!("{}://{host}{base}{PATH}", if is_secure { "https" } else { "http" })
    });
    let (name, description) = (a2a.chat.name(), &*a2a.chat.description);
    let mut card = json!({
        "name": name,
        "description": description,
        "version": "1",
        "supportedInterfaces": [{ "url": url, "protocolBinding": "JSONRPC", "protocolVersion": VERSION }],
        "capabilities": { "streaming": true },
        "defaultInputModes": ["text/plain", "application/json"],
        "defaultOutputModes": ["text/plain", "application/json"],
        "skills": [{ "id": name, "name": name, "description": description, "tags": ["chat"] }],
    });
    a2a.card.into_iter().for_each(|(name, value)| card[name] = value);
    Json(card)
}

async fn call(
    State(A2a { chat, .. }): State<A2a>,
    session: Session,
    headers: HeaderMap,
    request: Result<Json<Value>, JsonRejection>,
) -> Result<Response, HttpError> {
    let (id, answer) = match request {
        Ok(Json(request)) => {
            (request["id"].clone(), dispatch(&chat, &session, &headers, &request).await)
        }
        Err(JsonRejection::JsonSyntaxError(error)) => {
            (Value::Null, Err(RpcError::new(rpc::PARSE_ERROR, error.body_text())))
        }
        Err(rejection) => return Err(rejection.into()),
    };
    Ok(answer.unwrap_or_else(|error| {
        (error.status, Json(rpc::response(&id, Err(error)))).into_response()
    }))
}

async fn dispatch(
    chat: &Chat,
    session: &Session,
    headers: &HeaderMap,
    request: &Value,
) -> Result<Response, RpcError> {
    let (id, params) = (&request["id"], &request["params"]);
    let method = request["method"].as_str().filter(|_| request["jsonrpc"] == "2.0");
    let method = method
        .ok_or_else(|| RpcError::new(rpc::INVALID_REQUEST, "that is no JSON-RPC 2.0 request"))?;
    if headers.get(VERSION_HEADER).is_some_and(|it| !it.as_bytes().starts_with(VERSION.as_bytes()))
    {
        return Err(RpcError::new(
            rpc::VERSION_NOT_SUPPORTED,
            format!("this server speaks A2A {VERSION}"),
        ));
    }
    let reply = |result| Ok(Json(rpc::response(id, Ok(result))).into_response());
    let named = async || {
        Ok::<_, RpcError>(Task::read(chat, session, TaskId::parse(text(params, "id")?)?).await?)
    };
    match method {
        "SendMessage" => {
            let (_permit, mut task) =
                (session.stream_permit()?, send(chat, session, params).await?);
            if params["configuration"]["returnImmediately"] != true {
                let settled = async {
                    while task.advance().await?.is_some() {}
                    Ok::<_, RpcError>(())
                };
                // A task that takes longer is given as it is.
                tokio::time::timeout(session.timeout(), settled).await.unwrap_or(Ok(()))?;
            }
            reply(json!({ "task": task.to_json() }))
        }
        "SendStreamingMessage" | "SubscribeToTask" => {
            let (permit, is_new) = (session.stream_permit()?, method == "SendStreamingMessage");
            let task = if is_new { send(chat, session, params).await? } else { named().await? };
            if !is_new && task.has_ended() {
                return Err(RpcError::new(rpc::UNSUPPORTED_OPERATION, "the task has ended"));
            }
            let (first, id) = (json!({ "task": task.to_json() }), id.clone());
            let updates = stream::unfold(task, |mut task| async move {
                Some((stream::iter(task.advance().await.map_err(HttpError::from).ok()??), task))
            });
            let events = stream::iter([first]).chain(updates.flatten());
            let events =
                events.map(move |it| Event::default().data(rpc::response(&id, Ok(it)).to_string()));
            Ok(session.respond_with_run(events, permit))
        }
        "GetTask" => reply(named().await?.to_json()),
        "CancelTask" => {
            let task = named().await?;
            if task.has_ended() {
                return Err(RpcError::new(rpc::TASK_NOT_CANCELABLE, "the task has ended"));
            }
            chat.cancel(&task.run_id).await?;
            reply(named().await?.to_json())
        }
        _ if method.contains("PushNotificationConfig") => Err(no_push()),
        "ListTasks" | "GetExtendedAgentCard" => {
            Err(RpcError::new(rpc::UNSUPPORTED_OPERATION, format!("this server has no `{method}`")))
        }
        _ => Err(RpcError::new(rpc::METHOD_NOT_FOUND, format!("A2A {VERSION} has no such method"))),
    }
}

fn no_push() -> RpcError {
    RpcError::new(rpc::PUSH_NOT_SUPPORTED, "this server sends no push notifications")
}

fn text<'a>(object: &'a Value, name: &str) -> Result<&'a str, RpcError> {
    let missing = || RpcError::new(rpc::INVALID_PARAMS, format!("`{name}` is missing"));
    object[name].as_str().filter(|it| !it.is_empty()).ok_or_else(missing)
}

/// Starts a task, or answers the question of one.
async fn send(chat: &Chat, session: &Session, params: &Value) -> Result<Task, RpcError> {
    let (message, invalid) = (&params["message"], |text| RpcError::new(rpc::INVALID_PARAMS, text));
    if !params["configuration"]["taskPushNotificationConfig"].is_null() {
        return Err(no_push());
    }
    if message["role"] != "ROLE_USER" {
        return Err(invalid("a message's `role` must be `ROLE_USER`"));
    }
    let given = message["parts"].as_array().filter(|it| !it.is_empty());
    let question =
        parts::decode(given.ok_or_else(|| invalid("the message has no parts"))?, "\n")
            .map_err(|error| RpcError::new(rpc::CONTENT_TYPE_NOT_SUPPORTED, error.to_string()))?;
    let context = text(message, "contextId").ok();
    let message_id = Uuid::new_v5(&Uuid::nil(), text(message, "messageId")?.as_bytes());
    let Ok(task) = text(message, "taskId") else {
        let run = message_id.to_string();
        let id = TaskId { context: context.unwrap_or(&run).to_owned(), run };
        chat.start(session, &id.run_id(chat, session)?, question).await?;
        return Ok(Task::read(chat, session, id).await?);
    };
    let id = TaskId::parse(task)?;
    let task = Task::read(chat, session, id.clone()).await?;
    if context.is_some_and(|it| it != id.context) {
        return Err(invalid("the task has another `contextId`"));
    }
    // A message that comes again must not decide the next call.
    let approves = verdict_of(&question);
    let named = question.structured_content.as_ref().and_then(|it| it["approval"].as_str());
    let asked = task.question().map(|it| it.id.clone());
    let meant = asked.clone().filter(|_| approves.is_some() && named.is_none());
    let noted = chat.runs.note(&task.run_id, message_id, meant).await?;
    let approval = named.map(str::to_owned).or(noted).or(asked);
    let approval = approval
        .ok_or_else(|| RpcError::new(rpc::UNSUPPORTED_OPERATION, "the task needs no input"))?;
    let approves = approves
        .ok_or_else(|| invalid(r#"answer `yes` or `no`, or with the data {"approved": true}"#))?;
    chat.decide(&task.run_id, &approval, approves).await?;
    Ok(Task::read(chat, session, id).await?)
}

fn verdict_of(answer: &AgentMessage) -> Option<bool> {
    let word = answer.text().trim().trim_end_matches(['.', '!']).to_lowercase();
    let of_word = matches!(&*word, "yes" | "no").then(|| word == "yes");
    answer.structured_content.as_ref().and_then(|it| it["approved"].as_bool()).or(of_word)
}
