//! The seam between a runtime and others, such as the workers of a cluster.
//!
//! You need this module only to write a transport of your own. The runtime gives its [`Transport`]
//! each message for an agent that lives elsewhere, as a [`Packet`]. The transport gives that to the
//! other runtime's [`Link`], and carries the [`Report`]s back. The runtimes themselves see to
//! deadlines, scopes, tokens, backpressure and dead letters.

pub use crate::packet::{Packet, Report, Signal};
pub use crate::remote::{Arrival, Hosting, Link, Placement, Stored, Tenure, Transport};
pub use crate::trace_context::TraceContext;
