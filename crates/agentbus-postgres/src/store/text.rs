//! Users' text as PostgreSQL can hold it. That refuses NUL, so NUL is written `␀0`, and `␀` is written `␀␀`.

use std::borrow::Cow;

use agentbus::{AgentId, MessageId};
use agentbus_cluster::hash;

/// JSON's escape for NUL can be stored, but each query that looked into such a row would fail.
const NUL_IN_JSON: &str = r"\u0000";

pub(super) fn escape(text: &str) -> Cow<'_, str> {
    match text.contains(['\0', '␀']) {
        true => text.replace('␀', "␀␀").replace('\0', "␀0").into(),
        false => text.into(),
    }
}

pub(super) fn escape_json(json: &str) -> Cow<'_, str> {
    if !json.contains(NUL_IN_JSON) {
        return escape(json);
    }
    // Behind an escaped backslash, the same letters are only text.
    let pieces = json.split(r"\\").map(|piece| escape(piece).replace(NUL_IN_JSON, "␀0"));
    Vec::from_iter(pieces).join(r"\\").into()
}

pub(super) fn unescape(text: &str) -> String {
    restore(text, "\0")
}

pub(super) fn unescape_json(json: &str) -> String {
    restore(json, NUL_IN_JSON)
}

fn restore(text: &str, nul: &str) -> String {
    Vec::from_iter(text.split("␀␀").map(|piece| piece.replace("␀0", nul))).join("␀")
}

/// The key of an agent's row.
pub(super) fn id_of(agent: &AgentId) -> String {
    hash(&[agent.as_str()])
}

/// What an agent's notes about one message are found by.
pub(super) fn about(agent: &AgentId, message: &MessageId) -> String {
    hash(&[agent.as_str(), message.as_str()])
}
