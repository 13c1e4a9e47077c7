//! The HTTP routes. When a client goes away, its scope is cancelled.

use agentbus::Event;
use agentbus_serve::{Gateway, HttpError, Session};
use axum::extract::{Path, State};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::agents::{Count, Counted};

pub(crate) fn router() -> Router<Gateway> {
    Router::new()
        .route("/conversations/{id}/countdown", post(count_down))
        .route("/conversations/{id}/countdown/stream", post(stream))
        .route("/status", get(async |State(it): State<Gateway>| Json(it.runtime().inspect())))
}

async fn count_down(
    session: Session,
    Path(id): Path<String>,
    Json(count): Json<Count>,
) -> Result<Json<Value>, HttpError> {
    let (mut events, mut values) = (session.events::<Counted, _>(count, ("checker", id))?, vec![]);
    while let Some(event) = events.next().await {
        match event {
            Event::Item(value) => values.push(value),
            Event::End(result) => result?,
        }
    }
    Ok(Json(json!({ "values": values })))
}

async fn stream(
    session: Session,
    Path(id): Path<String>,
    Json(count): Json<Count>,
) -> Result<Response, HttpError> {
    session.stream::<Counted, _>(count, ("checker", id))
}
