//! Moves travellers over the roads.
//!
//! Each road is a queue: a traveller leaves it no sooner than its free time allows, and no sooner
//! than one headway after the one before. Events run in the order of their times and then of the
//! travellers' ids, so the length of a step does not change a trip. Times are in milliseconds since
//! the start of day 0.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use petgraph::graph::{EdgeIndex, EdgeReference, NodeIndex};
use petgraph::visit::EdgeRef;
use serde::{Deserialize, Serialize};

use super::map::{Edge, TownMap};
use crate::error::{Error, Result};
use crate::space::{Position, Space};

/// An agent's wish to leave for a place.
#[derive(Clone, Copy)]
pub(crate) struct Departure {
    pub(super) to: usize,
    pub(super) time: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Traveller {
    /// Where it is, or where its trip began.
    pub(super) place: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) trip: Option<Trip>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Trip {
    pub(super) to: usize,
    departure: u64,
    /// The roads that it takes, once it has left.
    route: Option<Vec<u32>>,
    roads_entered: usize,
    /// When it entered the road that it is on, and when it leaves it.
    entered: u64,
    due: u64,
    delay: u64,
}

impl Trip {
    pub(super) fn has_begun(&self) -> bool {
        self.route.is_some()
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Queue {
    /// When the next traveller can leave it.
    free_at: u64,
    pub(super) trips: u64,
    pub(super) delay: u64,
}

/// The roads in a checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SavedRoads {
    fingerprint: u32,
    queues: Vec<Queue>,
}

/// What happened on the roads in one step.
#[derive(Default)]
pub(crate) struct TrafficReport {
    pub(crate) departures: u64,
    pub(crate) travelling: u64,
    pub(crate) arrivals: Vec<Arrival>,
}

/// A row of `town_trip`, but for the names of the places.
pub(crate) struct Arrival {
    pub(crate) agent: u64,
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) departure: u64,
    pub(crate) duration: u64,
    pub(crate) delay: u64,
    pub(crate) metres: f64,
}

#[derive(Debug)]
pub(super) struct Traffic {
    pub(super) travellers: BTreeMap<u64, Traveller>,
    /// By the index of the edge.
    pub(super) queues: Vec<Queue>,
}

impl Traffic {
    pub(super) fn new(map: &TownMap) -> Self {
        Self { travellers: BTreeMap::new(), queues: vec![Queue::default(); map.graph.edge_count()] }
    }

    /// It replaces a trip that has not begun. One who is nowhere yet starts at the destination.
    pub(super) fn depart(&mut self, agent: u64, Departure { to, time }: Departure) {
        let traveller = self.travellers.entry(agent).or_insert(Traveller { place: to, trip: None });
        if !traveller.trip.as_ref().is_some_and(Trip::has_begun) {
            let (departure, entered, due) = (time, time, time);
            let trip =
                Trip { to, departure, route: None, roads_entered: 0, entered, due, delay: 0 };
            traveller.trip = (traveller.place != to).then_some(trip);
        }
    }

    /// Runs every event before `end`, and moves the travellers to where they then are.
    pub(super) fn advance(&mut self, map: &TownMap, end: u64, space: &mut Space) -> TrafficReport {
        let mut report = TrafficReport::default();
        let mut moving: Vec<_> =
            self.travellers.iter_mut().filter(|it| it.1.trip.is_some()).collect();
        let due = |(at, (_, it)): (usize, &(_, &mut Traveller))| {
            Some(Reverse((it.trip.as_ref()?.due, at)))
        };
        let mut events: BinaryHeap<_> = moving.iter().enumerate().filter_map(due).collect();
        while let Some(Reverse((now, at))) = events.pop().filter(|event| event.0.0 < end) {
            let (agent, traveller) = &mut moving[at];
            let Some(trip) = &mut traveller.trip else { continue };
            let (from, to) = (&map.places[traveller.place], &map.places[trip.to]);
            let route = trip.route.get_or_insert_with(|| {
                report.departures += 1;
                quickest(map, &self.queues, from.junction, to.junction, now)
            });
            if let Some(&road) = route.get(trip.roads_entered) {
                let (edge, queue) =
                    (&map.graph[EdgeIndex::from(road)], &mut self.queues[road as usize]);
                let (exit, delay) = queue.enter(edge, now);
                (trip.entered, trip.due, trip.delay) =
                    (now, exit, trip.delay.saturating_add(delay));
                trip.roads_entered += 1;
                events.push(Reverse((exit, at)));
                continue;
            }
            report.arrivals.push(Arrival {
                agent: **agent,
                from: from.number,
                to: to.number,
                departure: trip.departure,
                duration: now.saturating_sub(trip.departure),
                delay: trip.delay,
                metres: route.iter().map(|&road| map.graph[EdgeIndex::from(road)].metres).sum(),
            });
            space.place(**agent, to.position());
            **traveller = Traveller { place: to.number, trip: None };
        }
        for (&agent, traveller) in moving {
            if let Some(position) = traveller.trip.as_ref().and_then(|it| position(it, map, end)) {
                report.travelling += 1;
                space.place(agent, position);
            }
        }
        report
    }

