//! What the public streams are made of.

use std::sync::{Mutex, PoisonError};

use futures_util::stream::{BoxStream, Stream, StreamExt};

/// A boxed stream that is `Sync` and may be polled after its end. The mutex is never locked.
pub(super) struct Outlet<T>(Mutex<BoxStream<'static, T>>);

impl<T> Outlet<T> {
    pub(super) fn new(stream: impl Stream<Item = T> + Send + 'static) -> Self {
        Self(Mutex::new(stream.fuse().boxed()))
    }

    pub(super) fn stream(&mut self) -> &mut BoxStream<'static, T> {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}
