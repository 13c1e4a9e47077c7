//! What we ask of a NATS server.
//!
//! Key-value buckets are used as the plain streams that they are. The client's own bucket API cannot
//! create one on 2.9, and reads from any replica, which may be behind. Its JetStream context cannot say whether
//! an earlier try of a call may have had an effect, so we use its types and make the requests ourselves.

mod api;
mod connect;
mod jet;
mod reserve;
mod streams;
mod tail;
mod tls;

pub(crate) use api::StreamMessage;
pub(crate) use connect::connect;
pub(crate) use jet::{AT_ONCE, Jet};
pub(crate) use tail::{Tail, gone_back};
