//! Events as server-sent events.

use std::convert::Infallible;

use agentbus::{Error, Events, Result};
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::error::HttpError;
use super::streams::Permit;
use crate::runs::{EventId, Run, RunEvent};

pub(super) fn respond(
    events: impl Stream<Item = Event> + Send + 'static,
    permit: Permit,
) -> Response {
    let events = events.map(move |event| {
        let _counted = &permit;
        Ok::<_, Infallible>(event)
    });
    // nginx would hold the events back.
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default()))
        .into_response()
}

fn named(name: &str, data: Result<impl Serialize>) -> Event {
    match data.and_then(|it| serde_json::to_string(&it).map_err(Error::other)) {
        Ok(json) => Event::default().event(name).data(json),
        Err(error) => {
            let error = HttpError::from(error);
            let data = json!({ "error": error.to_string(), "status": error.status().as_u16() });
            Event::default().event("error").data(data.to_string())
        }
    }
}

pub(super) fn of_scope<E: Serialize, R: Serialize>(
    events: Events<E, R>,
) -> impl Stream<Item = Event> {
    events.map(|event| match event {
        agentbus::Event::Item(value) => named("value", Ok(value)),
        agentbus::Event::End(result) => named("done", result),
    })
}

/// If the run cannot be read, this ends without a last event, and the client comes back.
pub(super) fn of_run<E, R>(run: Run<E, R>) -> impl Stream<Item = Event>
where
    E: Serialize + DeserializeOwned,
    R: Serialize + DeserializeOwned,
{
    stream::unfold(run, |mut run| async move {
        let event = match run.next().await.map_err(HttpError::from).ok()?? {
            RunEvent::Item(id, value) => named("value", Ok(value)).id(id.to_string()),
            RunEvent::Reset => named("reset", Ok(())).id(EventId::default().to_string()),
            RunEvent::End(result) => named("done", result),
        };
        Some((event, run))
    })
}
