//! The seam between a runtime and others, such as the workers of a cluster.
//!
//! You need this module only to write a transport of your own. The runtime gives its [`Transport`]
//! each message for an agent that lives elsewhere, as a [`Packet`]. The transport gives that to the
//! other runtime's [`Link`], and carries the [`Report`]s back. The runtimes themselves see to
//! deadlines, scopes, tokens, backpressure and dead letters.

use crate::error::{Error, ErrorKind};
pub use crate::kernel::{Arrival, Hosting, Link, Placement, Stored, Tenure, Transport};
pub use crate::packet::{Packet, Report, Signal};

/// An error of any kind, for a transport or a store to give.
pub fn error(kind: ErrorKind, text: impl Into<String>, may_have_run: bool) -> Error {
    let error = Error::new(kind, text);
    if may_have_run { error.in_doubt() } else { error }
}
