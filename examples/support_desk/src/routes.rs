//! The chat page, a plain way to talk to a clerk, and the supervisor's routes.

use std::convert::Infallible;
use std::time::Duration;

use agentbus::Event;
use agentbus::prelude::*;
use agentbus_llm::{AgentMessage, Approval, Approvals, ChatEvent, Decision, Delta};
use agentbus_serve::{Gateway, HttpError, Session};
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Sse, sse};
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Json, Router};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};

const PAGE: usize = 100;
/// How long an answer may take, with its approvals.
const ANSWER_WITHIN: Duration = Duration::from_secs(3600);
const SUPERVISOR: &str = "supervisor";

pub(crate) fn router(has_sign_in: bool) -> Router<Gateway> {
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("../page/index.html")))
        .route("/chat.css", file("text/css", include_str!("../page/chat.css")))
        .route("/chat.js", file("text/javascript", include_str!("../page/chat.js")))
        .route("/favicon.ico", get(StatusCode::NO_CONTENT))
        .route("/customers/{name}/messages", post(say))
        .route("/customers/{name}/approval", get(waiting).post(decide))
        .route("/approvals", get(all_waiting))
        .layer(Extension(Guard { has_sign_in }))
}

fn file(media_type: &'static str, text: &'static str) -> MethodRouter<Gateway> {
    let policy = "default-src 'self'; frame-ancestors 'none'";
    get(([(header::CONTENT_TYPE, media_type), (header::CONTENT_SECURITY_POLICY, policy)], text))
}

/// With no sign-in, the demo customer may act as anyone.
#[derive(Clone, Copy)]
struct Guard {
    has_sign_in: bool,
}

impl Guard {
    fn only(self, name: &str, session: &Session) -> Result<(), HttpError> {
        if self.has_sign_in && session.caller() != name {
            Err(HttpError::not_found())
        } else {
            Ok(())
        }
    }
}

#[derive(Deserialize)]
struct Said {
    /// Saying it again with the same id gives the same answer, and does nothing twice.
    id: String,
    text: String,
}

/// Sends `token` and `pending` events, and then `answer` or `error`. A customer who leaves cancels the
/// answer, but no approval.
async fn say(
    State(gateway): State<Gateway>,
    Extension(guard): Extension<Guard>,
    session: Session,
    Path(name): Path<String>,
    Json(Said { id, text }): Json<Said>,
) -> Result<impl IntoResponse, HttpError> {
    guard.only(&name, &session)?;
    let (clerk, scope) = (AgentId::new("clerk", name)?, gateway.runtime().scope().open());
    let turn = scope.stream(async |scope| {
        scope.send(AgentMessage::new(text), clerk).message_id(id).timeout(ANSWER_WITHIN).await
    })?;
    let events = turn.filter_map(async |event| {
        let (name, data) = match event {
            Event::Item(ChatEvent::Delta { delta: Delta::Text(text), .. }) => {
                ("token", json!(text))
            }
            Event::Item(ChatEvent::Pending { approval, .. }) => {
                ("pending", json!(approval.call.name()))
            }
            Event::Item(_) => return None,
            Event::End(Ok(Some(answer))) if answer.is_error() => {
                ("error", apologize(answer.text()))
            }
            Event::End(Ok(answer)) => ("answer", json!(answer.as_ref().map(AgentMessage::text))),
            Event::End(Err(error)) => ("error", apologize(&error.to_string())),
        };
        Some(Ok::<_, Infallible>(sse::Event::default().event(name).data(data.to_string())))
    });
    Ok(Sse::new(events).keep_alive(sse::KeepAlive::default()))
}

/// The cause is for the desk's operator, and not for its customer.
fn apologize(cause: &str) -> Value {
    eprintln!("a turn has failed: {cause}");
    json!("Sorry, something has gone wrong.")
}

fn describe(Approval { id, agent, call, .. }: Approval) -> Value {
    json!({ "customer": agent.key(), "call": id, "tool": call.name(), "arguments": call.arguments() })
}

async fn waiting(
    State(gateway): State<Gateway>,
    Extension(guard): Extension<Guard>,
    session: Session,
    Path(name): Path<String>,
) -> Result<Json<Value>, HttpError> {
    guard.only(SUPERVISOR, &session)?;
    let pending = Approvals::pending(gateway.runtime(), ("clerk", name)).await?;
    Ok(Json(pending.into_iter().next().map_or(Value::Null, describe)))
}

#[derive(Deserialize)]
struct Page {
    after: Option<String>,
}

async fn all_waiting(
    State(gateway): State<Gateway>,
    Extension(guard): Extension<Guard>,
    session: Session,
    Query(Page { after }): Query<Page>,
) -> Result<Json<Value>, HttpError> {
    guard.only(SUPERVISOR, &session)?;
    let page = Approvals::list(gateway.runtime(), after.as_deref(), PAGE).await?;
    let approvals = Value::from_iter(page.approvals.into_iter().map(describe));
    Ok(Json(json!({ "approvals": approvals, "next": page.next })))
}

#[derive(Deserialize)]
struct Decided {
    call: String,
    approve: bool,
    /// In place of the model's.
    arguments: Option<Value>,
}

async fn decide(
    State(gateway): State<Gateway>,
    Extension(guard): Extension<Guard>,
    session: Session,
    Path(name): Path<String>,
    Json(Decided { call, approve, arguments }): Json<Decided>,
) -> Result<StatusCode, HttpError> {
    guard.only(SUPERVISOR, &session)?;
    let decision = if approve {
        arguments.map_or_else(Decision::approve, Decision::approve_with)
    } else {
        Decision::refuse("a supervisor has refused this")
    };
    let was_waiting = Approvals::decide(gateway.runtime(), ("clerk", name), &call, decision).await;
    let was_waiting = was_waiting.map_err(|error| match error.kind() {
        // The arguments do not fit the tool.
        ErrorKind::InvalidOption => HttpError::new(StatusCode::BAD_REQUEST, error.to_string()),
        _ => error.into(),
    })?;
    Ok(if was_waiting { StatusCode::NO_CONTENT } else { StatusCode::NOT_FOUND })
}
