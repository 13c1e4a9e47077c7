//! Random numbers that depend only on the seed and on who draws them when.

/// A repeatable source of random numbers. It is not for secrets.
///
/// Each [turn](crate::Turn::random) gets its own, made from the simulation's seed, the agent and
/// the turn. So what an agent draws does not depend on what others do, or on the order they run in.
/// A seed gives the same numbers for as long as `Cargo.lock` stays the same.
#[derive(Clone, Debug)]
pub struct Random(fastrand::Rng);

impl Random {
    /// A source of your own, such as for making up a population.
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(mix(&[seed])))
    }

    /// A number from 0 up to, but not including, 1.
    pub fn unit(&mut self) -> f64 {
        self.0.f64()
    }

    /// A number between `from` and `to`, in either order.
    pub fn between(&mut self, from: f64, to: f64) -> f64 {
        from + (to - from) * self.unit()
    }

    /// True with this probability.
    pub fn chance(&mut self, probability: f64) -> bool {
        self.unit() < probability
    }

    /// A whole number below `bound`, or 0 if that is 0.
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0.u64(..bound.max(1))
    }

    /// One of the items, unless there are none.
    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> Option<&'a T> {
        items.get(self.below(items.len() as u64) as usize)
    }
}

/// Makes one seed of several numbers, with the finalizer of SplitMix64. Neighbouring inputs, such
/// as agents' ids, give unrelated seeds.
pub(crate) fn mix(parts: &[u64]) -> u64 {
    parts.iter().fold(0, |state: u64, part| {
        let mut bits = (state ^ part).wrapping_add(0x9e37_79b9_7f4a_7c15);
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ (bits >> 31)
    })
}
