//! The wakers of those who wait for a condition.

use std::future::poll_fn;
use std::task::{Poll, Waker};

use slab::Slab;

use crate::sync::Ordering::SeqCst;
use crate::sync::{AtomicBool, Mutex};

/// As tokio's `Notify`, but a wait is a key rather than a pinned future, so an `Unpin` future can
/// hold one. A waiter registers and then checks its condition. Whoever changes the condition does
/// that first, and then calls [`wake_all`](Self::wake_all).
#[derive(Default)]
pub(crate) struct WaitList {
    wakers: Mutex<Slab<Option<Waker>>>,
    has_wakers: AtomicBool,
}

/// A waiter's place in a list, once it has one.
#[derive(Default)]
pub(crate) struct WaitKey(Option<u32>);

impl WaitList {
    pub(crate) fn register(&self, key: &mut WaitKey, waker: &Waker) {
        let mut wakers = self.wakers.lock();
        match key.0.and_then(|index| wakers.get_mut(index as usize)) {
            Some(Some(registered)) => registered.clone_from(waker),
            Some(woken) => *woken = Some(waker.clone()),
            None => key.0 = Some(wakers.insert(Some(waker.clone())) as u32),
        }
        if !self.has_wakers.load(SeqCst) {
            self.has_wakers.store(true, SeqCst);
        }
    }

    #[inline]
    pub(crate) fn remove(&self, key: &mut WaitKey) {
        if let Some(index) = key.0.take() {
            // Dropped after the lock, as a waker may own anything.
            let _waker = self.wakers.lock().try_remove(index as usize);
        }
    }

    #[inline]
    pub(crate) fn wake_all(&self) {
        if self.has_wakers.load(SeqCst) {
            self.wake_registered();
        }
    }

    fn wake_registered(&self) {
        let mut wakers = self.wakers.lock();
        self.has_wakers.store(false, SeqCst);
        let mut taken = wakers.iter_mut().filter_map(|(_, waker)| waker.take());
        // Mostly there is one, which then needs no vector.
        let (first, rest) = (taken.next(), Vec::from_iter(taken));
        drop(wakers);
        first.into_iter().chain(rest).for_each(Waker::wake);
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
