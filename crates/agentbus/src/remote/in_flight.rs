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
    /// The store has as much mail for it as its mailbox would take.
    is_full: bool,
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
            let stored = if traffic.is_full { cell.kind.bounds.capacity } else { 0 };
            load = traffic.senders.check(traffic.count.max(stored), cell.kind.bounds, when_full);
            false
        });
        load.map_err(|room| Full::mailbox(&cell.id, room))
    }

    pub(super) fn set_full(&self, agent: &AgentId, is_full: bool) {
        if is_full {
            self.0.entry(agent.clone()).or_default().is_full = true;
            return;
        }
        let mut room = None;
        self.0.remove_if_mut(agent, |_, traffic| {
            (traffic.is_full, room) = (false, traffic.senders.advance(true));
            traffic.count == 0
        });
        room.into_iter().for_each(Room::open);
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
            room = traffic
                .senders
                .advance(!traffic.is_full && traffic.count <= kind.bounds.capacity / 2);
            traffic.count == 0 && !traffic.is_full
        });
        room.into_iter().for_each(Room::open);
        kind.pool.activity.end();
    }
}
