//! A town in a running simulation.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use rstar::RTree;
use rstar::primitives::GeomWithData;

use super::map::{Place, TownMap};
use super::traffic::{Departure, SavedRoads, Traffic, TrafficReport, Traveller};
use crate::error::{Error, Result};
use crate::profile::Profile;
use crate::space::{Position, Space};
use crate::time::SimTime;
use crate::values::plain;

/// Who is where in a town, from [`Environment::town`](crate::Environment::town). Nothing in it
/// changes while agents take their turns.
pub struct Town {
    map: TownMap,
    /// The places of each kind, by their numbers.
    kinds: BTreeMap<String, RTree<GeomWithData<[f64; 2], usize>>>,
    state: RwLock<State>,
}

struct State {
    traffic: Traffic,
    /// By the number of the place. It is worked out when it is first needed after a change.
    visitors: OnceLock<HashMap<usize, Arc<[u64]>>>,
}

/// How much one direction of a road has been used since the simulation began.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct RoadLoad {
    /// Where it begins.
    pub from: Position,
    /// Where it ends.
    pub to: Position,
    /// How many have entered it.
    pub trips: u64,
    /// How long they have queued on it in all.
    pub delay_seconds: f64,
}

impl Town {
    /// Every place, in the order in which they were added.
    pub fn places(&self) -> &[Place] {
        &self.map.places
    }

    /// The place with this name.
    pub fn place(&self, name: &str) -> Option<&Place> {
        self.map.by_name.get(name).map(|&number| &self.map.places[number])
    }

    /// The kinds of place that there are.
    pub fn kinds(&self) -> impl Iterator<Item = &str> {
        self.kinds.keys().map(String::as_str)
    }

    /// The places of a kind, the nearest in a straight line first.
    pub fn nearest(&self, kind: &str, to: Position) -> impl Iterator<Item = &Place> + use<'_> {
        let trees = self.kinds.get(kind).into_iter();
        let found = trees.flat_map(move |tree| tree.nearest_neighbor_iter(to.into()));
        found.map(|point| &self.map.places[point.data])
    }

    /// Where an agent is, unless it is on the road or has never been in the town.
    pub fn place_of(&self, agent: u64) -> Option<&Place> {
        let number = self.state.read().traffic.travellers.get(&agent).and_then(present_at)?;
        Some(&self.map.places[number])
    }

    /// Where an agent is going, or is about to leave for.
    pub fn destination_of(&self, agent: u64) -> Option<&Place> {
        let number = self.state.read().traffic.travellers.get(&agent)?.trip.as_ref()?.to;
        Some(&self.map.places[number])
    }

    /// The agents that are at a place, by id. Getting them costs the same however many they are.
    pub fn visitors(&self, place: &Place) -> Arc<[u64]> {
        let state = self.state.read();
        let all = state.visitors.get_or_init(|| {
            let mut all = HashMap::<_, Vec<_>>::new();
            for (&id, traveller) in &state.traffic.travellers {
                present_at(traveller)
                    .into_iter()
                    .for_each(|at| all.entry(at).or_default().push(id));
            }
            all.into_iter().map(|(place, ids)| (place, ids.into())).collect()
        });
        all.get(&place.number).cloned().unwrap_or_default()
    }

    /// Each direction of each road, in the order in which they were added.
    pub fn roads(&self) -> Vec<RoadLoad> {
        let (graph, state) = (&self.map.graph, self.state.read());
        let roads = graph.raw_edges().iter().zip(&state.traffic.queues);
        let loads = roads.map(|(edge, queue)| RoadLoad {
            from: graph[edge.source()],
            to: graph[edge.target()],
            trips: queue.trips,
            delay_seconds: queue.delay as f64 / 1000.0,
        });
        loads.collect()
    }

    pub(crate) fn new(map: TownMap) -> Result<Self> {
        map.check_connected()?;
        let mut kinds = BTreeMap::<_, Vec<_>>::new();
        for place in &map.places {
            let point = GeomWithData::new(place.position().into(), place.number);
            kinds.entry(place.kind().to_owned()).or_default().push(point);
        }
        let kinds = kinds.into_iter().map(|(kind, all)| (kind, RTree::bulk_load(all))).collect();
        let state = RwLock::new(State { traffic: Traffic::new(&map), visitors: OnceLock::new() });
        Ok(Self { map, kinds, state })
    }

    /// Puts an agent at its `home`, and checks its `work`.
    pub(crate) fn settle(&self, profile: &Profile, space: &mut Space) -> Result<()> {
        let named = |key| {
            let place = profile.get(key).map(|name| self.require(&plain(name)));
            place.transpose().map_err(|error| profile.fault(key, error))
        };
        named("work")?;
        if let Some(home) = named("home")? {
            self.depart(profile.id(), Departure { to: home.number, time: 0 }, space);
        }
        Ok(())
    }

    pub(crate) fn departure(&self, agent: u64, place: &str, time: SimTime) -> Result<Departure> {
        match self.destination_of(agent).filter(|_| self.place_of(agent).is_none()) {
            Some(to) => Err(Error::invalid(format!("it is still on its way to `{}`", to.name()))),
            None => Ok(Departure { to: self.require(place)?.number, time: milliseconds(time) }),
        }
    }

    pub(crate) fn depart(&self, agent: u64, departure: Departure, space: &mut Space) {
        let state = &mut *self.state.write();
        if !state.traffic.travellers.contains_key(&agent) {
            space.place(agent, self.map.places[departure.to].position());
            state.visitors.take();
        }
        state.traffic.depart(agent, departure);
    }

    pub(crate) fn advance(&self, until: SimTime, space: &mut Space) -> TrafficReport {
        let state = &mut *self.state.write();
        let report = state.traffic.advance(&self.map, milliseconds(until), space);
        if report.departures > 0 || !report.arrivals.is_empty() {
            state.visitors.take();
        }
        report
    }

    pub(crate) fn save(&self) -> (SavedRoads, Vec<(u64, Traveller)>) {
        self.state.read().traffic.save(&self.map)
    }

    pub(crate) fn load(&self, roads: &SavedRoads, travellers: &[(u64, Traveller)]) -> Result<()> {
        let traffic = Traffic::load(&self.map, roads, travellers)?;
        *self.state.write() = State { traffic, visitors: OnceLock::new() };
        Ok(())
    }

    fn require(&self, name: &str) -> Result<&Place> {
        self.place(name).ok_or_else(|| Error::not_found(format!("the town has no place `{name}`")))
    }
}

fn present_at(traveller: &Traveller) -> Option<usize> {
    traveller.trip.as_ref().is_none_or(|trip| !trip.has_begun()).then_some(traveller.place)
}

fn milliseconds(time: SimTime) -> u64 {
    (time.day() * crate::time::DAY + u64::from(time.second_of_day())).saturating_mul(1000)
}

impl std::fmt::Debug for Town {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Town").field("places", &self.places().len()).finish_non_exhaustive()
    }
}
