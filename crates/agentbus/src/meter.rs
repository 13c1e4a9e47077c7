//! Counts that stay one set of counts when the scope's value that holds them travels.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::question::{Asked, PROCESS};
use crate::scheduler::next_serial;

/// The meters of this process that have copies.
static ORIGINALS: Mutex<BTreeMap<u64, Weak<Inner>>> = Mutex::new(BTreeMap::new());

/// Some counts that only grow. Deserializing it gives a copy, which can be synchronized with the original for
/// as long as that is in memory, and counts on by itself afterwards.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Meter(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    process: u64,
    id: u64,
    is_copy: bool,
    counts: Mutex<Counts>,
}

#[derive(Debug)]
struct Counts {
    totals: Vec<u64>,
    /// The part of a copy's totals that the original has yet to be sent.
    unsent: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
struct Stored(u64, u64, Vec<u64>);

fn add(counts: &mut [u64], amounts: &[u64]) {
    counts
        .iter_mut()
        .zip(amounts)
        .for_each(|(count, amount)| *count = count.saturating_add(*amount));
}

impl Meter {
    /// So many counts of zero.
    pub fn new(counts: usize) -> Self {
        Self::of(Stored(*PROCESS, next_serial(), vec![0; counts]), false)
    }

    fn of(Stored(process, id, totals): Stored, is_copy: bool) -> Self {
        let counts = Mutex::new(Counts { unsent: vec![0; totals.len()], totals });
        Self(Arc::new(Inner { process, id, is_copy, counts }))
    }

    /// Adds an amount to each count.
    pub fn add(&self, amounts: &[u64]) {
        let Counts { totals, unsent } = &mut *self.0.counts.lock();
        add(totals, amounts);
        add(unsent, amounts);
    }

    /// The first counts.
    pub fn read<const N: usize>(&self) -> [u64; N] {
        let totals = &self.0.counts.lock().totals;
        std::array::from_fn(|n| totals.get(n).copied().unwrap_or(0))
    }

    /// What a copy must ask its original, whose totals then go to [`merge`](Self::merge).
    pub(crate) fn take_unsent(&self) -> Option<Asked> {
        let Inner { process, id, is_copy, ref counts } = *self.0;
        let take = || counts.lock().unsent.iter_mut().map(std::mem::take).collect();
        is_copy.then(|| Asked::Add { process, meter: id, amounts: take() })
    }

    pub(crate) fn merge(&self, mut theirs: Vec<u64>) {
        let Counts { totals, unsent } = &mut *self.0.counts.lock();
        add(&mut theirs, unsent);
        totals.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours = theirs.max(*ours));
    }
}

/// Gives the totals afterwards, which are empty if this process has no such meter.
pub(crate) fn add_to_original(process: u64, meter: u64, amounts: &[u64]) -> Vec<u64> {
    let original =
        ORIGINALS.lock().get(&meter).filter(|_| process == *PROCESS).and_then(Weak::upgrade);
    original.map_or_else(Vec::new, |original| {
        let totals = &mut original.counts.lock().totals;
        add(totals, amounts);
        totals.clone()
    })
}

impl From<Meter> for Stored {
    fn from(Meter(meter): Meter) -> Self {
        if !meter.is_copy {
            ORIGINALS.lock().insert(meter.id, Arc::downgrade(&meter));
        }
        Self(meter.process, meter.id, meter.counts.lock().totals.clone())
    }
}

impl From<Stored> for Meter {
    fn from(stored: Stored) -> Self {
        Self::of(stored, true)
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if !self.is_copy {
            ORIGINALS.lock().remove(&self.id);
        }
    }
}
