//! Gives ids to what plain agents send durable ones while a durable handler waits for them.
//!
//! A plain agent is asked again when the handler runs again, and may then do something else. So an id comes
//! from what is sent and to whom: the same message is handled once, and another is no `Conflict`.

use std::sync::Arc;

use ahash::HashMap;
use uuid::Uuid;

use super::format;
use crate::envelope::{Envelope, Header};
use crate::error::Result;
use crate::id::{AgentId, MessageId};
use crate::router::Router;
use crate::sync::Mutex;
use crate::values::Received;
use crate::wire::{self, Provenance};

/// One request of a durable handler to a plain agent. It counts for as long as the handler keeps it.
pub(super) struct Relay {
    /// The id of the handler's message.
    holder: MessageId,
    seed: Uuid,
    /// How often each message has been sent.
    sent: Mutex<HashMap<Uuid, u64>>,
}

impl Relay {
    /// Has the request with this header, and all that it causes, inherit a new one.
    pub(super) fn attach(header: &mut Header, holder: MessageId, seed: Uuid) -> Arc<Self> {
        let relay = Arc::new(Self { holder, seed, sent: Mutex::default() });
        let mut received: Received = header.received_values().cloned().unwrap_or_default();
        received.cause = Some(Arc::downgrade(&relay) as _);
        header.extras_mut().values = Some(Arc::new(received));
        relay
    }

    /// The header with an id, for a message that has inherited a relay and has no id yet.
    pub(super) fn stamp(
        router: &Router,
        envelope: &Envelope,
        to: Option<&AgentId>,
    ) -> Result<Option<Header>> {
        let header = &envelope.header;
        let cause = header.received_values().and_then(|it| it.cause.as_ref()?.upgrade());
        let needs_id = || {
            header.own().is_none_or(|own| own.id.is_none())
                && router.coders.can_encode(envelope.payload.info())
        };
        let Some(relay) = cause.and_then(|it| it.downcast::<Self>().ok()).filter(|_| needs_id())
        else {
            return Ok(None);
        };
        let message = wire::encode(router, envelope, to)?;
        let (to, digest) = (format::destination(&message), format::digest(&message));
        let series = format::derive(&relay.seed, &[to.as_bytes(), digest.as_bytes()]);
        let ordinal = *relay.sent.lock().entry(series).and_modify(|last| *last += 1).or_default();
        let mut header = header.clone();
        header.own_mut().id =
            Some(MessageId::of_uuid(format::derive(&series, &[&ordinal.to_be_bytes()])));
        Provenance::edit(&mut header, |it| it.holder = Some(relay.holder.clone()));
        Ok(Some(header))
    }
}
