//! Counts one caller's runs that are under way.

use std::collections::HashMap;

use agentbus::prelude::*;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::settings::TICK;

/// For how many ticks a run counts, so that one whose end was not reported is not counted for ever.
pub(super) const TICKS_COUNTED: u32 = 3;

/// The source of the error for a run beyond the limit.
#[derive(Debug)]
pub(crate) struct TooManyRuns(pub(super) usize);

impl std::fmt::Display for TooManyRuns {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a caller may have {} runs under way", self.0)
    }
}

impl std::error::Error for TooManyRuns {}

/// Counts the run with this key, unless that would make more than `limit`.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.serve.Count", reply = Counted)]
pub(super) struct Count {
    pub(super) key: String,
    pub(super) limit: Option<usize>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) enum Counted {
    Now,
    Before,
    Not,
}

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.serve.Uncount")]
pub(super) struct Uncount(pub(super) String);

/// When each run was last counted.
#[derive(Default)]
pub(super) struct Quota(HashMap<String, Instant>);

#[agent]
impl Quota {
    #[handler]
    async fn count(&mut self, Count { key, limit }: Count, _: &Context) -> Result<Counted> {
        let is_full = |runs: &HashMap<_, _>| limit.is_some_and(|limit| runs.len() >= limit);
        if is_full(&self.0) {
            self.0.retain(|_, counted| counted.elapsed() < TICK * TICKS_COUNTED);
        }
        if is_full(&self.0) && !self.0.contains_key(&key) {
            return Ok(Counted::Not);
        }
        Ok(self.0.insert(key, Instant::now()).map_or(Counted::Now, |_| Counted::Before))
    }

    #[handler]
    async fn uncount(&mut self, Uncount(key): Uncount, _: &Context) {
        self.0.remove(&key);
    }
}
