//! Gives messages the ids that they will have again when their cause is repeated.

use std::sync::Arc;

use super::convert::Provenance;
use crate::cause::{Cause, Repeat};
use crate::envelope::{Envelope, Header};
use crate::id::{AgentId, MessageId, TopicId};
use crate::router::Router;

/// Gives a message its id, which the ids of what plain agents make of it then come from.
pub(crate) fn set_id(header: &mut Header, id: MessageId, to: Option<&AgentId>, repeat: Repeat) {
    Provenance::edit(header, |it| match &repeat {
        Repeat::AfterRestore => it.has_derived_id = true,
        Repeat::Anytime(holder) => it.holder = holder.upgrade().map(Arc::unwrap_or_clone),
    });
    header.extras_mut().cause = Some(Cause::new(&id, header.topic(), to, repeat));
    header.own_mut().id = Some(id);
}

/// Gives an id to a message of a plain agent's that may be stored or leave the process, if it has a cause.
pub(crate) fn inherit_id(router: &Router, envelope: &mut Envelope, to: Option<&AgentId>) {
    let Envelope { payload, header, .. } = envelope;
    let Some(cause) = header.extras.as_ref().and_then(|it| it.cause.clone()) else { return };
    if header.given_id().is_some() || router.mail_store.get().is_none() {
        return;
    }
    // What cannot be encoded is refused further on, or stays here.
    let Some(Ok(message)) = router.coders.by_type(payload.info()).map(|it| it.encode(payload))
    else {
        return;
    };
    let topic = || header.topic().map_or("", TopicId::as_str);
    let destination = to.map_or_else(topic, AgentId::as_str).as_bytes();
    let id = cause.next_id(&[destination, message.wire_name.as_bytes(), message.content.parts().1]);
    set_id(header, id, to, cause.repeat.clone());
}
