//! An error as a client sees it.

use std::borrow::Cow;
use std::error::Error as _;

use agentbus::{Error, ErrorKind};
use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::runs::TooManyRuns;

/// A status, and the body `{"error": text}`.
///
/// `?` makes one of an [`agentbus::Error`]. The client then gets a fixed text for the error's kind, and the error
/// itself is logged.
#[derive(Clone, Debug)]
pub struct HttpError {
    status: StatusCode,
    text: Cow<'static, str>,
}

impl HttpError {
    /// The client is shown this text.
    pub fn new(status: StatusCode, text: impl Into<Cow<'static, str>>) -> Self {
        Self { status, text: text.into() }
    }

    /// A 404.
    pub fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "there is no such thing")
    }

    pub(crate) fn bad_request(text: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, text)
    }

    /// Its status.
    pub fn status(&self) -> StatusCode {
        self.status
    }
}

impl From<Error> for HttpError {
    fn from(error: Error) -> Self {
        use ErrorKind::*;
        let too_many = error.source().and_then(|it| it.downcast_ref::<TooManyRuns>());
        let (status, text) = match error.kind() {
            _ if let Some(limit) = too_many => {
                return Self::new(StatusCode::TOO_MANY_REQUESTS, limit.to_string());
            }
            // One that a handler has met is the program's mistake, and not the client's.
            InvalidId if !error.may_have_run() => (StatusCode::BAD_REQUEST, "an id is not valid"),
            Conflict => (StatusCode::CONFLICT, "this id has been used for another request"),
            Cancelled => (StatusCode::CONFLICT, "the request was cancelled"),
            LimitExceeded => (StatusCode::UNPROCESSABLE_ENTITY, "the request takes too much work"),
            Timeout => (StatusCode::GATEWAY_TIMEOUT, "there was no answer in time"),
            Overloaded | Busy | NotStarted | Closed | Store | Transport | WorkerLost => {
                (StatusCode::SERVICE_UNAVAILABLE, "the service is not available now")
            }
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "something has gone wrong"),
        };
        match status.is_server_error() {
            true => tracing::warn!(%error, status = status.as_u16(), "a request has failed"),
            false => tracing::debug!(%error, status = status.as_u16(), "a request was refused"),
        }
        Self::new(status, text)
    }
}

impl From<JsonRejection> for HttpError {
    fn from(rejection: JsonRejection) -> Self {
        Self::new(rejection.status(), rejection.body_text())
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(json!({ "error": self.text }))).into_response();
        let (name, value) = match self.status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                (header::RETRY_AFTER, "1")
            }
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

impl std::fmt::Display for HttpError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for HttpError {}
