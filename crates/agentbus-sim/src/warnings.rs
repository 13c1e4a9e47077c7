//! What the host should know of, though nothing has failed.

use std::collections::BTreeSet;

use agentbus_files::truncate;
use parking_lot::Mutex;

const MAX_WARNINGS: usize = 100;
const MAX_CHARS: usize = 1000;

/// Each text once. Of too many, the first in the alphabet stay, whichever turn ended first.
#[derive(Default)]
pub(crate) struct Warnings(Mutex<BTreeSet<String>>);

impl Warnings {
    pub(crate) fn add(&self, text: &str) {
        let mut all = self.0.lock();
        if all.insert(truncate(text, MAX_CHARS, "…")) {
            tracing::warn!("{text}");
        }
        if all.len() > MAX_WARNINGS {
            all.pop_last();
        }
    }

    pub(crate) fn take(&self) -> Vec<String> {
        std::mem::take(&mut *self.0.lock()).into_iter().collect()
    }
}
