//! Sends copies of events to agents, for readers who must not depend on a scope or on a process.
//!
//! One agent is sent each event as it is emitted. Another is sent a durable handler's events as part of its commit.

#![allow(missing_docs, reason = "it is exported only from the hidden module")]

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::oneshot;
use uuid::Uuid;

use crate::blob::Blob;
use crate::codec::Codec;
use crate::context::request::request;
use crate::context::{Options, Origin};
use crate::envelope::{Envelope, Header};
use crate::error::{Error, ErrorKind, Result};
use crate::id::AgentId;
use crate::message::{Message, Wire};
use crate::payload::Payload;
use crate::router::Router;
use crate::scheduler::TaskKind;
use crate::values::{Submitted, ValueCoder};
use crate::wire::Coder;

/// How much JSON the copies of one request's events may take.
pub const MAX_COPIED_BYTES: usize = 6 << 20;
/// How long an event may take to arrive.
const TIMEOUT: Duration = Duration::from_secs(30);
/// Every store takes a message of this size.
const PIECE_BYTES: usize = 256 << 10;

/// A scope's value that asks for copies of the events with this wire name. It is part of stored messages.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventCopies {
    pub wire_name: String,
    /// It is sent [`Emitted`].
    pub live: AgentId,
    /// It is durable, and is sent [`Committed`].
    pub record: AgentId,
    /// The readers have no use for the text of blobs.
    #[serde(default)]
    pub omits_blobs: bool,
}

/// One run of a durable handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Attempt {
    /// It is the same in each attempt of one agent at one message.
    pub message: Uuid,
    pub id: Uuid,
}

/// The reply says whether the request has been called off.
#[derive(Debug, Serialize, Deserialize)]
pub enum Emitted {
    /// An event of code that is not rolled back.
    Plain(String),
    /// An event, with its index among those of its attempt.
    Tentative(Attempt, usize, String),
    RolledBack(Attempt),
}

/// A piece of the text that has a line for each event of an attempt. It is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Committed {
    pub attempt: Attempt,
    pub text: Blob,
    pub is_last: bool,
}

macro_rules! message {
    ($($message:ty: $name:literal => $reply:ty),*) => {$(
        impl Message for $message {
            type Reply = $reply;
            const WIRE: Option<Wire<Self>> = Some(Wire::new($name, Codec::Json));
        }
    )*};
}

message!(
    EventCopies: "agentbus.EventCopies" => (),
    Emitted: "agentbus.Emitted" => bool,
    Committed: "agentbus.Committed" => ()
);

inventory::submit!(Submitted(ValueCoder::of::<EventCopies>));

impl EventCopies {
    /// The event as one line of JSON, if it is one to copy.
    pub(crate) fn encode<E: Message>(&self, event: &E) -> Result<Option<String>> {
        let Some(wire) = E::WIRE.filter(|it| it.name() == self.wire_name) else { return Ok(None) };
        let json =
            String::from_utf8(wire.with(Codec::Json).encode(event)?).map_err(Error::other)?;
        let must_omit = self.omits_blobs && json.contains("$blob");
        if !must_omit && !json.contains('\n') {
            return Ok(Some(json));
        }
        let unreadable = |cause| Error::caused(ErrorKind::Codec, "an event is no JSON", cause);
        let mut value = serde_json::from_str(&json).map_err(unreadable)?;
        if must_omit {
            empty_blobs(&mut value);
        }
        Ok(Some(value.to_string()))
    }
}

/// Sends it at once, from no scope and no handler, and gives the wait for its reply.
pub(crate) fn send(
    router: &Arc<Router>,
    to: &EventCopies,
    emitted: Emitted,
) -> impl Future<Output = Result<bool>> + use<> {
    let (own, to, (done, result)) = (router.clone(), to.live.clone(), oneshot::channel());
    let sending = async move {
        if own.peers.get().is_some() {
            Coder::of::<Emitted>().map_or(Ok(()), |coder| own.coders.add(coder))?;
        }
        let (cell, mut reply) = (own.cell(to)?, None);
        let mut envelope = Envelope::new(Payload::new(emitted), Header::default());
        let mut options = Options { timeout: Some(TIMEOUT), ..Options::default() };
        poll_fn(|cx| {
            let (origin, options) = (Origin::Runtime(&own), Some(&mut options));
            Poll::Ready(request(origin, &mut envelope, &cell, options, &mut reply, cx).0)
        })
        .await?;
        match reply {
            Some(reply) => reply.reply(&own, &cell).await?.take(),
            None => envelope.payload.take(),
        }
    };
    let task = async move { drop(done.send(sending.await)) };
    // If the runtime has closed, the sender is dropped.
    let _ = router.scheduler.spawn(TaskKind::Housekeeping, task);
    async { result.await.unwrap_or_else(|_| Err(Error::closed())) }
}

fn empty_blobs(value: &mut Value) {
    match value {
        Value::Object(fields) if fields.contains_key("$blob") => fields["$blob"] = "".into(),
        Value::Object(fields) => fields.values_mut().for_each(empty_blobs),
        Value::Array(items) => items.iter_mut().for_each(empty_blobs),
        _ => {}
    }
}

impl Committed {
    pub fn pieces(attempt: Attempt, mut lines: &str) -> Vec<Self> {
        let mut pieces = Vec::new();
        while !lines.is_empty() {
            let (text, rest) = lines.split_at(lines.floor_char_boundary(PIECE_BYTES));
            pieces.push(Self { attempt, text: text.to_owned().into(), is_last: rest.is_empty() });
            lines = rest;
        }
        pieces
    }
}

pub fn too_many_events() -> Error {
    let text = format!("a run's events take more than {} MiB", MAX_COPIED_BYTES >> 20);
    Error::new(ErrorKind::LimitExceeded, text).into_final()
}
