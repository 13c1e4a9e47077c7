//! Finds the agents near an agent.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::roster::Roster;

/// How many points share a key. Those after a key lie in a few cache lines.
const RUN: usize = 8;

/// Everyone's neighbours are listed once one in so many has searched with the same radius.
const LIST_AFTER: usize = 32;
/// They are not listed if they are more than this many for each agent.
const MAX_LISTED: usize = 16;

/// Answers searches for as long as nobody moves.
///
/// Agents search in the order of their ids, and so all over the map. When many do, it is quicker to
/// search for all in the order of the map, whose memory is then read only once.
#[derive(Debug)]
pub(crate) struct Neighbours {
    strips: Strips,
    /// That of the first search, and how many have had it.
    radius: OnceLock<f64>,
    searches: AtomicUsize,
    lists: OnceLock<Option<Lists>>,
}

/// Each agent's neighbours, one list after another in the order of the roster.
#[derive(Debug)]
struct Lists {
    starts: Vec<usize>,
    ids: Vec<u64>,
}

impl Neighbours {
    pub(crate) fn new(points: Vec<([f64; 2], u64)>) -> Self {
        let (radius, searches, lists) = Default::default();
        Self { strips: Strips::new(points), radius, searches, lists }
    }

    /// The others at most `radius` from an agent that is at `centre`, by id.
    pub(crate) fn of(
        &self,
        agent: u64,
        centre: [f64; 2],
        radius: f64,
        roster: &Roster,
    ) -> Vec<u64> {
        let is_common = *self.radius.get_or_init(|| radius) == radius
            && (self.lists.get().is_some()
                || self.searches.fetch_add(1, Relaxed) > self.strips.points.len() / LIST_AFTER);
        if is_common
            && let Some(lists) = self.lists.get_or_init(|| Lists::new(&self.strips, radius, roster))
            && let Some(place) = roster.place(agent)
        {
            return lists.ids[lists.starts[place]..lists.starts[place + 1]].to_vec();
        }
        let mut found = Vec::new();
        self.strips.search((centre, agent), radius, &mut found);
        found
    }
}

impl Lists {
    fn new(strips: &Strips, radius: f64, roster: &Roster) -> Option<Self> {
        let (mut found, mut ranges) = (Vec::new(), vec![0..0; roster.ids().len()]);
        for &point in &strips.points {
            let start = found.len();
            strips.search(point, radius, &mut found);
            ranges[roster.place(point.1)?] = start..found.len();
            if found.len() > MAX_LISTED * strips.points.len() {
                return None;
            }
        }
        let (mut starts, mut ids) = (vec![0], Vec::with_capacity(found.len()));
        for range in ranges {
            ids.extend_from_slice(&found[range]);
            starts.push(ids.len());
        }
        Some(Self { starts, ids })
    }
}

/// Points in strips from south to north, and within each from west to east.
///
/// Each strip has the same number of points, so a crowd only makes strips thinner. A search reads
/// a few runs of points that lie side by side in memory, where a tree would miss the cache at each
/// of its levels.
#[derive(Debug)]
struct Strips {
    points: Vec<([f64; 2], u64)>,
    per_strip: usize,
    strips: Vec<Strip>,
    /// The `x` of the first point of each run.
    keys: Vec<f64>,
}

/// The bounds of a strip's points.
#[derive(Debug)]
struct Strip {
    south: f64,
    north: f64,
    west: f64,
    east: f64,
}

impl Strips {
    fn new(mut points: Vec<([f64; 2], u64)>) -> Self {
        points.sort_unstable_by(|(a, _), (b, _)| a[1].total_cmp(&b[1]).then(a[0].total_cmp(&b[0])));
        let per_strip = (2 * points.len().isqrt() + 1).next_multiple_of(RUN);
        let strip = |points: &mut [([f64; 2], u64)]| {
            let last = points.len() - 1;
            let (south, north) = (points[0].0[1], points[last].0[1]);
            points.sort_unstable_by(|(a, _), (b, _)| a[0].total_cmp(&b[0]));
            Strip { south, north, west: points[0].0[0], east: points[last].0[0] }
        };
        let strips = points.chunks_mut(per_strip).map(strip).collect();
        let keys = points.iter().step_by(RUN).map(|([x, _], _)| *x).collect();
        Self { points, per_strip, strips, keys }
    }

    /// Adds the ids of the other points at most `radius` away, in order.
    fn search(&self, ([x, y], own): ([f64; 2], u64), radius: f64, found: &mut Vec<u64>) {
        // Differences are compared, so that rounding cannot drop a point that is on the circle.
        let first = self.strips.partition_point(|strip| y - strip.north > radius);
        let crossed = self.strips.iter().enumerate().skip(first);
        let crossed = crossed.take_while(|(_, strip)| strip.south - y <= radius);
        let before = found.len();
        for (at, _) in crossed.filter(|(_, it)| x - it.east <= radius && it.west - x <= radius) {
            let (start, end) =
                (at * self.per_strip, self.points.len().min((at + 1) * self.per_strip));
            let keys = &self.keys[start / RUN..end.div_ceil(RUN)];
            let run = keys.partition_point(|key| x - key > radius).saturating_sub(1);
            let points = self.points[start + run * RUN..end].iter();
            let is_near = |[a, b]: &[f64; 2]| (a - x).powi(2) + (b - y).powi(2) <= radius * radius;
            let near = points.take_while(|([a, _], _)| a - x <= radius).filter(|it| is_near(&it.0));
            found.extend(near.map(|(_, id)| *id).filter(|&id| id != own));
        }
        found[before..].sort_unstable();
    }
}
