//! The tool calls that wait for a person.

use agentbus::AgentId;
use agentbus_llm::{Approval, Approvals, Decision};
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{Body, Params};
use crate::failure::{Answer, Failure};
use crate::state::Shared;

pub(crate) fn routes() -> Router<Shared> {
    Router::new().route("/approvals", get(list)).route("/approvals/decide", post(decide))
}

#[derive(Deserialize)]
struct Paging {
    after: Option<String>,
    limit: Option<usize>,
}

/// A request for a type that no worker has would wait for one.
async fn check_is_registered(shared: &Shared) -> Result<(), Failure> {
    let missing =
        || Failure(StatusCode::NOT_FOUND, "no running worker has registered `Approvals`".into());
    shared.has_approvals().await?.then_some(()).ok_or_else(missing)
}

async fn list(
    State(shared): State<Shared>,
    Params(Paging { after, limit }): Params<Paging>,
) -> Answer<Value> {
    check_is_registered(&shared).await?;
    let page = Approvals::list(&shared.runtime, after.as_deref(), limit.unwrap_or(50)).await?;
    let view = |Approval { id, agent, call, .. }| json!({ "id": id, "agent": agent, "tool": call.name(), "arguments": call.arguments() });
    Ok(Json(
        json!({ "items": Vec::from_iter(page.approvals.into_iter().map(view)), "next": page.next }),
    ))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Decide {
    agent: AgentId,
    id: String,
    approve: bool,
    reason: Option<String>,
}

async fn decide(
    State(shared): State<Shared>,
    Body(Decide { agent, id, approve, reason }): Body<Decide>,
) -> Answer<Value> {
    check_is_registered(&shared).await?;
    let refusal =
        || Decision::refuse(reason.unwrap_or_else(|| "an operator has refused it".into()));
    let decision = if approve { Decision::approve() } else { refusal() };
    let decided = shared
        .change(async move |runtime| Approvals::decide(&runtime, agent, &id, decision).await)
        .await?;
    Ok(Json(json!({ "decided": decided })))
}
