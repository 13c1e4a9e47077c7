//! What a transport can ask of its runtime.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::arrival::Arrival;
use super::peers::Remote;
use super::tenure::{Stored, Tenure};
use crate::backpressure::Limit;
use crate::dead_letter::DeadLetter;
use crate::envelope::Header;
use crate::error::{Error, Result};
use crate::lifecycle::Mode;
use crate::packet::{Packet, Report};
use crate::payload::TypeInfo;
use crate::router::{Destination, Router};
use crate::subscription::Subscription;
use crate::sync::Ordering::SeqCst;
use crate::wire::{self, Id};

/// A transport's handle to its runtime. It does not keep that alive.
#[derive(Clone, Debug)]
pub struct Link(Weak<Remote>);

/// Stands for the message type in the dead letter of something that a transport has given up.
struct Rejected;

impl Link {
    pub(super) fn new(remote: &Arc<Remote>) -> Self {
        Self(Arc::downgrade(remote))
    }

    fn with<T>(&self, act: impl FnOnce(&Router, &Remote) -> Result<T>) -> Result<T> {
        let remote = self.0.upgrade().ok_or_else(Error::closed)?;
        act(&remote.exchanges.router, &remote)
    }

    /// Queues a message for its recipient or, if it has only a topic, for this runtime's subscribers
    /// and listeners. It never waits. Its span is a child of the current one.
    pub fn receive(&self, packet: Packet) -> Arrival {
        let received = self.with(|_, remote| Arrival::of(remote, packet));
        received.unwrap_or_else(|reason| Arrival::lost(&reason))
    }

    /// As [`receive`](Self::receive), for the mail of a durable agent that is in the shared store.
    /// Each agent's must come in the store's order.
    pub fn receive_stored(&self, packet: Packet, stored: Stored) -> Result<Arrival> {
        self.with(|_, remote| Arrival::of_stored(remote, packet, stored))
    }

    /// Gives a publish to this runtime's listeners alone.
    pub fn overhear(&self, packet: &Packet) -> Result<()> {
        self.with(|router, _| {
            let message = wire::decode(router, &packet.message, Id::Same)?;
            if let Destination::Topic(_, copy) = message.to {
                router.tell_listeners(&message.envelope, copy, Limit::Overload);
            }
            Ok(())
        })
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

    /// Adds a subscription that another runtime has, unless its rule is here already.
    pub fn subscribe(&self, subscription: Subscription) -> Result<()> {
        self.with(|router, _| {
            router.edit_subscriptions(|table| {
                match table.twin_of(&subscription.clone().with_id("")) {
                    Some(_) => Ok(()),
                    None => table.restore(subscription),
                }
            })
        })
    }

    /// Removes the subscription with this one's rule, if there is one.
    pub fn unsubscribe(&self, subscription: Subscription) -> Result<()> {
        self.with(|router, _| {
            router.edit_subscriptions(|table| {
                let id = table.twin_of(&subscription.with_id("")).cloned();
                id.map_or(Ok(()), |id| table.remove(&id).map(drop))
            })
        })
    }

    /// Says that the shared store has a reminder for this runtime to send at `due`.
    pub fn remind_at(&self, due: u64) {
        if let Some(durability) = self.0.upgrade().and_then(|remote| remote.durability.clone()) {
            durability.writer.clock.wake_by(due);
        }
    }

    /// Whether queued messages are being handled.
    pub fn is_running(&self) -> bool {
        self.with(|router, _| Ok(router.shared.lifecycle.settled_mode().delivers()))
            .unwrap_or(false)
    }

    /// Whether the runtime will begin no more messages.
    pub fn is_closing(&self) -> bool {
        self.with(|router, _| Ok(router.shared.lifecycle.mode() >= Mode::Closing)).unwrap_or(true)
    }

    /// If the runtime is idle, a number that changes whenever it has received something.
    pub fn idle_mark(&self) -> Option<u64> {
        let mark = self.with(|router, remote| {
            let mark = remote.arrivals.load(SeqCst);
            Ok(router.scheduler.activity().is_idle().then_some(mark))
        });
        mark.unwrap_or(Some(0))
    }

    /// Lets the tenure's agents finish the messages that only this runtime has, saves them, and drops
    /// them. It goes on for as long as any is left, so give it a timeout. If the future is dropped,
    /// the agents go on leaving.
    pub async fn drain(&self, tenure: &Tenure) {
        if let Some(remote) = self.0.upgrade() {
            tenure.drain(&remote.exchanges.router).await;
        }
    }

    /// Drops what is left of the tenure's agents, unsaved. Call it when the store already refuses
    /// them, and await it to its end before it takes them again. A second call does not wait.
    pub async fn end(&self, tenure: &Tenure) {
        if let Some(remote) = self.0.upgrade()
            && tenure.end(&remote.exchanges.router)
            && let Some(durability) = &remote.durability
        {
            // What was queued for the store must not be taken for the work of a later tenure.
            let _ = durability.flush().await;
        }
    }

    /// Returns when the runtime has ended, by closing or by being dropped. Dropping the future changes
    /// nothing.
    pub async fn closed(&self) {
        if let Some(remote) = self.0.upgrade() {
            remote.exchanges.router.shared.lifecycle.reaches(|mode| mode == Mode::Gone).await;
        }
    }
}
