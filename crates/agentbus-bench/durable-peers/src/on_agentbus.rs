//! The counter as a durable agent on SQLite, behind axum.

use agentbus::BoxError;
use agentbus::prelude::*;
use agentbus_sqlite::SqliteStore;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "Add", reply = u64)]
struct Add(u64);

#[derive(Default, Serialize, Deserialize)]
struct Tally {
    total: u64,
}

#[agent(state)]
impl Tally {
    #[handler]
    async fn add(&mut self, Add(n): Add, _: &Context) -> Result<u64> {
        self.total += n;
        Ok(self.total)
    }
}

async fn add(
    State(runtime): State<Runtime>,
    Path(key): Path<String>,
    headers: HeaderMap,
    Json(n): Json<u64>,
) -> Result<Json<u64>, (StatusCode, String)> {
    let id = headers.get("idempotency-key").and_then(|id| id.to_str().ok());
    let id = id.ok_or_else(|| (StatusCode::BAD_REQUEST, "no idempotency key".to_owned()))?;
    let total = runtime.send(Add(n), ("tally", key)).message_id(id).await;
    total.map(Json).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

pub async fn serve(listener: TcpListener, file: &str) -> Result<(), BoxError> {
    let runtime = Runtime::builder().store(SqliteStore::new(file)).multi_threaded();
    runtime.register("tally", |_| Tally::default()).durable().await?;
    runtime.start().await?;
    let routes = Router::new().route("/Tally/{key}/add", post(add)).with_state(runtime);
    Ok(axum::serve(listener, routes).await?)
}
