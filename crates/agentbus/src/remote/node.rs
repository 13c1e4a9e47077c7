//! What a cluster can ask of each of its runtimes.

use std::sync::{Arc, Weak};

use super::arrival::Arrival;
use super::peers::Remote;
use super::stored::Stored;
use super::term::Term;
use crate::backpressure::Limit;
use crate::error::Result;
use crate::id::AgentId;
use crate::meter::add_to_original;
use crate::packet::Packet;
use crate::question::{Answer, Answered, Asked, Question};
use crate::router::{Destination, Router};
use crate::subscription::Subscription;
use crate::sync::Ordering::SeqCst;
use crate::wire::{self, Id};

/// A cluster's handle to one of its runtimes. It does not keep that alive.
#[derive(Clone, Debug)]
pub struct Node(Weak<Remote>);

impl Node {
    pub(super) fn new(remote: Weak<Remote>) -> Self {
        Self(remote)
    }

    fn with<T>(&self, act: impl FnOnce(&Router, &Arc<Remote>) -> Result<T>) -> Result<T> {
        Remote::with(&self.0, act)
    }

    /// Tells the runtime from all others.
    pub fn id(&self) -> Result<u64> {
        self.with(|_, remote| Ok(remote.id))
    }

    /// Begins the time for which the agents that `covers` picks live in this runtime.
    pub fn term(&self, covers: impl Fn(&AgentId) -> bool + Send + Sync + 'static) -> Term {
        Term::new(self.0.clone(), Arc::new(covers))
    }

    /// As [`receive`](super::Link::receive), for the mail of a durable agent that is in the shared store.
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

    /// The capacity of the agent's mailbox.
    pub fn capacity(&self, agent: &AgentId) -> Result<usize> {
        self.with(|router, _| Ok(router.cell(agent.clone())?.kind.bounds.capacity))
    }

    /// Says whether a durable agent has more mail than that, so that this runtime's senders must wait.
    pub fn set_full(&self, agent: &AgentId, is_full: bool) {
        self.0.upgrade().inspect(|remote| remote.exchanges.in_flight.set_full(agent, is_full));
    }

    /// Answers what a runtime has [asked](super::Cluster::ask).
    pub async fn answer(&self, Question(asked): Question) -> Result<Answer> {
        let remote = self.with(|_, remote| Ok(remote.clone()))?;
        let router = &remote.exchanges.router;
        Ok(Answer(match asked {
            Asked::Operator { json, .. } => {
                Answered::Operator(remote.exchanges.local().answer(&json).await?)
            }
            Asked::LocalRules => {
                Answered::LocalRules(self.is_running().then(|| remote.local_rules()))
            }
            Asked::Add { process, meter, amounts } => {
                Answered::Totals(add_to_original(process, meter, &amounts))
            }
            Asked::Residents => {
                let cells = router.cells.directory.all().into_iter();
                let shared = cells.filter(|cell| cell.kind.is_reachable && cell.is_resident());
                Answered::Residents(shared.map(|cell| cell.id.clone()).collect())
            }
        }))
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
        if let Some(durability) =
            self.0.upgrade().and_then(|remote| remote.exchanges.durability.clone())
        {
            durability.writer.clock.wake_by(due);
        }
    }

    /// Whether queued messages are being handled.
    pub fn is_running(&self) -> bool {
        self.with(|router, _| Ok(router.shared.lifecycle.settled_mode().delivers()))
            .unwrap_or(false)
    }

    /// If the runtime is idle, a number that changes whenever it has received something.
    pub fn idle_mark(&self) -> Option<u64> {
        let mark = self.with(|router, remote| {
            let mark = remote.arrivals.load(SeqCst);
            Ok(router.scheduler.activity().is_idle().then_some(mark))
        });
        mark.unwrap_or(Some(0))
    }
}
