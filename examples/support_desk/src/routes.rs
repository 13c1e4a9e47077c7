//! The HTTP routes. They check nobody's identity.

use std::convert::Infallible;
use std::time::Duration;

use agentbus::Event;
use agentbus::prelude::*;
use agentbus_llm::{AgentMessage, Approval, Approvals, ChatEvent, Decision, Delta};
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response, Sse, sse};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};

const BODY_LIMIT: usize = 64 << 10;
/// How long an answer may take, with its approvals.
const ANSWER_WITHIN: Duration = Duration::from_secs(3600);

pub(crate) fn router(runtime: Runtime) -> Router {
    Router::new()
        .route("/customers/{name}/messages", post(say))
        .route("/customers/{name}/approval", get(waiting).post(decide))
        .layer(DefaultBodyLimit::max(BODY_LIMIT))
        .with_state(runtime)
}

#[derive(Deserialize)]
struct Said {
    /// Saying it again with the same id gives the same answer, and does nothing twice.
    id: String,
    text: String,
}

/// Sends `token` events, and then `answer` or `error`. A customer who leaves cancels the answer.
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
            Event::Item(_) => return None,
            Event::End(Ok(Some(answer))) if answer.is_error() => ("error", json!(answer.text())),
            Event::End(Ok(answer)) => ("answer", json!(answer.as_ref().map(AgentMessage::text))),
            Event::End(Err(error)) => ("error", json!(error.to_string())),
        };
        Some(Ok::<_, Infallible>(sse::Event::default().event(name).data(data.to_string())))
    });
    Ok(Sse::new(events).keep_alive(sse::KeepAlive::default()))
}

async fn waiting(
    State(runtime): State<Runtime>,
    Path(name): Path<String>,
) -> Result<Json<Value>, Failure> {
    let describe = |Approval { id, call, .. }| json!({ "call": id, "tool": call.name(), "arguments": call.arguments() });
    let pending = Approvals::pending(&runtime, ("clerk", name)).await?;
    Ok(Json(pending.into_iter().next().map_or(Value::Null, describe)))
}

#[derive(Deserialize)]
struct Decided {
    call: String,
    approve: bool,
}

async fn decide(
    State(runtime): State<Runtime>,
    Path(name): Path<String>,
    Json(Decided { call, approve }): Json<Decided>,
) -> Result<StatusCode, Failure> {
    let decision = if approve {
        Decision::approve()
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
        let is_bad = self.0.kind() == ErrorKind::InvalidId;
        let status = if is_bad { StatusCode::BAD_REQUEST } else { StatusCode::SERVICE_UNAVAILABLE };
        (status, self.0.to_string()).into_response()
    }
}
