//! The results of effects that the store has refused, until it takes them.

use ahash::HashMap;

use crate::id::{AgentId, MessageId};
use crate::store::Change;
use crate::sync::Mutex;

type Key = (AgentId, MessageId);

/// No new message is accepted while the store fails, so this is bounded by the handlers under way.
#[derive(Default)]
pub(super) struct Unwritten(Mutex<HashMap<Key, Vec<Change>>>);

impl Unwritten {
    pub(super) fn add(&self, key: Key, change: Change) {
        self.0.lock().entry(key).or_default().push(change);
    }

    pub(super) fn get(&self, key: &Key) -> Option<Vec<Change>> {
        self.0.lock().get(key).cloned()
    }

    pub(super) fn forget(&self, agent: &AgentId) {
        self.0.lock().retain(|(own, _), _| own != agent);
    }

    pub(super) fn remove(&self, key: &Key, changes: &[Change]) {
        let mut all = self.0.lock();
        let Some(kept) = all.get_mut(key) else { return };
        kept.retain(|change| !changes.contains(change));
        if kept.is_empty() {
            all.remove(key);
        }
    }
}
