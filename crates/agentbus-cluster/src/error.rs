//! The errors that a cluster and its engine give.

use agentbus::{Error, ErrorKind};

/// For something that has not happened.
pub fn refused(kind: ErrorKind, text: impl Into<String>) -> Error {
    Error::new(kind, text)
}

/// For something that may have happened.
pub fn in_doubt(kind: ErrorKind, text: impl Into<String>) -> Error {
    Error::new(kind, text).in_doubt()
}

/// For work under a grant that has ended.
pub fn moved() -> Error {
    refused(ErrorKind::WorkerLost, "the agent has moved to another worker")
}

pub(crate) fn not_hosted(agent_type: &str) -> Error {
    refused(ErrorKind::UnknownType, format!("no worker hosts the agent type `{agent_type}`"))
}

/// For bytes that cannot be decoded.
pub fn unreadable(what: &str, cause: impl std::fmt::Display) -> Error {
    refused(ErrorKind::Codec, format!("cannot read {what}: {cause}"))
}

/// For a commit that removes a dead letter which another has removed first.
pub fn no_dead_letter(number: u64) -> Error {
    refused(ErrorKind::UnknownDeadLetter, format!("no stored dead letter has the number {number}"))
}
