//! Reads the runtime's dead letters.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::stream::{self, Stream, StreamExt};

use super::outlet::Outlet;
use super::runtime::Runtime;
use crate::dead_letter::DeadLetter;
use crate::shared::Shared;
use crate::sync::Ordering::Relaxed;
use crate::unwind::discard;

/// A stream of a runtime's dead letters, oldest first. It ends once the runtime has closed and all
/// have been read.
///
/// The runtime keeps the latest ones whether or not anybody reads them. It keeps the messages
/// in them only while a stream exists. Each is read once, so several streams share them out.
#[must_use = "dead letters keep their messages only while this exists"]
pub struct DeadLetters {
    shared: Arc<Shared>,
    letters: Outlet<DeadLetter>,
}

impl Runtime {
    /// The messages that were not handled, or that failed with no caller to tell.
    ///
    /// ```
    /// # use agentbus::prelude::*;
    /// # async fn watch(runtime: Runtime) {
    /// let mut letters = runtime.dead_letters();
    /// while let Some(letter) = letters.next().await {
    ///     eprintln!("a `{}` was not handled: {}", letter.type_name(), letter.reason());
    /// }
    /// # }
    /// ```
    pub fn dead_letters(&self) -> DeadLetters {
        let shared = &self.core.router.shared;
        shared.failures.dead_letter_readers.fetch_add(1, Relaxed);
        let next = async |it: Arc<Shared>| Some((it.failures.dead_letters.next().await?, it));
        let letters = Outlet::new(stream::unfold(shared.clone(), next));
        DeadLetters { shared: shared.clone(), letters }
    }
}

impl DeadLetters {
    /// Waits for the next one. Dropping the future loses none.
    pub async fn next(&mut self) -> Option<DeadLetter> {
        self.letters.stream().next().await
    }

    /// The next one, if there is one now.
    pub fn try_next(&mut self) -> Option<DeadLetter> {
        self.shared.failures.dead_letters.try_next()
    }

    /// How many were pushed out by newer ones before they were read.
    pub fn lost(&self) -> u64 {
        self.shared.failures.dead_letters.lost()
    }
}

impl Stream for DeadLetters {
    type Item = DeadLetter;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<DeadLetter>> {
        self.letters.stream().poll_next_unpin(cx)
    }
}

impl Drop for DeadLetters {
    fn drop(&mut self) {
        let failures = &self.shared.failures;
        if failures.dead_letter_readers.fetch_sub(1, Relaxed) == 1 {
            discard(failures.dead_letters.strip(|letter| letter.payload.take()));
        }
    }
}

super::opaque_debug!(DeadLetters);
