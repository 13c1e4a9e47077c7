//! The JSON API. An agent's id may have any text in it, so it goes in a query or a body, and not in a path.

use std::time::{Duration, SystemTime};

use agentbus::ops::{
    AgentDetails, AgentSummary, Cursor, DeadLetterFilter, DeadLetterView, Erased, Health,
    Histogram, JournalView, MailView, Overview, Page, ReminderView, Repaired, RequestStep,
    RequestSummary,
};
use agentbus::{AgentId, MessageId};
use axum::extract::{FromRequest, FromRequestParts, Query, Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::auth::Access;
use crate::backup;
use crate::failure::{Answer, Failure};
use crate::state::{APPROVALS, Shared};

pub(crate) fn routes() -> Router<Shared> {
    Router::new()
        .route("/overview", get(overview))
        .route("/health", get(health))
        .route("/agents", get(agents))
        .route("/agent", get(agent))
        .route("/mail", get(mail))
        .route("/journal", get(journal))
        .route("/reminders", get(reminders))
        .route("/reminders/cancel", post(cancel_reminder))
        .route("/dead-letters", get(dead_letters))
        .route("/dead-letters/requeue", post(requeue))
        .route("/dead-letters/discard", post(discard))
        .route("/requests", get(requests))
        .route("/request", get(request))
        .route("/cancel", post(cancel_handler))
        .route("/erase", post(erase))
        .route("/backup", get(backup::download))
}

/// A query or a body, whose faults are answered in JSON too.
pub(crate) struct Params<T>(pub(crate) T);
pub(crate) struct Body<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Failure> {
        Ok(Self(Query::try_from_uri(&request.uri)?.0))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self, Failure> {
        // serde would take a list for a struct too, and `[]` for a filter that matches everything.
        let Json(object) = Json::<Map<String, Value>>::from_request(request, state).await?;
        let body = T::deserialize(Value::Object(object));
        body.map(Self).map_err(|it| Failure(StatusCode::UNPROCESSABLE_ENTITY, it.to_string()))
    }
}

#[derive(Deserialize)]
#[serde(default)]
struct Paging {
    after: Cursor,
    limit: usize,
}

impl Default for Paging {
    fn default() -> Self {
        Self { after: Cursor::default(), limit: 50 }
    }
}

#[derive(Deserialize)]
struct About {
    agent: AgentId,
}

/// What the console and the command begin with.
#[derive(Serialize)]
struct Summary<'a> {
    #[serde(flatten)]
    overview: &'a Overview,
    /// When that was taken, and the time now, in seconds since 1970.
    time: f64,
    now: f64,
    bounds: &'a [f64],
    may_change: bool,
    has_store: bool,
}

async fn overview(
    State(shared): State<Shared>,
    Extension(access): Extension<Access>,
) -> Result<Response, Failure> {
    let taken = shared.overview().await?;
    let [time, now] = [taken.time, SystemTime::now()]
        .map(|it| it.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64());
    let (may_change, has_store) = (access == Access::Change, shared.runtime.has_store());
    Ok(Json(Summary {
        overview: &taken.overview,
        time,
        now,
        bounds: &Histogram::BOUNDS,
        may_change,
        has_store,
    })
    .into_response())
}

