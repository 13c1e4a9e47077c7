//! OpenAI's Responses API. The server is asked to store nothing, so each request has the whole conversation.

mod decode;
mod encode;

pub(super) use decode::Reply;
pub(super) use encode::body;

/// The opaque field with the items that a message has come as, among which is its encrypted reasoning.
const ITEMS: &str = "agentbus.responses";
