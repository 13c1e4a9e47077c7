//! Finds an agent's place among sorted ids.

use std::sync::Arc;

/// Agents' ids, in rising order. Cloning is cheap.
#[derive(Clone, Debug, Default)]
pub(crate) struct Roster(Arc<[u64]>);

impl Roster {
    pub(crate) fn new(sorted: impl IntoIterator<Item = u64>) -> Self {
        Self(sorted.into_iter().collect())
    }

    pub(crate) fn ids(&self) -> &[u64] {
        &self.0
    }

    pub(crate) fn place(&self, id: u64) -> Option<usize> {
        let (first, last) = (*self.0.first()?, *self.0.last()?);
        // Ids are mostly numbered without gaps, and then no search is needed.
        let guess = usize::try_from(id.checked_sub(first)?).ok().filter(|&at| at < self.0.len());
        if last - first == self.0.len() as u64 - 1 {
            return guess;
        }
        guess.filter(|&at| self.0[at] == id).or_else(|| self.0.binary_search(&id).ok())
    }
}
