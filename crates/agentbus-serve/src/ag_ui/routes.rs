//! AG-UI's routes.

use std::sync::Arc;

use agentbus::{AgentId, Result};
use axum::extract::rejection::JsonRejection;
use axum::extract::{DefaultBodyLimit, FromRef, Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{delete, post};
use axum::{Json, Router};
use serde_json::Value;

use super::cursor::Cursor;
use super::input::Input;
use super::stream::{Events, Source, StateOf};
use crate::chat::Chat;
use crate::http::{Gateway, HttpError, Session};

/// Serves a [`Chat`] by AG-UI 1.0.
///
/// `POST /ag-ui` starts the run with the body's `runId` unless that exists, and streams it from after the
/// `Last-Event-ID`. `DELETE /ag-ui/{thread}/{run}` cancels it.
#[derive(Clone)]
#[must_use]
pub struct AgUi {
    gateway: Gateway,
    chat: Chat,
    state: Option<StateOf>,
}

impl AgUi {
    /// It sends no state.
    pub fn new(gateway: &Gateway, chat: &Chat) -> Self {
        Self { gateway: gateway.clone(), chat: chat.clone(), state: None }
    }

    /// Sends what `state_of` gives for the thread's agent as a `STATE_SNAPSHOT`, after each answer.
    pub fn state<F>(self, state_of: impl Fn(AgentId) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Value>> + Send + 'static,
    {
        Self { state: Some(Arc::new(move |agent| Box::pin(state_of(agent)))), ..self }
    }

    /// The routes, to merge into your own or nest in them.
    pub fn router<S>(self) -> Router<S> {
        Router::new()
            .route("/ag-ui", post(run))
            .route("/ag-ui/{thread}/{run}", delete(cancel))
            .layer(DefaultBodyLimit::max(self.gateway.max_body_bytes()))
            .with_state(self)
    }
}

impl FromRef<AgUi> for Gateway {
    fn from_ref(state: &AgUi) -> Self {
        state.gateway.clone()
    }
}

async fn run(
    State(AgUi { chat, state, .. }): State<AgUi>,
    session: Session,
    input: Result<Json<Input>, JsonRejection>,
) -> Result<Response, HttpError> {
    let (Json(mut input), permit) = (input?, session.stream_permit()?);
    let invalid = || HttpError::bad_request("`Last-Event-ID` is not the id of an event");
    let seen =
        session.last_event_id().map(|id| Cursor::parse(id).ok_or_else(invalid)).transpose()?;
    let (is_stale, verdict) = (input.remove_own_messages(), input.verdict()?);
    let run_name = verdict.as_ref().map_or(&*input.run_id, |it| it.run).to_owned();
    let run = chat.run_id(&session, &input.thread_id, &run_name)?;
    match &verdict {
        Some(verdict) => chat.decide(&run, verdict.approval, verdict.approves).await?,
        // A client that comes back to a run which has expired must not begin it again.
        None if seen.is_some() || is_stale => {}
        None if let Some(question) = input.question()? => {
            chat.start(&session, &run, question).await?
        }
        None if input.messages.is_empty() => {}
        None => {
            let no_question =
                |_| HttpError::bad_request("a new run's last message must be the user's");
            chat.attach(&run).await.map_err(no_question)?;
        }
    }
    let (reader, resumes) = (chat.attach(&run).await?, verdict.map(|it| it.approval.to_owned()));
    let source = Source { chat, state, input, run, run_name, resumes };
    Ok(session.respond_with_run(Events::new(source, reader, seen, is_stale).into_stream(), permit))
}

async fn cancel(
    State(AgUi { chat, .. }): State<AgUi>,
    session: Session,
    Path((thread, run)): Path<(String, String)>,
) -> Result<StatusCode, HttpError> {
    chat.cancel(&chat.run_id(&session, &thread, &run)?).await.map(|()| StatusCode::NO_CONTENT)
}

impl std::fmt::Debug for AgUi {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("AgUi").field(&self.chat).finish()
    }
}
