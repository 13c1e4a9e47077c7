//! The primitives that the scheduler's protocols are built from.
//!
//! The crate's unit tests are concurrency models. They swap in the model checker's versions of
//! these, so that it explores the real code.

pub(crate) use atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering};
#[cfg(test)]
pub(crate) use {
    crate::model::shim::{AtomicCell, DashMap, Mutex, MutexGuard, RwLock, scoped_thread_local},
    shuttle::{sync::atomic, thread_local},
};
#[cfg(not(test))]
pub(crate) use {
    crossbeam_utils::atomic::AtomicCell,
    parking_lot::{Mutex, MutexGuard, RwLock},
    scoped_tls::scoped_thread_local,
    std::{sync::atomic, thread_local},
};

/// Keys come from outside, so the hasher is randomly seeded.
#[cfg(not(test))]
pub(crate) type DashMap<K, V> = dashmap::DashMap<K, V, ahash::RandomState>;

/// Waits until `check` gives a value. Whoever changes its answer must notify all of `changed`'s
/// waiters afterwards.
pub(crate) async fn until<T>(
    changed: &tokio::sync::Notify,
    mut check: impl FnMut() -> Option<T>,
) -> T {
    loop {
        // Made before the check, so that a change in between is not missed.
        let notified = changed.notified();
        if let Some(value) = check() {
            return value;
        }
        notified.await;
    }
}
