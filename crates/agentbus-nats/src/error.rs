//! The errors that this crate gives.

use agentbus::{Error, ErrorKind};

/// For something that has not happened.
pub(crate) fn refused(kind: ErrorKind, text: impl Into<String>) -> Error {
    Error::new(kind, text)
}

/// For something that may have happened.
pub(crate) fn in_doubt(kind: ErrorKind, text: impl Into<String>) -> Error {
    Error::new(kind, text).in_doubt()
}

pub(crate) fn moved() -> Error {
    refused(ErrorKind::WorkerLost, "the agent has moved to another worker")
}

pub(crate) fn not_hosted(agent_type: &str) -> Error {
    refused(ErrorKind::UnknownType, format!("no worker hosts the agent type `{agent_type}`"))
}

pub(crate) fn unreadable(what: &str, cause: impl std::fmt::Display) -> Error {
    refused(ErrorKind::Codec, format!("cannot read {what}: {cause}"))
}
