//! Carries the events that a scope's handlers emit to its reader.

use std::time::Duration;

use super::ScopeState;
use crate::error::{Error, ErrorKind, Result};
use crate::feed::Feed;
use crate::host;
use crate::payload::{Payload, TypeInfo};
use crate::sync::Ordering::SeqCst;

/// How long a handler waits for the reader of a full event stream, before the scope gives up.
const READER_PATIENCE: Duration = Duration::from_secs(30);

impl ScopeState {
    /// Starts to keep events of type `E`. Returns false if the scope already has a stream.
    pub(crate) fn open_events(&self, event: &'static TypeInfo) -> bool {
        self.events.set((event, Feed::new(self.settings.event_capacity))).is_ok()
    }

    /// The next event, or `None` once the scope has ended. A cancel skips those that are waiting.
    pub(crate) async fn next_event(&self) -> Option<Payload> {
        let (_, feed) = self.events.get()?;
        let is_cancelled =
            || matches!(self.ending(), Some(Err(why)) if why.kind() == ErrorKind::Cancelled);
        if is_cancelled() {
            return None;
        }
        tokio::select! {
            biased;
            event = feed.next() => return event,
            () = self.token.cancelled() => feed.close(),
            reason = self.stranded() => self.end(Err(reason)),
        }
        feed.close();
        if is_cancelled() { None } else { feed.next().await }
    }

    /// Returns if the scope's work cannot go on.
    async fn stranded(&self) -> Error {
        loop {
            let reason = self.core.lifecycle.stalled().await;
            if reason.kind() == ErrorKind::Closed || self.pending.load(SeqCst) > 0 {
                return reason;
            }
        }
    }

    /// Adds an event to the nearest stream of its type, if there is one. Waits while that is full.
    pub(crate) async fn emit(&self, mut event: Payload) -> Result<()> {
        let kind = event.info().id();
        let stream = self.lineage().find_map(|scope| {
            scope
                .events
                .get()
                .filter(|(wanted, _)| wanted.id() == kind)
                .map(|(_, feed)| (scope, feed))
        });
        loop {
            self.check_live()?;
            let Some((owner, feed)) = stream else { return Ok(()) };
            match feed.push_within(event, feed.capacity()) {
                Ok(()) => return Ok(()),
                Err(refused) => event = refused,
            }
            let Some(room) = feed.congestion() else { continue };
            tokio::select! {
                biased;
                () = room => {}
                () = self.token.cancelled() => {}
                () = host::sleep(READER_PATIENCE) => {
                    let text = format!("nobody has read the scope's events for {READER_PATIENCE:?}");
                    owner.end(Err(Error::new(ErrorKind::Overloaded, text)));
                }
            }
        }
    }
}
