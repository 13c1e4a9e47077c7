//! Counts the messages that are on their way to each remote agent, as its mailbox would.

use std::sync::Arc;

use crate::backpressure::{Full, Load, Room, Senders, WhenFull};
use crate::cell::Cell;
use crate::id::AgentId;
use crate::sync::DashMap;

#[derive(Default)]
pub(super) struct InFlight(DashMap<AgentId, Traffic>);

#[derive(Default)]
struct Traffic {
    count: usize,
    senders: Senders,
}

/// A message that has been neither accepted nor answered. It keeps the runtime from being idle.
pub(super) struct InFlightGuard {
    in_flight: Arc<InFlight>,
    pub(super) cell: Arc<Cell>,
}

impl InFlight {
    pub(super) fn count(&self, agent: &AgentId) -> usize {
        self.0.get(agent).map_or(0, |traffic| traffic.count)
    }

    pub(super) fn check_room(&self, cell: &Cell, when_full: WhenFull) -> Result<Load, Full> {
        let mut load = Ok(Load::Normal);
        self.0.remove_if_mut(&cell.id, |_, traffic| {
            load = traffic.senders.check(traffic.count, cell.kind.bounds, when_full);
            false
        });
        load.map_err(|room| Full::mailbox(&cell.id, room))
    }

    pub(super) fn add(self: &Arc<Self>, cell: &Arc<Cell>) -> InFlightGuard {
        cell.kind.pool.activity.begin();
        self.0.entry(cell.id.clone()).or_default().count += 1;
        InFlightGuard { in_flight: self.clone(), cell: cell.clone() }
    }
}

impl Drop for InFlightGuard {
    fn drop(&mut self) {
        let (kind, mut room) = (&self.cell.kind, None);
        self.in_flight.0.remove_if_mut(&self.cell.id, |_, traffic| {
            traffic.count -= 1;
            room = traffic.senders.advance(traffic.count <= kind.bounds.capacity / 2);
            traffic.count == 0
        });
        room.into_iter().for_each(Room::open);
        kind.pool.activity.end();
    }
}
