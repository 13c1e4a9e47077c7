//! Stand-ins whose every step the model checker can see.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;

pub(crate) use shuttle::sync::MutexGuard;
use shuttle::sync::{RwLockReadGuard, RwLockWriteGuard};

#[derive(Default)]
pub(crate) struct Mutex<T>(shuttle::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(shuttle::sync::Mutex::new(value))
    }

    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) struct AtomicCell<T>(Mutex<T>);

impl<T> AtomicCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub(crate) fn swap(&self, value: T) -> T {
        std::mem::replace(&mut self.0.lock(), value)
    }
}

#[derive(Default)]
pub(crate) struct RwLock<T>(shuttle::sync::RwLock<T>);

impl<T> RwLock<T> {
    pub(crate) fn read(&self) -> RwLockReadGuard<'_, T> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The part of `DashMap` that the crate uses, as one shard whose order does not vary.
pub(crate) struct DashMap<K, V>(Mutex<BTreeMap<K, V>>);

/// An entry, which keeps the map locked.
pub(crate) struct Ref<'a, K, V>(MutexGuard<'a, BTreeMap<K, V>>, K);

pub(crate) struct Copied<K, V>(K, V);

impl<K, V> Default for DashMap<K, V> {
    fn default() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }
}

impl<K: Ord + Clone, V> DashMap<K, V> {
    pub(crate) fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<Ref<'_, K, V>>
    where
        K: Borrow<Q>,
    {
        let map = self.0.lock();
        let key = map.get_key_value(key)?.0.clone();
        Some(Ref(map, key))
    }

    pub(crate) fn contains_key<Q: Ord + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.get(key).is_some()
    }

    pub(crate) fn entry(&self, key: K) -> Ref<'_, K, V> {
        Ref(self.0.lock(), key)
    }

    pub(crate) fn insert(&self, key: K, value: V) -> Option<V> {
        self.0.lock().insert(key, value)
    }

    pub(crate) fn remove(&self, key: &K) -> Option<V> {
        self.0.lock().remove(key)
    }

    pub(crate) fn remove_if(&self, key: &K, test: impl FnOnce(&K, &V) -> bool) -> Option<V> {
        self.remove_if_mut(key, |key, value| test(key, value))
    }

    pub(crate) fn remove_if_mut(
        &self,
        key: &K,
        test: impl FnOnce(&K, &mut V) -> bool,
    ) -> Option<V> {
        let mut map = self.0.lock();
        test(key, map.get_mut(key)?).then(|| map.remove(key))?
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Copied<K, V>>
    where
        V: Clone,
    {
        self.0.lock().clone().into_iter().map(|(key, value)| Copied(key, value))
    }

    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }
}

impl<K: Ord + Clone, V> Ref<'_, K, V> {
    pub(crate) fn or_insert_with(mut self, value: impl FnOnce() -> V) -> Self {
        self.0.entry(self.1.clone()).or_insert_with(value);
        self
    }

    pub(crate) fn or_default(self) -> Self
    where
        V: Default,
    {
        self.or_insert_with(V::default)
    }
}

impl<K: Ord, V> Deref for Ref<'_, K, V> {
    type Target = V;

    fn deref(&self) -> &V {
        &self.0[&self.1]
    }
}

impl<K: Ord, V> DerefMut for Ref<'_, K, V> {
    fn deref_mut(&mut self) -> &mut V {
        self.0.get_mut(&self.1).expect("the entry is locked")
    }
}

impl<K, V> Copied<K, V> {
    pub(crate) fn key(&self) -> &K {
        &self.0
    }

    pub(crate) fn value(&self) -> &V {
        &self.1
    }
}

/// A scoped thread-local that is never set, as the model's threads share one real thread. So the
/// models' handlers must send through their context, not through a `Runtime`.
pub(crate) struct Unset<T>(pub(crate) std::marker::PhantomData<fn(T)>);

impl<T> Unset<T> {
    pub(crate) fn set<R>(&self, _: &T, code: impl FnOnce() -> R) -> R {
        code()
    }

    pub(crate) fn is_set(&self) -> bool {
        false
    }

    pub(crate) fn with<R>(&self, _: impl FnOnce(&T) -> R) -> R {
        unreachable!("it is never set")
    }
}

macro_rules! scoped_thread_local {
    ($(#[$doc:meta])* $visibility:vis static $name:ident: $type:ty) => {
        $visibility static $name: $crate::model::shim::Unset<$type> =
            $crate::model::shim::Unset(std::marker::PhantomData);
    };
}
pub(crate) use scoped_thread_local;
