//! Agents that live in other runtimes.
//!
//! Where a message goes is decided as it is sent. One that leaves opens an *exchange*, which holds
//! its caller, scope and token until the other side has reported on each.
//!
//! A scope is idle across runtimes by the rule of Dijkstra and Scholten. The first message of a scope
//! that reaches a runtime opens a proxy scope there, and is reported only when that is idle. Later
//! ones join the proxy, and are reported at once. So however long a cascade runs, each runtime holds
//! one proxy for it. Tokens are followed in the same way.
//!
//! This attaches to the rest as the [`Inbox`](crate::cell::Inbox) of each type that other runtimes
//! can reach, and as the router's [`Peers`](crate::router::Peers).

mod arrival;
mod calls;
mod cluster;
mod commands;
mod connection;
mod deadlock;
mod exchange;
mod in_flight;
mod link;
mod node;
mod peers;
mod proxies;
mod scope_news;
mod sender;
mod stored;
mod term;
mod transport;
mod unanswered;

pub use arrival::Arrival;
pub use cluster::{Cluster, Partitions, Placement};
pub(crate) use connection::Connection;
pub use link::Link;
pub use node::Node;
pub use sender::Outgoing;
pub use stored::Stored;
pub use term::Term;
pub use transport::{Announcement, Hosting, Transport};
