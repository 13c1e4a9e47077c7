//! The reminders of this worker's partitions by their due times, for which a stream has no index.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use agentbus::store::Reminder;
use parking_lot::Mutex;

/// Each lasts as long as its partition's feed.
#[derive(Default)]
pub(super) struct Schedules(Mutex<HashMap<u16, Weak<Mutex<Schedule>>>>);

#[derive(Default)]
pub(super) struct Schedule {
    /// The revision and the due time of each subject.
    known: HashMap<String, (u64, u64)>,
    by_due: BTreeMap<(u64, String), Reminder>,
}

/// What is stored under a reminder's subject.
pub(super) struct ReminderEntry {
    pub(super) subject: String,
    pub(super) revision: u64,
    /// It is absent if the reminder has gone.
    pub(super) reminder: Option<Reminder>,
}

impl Schedule {
    pub(super) fn update(&mut self, ReminderEntry { subject, revision, reminder }: ReminderEntry) {
        let Self { known, by_due } = self;
        if known.get(&subject).is_some_and(|&(seen, _)| seen > revision) {
            return;
        }
        known.remove(&subject).map(|(_, due)| by_due.remove(&(due, subject.clone())));
        if let Some(new) = reminder {
            known.insert(subject.clone(), (revision, new.due));
            by_due.insert((new.due, subject), new);
        }
    }
}

impl Schedules {
    pub(super) fn open(&self, partition: u16) -> Arc<Mutex<Schedule>> {
        let schedule = Arc::default();
        self.0.lock().insert(partition, Arc::downgrade(&schedule));
        schedule
    }

    fn get(&self, partition: u16) -> Option<Arc<Mutex<Schedule>>> {
        self.0.lock().get(&partition)?.upgrade()
    }

    pub(super) fn update(&self, partition: u16, entry: ReminderEntry) {
        self.get(partition).inspect(|schedule| schedule.lock().update(entry));
    }

    pub(super) fn earliest(&self, partitions: &[u16], limit: usize) -> Vec<Reminder> {
        let mut all = Vec::new();
        for schedule in partitions.iter().filter_map(|&partition| self.get(partition)) {
            all.extend(schedule.lock().by_due.values().take(limit).cloned());
        }
        all.sort_by_key(|reminder| reminder.due);
        all.truncate(limit);
        all
    }
}
