//! Finds a cell by its id, or by the id's two parts.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use hashbrown::HashTable;

use crate::host;
use crate::id::AgentId;
use crate::sync::Mutex;

const SHARDS: usize = 64;

/// Each entry has its hash, so that a table can grow without a cache miss for each id's text.
type Table<T> = HashTable<(u64, Arc<T>)>;

#[repr(align(64))]
struct Shard<T>(Mutex<Table<T>>);

pub(crate) struct Directory<T> {
    shards: Box<[Shard<T>; SHARDS]>,
    /// Keys come from outside, so this is randomly seeded.
    hasher: ahash::RandomState,
}

impl<T: AsRef<AgentId>> Directory<T> {
    pub(crate) fn new() -> Self {
        let [a, b, c, d] = std::array::from_fn(|_| host::random());
        Self {
            shards: Box::new(std::array::from_fn(|_| Shard(Mutex::default()))),
            hasher: ahash::RandomState::with_seeds(a, b, c, d),
        }
    }

    #[inline]
    fn locate(&self, (agent_type, key): (&str, &str)) -> (u64, &Mutex<Table<T>>) {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(agent_type.as_bytes());
        hasher.write(key.as_bytes());
        let hash = hasher.finish();
        // A table uses the lowest bits and the highest ones.
        (hash, &self.shards[(hash >> 48) as usize % SHARDS].0)
    }

    #[inline]
    pub(crate) fn find(&self, parts: (&str, &str)) -> Option<Arc<T>> {
        let (hash, shard) = self.locate(parts);
        let is_wanted =
            |(own, it): &(u64, Arc<T>)| *own == hash && (**it).as_ref().parts() == parts;
        shard.lock().find(hash, is_wanted).map(|(_, found)| found.clone())
    }

    pub(crate) fn get(&self, id: &AgentId) -> Option<Arc<T>> {
        self.find(id.parts())
    }

    /// Gives what is listed under the id of `new`, or else lists `new` and calls `listed` with the
    /// directory still locked.
    pub(super) fn get_or_insert<R>(
        &self,
        new: &Arc<T>,
        listed: impl FnOnce() -> R,
    ) -> Result<R, Arc<T>> {
        let id = (**new).as_ref();
        let (hash, shard) = self.locate(id.parts());
        let mut table = shard.lock();
        if let Some((_, other)) =
            table.find(hash, |(own, it)| *own == hash && (**it).as_ref() == id)
        {
            return Err(other.clone());
        }
        table.insert_unique(hash, (hash, new.clone()), |(hash, _)| *hash);
        Ok(listed())
    }

    pub(super) fn remove_if(&self, id: &AgentId, test: impl FnOnce(&T) -> bool) {
        let (hash, shard) = self.locate(id.parts());
        let mut table = shard.lock();
        let found = table.find_entry(hash, |(own, it)| *own == hash && (**it).as_ref() == id);
        let removed = found.ok().filter(|entry| test(&entry.get().1)).map(|it| it.remove().0);
        drop(table);
        drop(removed);
    }

    /// In no order.
    pub(crate) fn all(&self) -> Vec<Arc<T>> {
        let mut all = Vec::new();
        for shard in self.shards.iter() {
            all.extend(shard.0.lock().iter().map(|(_, it)| it.clone()));
        }
        all
    }

    /// In the order of their ids.
    pub(crate) fn sorted(&self) -> Vec<Arc<T>> {
        let mut all = self.all();
        all.sort_unstable_by(|a, b| (**a).as_ref().cmp((**b).as_ref()));
        all
    }

    pub(crate) fn clear(&self) {
        for shard in self.shards.iter() {
            let _table = std::mem::take(&mut *shard.0.lock());
        }
    }
}
