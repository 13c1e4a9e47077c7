//! The HTTP routes. They check nobody's identity.

use std::convert::Infallible;
use std::time::Duration;

use agentbus::Event;
use agentbus::prelude::*;
use agentbus_llm::{AgentMessage, Approval, Approvals, ChatEvent, Decision, Delta};
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response, Sse, sse};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};

const BODY_LIMIT: usize = 64 << 10;
const PAGE: usize = 100;
/// How long an answer may take, with its approvals.
const ANSWER_WITHIN: Duration = Duration::from_secs(3600);

pub(crate) fn router(runtime: Runtime) -> Router {
    Router::new()
        .route("/customers/{name}/messages", post(say))
        .route("/customers/{name}/approval", get(waiting).post(decide))
        .route("/approvals", get(all_waiting))
        .layer(DefaultBodyLimit::max(BODY_LIMIT))
        .with_state(runtime)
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
    State(runtime): State<Runtime>,
    Path(name): Path<String>,
    Json(Said { id, text }): Json<Said>,
) -> Result<impl IntoResponse, Failure> {
    let (clerk, scope) = (AgentId::new("clerk", name)?, runtime.scope().open());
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
    State(runtime): State<Runtime>,
    Path(name): Path<String>,
) -> Result<Json<Value>, Failure> {
    let pending = Approvals::pending(&runtime, ("clerk", name)).await?;
    Ok(Json(pending.into_iter().next().map_or(Value::Null, describe)))
}

#[derive(Deserialize)]
struct Page {
    after: Option<String>,
}

async fn all_waiting(
    State(runtime): State<Runtime>,
    Query(Page { after }): Query<Page>,
) -> Result<Json<Value>, Failure> {
    let page = Approvals::list(&runtime, after.as_deref(), PAGE).await?;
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
    State(runtime): State<Runtime>,
    Path(name): Path<String>,
    Json(Decided { call, approve, arguments }): Json<Decided>,
) -> Result<StatusCode, Failure> {
    let decision = if approve {
        arguments.map_or_else(Decision::approve, Decision::approve_with)
    } else {
        Decision::refuse("a supervisor has refused this")
    };
    let was_waiting = Approvals::decide(&runtime, ("clerk", name), &call, decision).await?;
    Ok(if was_waiting { StatusCode::NO_CONTENT } else { StatusCode::NOT_FOUND })
}

struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let is_bad = matches!(self.0.kind(), ErrorKind::InvalidId | ErrorKind::InvalidOption);
        let status = if is_bad { StatusCode::BAD_REQUEST } else { StatusCode::SERVICE_UNAVAILABLE };
        (status, self.0.to_string()).into_response()
    }
}
