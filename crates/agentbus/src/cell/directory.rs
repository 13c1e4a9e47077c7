//! Finds a cell, or whatever else belongs to an agent, by its id, or by the id's two parts.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hasher};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use hashbrown::HashTable;

use crate::host;
use crate::id::AgentId;
use crate::sync::Mutex;

const SHARDS: usize = 64;

/// Each entry has its hash, so that a table can grow without a cache miss for each id's text.
type Table<T> = HashTable<(u64, Arc<T>)>;

#[repr(align(64))]
struct Shard<T>(Mutex<Entries<T>>);

struct Entries<T> {
    table: Table<T>,
    /// It is made when a page is first asked for.
    sorted: Option<BTreeSet<ById>>,
}

/// An id that a set can be searched for by any text.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ById(AgentId);

impl Borrow<str> for ById {
    fn borrow(&self) -> &str {
        self.0.as_str()
    }
}

pub(crate) struct Directory<T> {
    shards: Box<[Shard<T>; SHARDS]>,
    /// Keys come from outside, so this is randomly seeded.
    hasher: ahash::RandomState,
}

impl<T: AsRef<AgentId>> Directory<T> {
    pub(crate) fn new() -> Self {
        let [a, b, c, d] = std::array::from_fn(|_| host::random());
        Self {
            shards: Box::new(std::array::from_fn(|_| {
                Shard(Mutex::new(Entries { table: Table::new(), sorted: None }))
            })),
            hasher: ahash::RandomState::with_seeds(a, b, c, d),
        }
    }

    #[inline]
    fn locate(&self, (agent_type, key): (&str, &str)) -> (u64, &Mutex<Entries<T>>) {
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
        shard.lock().table.find(hash, is_wanted).map(|(_, found)| found.clone())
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
        let Entries { table, sorted } = &mut *shard.lock();
        if let Some((_, other)) =
            table.find(hash, |(own, it)| *own == hash && (**it).as_ref() == id)
        {
            return Err(other.clone());
        }
        table.insert_unique(hash, (hash, new.clone()), |(hash, _)| *hash);
        sorted.iter_mut().for_each(|sorted| _ = sorted.insert(ById(id.clone())));
        Ok(listed())
    }

    /// Lists `new` in place of any other with its id.
    pub(crate) fn replace(&self, new: Arc<T>) {
        let id = (*new).as_ref().clone();
        let (hash, shard) = self.locate(id.parts());
        let Entries { table, sorted } = &mut *shard.lock();
        let is_same = |(own, it): &(u64, Arc<T>)| *own == hash && *(**it).as_ref() == id;
        table.entry(hash, is_same, |(hash, _)| *hash).insert((hash, new));
        sorted.iter_mut().for_each(|sorted| _ = sorted.insert(ById(id.clone())));
    }

    pub(crate) fn remove_if(&self, id: &AgentId, test: impl FnOnce(&T) -> bool) {
        let (hash, shard) = self.locate(id.parts());
        let mut entries = shard.lock();
        let found =
            entries.table.find_entry(hash, |(own, it)| *own == hash && (**it).as_ref() == id);
        let removed = found.ok().filter(|entry| test(&entry.get().1)).map(|it| it.remove().0);
        if let Some(sorted) = entries.sorted.as_mut().filter(|_| removed.is_some()) {
            sorted.remove(id.as_str());
        }
        drop(entries);
        drop(removed);
    }

    /// The first ids that begin with `prefix` and come after `after`.
    pub(crate) async fn page(&self, prefix: &str, after: &str, limit: usize) -> Vec<AgentId> {
        let (mut page, start) =
            (Vec::new(), if after < prefix { Included(prefix) } else { Excluded(after) });
        for shard in self.shards.iter() {
            let was_long = {
                let Entries { table, sorted } = &mut *shard.0.lock();
                let is_long = sorted.is_none() && table.len() > 1024;
                let ids = || table.iter().map(|(_, it)| ById((**it).as_ref().clone())).collect();
                let later = sorted.get_or_insert_with(ids).range::<str, _>((start, Unbounded));
                let ids = later.map(|it| &it.0).take_while(|id| id.as_str().starts_with(prefix));
                let last = page.get(limit.saturating_sub(1)).cloned();
                page.extend(
                    ids.take_while(|&id| last.as_ref().is_none_or(|last| id < last))
                        .take(limit)
                        .cloned(),
                );
                is_long
            };
            page.sort();
            page.truncate(limit);
            if was_long {
                host::yield_now().await;
            }
        }
        page
    }

    /// All, in parts that are quick to copy.
    pub(crate) fn parts(&self) -> impl Iterator<Item = Vec<Arc<T>>> {
        self.shards
            .iter()
            .map(|shard| shard.0.lock().table.iter().map(|(_, it)| it.clone()).collect())
    }

    /// In no order.
    pub(crate) fn all(&self) -> Vec<Arc<T>> {
        self.parts().flatten().collect()
    }

    /// In the order of their ids.
    pub(crate) fn sorted(&self) -> Vec<Arc<T>> {
        let mut all = self.all();
        all.sort_unstable_by(|a, b| (**a).as_ref().cmp((**b).as_ref()));
        all
    }

    pub(crate) fn clear(&self) {
        for shard in self.shards.iter() {
            let _entries = std::mem::replace(
                &mut *shard.0.lock(),
                Entries { table: Table::new(), sorted: None },
            );
        }
    }
}
