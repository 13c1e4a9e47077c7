//! This worker's way to the agents of one partition that are not durable.
//!
//! An owner that is leaving returns what it is sent. Before the lane turns to the next owner, it
//! waits until all of that is back, so no message overtakes another.

use std::collections::VecDeque;

use agentbus::Result;

use crate::error::not_hosted;
use crate::names::PartitionId;
use crate::post::Frame;
use crate::site::Site;
use crate::wire::{Envelope, WorkerId};

/// For how many leases a message waits for some worker to host its type.
const LEASES_FOR_HOST: u32 = 2;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    /// To the owner of this epoch.
    Remote(WorkerId, u64),
    Local,
}

#[derive(Default)]
pub(super) struct Lane {
    route: Option<Route>,
    /// For how many heartbeats the end of the route has been awaited.
    fence: Option<u32>,
    returned: Vec<Envelope>,
    held: Held,
}

/// Messages that have nowhere to go yet, each with the heartbeats for which it has had no host.
#[derive(Default)]
pub(super) struct Held(VecDeque<(Envelope, u32)>);

impl Held {
    pub(super) fn push(&mut self, site: &Site, envelope: Envelope) -> Result<()> {
        site.outbox.admit("the message", &Frame::Deliver(u64::MAX, envelope.clone()))?;
        self.0.push_back((envelope, 0));
        Ok(())
    }

    pub(super) fn take(&mut self) -> impl Iterator<Item = Envelope> + use<> {
        std::mem::take(&mut self.0).into_iter().map(|(envelope, _)| envelope)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Drops those that nobody waits for. Gives the exchanges that have had no host for too long.
    pub(super) fn heartbeat(&mut self, site: &Site, is_hosted: bool) -> Vec<u64> {
        let (limit, mut late) = (LEASES_FOR_HOST * site.lease_heartbeats(), Vec::new());
        self.0.retain_mut(|(envelope, heartbeats)| {
            *heartbeats = if is_hosted { 0 } else { *heartbeats + 1 };
            late.extend(envelope.packet.exchange().filter(|_| *heartbeats > limit));
            *heartbeats <= limit && is_awaited(site, envelope)
        });
        late
    }
}

pub(super) fn fail_unhosted(site: &Site, agent_type: &str, exchanges: Vec<u64>) {
    exchanges.into_iter().for_each(|exchange| site.calls.fail(exchange, &not_hosted(agent_type)));
}

fn is_awaited(site: &Site, envelope: &Envelope) -> bool {
    envelope.packet.exchange().is_none_or(|exchange| site.link.is_open(exchange))
}

/// Gives a message to this worker's runtime.
pub(super) fn receive(site: &Site, envelope: Envelope) {
    let (span, Envelope { origin, packet, .. }) = (envelope.span(), envelope);
    let exchange = packet.exchange();
    let arrival = span.in_scope(|| site.link.receive(packet));
    if let Some(exchange) = exchange {
        site.arrivals.follow((origin, exchange), arrival, |_| true);
    }
}

impl Route {
    pub(super) fn send(self, site: &Site, envelope: Envelope) -> Result<()> {
        let exchange = envelope.packet.exchange();
        let holder = match self {
            Self::Remote(owner, epoch) => {
                let frame = site.outbox.admit("the message", &Frame::Deliver(epoch, envelope))?;
                site.outbox.send_encoded(owner, frame);
                owner
            }
            Self::Local => {
                receive(site, envelope);
                site.me
            }
        };
        exchange.inspect(|&exchange| site.calls.hand_to(exchange, Some(holder)));
        Ok(())
    }
}

impl Lane {
    /// Whether a message may go straight to this worker's runtime.
    pub(super) fn is_local(&self) -> bool {
        self.route == Some(Route::Local)
    }

    pub(super) fn send(&mut self, site: &Site, envelope: Envelope) -> Result<()> {
        match self.route.filter(|_| self.fence.is_none()) {
            Some(route) => route.send(site, envelope),
            None => self.held.push(site, envelope),
        }
    }

    /// Turns to `wanted` if it can. Gives the exchanges whose packets it could not send, and why.
    pub(super) fn steer(
        &mut self,
        site: &Site,
        id: &PartitionId,
        wanted: Option<Route>,
    ) -> Vec<(u64, agentbus::Error)> {
        match self.route {
            route if route == wanted => self.fence = None,
            Some(Route::Remote(owner, epoch)) if site.is_live(owner) => {
                if self.fence.is_none() {
                    site.outbox.send(owner, &Frame::Fence(id.clone(), epoch));
                    self.fence = Some(0);
                }
                return Vec::new();
            }
            _ => {
                self.end_route();
                self.route = wanted;
            }
        }
        let Some(route) = self.route else { return Vec::new() };
        let send =
            |envelope: Envelope| envelope.packet.exchange().zip(route.send(site, envelope).err());
        self.held.take().filter(|it| is_awaited(site, it)).filter_map(send).collect()
    }

    fn end_route(&mut self) {
        (self.route, self.fence) = (None, None);
        self.returned.drain(..).rev().for_each(|envelope| self.held.0.push_front((envelope, 0)));
    }

    fn leads_to(&self, epoch: u64) -> bool {
        matches!(self.route, Some(Route::Remote(_, current)) if current == epoch)
    }

    pub(super) fn take_back(&mut self, site: &Site, epoch: u64, envelope: Envelope) {
        envelope.packet.exchange().inspect(|&exchange| site.calls.hand_to(exchange, None));
        match self.leads_to(epoch) {
            true => self.returned.push(envelope),
            false => self.held.0.push_back((envelope, 0)),
        }
    }

    pub(super) fn fenced(&mut self, epoch: u64) {
        if self.leads_to(epoch) && self.fence.is_some() {
            self.end_route();
        }
    }

    /// As [`Held::heartbeat`].
    pub(super) fn heartbeat(&mut self, site: &Site, is_hosted: bool) -> Vec<u64> {
        self.fence = self.fence.map(|heartbeats| heartbeats + 1);
        if self.fence.is_some_and(|heartbeats| heartbeats > site.lease_heartbeats() / 2) {
            self.end_route();
        }
        self.held.heartbeat(site, is_hosted)
    }
}
