//! Finds the points near a point.

/// How many points share a key. Those after a key lie in a few cache lines.
const RUN: usize = 8;

/// Points in strips from south to north, and within each from west to east.
///
/// Each strip has the same number of points, so a crowd only makes strips thinner. A search reads
/// a few runs of points that lie side by side in memory, where a tree would miss the cache at each
/// of its levels.
#[derive(Debug)]
pub(crate) struct Neighbours {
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

impl Neighbours {
    pub(crate) fn new(mut points: Vec<([f64; 2], u64)>) -> Self {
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

    /// The ids of the points at most `radius` away, in no order.
    pub(crate) fn within(&self, [x, y]: [f64; 2], radius: f64) -> Vec<u64> {
        // Differences are compared, so that rounding cannot drop a point that is on the circle.
        let first = self.strips.partition_point(|strip| y - strip.north > radius);
        let crossed = self.strips.iter().enumerate().skip(first);
        let crossed = crossed.take_while(|(_, strip)| strip.south - y <= radius);
        let mut found = Vec::new();
        for (at, _) in crossed.filter(|(_, it)| x - it.east <= radius && it.west - x <= radius) {
            let (start, end) =
                (at * self.per_strip, self.points.len().min((at + 1) * self.per_strip));
            let keys = &self.keys[start / RUN..end.div_ceil(RUN)];
            let run = keys.partition_point(|key| x - key > radius).saturating_sub(1);
            let points = self.points[start + run * RUN..end].iter();
            let is_near = |[a, b]: &[f64; 2]| (a - x).powi(2) + (b - y).powi(2) <= radius * radius;
            let near = points.take_while(|([a, _], _)| a - x <= radius).filter(|it| is_near(&it.0));
            found.extend(near.map(|(_, id)| id));
        }
        found
    }
}
