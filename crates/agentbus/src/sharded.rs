//! Values that each thread has its own copy of, so that threads do not contend for them.

use std::cell::Cell;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::sync::thread_local;

const SHARDS: usize = 16;

/// Threads take the shards in turn, so up to 16 of them share none.
pub(crate) struct Sharded<T>(Box<[CachePadded<T>; SHARDS]>);

/// An `Arc` whose count only one thread mostly writes. Get one from [`Sharded::arcs`].
pub(crate) type LocalArc<T> = Arc<CachePadded<Arc<T>>>;

thread_local! {
    static SHARD: Cell<usize> = const { Cell::new(usize::MAX) };
}

impl<T> Sharded<T> {
    pub(crate) fn new(mut make: impl FnMut() -> T) -> Self {
        Self(Box::new(std::array::from_fn(|_| CachePadded::new(make()))))
    }

    /// This thread's shard.
    #[inline]
    pub(crate) fn local(&self) -> &T {
        let index = SHARD.with(|shard| {
            if shard.get() == usize::MAX {
                shard.set(crate::host::thread_number() % SHARDS);
            }
            shard.get()
        });
        &self.0[index % SHARDS]
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|shard| &**shard)
    }
}

impl<T: ?Sized> Sharded<LocalArc<T>> {
    /// For an `Arc` that is cloned for each request.
    pub(crate) fn arcs(value: &Arc<T>) -> Self {
        Self::new(|| Arc::new(CachePadded::new(value.clone())))
    }

    /// How many clones have been taken and not yet dropped.
    pub(crate) fn clones(&self) -> usize {
        self.iter().map(|shard| Arc::strong_count(shard) - 1).sum()
    }
}
