//! What does not change in a town: its junctions, roads and places.

use std::collections::HashMap;

use petgraph::graph::{DiGraph, NodeIndex};

use crate::error::{Error, Result};
use crate::space::Position;

const MAX_PARTS: usize = 10_000_000;

/// A point of a [`TownMap`] at which roads meet, and places lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Junction(pub(super) NodeIndex);

/// How fast a road is, and how many it lets through.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Road {
    pub(super) km_per_hour: f64,
    trips_per_hour: f64,
}

impl Road {
    /// A road that takes its length at this speed when it is empty. In each direction it lets out
    /// at most `trips_per_hour`, evenly spaced, and the others queue. Both are from 0.1 to a million.
    pub fn new(km_per_hour: f64, trips_per_hour: f64) -> Result<Self> {
        match [km_per_hour, trips_per_hour].into_iter().find(|it| !(0.1..=1e6).contains(it)) {
            Some(number) => Err(Error::invalid(format!(
                "a road's speed and capacity are from 0.1 to a million, and not {number}"
            ))),
            None => Ok(Self { km_per_hour, trips_per_hour }),
        }
    }
}

/// One direction of a road. Times are in milliseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Edge {
    pub(super) metres: f64,
    pub(super) free_time: u64,
    /// The least time between two who leave it.
    pub(super) headway: u64,
}

/// Somewhere to be, such as a house, an office or a park.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    name: String,
    kind: String,
    position: Position,
    pub(super) junction: NodeIndex,
    pub(super) number: usize,
}

impl Place {
    /// Its name, which no other place has.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it is. The blocks' rules know `home`, `work`, `food`, `shop` and `leisure`.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// Where its junction is.
    pub fn position(&self) -> Position {
        self.position
    }
}

/// A graph of roads, with places at its junctions. It may have ten million of each.
#[derive(Clone, Debug, Default)]
pub struct TownMap {
    pub(super) graph: DiGraph<Position, Edge>,
    pub(super) places: Vec<Place>,
    pub(super) by_name: HashMap<String, usize>,
    /// In km/h.
    pub(super) top_speed: f64,
}

impl TownMap {
    /// An empty map.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a junction.
    pub fn junction(&mut self, position: Position) -> Result<Junction> {
        check_room(self.graph.node_count()).map(|()| Junction(self.graph.add_node(position)))
    }

    /// Adds a straight road that runs both ways.
    pub fn road(&mut self, a: Junction, b: Junction, road: Road) -> Result<()> {
        self.one_way(a, b, road).and_then(|()| self.one_way(b, a, road))
    }

    /// Adds a straight road that runs one way.
    pub fn one_way(&mut self, from: Junction, to: Junction, road: Road) -> Result<()> {
        check_room(self.graph.edge_count())?;
        let metres = self.position(from)?.distance(self.position(to)?);
        let free_time = (metres * 3600.0 / road.km_per_hour).ceil() as u64;
        let headway = (3.6e6 / road.trips_per_hour).round() as u64;
        self.graph.add_edge(from.0, to.0, Edge { metres, free_time, headway });
        self.top_speed = self.top_speed.max(road.km_per_hour);
        Ok(())
    }

    /// Adds a place. A name that is taken is an error.
    pub fn place(&mut self, name: impl Into<String>, kind: &str, at: Junction) -> Result<()> {
        let (name, position, number) = (name.into(), self.position(at)?, self.places.len());
        check_room(number)?;
        if self.by_name.contains_key(&name) {
            return Err(Error::invalid(format!("two places are named `{name}`")));
        }
        self.by_name.insert(name.clone(), number);
        self.places.push(Place { name, kind: kind.to_owned(), position, junction: at.0, number });
        Ok(())
    }

    /// Fails unless roads lead from each place to each other.
    pub(super) fn check_connected(&self) -> Result<()> {
        let Some(first) = self.places.first() else { return Ok(()) };
        let parts = petgraph::algo::kosaraju_scc(&self.graph);
        let mut part =
            parts.into_iter().find(|it| it.contains(&first.junction)).unwrap_or_default();
        part.sort_unstable();
        match self.places.iter().find(|place| part.binary_search(&place.junction).is_err()) {
            Some(other) => Err(Error::invalid(format!(
                "no roads lead from `{}` to `{}` and back",
                first.name, other.name
            ))),
            None => Ok(()),
        }
    }

    /// A checksum of all but the roads' speeds and capacities, which a fork may change.
    pub(super) fn fingerprint(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        let ends = self.graph.raw_edges().iter().flat_map(|edge| [edge.source(), edge.target()]);
        for junction in ends.chain(self.places.iter().map(|place| place.junction)) {
            hasher.update(&(junction.index() as u64).to_le_bytes());
        }
        self.places.iter().for_each(|place| hasher.update(place.name.as_bytes()));
        hasher.finalize()
    }

    fn position(&self, junction: Junction) -> Result<Position> {
        let position = self.graph.node_weight(junction.0).copied();
        position.ok_or_else(|| Error::not_found("the junction is not on this map"))
    }
}

fn check_room(count: usize) -> Result<()> {
    let text = "a map may have ten million junctions, roads and places";
    (count < MAX_PARTS).then_some(()).ok_or_else(|| Error::limit(text))
}
