//! Gives messages the ids that they will have again when their cause is repeated.

use std::sync::Arc;

use serde_json::Value;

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
    let Some(cause) = header.cause().cloned() else { return };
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
    let json = message.content.json().and_then(|json| serde_json::from_str(json).ok());
    let content = json.map(|json| unordered(&json));
    let content = content.as_ref().map_or(message.content.parts().1, String::as_bytes);
    let id =
        MessageId::of_uuid(cause.next_id(&[destination, message.wire_name.as_bytes(), content]));
    set_id(header, id, to, cause.repeat.clone());
}

/// The same text for equal maps and sets, whose order is random. Lists that differ only in their order
/// then have one id, and their recipient finds the `Conflict`.
fn unordered(json: &Value) -> String {
    let mut parts: Vec<_> = match json {
        Value::Array(items) => items.iter().map(unordered).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(name, it)| format!("{name:?}:{}", unordered(it))).collect()
        }
        scalar => return scalar.to_string(),
    };
    parts.sort_unstable();
    format!("[{}]", parts.join(","))
}
