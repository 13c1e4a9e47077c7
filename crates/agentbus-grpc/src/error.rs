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

/// The text of an error from a library, with those of its causes.
pub(crate) fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = match error.downcast_ref::<tonic::Status>() {
        Some(status) if status.message().is_empty() => status.code().to_string(),
        Some(status) => status.message().to_owned(),
        None => error.to_string(),
    };
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
