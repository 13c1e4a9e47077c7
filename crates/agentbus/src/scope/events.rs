//! Carries the events that a scope's handlers emit to its reader.

use std::future::pending;
use std::time::Duration;

use super::event_queue::{EventQueue, Reader};
use super::state::ScopeState;
use crate::backpressure::WhenFull;
use crate::error::{Error, ErrorKind, Result};
use crate::feed::Feed;
use crate::host;
use crate::payload::Payload;
use crate::wire::{Coder, EncodedPayload};

/// How long a handler waits for the reader of a full event stream, before the scope gives up.
const READER_TIMEOUT: Duration = Duration::from_secs(30);

/// Starts to keep events. Returns false if the scope already has a reader.
pub(crate) fn open(scope: &ScopeState, reader: Reader) -> bool {
    let feed = Feed::new(scope.settings.event_capacity);
    scope.events.set(Box::new(EventQueue { reader, feed })).is_ok()
}

fn queues(scope: &ScopeState) -> impl Iterator<Item = (&ScopeState, &EventQueue)> {
    scope.lineage().filter_map(|it| Some((it, &**it.events.get()?)))
}

/// Adds an event to the nearest stream of its type, if there is one. Waits while that is full.
pub(crate) async fn emit(
    scope: &ScopeState,
    mut event: Payload,
    coder: Option<Coder>,
) -> Result<()> {
    let (kind, name) = (event.info().id(), coder.map_or(event.info().name(), |it| it.name));
    let queue = queues(scope).find(|(_, queue)| match &queue.reader {
        Reader::Local(wanted, _) => wanted.id() == kind,
        Reader::Remote(names) => names.iter().any(|it| it == name),
    });
    let Some((owner, EventQueue { reader, feed })) = queue else { return scope.check_live() };
    if let Reader::Remote(_) = reader {
        let text =
            || format!("the event `{name}` has no wire name, and its reader is on another worker");
        event = Payload::new(
            coder.ok_or_else(|| Error::new(ErrorKind::Codec, text()))?.encode(&event)?,
        );
    }
    loop {
        scope.check_live()?;
        match feed.push_within(event, feed.capacity()) {
            Ok(()) => return Ok(()),
            Err(refused) => event = refused,
        }
        let Err(Some(room)) = feed.check_room(feed.capacity(), WhenFull::Wait) else { continue };
        tokio::select! {
            biased;
            () = room.opened() => {}
            _ = scope.ended() => {}
            () = host::sleep(READER_TIMEOUT) => {
                let text = format!("nobody has read the scope's events for {READER_TIMEOUT:?}");
                owner.end(Err(Error::new(ErrorKind::Overloaded, text)));
            }
        }
    }
}

/// The next event, or `None` once the scope has ended. A cancel skips those that are waiting.
pub(crate) async fn next(scope: &ScopeState) -> Option<Payload> {
    let feed = &scope.events.get()?.feed;
    let is_cancelled =
        || matches!(scope.ending(), Some(Err(why)) if why.kind() == ErrorKind::Cancelled);
    if is_cancelled() {
        return None;
    }
    tokio::select! {
        biased;
        event = feed.next() => return event,
        _ = scope.ended() => {}
        reason = stranded(scope) => scope.end(Err(reason)),
    }
    feed.close();
    if is_cancelled() { None } else { feed.next().await }
}

/// Returns if the scope's work cannot go on.
async fn stranded(scope: &ScopeState) -> Error {
    loop {
        let reason = scope.shared().lifecycle.stalled().await;
        if reason.kind() == ErrorKind::Closed || !scope.is_idle() {
            return reason;
        }
    }
}

/// The wire names of the events that other runtimes should send.
pub(crate) fn wanted(scope: &ScopeState) -> Vec<String> {
    queues(scope).flat_map(|(_, queue)| queue.reader.wire_names()).map(str::to_owned).collect()
}

/// The next event for a reader in another runtime.
pub(crate) async fn next_encoded(scope: &ScopeState) -> EncodedPayload {
    let Some(queue) = scope.events.get() else { return pending().await };
    match queue.feed.next().await.and_then(|event| event.downcast().ok()) {
        Some(event) => event,
        None => pending().await,
    }
}

pub(crate) fn try_next_encoded(scope: &ScopeState) -> Option<EncodedPayload> {
    scope.events.get()?.feed.try_next()?.downcast().ok()
}

/// Adds an event from another runtime, which cannot be made to wait.
pub(crate) fn receive(scope: &ScopeState, event: EncodedPayload, overload_limit: usize) {
    let wants = |reader: &Reader| reader.wire_names().any(|name| name == event.wire_name);
    let Some((owner, queue)) = queues(scope).find(|(_, it)| wants(&it.reader)) else { return };
    let event = match &queue.reader {
        Reader::Local(_, Some(coder)) => coder.message.decode(&event.content),
        _ => Ok(Payload::new(event)),
    };
    let limit = overload_limit.max(queue.feed.capacity());
    let full =
        |_| Error::new(ErrorKind::Overloaded, format!("the scope has {limit} unread events"));
    if let Err(reason) = event.and_then(|it| queue.feed.push_within(it, limit).map_err(full)) {
        owner.end(Err(reason));
    }
}
