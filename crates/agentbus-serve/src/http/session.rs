//! One request's way to the agents.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use agentbus::{Events, IntoAgentId, Message, Recipient, Scope};
use axum::extract::{FromRef, FromRequestParts};
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::Response;
use futures_util::Stream;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::{Instrument, Span};

use super::error::HttpError;
use super::gateway::{Caller, Gateway};
use super::streams::Permit;
use super::{sse, trace};
use crate::runs::{EventId, RunId, Runs, escape};

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
const MAX_KEY_BYTES: usize = 256;

/// An axum extractor that finds a request's [`Caller`], and opens a scope with that identity, the [`Gateway`]'s
/// deadline and the request's span.
///
/// When the client hangs up, axum drops the session, which cancels the scope. Once a `send` or a `tell` has succeeded,
/// the scope's work goes on until the deadline.
///
/// ```
/// # use agentbus::prelude::*;
/// use agentbus_serve::{Gateway, HttpError, Session};
/// use axum::{Json, Router, extract::Path, routing::post};
/// # #[derive(Message, serde::Deserialize)]
/// # #[message(reply = u64)]
/// # struct Deposit(u64);
///
/// async fn deposit(
///     session: Session,
///     Path(account): Path<String>,
///     Json(deposit): Json<Deposit>,
/// ) -> Result<Json<u64>, HttpError> {
///     Ok(Json(session.send(deposit, ("account", account)).await?))
/// }
///
/// # fn app(runtime: &Runtime) -> Router {
/// Router::new().route("/accounts/{name}", post(deposit)).with_state(Gateway::loopback(runtime, "me"))
/// # }
/// ```
pub struct Session {
    gateway: Gateway,
    caller: Caller,
    scope: Scope,
    span: Span,
    /// The `Idempotency-Key`, as one of this caller's.
    key: Option<String>,
    /// How many messages have had the key.
    sent: AtomicUsize,
    last_event_id: Option<HeaderValue>,
}

impl<S: Sync> FromRequestParts<S> for Session
where
    Gateway: FromRef<S>,
{
    type Rejection = HttpError;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self, HttpError> {
        Self::of(Gateway::from_ref(state), request)
    }
}

impl Session {
    pub(crate) fn of(gateway: Gateway, request: &Parts) -> Result<Self, HttpError> {
        let caller = gateway.identify(request)?;
        let key = request.headers.get(IDEMPOTENCY_KEY).map(|key| {
            let key = key.to_str().ok().filter(|it| (1..=MAX_KEY_BYTES).contains(&it.len()));
            let invalid = format!("`Idempotency-Key` must be 1 to {MAX_KEY_BYTES} bytes of ASCII");
            Ok::<_, HttpError>(format!(
                "{}/{}",
                escape(&caller.0),
                escape(key.ok_or_else(|| HttpError::bad_request(invalid))?)
            ))
        });
        let (key, last_event_id) = (key.transpose()?, request.headers.get(LAST_EVENT_ID).cloned());
        Ok(Self { key, last_event_id, ..Self::new(gateway, caller, trace::span_of(request)) })
    }

    pub(crate) fn new(gateway: Gateway, caller: Caller, span: Span) -> Self {
        let scope = gateway.open_scope(caller.clone());
        Self {
            gateway,
            caller,
            scope,
            span,
            key: None,
            sent: AtomicUsize::new(0),
            last_event_id: None,
        }
    }

    /// The caller's name.
    pub fn caller(&self) -> &str {
        &self.caller.0
    }

    /// The request's scope, for what the methods here do not do.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// The request's span, in which the methods here send.
    pub fn span(&self) -> &Span {
        &self.span
    }

    fn next_message_id(&self) -> Option<String> {
        self.key.as_ref().map(|key| format!("{key}/{}", self.sent.fetch_add(1, Relaxed)))
    }

