//! The HTTP routes.

use std::time::Duration;

use agentbus::prelude::*;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::agents::{Balance, Transfer};

const TIMEOUT: Duration = Duration::from_secs(30);
const BODY_LIMIT: usize = 64 << 10;

pub(crate) fn router(runtime: Runtime) -> Router {
    Router::new()
        .route("/transfers", post(transfer))
        .route("/accounts/{name}", get(account))
        .layer(DefaultBodyLimit::max(BODY_LIMIT))
        .with_state(runtime)
}

#[derive(Deserialize)]
struct Order {
    id: String,
    from: String,
    to: String,
    amount: i64,
}

#[derive(Serialize)]
struct Statement {
    balance: i128,
}

async fn transfer(
    State(runtime): State<Runtime>,
    Json(Order { id, from, to, amount }): Json<Order>,
) -> Result<impl IntoResponse, Failure> {
    if amount <= 0 {
        return Err(Failure(StatusCode::UNPROCESSABLE_ENTITY, "the amount is not positive".into()));
    }
    let (from, to) = (AgentId::new("account", from)?, AgentId::new("account", to)?);
    let request = runtime.send(Transfer { from, to, amount }, ("teller", &id));
    request.message_id(&id).timeout(TIMEOUT).await?;
    Ok(Json(json!({ "id": id })))
}

async fn account(
    State(runtime): State<Runtime>,
    Path(name): Path<String>,
) -> Result<Json<Statement>, Failure> {
    let balance = runtime.send(Balance, ("account", name)).timeout(TIMEOUT).await?;
    Ok(Json(Statement { balance }))
}

struct Failure(StatusCode, String);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::InvalidId => StatusCode::BAD_REQUEST,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            // The transfer may have happened or not, and sending it again settles that.
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}
