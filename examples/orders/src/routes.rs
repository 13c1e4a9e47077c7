//! The HTTP routes.

use agentbus::AgentId;
use agentbus_serve::{Gateway, HttpError, Session};
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::order::{Decide, Place, Status, Track};
use crate::stock::Left;

type Answer = Result<Json<Value>, HttpError>;

pub(crate) fn router() -> Router<Gateway> {
    Router::new()
        .route("/orders/{id}", get(track).put(place))
        .route("/orders/{id}/decision", post(decide))
        .route("/stock/{item}", get(stock))
}

#[derive(serde::Deserialize)]
struct Basket {
    item: String,
    cents: std::num::NonZeroU32,
}

async fn place(session: Session, Path(id): Path<String>, basket: Json<Basket>) -> Answer {
    let place = Place { stock: AgentId::new("stock", &basket.item)?, cents: basket.cents.get() };
    answer(Some(session.scope().send(place, ("order", id)).message_id("place").await?))
}

async fn track(session: Session, Path(id): Path<String>) -> Answer {
    answer(session.send(Track, ("order", id)).await?)
}

async fn decide(session: Session, Path(id): Path<String>, Json(decision): Json<Decide>) -> Answer {
    if session.caller() != "manager" {
        return Err(HttpError::new(StatusCode::FORBIDDEN, "only the manager decides"));
    }
    answer(session.send(decision, ("order", id)).await?)
}

async fn stock(session: Session, Path(item): Path<String>) -> Answer {
    Ok(Json(json!({ "left": session.send(Left, ("stock", item)).await? })))
}

fn answer(status: Option<Status>) -> Answer {
    Ok(Json(json!({ "status": status.ok_or_else(HttpError::not_found)? })))
}
