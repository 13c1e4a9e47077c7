//! Messages and errors in the form in which they are stored, or leave the process.
//!
//! These are part of stored formats, so fields may never be added, removed or reordered without a
//! new version of those.

use serde::{Deserialize, Serialize};

use super::coder::Content;
use crate::error::{Error, ErrorKind};
use crate::id::{AgentId, MessageId, TopicId};

/// A message with all that must outlast the process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct EncodedMessage {
    pub(crate) id: MessageId,
    /// Whether the sender chose the id, and may send it again.
    pub(crate) is_key: bool,
    /// The message whose durable handler sent this one ahead of its commit.
    pub(crate) holder: Option<MessageId>,
    pub(crate) sender: Option<AgentId>,
    /// Absent until a publish has been routed.
    pub(crate) recipient: Option<AgentId>,
    pub(crate) topic: Option<TopicId>,
    pub(crate) is_request: bool,
    /// Whether it is past the interventions.
    pub(crate) examined: bool,
    pub(crate) wire_name: String,
    pub(crate) content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Failure {
    /// The name of its [`ErrorKind`].
    kind: String,
    text: String,
    agent: Option<AgentId>,
    may_have_run: bool,
}

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        Self {
            kind: format!("{:?}", error.kind()),
            text: shorten(error),
            agent: error.agent().cloned(),
            may_have_run: error.may_have_run(),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let kind = serde_json::from_value(failure.kind.into()).unwrap_or(ErrorKind::Other);
        let error = failure.agent.iter().fold(Self::new(kind, failure.text), Self::at);
        if failure.may_have_run { error.in_doubt() } else { error }
    }
}

/// As much of an error's text as is kept.
pub(crate) fn shorten(error: &Error) -> String {
    let mut text = error.to_string();
    text.truncate(text.floor_char_boundary(16 << 10));
    text
}
