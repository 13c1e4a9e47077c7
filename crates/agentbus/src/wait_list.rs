//! The wakers of those who wait for a condition.

use std::future::poll_fn;
use std::task::{Poll, Waker};

use slab::Slab;

use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::{AtomicBool, Mutex};

/// As tokio's `Notify`, but a wait is a key rather than a pinned future, so an `Unpin` future can
/// hold one. A waiter registers and then checks its condition. Whoever changes the condition does
/// that first, and then calls [`wake_all`](Self::wake_all).
#[derive(Default)]
pub(crate) struct WaitList {
    wakers: Mutex<Wakers>,
    has_wakers: AtomicBool,
}

/// A waiter keeps its place when its waker has been taken.
#[derive(Default)]
struct Wakers {
    /// Mostly there is one, which then needs no allocation.
    first: Option<Option<Waker>>,
    others: Option<Box<Slab<Option<Waker>>>>,
}

/// A waiter's place in a list.
#[derive(Clone, Copy, Default)]
pub(crate) enum WaitKey {
    #[default]
    None,
    First,
    Other(u32),
}

impl Wakers {
    fn place(&mut self, key: &mut WaitKey) -> &mut Option<Waker> {
        if matches!((*key, &self.first), (WaitKey::None, None) | (WaitKey::First, _)) {
            *key = WaitKey::First;
            return self.first.get_or_insert_default();
        }
        let others = self.others.get_or_insert_default();
        let index =
            if let WaitKey::Other(index) = *key { index as usize } else { others.insert(None) };
        *key = WaitKey::Other(index as u32);
        &mut others[index]
    }
}

impl WaitList {
    pub(crate) fn register(&self, key: &mut WaitKey, waker: &Waker) {
        let mut wakers = self.wakers.lock();
        match wakers.place(key) {
            Some(registered) => registered.clone_from(waker),
            place => *place = Some(waker.clone()),
        }
        if !self.has_wakers.load(SeqCst) {
            self.has_wakers.store(true, SeqCst);
        }
    }

    #[inline]
    pub(crate) fn remove(&self, key: &mut WaitKey) {
        // Dropped after the lock, as a waker may own anything.
        let _waker = match std::mem::take(key) {
            WaitKey::None => None,
            WaitKey::First => self.wakers.lock().first.take(),
            WaitKey::Other(index) => {
                self.wakers.lock().others.as_mut().and_then(|it| it.try_remove(index as usize))
            }
        };
    }

    #[inline]
    pub(crate) fn wake_all(&self) {
        if self.has_wakers.load(SeqCst) {
            self.wake_registered();
        }
    }

    fn wake_registered(&self) {
        let mut wakers = self.wakers.lock();
        self.has_wakers.store(false, Relaxed);
        let first = wakers.first.as_mut().and_then(Option::take);
        let take_all = |all: &mut Box<Slab<Option<Waker>>>| {
            Vec::from_iter(all.iter_mut().filter_map(|(_, waker)| waker.take()))
        };
        let others = wakers.others.as_mut().map(take_all);
        drop(wakers);
        first.into_iter().for_each(Waker::wake);
        others.into_iter().flatten().for_each(Waker::wake);
    }

    /// Waits until `check` gives a value.
    pub(crate) async fn until<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        struct Registration<'a>(&'a WaitList, WaitKey);
        impl Drop for Registration<'_> {
            fn drop(&mut self) {
                self.0.remove(&mut self.1);
            }
        }

        let mut registration = Registration(self, WaitKey::default());
        poll_fn(|cx| {
            let value = check().or_else(|| {
                self.register(&mut registration.1, cx.waker());
                check()
            });
            value.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