    pub(super) fn save(&self, map: &TownMap) -> (SavedRoads, Vec<(u64, Traveller)>) {
        let travellers = self.travellers.iter().map(|(&id, it)| (id, it.clone())).collect();
        (SavedRoads { fingerprint: map.fingerprint(), queues: self.queues.clone() }, travellers)
    }

    pub(super) fn load(
        map: &TownMap,
        roads: &SavedRoads,
        saved: &[(u64, Traveller)],
    ) -> Result<Self> {
        let (places, edges) = (map.places.len(), map.graph.edge_count());
        let fits = |(_, it): &(u64, Traveller)| {
            let mut roads = it.trip.iter().flat_map(|trip| trip.route.iter().flatten());
            it.place < places
                && it.trip.iter().all(|trip| trip.to < places)
                && roads.all(|&road| (road as usize) < edges)
        };
        let is_same = roads.fingerprint == map.fingerprint() && roads.queues.len() == edges;
        if !is_same || !saved.iter().all(fits) {
            return Err(Error::invalid("the checkpoint's town had other roads or places"));
        }
        Ok(Self { travellers: saved.iter().cloned().collect(), queues: roads.queues.clone() })
    }
}

impl Queue {
    /// When one who enters now leaves, and how much of that time is waiting.
    fn enter(&mut self, edge: &Edge, now: u64) -> (u64, u64) {
        let unhindered = now.saturating_add(edge.free_time);
        let exit = unhindered.max(self.free_at);
        self.free_at = exit.saturating_add(edge.headway);
        self.trips = self.trips.saturating_add(1);
        self.delay = self.delay.saturating_add(exit - unhindered);
        (exit, exit - unhindered)
    }
}

/// The roads of the quickest way, with the queues as they are now.
fn quickest(map: &TownMap, queues: &[Queue], from: NodeIndex, to: NodeIndex, now: u64) -> Vec<u32> {
    let graph = &map.graph;
    let time = |edge: EdgeReference<'_, Edge>| {
        edge.weight().free_time.max(queues[edge.id().index()].free_at.saturating_sub(now)) as f64
    };
    let at_least =
        |at: NodeIndex| (graph[at].distance(graph[to]) * 3600.0 / map.top_speed.max(0.1)).floor();
    let way = petgraph::algo::astar(graph, from, |at| at == to, time, at_least);
    let road = |&[a, b]: &[NodeIndex; 2]| {
        let road = graph.edges_connecting(a, b).min_by(|a, b| time(*a).total_cmp(&time(*b)))?;
        Some(road.id().index() as u32)
    };
    // The map has been checked, so there is a way.
    way.iter().flat_map(|(_, junctions)| junctions.array_windows()).filter_map(road).collect()
}

/// Where on its road a traveller is, if it has left.
fn position(trip: &Trip, map: &TownMap, now: u64) -> Option<Position> {
    let road = *trip.route.as_ref()?.get(trip.roads_entered.checked_sub(1)?)?;
    let (a, b) = map.graph.edge_endpoints(road.into())?;
    let time = trip.due.saturating_sub(trip.entered).max(1);
    let share = now.saturating_sub(trip.entered) as f64 / time as f64;
    let (a, b) = (map.graph[a], map.graph[b]);
    Position::new(a.x() + (b.x() - a.x()) * share, a.y() + (b.y() - a.y()) * share).ok()
}
