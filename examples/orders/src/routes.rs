//! The HTTP routes. Each request has a scope, which ends when its client hangs up.

use std::num::NonZeroU32;
use std::time::Duration;

use agentbus::Scope;
use agentbus::prelude::*;
use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::order::{Decide, Place, Status, Track, User};
use crate::stock::Left;

const TIMEOUT: Duration = Duration::from_secs(30);
const BODY_LIMIT: usize = 64 << 10;
const MANAGER: &str = "manager";

type Answer = Result<Json<Value>, Failure>;

pub(crate) fn router(runtime: Runtime) -> Router {
    Router::new()
        .route("/orders/{id}", get(track).put(place))
        .route("/orders/{id}/decision", post(decide))
        .route("/stock/{item}", get(stock))
        .layer(DefaultBodyLimit::max(BODY_LIMIT))
        .with_state(runtime)
}

/// The user whom a proxy in front has signed in, and the request's scope.
struct Session(User, Scope);

impl FromRequestParts<Runtime> for Session {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, runtime: &Runtime) -> Result<Self, Failure> {
        let name = parts.headers.get("x-user").and_then(|name| name.to_str().ok());
        let name = name.ok_or(Failure(StatusCode::UNAUTHORIZED, "there is no `X-User`".into()))?;
        let user = User(name.to_owned());
        Ok(Self(user.clone(), runtime.scope().identity(user).timeout(TIMEOUT).open()))
    }
}

#[derive(Deserialize)]
struct Basket {
    item: String,
    cents: NonZeroU32,
}

async fn place(Session(_, scope): Session, Path(id): Path<String>, basket: Json<Basket>) -> Answer {
    let place = Place { stock: AgentId::new("stock", &basket.item)?, cents: basket.cents.get() };
    answer(Some(scope.send(place, ("order", id)).message_id("place").await?))
}

async fn track(Session(_, scope): Session, Path(id): Path<String>) -> Answer {
    answer(scope.send(Track, ("order", id)).await?)
}

async fn decide(
    Session(user, scope): Session,
    Path(id): Path<String>,
    Json(decision): Json<Decide>,
) -> Answer {
    if user.0 != MANAGER {
        return Err(Failure(StatusCode::FORBIDDEN, "only the manager decides".into()));
    }
    answer(scope.send(decision, ("order", id)).await?)
}

async fn stock(State(runtime): State<Runtime>, Path(item): Path<String>) -> Answer {
    Ok(Json(json!({ "left": runtime.send(Left, ("stock", item)).timeout(TIMEOUT).await? })))
}

fn answer(status: Option<Status>) -> Answer {
    let status = status.ok_or(Failure(StatusCode::NOT_FOUND, "there is no such order".into()))?;
    Ok(Json(json!({ "status": status })))
}

struct Failure(StatusCode, String);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::InvalidId => Self(StatusCode::BAD_REQUEST, error.to_string()),
            ErrorKind::Conflict => Self(StatusCode::CONFLICT, "this order id is taken".into()),
            _ => Self(StatusCode::SERVICE_UNAVAILABLE, "no answer yet; send it again".into()),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}