pub(crate) async fn health(State(shared): State<Shared>) -> (StatusCode, Json<Health>) {
    let health = shared.operations().health().await;
    (if health.ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(health))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Search {
    prefix: String,
}

async fn agents(
    State(shared): State<Shared>,
    Params(Search { prefix }): Params<Search>,
    Params(page): Params<Paging>,
) -> Answer<Page<AgentSummary>> {
    // A type alone stands for all of its keys.
    let prefix = if prefix.is_empty() || prefix.contains('/') { prefix } else { prefix + "/" };
    Ok(Json(shared.operations().agents(&prefix, &page.after, page.limit).await?))
}

async fn agent(
    State(shared): State<Shared>,
    Params(About { agent }): Params<About>,
) -> Answer<AgentDetails> {
    let missing = || {
        Failure(StatusCode::NOT_FOUND, format!("agent `{agent}` has no instance, state or mail"))
    };
    shared.operations().agent(&agent).await?.map(Json).ok_or_else(missing)
}

async fn mail(
    State(shared): State<Shared>,
    Params(About { agent }): Params<About>,
    Params(page): Params<Paging>,
) -> Answer<Page<MailView>> {
    Ok(Json(shared.operations().mail(agent, &page.after, page.limit).await?))
}

async fn journal(
    State(shared): State<Shared>,
    Params(About { agent }): Params<About>,
    Params(page): Params<Paging>,
) -> Answer<Page<JournalView>> {
    Ok(Json(shared.operations().journal(agent, &page.after, page.limit).await?))
}

#[derive(Deserialize)]
struct Only {
    agent: Option<AgentId>,
    #[serde(default)]
    failed: bool,
}

async fn reminders(
    State(shared): State<Shared>,
    Params(only): Params<Only>,
    Params(page): Params<Paging>,
) -> Answer<Page<ReminderView>> {
    Ok(Json(shared.operations().reminders(only.agent.as_ref(), &page.after, page.limit).await?))
}

/// A [`DeadLetterFilter`] beside the paging. That type refuses names which are not its own.
#[derive(Deserialize)]
struct Conditions {
    agent: Option<AgentId>,
    prefix: Option<String>,
    name: Option<String>,
    reason: Option<String>,
    number: Option<u64>,
}

async fn dead_letters(
    State(shared): State<Shared>,
    Params(it): Params<Conditions>,
    Params(page): Params<Paging>,
) -> Answer<Page<DeadLetterView>> {
    let filter = it.agent.into_iter().fold(DeadLetterFilter::default(), DeadLetterFilter::agent);
    let filter = it.prefix.into_iter().fold(filter, DeadLetterFilter::prefix);
    let filter = it.name.into_iter().fold(filter, DeadLetterFilter::name);
    let filter = it.reason.into_iter().fold(filter, DeadLetterFilter::reason);
    let filter = it.number.into_iter().fold(filter, DeadLetterFilter::number);
    Ok(Json(shared.operations().dead_letters(&filter, &page.after, page.limit).await?))
}

async fn requests(
    State(shared): State<Shared>,
    Params(only): Params<Only>,
    Params(page): Params<Paging>,
) -> Answer<Items<RequestSummary>> {
    Ok(Json(Items {
        items: shared.operations().requests(only.agent.as_ref(), only.failed, page.limit).await?,
    }))
}

#[derive(Serialize)]
struct Items<T> {
    items: Vec<T>,
}

#[derive(Deserialize)]
struct Message {
    agent: AgentId,
    id: MessageId,
}

async fn request(
    State(shared): State<Shared>,
    Params(Message { agent, id }): Params<Message>,
) -> Answer<Items<RequestStep>> {
    Ok(Json(Items { items: shared.operations().request(agent, id).await? }))
}

async fn requeue(
    State(shared): State<Shared>,
    Body(filter): Body<DeadLetterFilter>,
) -> Answer<Repaired> {
    Ok(Json(shared.change(async move |it| it.operations().requeue(&filter).await).await?))
}

async fn discard(
    State(shared): State<Shared>,
    Body(filter): Body<DeadLetterFilter>,
) -> Answer<Repaired> {
    Ok(Json(shared.change(async move |it| it.operations().discard(&filter).await).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cancel {
    agent: AgentId,
    /// In seconds.
    #[serde(default)]
    at_least: f64,
}

async fn cancel_handler(
    State(shared): State<Shared>,
    Body(Cancel { agent, at_least }): Body<Cancel>,
) -> Answer<Value> {
    let at_least = Duration::try_from_secs_f64(at_least)
        .map_err(|it| Failure(StatusCode::BAD_REQUEST, format!("at_least: {it}")))?;
    let cancelled = shared
        .change(async move |it| it.operations().cancel_handler(agent, at_least).await)
        .await?;
    Ok(Json(json!({ "cancelled": cancelled })))
}

#[derive(Deserialize)]
struct ById {
    id: String,
}

async fn cancel_reminder(
    State(shared): State<Shared>,
    Body(ById { id }): Body<ById>,
) -> Answer<Value> {
    shared.change(async move |it| it.operations().cancel_reminder(&id).await).await?;
    Ok(Json(json!({})))
}

#[derive(Deserialize)]
struct Erase {
    agents: Vec<AgentId>,
}

async fn erase(
    State(shared): State<Shared>,
    Body(Erase { agents }): Body<Erase>,
) -> Answer<Erased> {
    check_no_approval_is_left(&shared, &agents).await?;
    Ok(Json(shared.change(async move |it| it.operations().erase(agents).await).await?))
}

/// Only a runtime that has `Approvals` takes an agent's calls out of its trays.
async fn check_no_approval_is_left(shared: &Shared, agents: &[AgentId]) -> Result<(), Failure> {
    let (operations, start) = (shared.operations(), Cursor::default());
    let trays = operations.agents(&format!("{APPROVALS}/"), &start, 1000).await?.items;
    if trays.is_empty() || shared.has_approvals().await? {
        return Ok(());
    }
    for tray in trays {
        let Some(state) = operations.agent(tray.id).await?.and_then(|it| it.state) else {
            continue;
        };
        if let Some(agent) = agents.iter().find(|it| state.get().contains(&json!(it).to_string())) {
            let text = format!(
                "`{agent}` has a call that waits for approval; erase it through its running service"
            );
            return Err(Failure(StatusCode::CONFLICT, text));
        }
    }
    Ok(())
}