    /// Sends a request, and gives its reply. Dropping the future discards only the reply.
    ///
    /// Its message id comes from the caller and the `Idempotency-Key`, if there is one. So a durable agent handles a
    /// repeat of the HTTP request once, and gives the same reply.
    pub async fn send<'a, M: Message>(
        &'a self,
        message: M,
        to: impl Recipient<'a, M>,
    ) -> Result<M::Reply, HttpError> {
        let mut request = self.scope.send(message, to);
        if let Some(id) = self.next_message_id() {
            request = request.message_id(id);
        }
        let reply = request.instrument(self.span.clone()).await?;
        self.scope.clone().detach();
        Ok(reply)
    }

    /// As [`send`](Self::send), without waiting for the message to be handled.
    pub async fn tell<'a, M: Message>(
        &'a self,
        message: M,
        to: impl Recipient<'a, M>,
    ) -> Result<(), HttpError> {
        let mut tell = self.scope.tell(message, to);
        if let Some(id) = self.next_message_id() {
            tell = tell.message_id(id);
        }
        tell.instrument(self.span.clone()).await?;
        self.scope.clone().detach();
        Ok(())
    }

    /// As [`send`](Self::send), but it gives the events that the request causes, and then the reply. Dropping them
    /// cancels the scope, of which there is one stream. To let a client come back, [`start`](Self::start) a run.
    pub fn events<E: Message, M: Message>(
        self,
        message: M,
        to: impl IntoAgentId,
    ) -> Result<Events<E, M::Reply>, HttpError> {
        let (to, id, span) = (to.into_agent_id()?, self.next_message_id(), self.span);
        Ok(self.scope.stream(async move |scope| {
            let request = scope.send(message, to);
            match id {
                Some(id) => request.message_id(id).instrument(span).await,
                None => request.instrument(span).await,
            }
        })?)
    }

    /// As [`events`](Self::events), as server-sent events. Each is a `value`, and the last is `done` with the reply, or
    /// `error`.
    pub fn stream<E, M>(self, message: M, to: impl IntoAgentId) -> Result<Response, HttpError>
    where
        E: Message + Serialize,
        M: Message<Reply: Serialize>,
    {
        let permit = self.stream_permit()?;
        Ok(sse::respond(sse::of_scope(self.events::<E, M>(message, to)?), permit))
    }

    /// Names one of the caller's runs.
    pub fn run_id(&self, agent: impl IntoAgentId, id: &str) -> Result<RunId, HttpError> {
        Ok(RunId::new(self.caller(), agent, id)?)
    }

    /// Starts the caller's run with this id unless it exists, and gives its [stream](Self::attach). If the future is
    /// dropped, the run may have started.
    pub async fn start<M, E>(
        &self,
        runs: &Runs<M, E>,
        id: &str,
        message: M,
        to: impl IntoAgentId,
    ) -> Result<Response, HttpError>
    where
        M: Message<Reply: Serialize + DeserializeOwned> + Serialize + DeserializeOwned,
        E: Message + Serialize + DeserializeOwned,
    {
        let (id, permit) = (self.run_id(to, id)?, self.stream_permit()?);
        runs.start(&self.scope, &id, message).instrument(self.span.clone()).await?;
        self.stream_run(runs, &id, permit).await
    }

    /// The caller's run as server-sent events, from after the request's `Last-Event-ID`, or a 404. They are as those of
    /// [`stream`](Self::stream), with ids, and with `reset` where the client must forget the values so far. Dropping
    /// the future changes nothing.
    pub async fn attach<M, E>(
        &self,
        runs: &Runs<M, E>,
        id: &str,
        agent: impl IntoAgentId,
    ) -> Result<Response, HttpError>
    where
        M: Message<Reply: Serialize + DeserializeOwned> + Serialize + DeserializeOwned,
        E: Message + Serialize + DeserializeOwned,
    {
        self.stream_run(runs, &self.run_id(agent, id)?, self.stream_permit()?).await
    }

    async fn stream_run<M, E>(
        &self,
        runs: &Runs<M, E>,
        id: &RunId,
        permit: Permit,
    ) -> Result<Response, HttpError>
    where
        M: Message<Reply: Serialize + DeserializeOwned> + Serialize + DeserializeOwned,
        E: Message + Serialize + DeserializeOwned,
    {
        let after: EventId = self.last_event_id().map_or(Ok(EventId::default()), str::parse)?;
        let run = runs.attach(id, after).await?.ok_or_else(HttpError::not_found)?;
        Ok(self.respond_with_run(sse::of_run(run), permit))
    }

    pub(crate) fn last_event_id(&self) -> Option<&str> {
        self.last_event_id.as_ref().filter(|it| !it.is_empty()).map(|it| it.to_str().unwrap_or("?"))
    }

    pub(crate) fn stream_permit(&self) -> Result<Permit, HttpError> {
        let settings = &self.gateway.0;
        settings.streams.acquire(self.caller(), settings.max_streams).ok_or_else(|| {
            let text = format!("a caller may have {} streams open", settings.max_streams);
            HttpError::new(StatusCode::TOO_MANY_REQUESTS, text)
        })
    }

    /// The stream ends early if the server shuts down.
    pub(crate) fn respond_with_run(
        &self,
        events: impl Stream<Item = axum::response::sse::Event> + Send + 'static,
        permit: Permit,
    ) -> Response {
        let draining = self.gateway.0.draining.clone().cancelled_owned();
        sse::respond(futures_util::StreamExt::take_until(events, draining), permit)
    }

    /// How long the client may be kept waiting for one answer.
    #[cfg(feature = "a2a")]
    pub(crate) fn timeout(&self) -> std::time::Duration {
        self.gateway.0.timeout
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}
