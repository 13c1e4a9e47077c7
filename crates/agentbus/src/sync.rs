//! The primitives that the scheduler's protocols are built from.
//!
//! The crate's unit tests are concurrency models. They swap in the model checker's versions of
//! these, so that it explores the real code.

use std::sync::PoisonError;

#[cfg(test)]
pub(crate) use {
    crate::model::shim::{DashMap, scoped_thread_local},
    shuttle::{sync as base, thread_local},
};
#[cfg(not(test))]
pub(crate) use {
    scoped_tls::scoped_thread_local,
    std::{sync as base, thread_local},
};

/// Keys come from outside, so the hasher is randomly seeded.
#[cfg(not(test))]
pub(crate) type DashMap<K, V> = dashmap::DashMap<K, V, ahash::RandomState>;

pub(crate) use base::MutexGuard;
pub(crate) use base::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering};

/// A mutex without poisoning. No invariant here spans a call into user code.
#[derive(Default)]
pub(crate) struct Mutex<T>(base::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(base::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A reader-writer lock without poisoning.
#[derive(Default)]
pub(crate) struct RwLock<T>(base::RwLock<T>);

impl<T> RwLock<T> {
    pub(crate) fn read(&self) -> base::RwLockReadGuard<'_, T> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn write(&self) -> base::RwLockWriteGuard<'_, T> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Gives a value that several threads write a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Padded<T>(pub(crate) T);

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
