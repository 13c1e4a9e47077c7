//! The HTTP routes. When a client goes away, axum drops its event stream, which cancels its scope.

use std::convert::Infallible;
use std::time::Duration;

use agentbus::{Error, ErrorKind, Event, Events, Runtime, Status};
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response, Sse, sse};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::agents::{self, Count, Pause};

const MOST_BODY_BYTES: usize = 1024;
/// Each step of a count-down takes two messages.
const MOST_MESSAGES: u64 = 20_000;
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct CountDown {
    from: u64,
    /// Milliseconds to wait after each step.
    pause_ms: Option<u32>,
}

pub(crate) fn router(runtime: Runtime) -> Router {
    Router::new()
        .route("/conversations/{id}/countdown", post(count_down))
        .route("/conversations/{id}/countdown/stream", post(stream))
        .route("/status", get(status))
        .layer(DefaultBodyLimit::max(MOST_BODY_BYTES))
        .with_state(runtime)
}

async fn begin(runtime: &Runtime, id: &str, request: CountDown) -> Result<Events<Count>, Error> {
    let mut scope = runtime.scope().message_limit(MOST_MESSAGES).timeout(TIMEOUT);
    if let Some(pause) = request.pause_ms {
        scope = scope.local_value(Pause(Duration::from_millis(pause.into())));
    }
    let scope = scope.open();
    let events = scope.events()?;
    scope.tell(Count(request.from), agents::first_of(id)?).await?;
    scope.detach();
    Ok(events)
}

async fn count_down(
    State(runtime): State<Runtime>,
    Path(id): Path<String>,
    Json(request): Json<CountDown>,
) -> Result<Json<Value>, Failure> {
    let mut events = begin(&runtime, &id, request).await?;
    let mut values = Vec::new();
    while let Some(event) = events.next().await {
        match event {
            Event::Item(Count(value)) => values.push(value),
            Event::End(result) => result?,
        }
    }
    Ok(Json(json!({ "values": values })))
}

async fn stream(
    State(runtime): State<Runtime>,
    Path(id): Path<String>,
    Json(request): Json<CountDown>,
) -> Result<impl IntoResponse, Failure> {
    let events = begin(&runtime, &id, request).await?.map(|event| {
        let (name, data) = match event {
            Event::Item(Count(value)) => ("value", json!(value)),
            Event::End(Ok(())) => ("done", json!({})),
            Event::End(Err(error)) => ("error", json!({ "error": error.to_string() })),
        };
        Ok::<_, Infallible>(sse::Event::default().event(name).data(data.to_string()))
    });
    Ok(Sse::new(events).keep_alive(sse::KeepAlive::default()))
}

async fn status(State(runtime): State<Runtime>) -> Json<Status> {
    Json(runtime.inspect())
}

struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = match self.0.kind() {
            ErrorKind::InvalidId => StatusCode::BAD_REQUEST,
            ErrorKind::LimitExceeded => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorKind::Timeout => StatusCode::GATEWAY_TIMEOUT,
            ErrorKind::Overloaded | ErrorKind::Closed => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, Json(json!({ "error": self.0.to_string() }))).into_response()
    }
}
