//! What the runtime itself asks of an agent: state, release and closing.
//!
//! A command queues like a message, so it never overlaps a handler. While the runtime is not
//! running, it goes ahead of the messages that wait.

use std::any::Any;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::instance::Instance;
use crate::backpressure::Limit;
use crate::cell::{Cell, Locked};
use crate::context::{Origin, request};
use crate::envelope::{Envelope, Header};
use crate::error::Result;
use crate::payload::Payload;
use crate::reply::{self, Asker, PendingReply, RequestPhase};
use crate::scheduler::next_serial;

type Visitor = Box<dyn FnOnce(&mut Instance) -> Result<Payload> + Send>;

pub(crate) enum Command {
    /// Builds the instance if need be, and replies with what the visitor gives.
    Visit(Visitor),
    /// Builds the instance if need be, and replies with its description.
    Activate,
    /// Replies with an `Option<Value>`, which is the last saved one if there is no instance or `build`.
    Save {
        build: bool,
    },
    /// Saves the instance, if there is one.
    Store,
    Load(Arc<str>),
    /// Replies with whether there was an instance.
    Release,
    /// As `Release`, but the saved state goes too.
    Forget,
    /// Drops the instance without its close hook, and replies with what the future gives. No message begins meanwhile.
    Erase(BoxFuture<'static, Result<Payload>>),
    /// A release that nobody waits for.
    Evict,
    /// The agent is moving to another runtime. It is saved first if this says that it still may be.
    Leave(Box<dyn FnOnce() -> bool + Send>),
    Close,
}

impl Command {
    /// The envelope of a command, or of whatever else an actor takes for one, and its reply.
    pub(crate) fn envelope(command: impl Any + Send) -> (Envelope, PendingReply) {
        let (reply, pending) = reply::channel(RequestPhase::Queued, Asker::Command);
        let header = Header { serial: next_serial(), ..Header::default() };
        (Envelope { payload: Payload::new(command), header, reply: Some(reply) }, pending)
    }

    /// Queues it, and gives its reply.
    pub(crate) async fn send(self, origin: Origin<'_>, cell: &Arc<Cell>) -> Result<Payload> {
        let sent = origin.call(|caller| request::command(caller, cell, Self::envelope(self)));
        sent?.reply(origin.router(), cell).await
    }

    /// Queues it for a cell that is listed, with nobody to wait for it.
    pub(crate) fn post_locked(self, cell: &Arc<Cell>, state: Locked<'_>) {
        let _ = cell.post_locked(state, &mut Self::envelope(self).0, Limit::None);
    }

    pub(super) fn closes(envelope: &Envelope) -> bool {
        matches!(envelope.payload.downcast_ref(), Some(Self::Close))
    }
}
