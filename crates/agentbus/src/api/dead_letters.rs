//! Reads the runtime's dead letters.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream, Stream, StreamExt};

use super::runtime::Runtime;
use crate::dead_letter::DeadLetter;
use crate::feed::Feed;

/// A stream of a runtime's dead letters, oldest first. It ends once the runtime has closed and all
/// have been read.
///
/// The runtime keeps the latest ones whether or not anybody reads them. Each is read once, so
/// several streams share them out.
pub struct DeadLetters {
    feed: Arc<Feed<DeadLetter>>,
    letters: BoxStream<'static, DeadLetter>,
}

impl Runtime {
    /// The messages that were not handled, or that failed with no caller to tell.
    pub fn dead_letters(&self) -> DeadLetters {
        let feed = self.core.ledger.dead_letters.clone();
        let letters = stream::unfold(feed.clone(), async |feed| Some((feed.next().await?, feed)));
        DeadLetters { feed, letters: letters.fuse().boxed() }
    }
}

impl DeadLetters {
    /// Waits for the next one. Dropping the future loses none.
    pub async fn next(&mut self) -> Option<DeadLetter> {
        self.letters.next().await
    }

    /// The next one, if there is one now.
    pub fn try_next(&mut self) -> Option<DeadLetter> {
        self.feed.try_next()
    }

    /// How many were pushed out by newer ones before they were read.
    pub fn lost(&self) -> u64 {
        self.feed.lost()
    }
}

impl Stream for DeadLetters {
    type Item = DeadLetter;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<DeadLetter>> {
        self.letters.poll_next_unpin(cx)
    }
}

super::opaque_debug!(DeadLetters);
