//! The seam between a runtime and others.
//!
//! You need this module only to write a transport of your own. The runtime gives its [`Transport`]
//! each message for an agent that lives elsewhere, as a [`Packet`]. The transport gives that to the
//! other runtime's [`Link`], and carries the [`Report`]s back. The runtimes themselves see to
//! deadlines, scopes, tokens, backpressure and dead letters.

pub use crate::packet::{Packet, Report, Signal};
pub use crate::remote::{Announcement, Arrival, Hosting, Link, Outgoing, Transport};
pub use crate::trace_context::TraceContext;

/// What a transport adds if it joins agentbus runtimes that share their agents and a store.
///
/// The crate `agentbus-cluster` does this for any storage, so begin there.
pub mod cluster {
    pub use crate::question::{Answer, Answers, Question};
    pub use crate::remote::{Cluster, Node, Partitions, Placement, Stored, Term};
}
