//! What a transport can ask of its runtime.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::arrival::Arrival;
use super::node::Node;
use super::peers::Remote;
use crate::dead_letter::DeadLetter;
use crate::envelope::Header;
use crate::error::{Error, Result};
use crate::lifecycle::Mode;
use crate::packet::{Packet, Report};
use crate::payload::TypeInfo;
use crate::router::Router;

/// A transport's handle to its runtime. It does not keep that alive.
#[derive(Clone, Debug)]
pub struct Link(Weak<Remote>);

/// Stands for the message type in the dead letter of something that a transport has given up.
struct Rejected;

impl Link {
    pub(super) fn new(remote: &Arc<Remote>) -> Self {
        Self(Arc::downgrade(remote))
    }

    fn with<T>(&self, act: impl FnOnce(&Router, &Arc<Remote>) -> Result<T>) -> Result<T> {
        Remote::with(&self.0, act)
    }

    /// The runtime as a worker of a [cluster](crate::transport::cluster).
    pub fn node(&self) -> Node {
        Node::new(self.0.clone())
    }

    /// Queues a message for its recipient or, if it has only a topic, for this runtime's subscribers
    /// and listeners. It never waits. Its span is a child of the current one.
    pub fn receive(&self, packet: Packet) -> Arrival {
        let received = self.with(|_, remote| Arrival::of(remote, packet));
        received.unwrap_or_else(|reason| Arrival::lost(&reason))
    }

    /// Gives news of a packet that this runtime sent. Returns whether its exchange is over.
    pub fn report(&self, exchange: u64, report: Report) -> bool {
        self.with(|_, remote| Ok(remote.exchanges.receive(exchange, report.0))).unwrap_or(true)
    }

    /// Whether this runtime awaits more news under this number.
    pub fn is_open(&self, exchange: u64) -> bool {
        self.with(|_, remote| Ok(remote.exchanges.is_open(exchange))).unwrap_or(false)
    }

    /// The runtime's [`remote_timeout`](crate::RuntimeBuilder::remote_timeout), for a transport that
    /// passes requests on between others.
    pub fn remote_timeout(&self) -> Result<Duration> {
        self.with(|_, remote| Ok(remote.exchanges.timeout))
    }

    /// Reports a dead letter for something that the transport has had to give up. That is no failure
    /// of this runtime, so another cannot stop it by what it sends.
    pub fn reject(&self, reason: Error) {
        if let Some(remote) = self.0.upgrade() {
            let shared = &remote.exchanges.router.shared;
            let (delivery, message_type) =
                (Header::default().delivery(shared, None, false), TypeInfo::of::<Rejected>());
            shared.failures.dead_letter(DeadLetter {
                delivery,
                message_type,
                reason,
                payload: None,
            });
        }
    }

    /// Whether the runtime will begin no more messages.
    pub fn is_closing(&self) -> bool {
        self.with(|router, _| Ok(router.shared.lifecycle.mode() >= Mode::Closing)).unwrap_or(true)
    }

    /// Returns when the runtime has ended, by closing or by being dropped. Dropping the future changes
    /// nothing.
    pub async fn closed(&self) {
        if let Some(remote) = self.0.upgrade() {
            remote.exchanges.router.shared.lifecycle.reaches(|mode| mode == Mode::Gone).await;
        }
    }
}
