//! Counts each caller's open streams.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct Streams(Mutex<HashMap<String, usize>>);

/// Counts as a stream until it is dropped.
pub(crate) struct Permit(Arc<Streams>, String);

impl Streams {
    pub(super) fn acquire(self: &Arc<Self>, caller: &str, limit: usize) -> Option<Permit> {
        let mut counts = self.0.lock();
        (counts.get(caller).copied().unwrap_or(0) < limit).then(|| {
            *counts.entry(caller.to_owned()).or_default() += 1;
            Permit(self.clone(), caller.to_owned())
        })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut counts = self.0.0.lock();
        match counts.get_mut(&self.1) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(counts.remove(&self.1)),
        }
    }
}
