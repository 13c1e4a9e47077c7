//! The reminders of one partition, which its owner keeps in memory.

use std::collections::{BTreeMap, HashMap};

use agentbus::Result;
use agentbus::store::Reminder;
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use crate::engine::ReminderEntry;
use crate::site::Site;

#[derive(Default)]
pub(crate) struct Schedule {
    index: Mutex<Index>,
    /// Set once it has those that were there at first.
    pub(crate) is_loaded: SetOnce<()>,
}

#[derive(Default)]
struct Index {
    /// The revision and the due time of each key.
    known: HashMap<String, (u64, u64)>,
    by_due: BTreeMap<(u64, String), Reminder>,
}

impl Schedule {
    pub(crate) fn update(
        &self,
        site: &Site,
        ReminderEntry { key, revision, reminder }: ReminderEntry,
    ) {
        let Index { known, by_due } = &mut *self.index.lock();
        if known.get(&key).is_some_and(|&(seen, _)| seen > revision) {
            return;
        }
        known.remove(&key).map(|(_, due)| by_due.remove(&(due, key.clone())));
        if let Some(new) = reminder {
            site.node.remind_at(new.due);
            known.insert(key.clone(), (revision, new.due));
            by_due.insert((new.due, key), new);
        }
    }

    pub(crate) fn earliest(&self, limit: usize) -> Vec<Reminder> {
        self.index.lock().by_due.values().take(limit).cloned().collect()
    }

    pub(crate) async fn follow(&self, site: &Site, partition: u16) -> Result<()> {
        let mut feed = site.engine.storage.clone().reminders(partition);
        loop {
            match feed.next().await? {
                Some(entry) => self.update(site, entry),
                None => _ = self.is_loaded.set(()),
            }
        }
    }
}
