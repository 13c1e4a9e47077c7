//! How a result writes the outcome of a step or of a `send` action.

use agentbus::{Error, ErrorKind};
use serde::Serialize;
use serde_json::{Value, json};

pub(crate) enum Failure {
    Runtime(Error),
    /// AutoGen raises an error where [`agentbus::Subscription::map`] gives `None`.
    NoMatch,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Runtime(error)
    }
}

pub(crate) fn outcome(result: Result<impl Serialize, Failure>) -> Value {
    match result {
        Ok(value) => json!({"ok": value}),
        Err(Failure::NoMatch) => json!({"error": "no_match"}),
        Err(Failure::Runtime(error)) => json!({"error": kind_name(&error)}),
    }
}

fn kind_name(error: &Error) -> String {
    let name = match error.kind() {
        ErrorKind::InvalidId => "invalid_id",
        ErrorKind::DuplicateType => "duplicate_type",
        ErrorKind::DuplicateInstance => "duplicate_instance",
        ErrorKind::DuplicateSubscription => "duplicate_subscription",
        ErrorKind::UnknownSubscription => "unknown_subscription",
        ErrorKind::UnknownType => "unknown_type",
        ErrorKind::UnknownInstance => "unknown_instance",
        ErrorKind::FactoryFailed => "factory_failed",
        ErrorKind::HandlerFailed => "handler_failed",
        ErrorKind::InterventionFailed => "intervention_failed",
        ErrorKind::Dropped => "dropped",
        ErrorKind::Cancelled => "cancelled",
        ErrorKind::AlreadyStarted => "already_started",
        ErrorKind::NotStarted => "not_started",
        // No case expects another kind, so say all that is known in the mismatch.
        _ => return format!("{error:?}"),
    };
    name.to_owned()
}
