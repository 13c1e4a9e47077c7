//! Turns envelopes into encoded messages, and back.

use std::sync::{Arc, Weak};

use tokio::time::Instant;

use super::coder::{EncodedPayload, unknown_wire_name};
use super::encoded::{Body, EncodedMessage, Inherited};
use crate::cause::{Cause, Repeat};
use crate::envelope::{Envelope, Extras, Header, Own};
use crate::error::{Error, ErrorKind, Result};
use crate::id::{AgentId, MessageId};
use crate::payload::Payload;
use crate::reply::{self, Asker, RequestPhase};
use crate::router::{Destination, Outgoing, Router};
use crate::scheduler::next_serial;
use crate::trace::Trace;
use crate::trace_context::TraceContext;
use crate::values::{self, Received};

/// What stores and transports note in a header's slot for layers.
#[derive(Clone, Default)]
pub(crate) struct Provenance {
    /// The message whose durable handler sent this one ahead of its commit.
    pub(crate) holder: Option<MessageId>,
    /// Its id only makes its keys the same each time that it is sent, and is no idempotency key.
    pub(crate) has_derived_id: bool,
    /// Whether it came through the transport.
    pub(crate) has_arrived: bool,
    pub(crate) deadline: Option<(Instant, std::time::Duration)>,
    /// Whether a handler waits for this request.
    pub(crate) has_waiter: bool,
    /// The agents that could do nothing else until it had its reply, when it was sent.
    pub(crate) waiters: Vec<AgentId>,
}

impl Provenance {
    pub(crate) fn of(header: &Header) -> Option<&Self> {
        header.own()?.layer.as_ref()?.downcast_ref()
    }

    pub(crate) fn edit(header: &mut Header, edit: impl FnOnce(&mut Self)) {
        let mut provenance = Self::of(header).cloned().unwrap_or_default();
        edit(&mut provenance);
        header.own_mut().layer = Some(Arc::new(provenance));
    }
}

/// It counts as having passed the interventions.
pub(crate) fn encode(
    router: &Router,
    Envelope { payload, header, reply }: &Envelope,
    recipient: Option<&AgentId>,
) -> Result<EncodedMessage> {
    let EncodedPayload { wire_name, content } = match payload.downcast_ref::<EncodedPayload>() {
        Some(encoded) => encoded.clone(),
        None => router.coders.get(payload.info())?.encode(payload)?,
    };
    let inherited = Inherited {
        values: values::encode(header.scope_values(), header.received_values())?,
        trace: header.span().and_then(TraceContext::of),
    };
    let is_derived = Provenance::of(header).is_some_and(|it| it.has_derived_id);
    Ok(EncodedMessage {
        id: header.id(&router.shared),
        is_key: header.given_id().is_some() && !is_derived,
        holder: Provenance::of(header).and_then(|it| it.holder.clone()),
        sender: header.sender.clone(),
        recipient: recipient.cloned(),
        topic: header.topic().cloned(),
        is_request: reply.is_some(),
        examined: true,
        wire_name,
        body: Body { content, inherited },
    })
}

/// Whether a message that is sent again keeps its id.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Id {
    Same,
    New,
}

/// A header with no token or scope.
pub(crate) fn header(message: &EncodedMessage, id: Id) -> Header {
    let holder = message.holder.clone();
    let own = Own {
        id: (id == Id::Same).then(|| message.id.clone()),
        layer: holder
            .is_some()
            .then(|| Arc::new(Provenance { holder, ..Provenance::default() }) as _),
        ..Own::default()
    };
    let Inherited { values, trace } = &message.body.inherited;
    let repeat = match id {
        Id::Same if message.is_key => Some(Repeat::Anytime(Weak::new())),
        Id::Same => message.id.as_derived().map(|_| Repeat::AfterRestore),
        Id::New => None,
    };
    let (topic, to) = (message.topic.as_ref(), message.recipient.as_ref());
    let extras = Extras {
        cause: repeat.map(|repeat| Cause::new(&message.id, topic, to, repeat)),
        topic: message.topic.clone(),
        trace: trace.as_ref().and_then(|context| Trace::root_of(context.span())),
        values: Received::new(values),
        own: Some(Box::new(own)),
        ..Extras::default()
    };
    Header { sender: message.sender.clone(), serial: next_serial(), extras: Some(extras.into()) }
}

/// Decodes a message for sending again. If it was a request, its caller is gone.
pub(crate) fn decode(router: &Router, message: &EncodedMessage, id: Id) -> Result<Outgoing> {
    let (wire_name, content) = (&message.wire_name, &message.body.content);
    let (payload, copy) = match router.coders.by_name(wire_name) {
        Some(coder) => (coder.message.decode(content)?, coder.copy),
        None if router.peers.get().is_some() => {
            (Payload::new(message.payload()), Payload::copy::<EncodedPayload> as _)
        }
        None => return Err(unknown_wire_name(wire_name)),
    };
    let to = match (&message.recipient, &message.topic) {
        (Some(recipient), _) => Destination::Agent(router.cell(recipient.clone())?),
        (None, Some(topic)) => Destination::Topic(topic.clone(), copy),
        (None, None) => return Err(Error::new(ErrorKind::InvalidId, "it has no destination")),
    };
    let reply = message.is_request.then(|| reply::channel(RequestPhase::Queued, Asker::Outside).0);
    Ok(Outgoing::new(Envelope { payload, header: header(message, id), reply }, to))
}
