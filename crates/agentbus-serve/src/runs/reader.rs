//! Reads a run's events from any point.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use agentbus::prelude::*;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use super::driver::is_worth_retrying;
use super::live::Read;
use super::log::EventId;
use super::record::JsonResult;
use super::settings::TICK;
use super::view::Page;

/// For how long a reader waits out a worker or a store that is down.
const OUTAGE: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_millis(100);

/// An entry of a [`Run`].
#[derive(Debug)]
pub enum RunEvent<E, R> {
    /// A handler emitted this. To go on from here later, keep its id.
    Item(EventId, E),
    /// Forget all items so far. Some were of an attempt that was rolled back. The rest come again.
    Reset,
    /// The last entry: the reply, or why there is none.
    End(Result<R>),
}

/// Reads a run's events, and then its result. It holds up neither the run nor other readers, and dropping it changes
/// nothing.
pub struct Run<E, R> {
    runtime: Runtime,
    live: AgentId,
    /// The last event that was given out.
    position: EventId,
    /// What has been fetched, in the order in which it is given out.
    is_reset: bool,
    events: VecDeque<Arc<str>>,
    result: Option<JsonResult>,
    has_more: bool,
    has_ended: bool,
    types: PhantomData<fn() -> (E, R)>,
}

impl<E: DeserializeOwned, R: DeserializeOwned> Run<E, R> {
    pub(super) async fn open(
        runtime: &Runtime,
        live: AgentId,
        after: EventId,
    ) -> Result<Option<Self>> {
        let mut run = Self {
            runtime: runtime.clone(),
            live,
            position: after,
            is_reset: false,
            events: VecDeque::new(),
            result: None,
            has_more: true,
            has_ended: false,
            types: PhantomData,
        };
        Ok(run.fetch(false).await?.then_some(run))
    }

    /// The next entry, or `None` after the end. An error says that the run cannot be read now, or is gone, and
    /// nothing about its result. Dropping the future loses no entry.
    pub async fn next(&mut self) -> Result<Option<RunEvent<E, R>>> {
        self.read(true).await
    }

    /// As [`next`](Self::next), but it gives `None` in place of waiting for the run.
    pub async fn next_ready(&mut self) -> Result<Option<RunEvent<E, R>>> {
        self.read(false).await
    }

    /// Skips the events, and gives the result. Dropping the future changes nothing.
    pub async fn result(mut self) -> Result<R> {
        while let Some(event) = self.next().await? {
            if let RunEvent::End(result) = event {
                return result;
            }
        }
        Err(Error::new(ErrorKind::InvalidOption, "the run's result has already been read"))
    }

    /// Goes back to the first event.
    #[cfg(feature = "ag-ui")]
    pub(crate) fn rewind(&mut self) {
        self.events.clear();
        (self.position, self.result) = Default::default();
        (self.is_reset, self.has_more, self.has_ended) = (false, true, false);
    }

    async fn read(&mut self, may_wait: bool) -> Result<Option<RunEvent<E, R>>> {
        loop {
            if std::mem::take(&mut self.is_reset) {
                return Ok(Some(RunEvent::Reset));
            } else if let Some(json) = self.events.pop_front() {
                self.position = self.position.followed_by(&json);
                return Ok(Some(RunEvent::Item(self.position, decode(&json)?)));
            } else if let Some(result) = self.result.take() {
                self.has_ended = true;
                let result = result.map_err(|(kind, text)| Error::new(kind, text));
                return Ok(Some(RunEvent::End(result.and_then(|json| decode(&json)))));
            } else if self.has_ended || !(may_wait || self.has_more) {
                self.has_more = true;
                return Ok(None);
            } else if !self.fetch(may_wait).await? {
                return Err(Error::new(ErrorKind::Dropped, "the run has expired or been erased"));
            }
        }
    }

    /// Says whether there is such a run.
    async fn fetch(&mut self, may_wait: bool) -> Result<bool> {
        let mut failing_since = None;
        loop {
            let read = self.runtime.send(Read { after: self.position, may_wait }, &self.live);
            match read.unscoped().timeout(TICK * 2).await {
                Ok(None) => return Ok(false),
                Ok(Some(Page { is_reset, events, has_more, result })) => {
                    if is_reset {
                        self.position = EventId::default();
                    }
                    (self.is_reset, self.events, self.result) = (is_reset, events.into(), result);
                    self.has_more = has_more;
                    return Ok(true);
                }
                Err(error) if is_worth_retrying(&error) || is_cut_off(&error) => {
                    if failing_since.get_or_insert_with(Instant::now).elapsed() > OUTAGE {
                        return Err(error);
                    }
                    sleep(RETRY_AFTER).await;
                }
                Err(error) => return Err(error),
            }
        }
    }
}

/// Whether a wait has ended as its agent has moved, or its worker has closed. If that is this one, it refuses the next.
fn is_cut_off(error: &Error) -> bool {
    error.kind() == ErrorKind::Dropped
        || (error.kind() == ErrorKind::Closed && error.may_have_run())
}

fn decode<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|cause| {
        let text = format!("what a run has kept is no `{}`: {cause}", std::any::type_name::<T>());
        Error::new(ErrorKind::Codec, text)
    })
}

impl<E, R> std::fmt::Debug for Run<E, R> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Run").field(&self.live.key()).field(&self.position).finish()
    }
}
