//! What a worker knows of a run, which the live agent and its driver share.

use std::sync::Arc;

use agentbus::__private::{Attempt, Emitted};
use agentbus::prelude::*;
use agentbus::{Deferred, Replier};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use uuid::Uuid;

use super::log::{EventId, Log};
use super::record::{JsonResult, Load, Loaded};

/// A page ends with the event that takes it past this size.
const PAGE_BYTES: usize = 32 << 10;
/// Beyond this many waiting readers all are answered, as some may have left.
const MAX_WAITING: usize = 16_384;

/// Events for a reader.
#[derive(Serialize, Deserialize)]
pub(super) struct Page {
    /// The reader has events that are void, and these are the first of the run.
    pub(super) is_reset: bool,
    pub(super) events: Vec<Arc<str>>,
    pub(super) has_more: bool,
    /// It comes with the last event.
    pub(super) result: Option<JsonResult>,
}

pub(super) struct View {
    pub(super) serial: Uuid,
    /// Ends the run early.
    pub(super) stop: CancellationToken,
    /// Says that a commit or a roll-back has come.
    pub(super) settled: Notify,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) log: Log,
    /// The attempt that the events of plain handlers count as, for as long as the driver waits for a reply.
    pub(super) plain: Option<Attempt>,
    /// No more events are taken.
    pub(super) is_closed: bool,
    /// It has been cancelled, or has passed its deadline.
    pub(super) is_called_off: bool,
    /// How many of the record's pieces the log has.
    pieces: usize,
    result: Option<JsonResult>,
    waiting: Vec<(EventId, Replier<Option<Page>>)>,
}

impl State {
    fn page(&self, after: EventId) -> Page {
        let known = self.log.after(after);
        let is_reset = known.is_none();
        let mut rest = known.or_else(|| self.log.after(EventId::default())).into_iter().flatten();
        let (mut events, mut bytes) = (Vec::new(), 0);
        while bytes < PAGE_BYTES
            && let Some(json) = rest.next()
        {
            bytes += events.push_mut(json.clone()).len();
        }
        let has_more = rest.next().is_some();
        Page { is_reset, events, has_more, result: self.result.clone().filter(|_| !has_more) }
    }

    fn answer_waiting(&mut self) {
        for (after, replier) in std::mem::take(&mut self.waiting) {
            replier.reply(Some(self.page(after)));
        }
    }
}

pub(super) fn calls_off(result: &JsonResult) -> bool {
    matches!(result, Err((ErrorKind::Cancelled | ErrorKind::Timeout, _)))
}

impl View {
    pub(super) fn new(serial: Uuid) -> Self {
        let (stop, settled, state) = Default::default();
        Self { serial, stop, settled, state }
    }

    /// Answers the readers if `change` gives them news.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let before = state.log.last();
        let output = change(&mut state);
        if state.log.last() != before || state.result.is_some() {
            state.answer_waiting();
        }
        if state.log.is_too_long() {
            self.stop.cancel();
        }
        output
    }

    pub(super) fn has_ended(&self) -> bool {
        self.state.lock().result.is_some()
    }

    /// Lets readers ask again, so that none is kept which has left.
    pub(super) fn answer_waiting(&self) {
        self.state.lock().answer_waiting();
    }

    pub(super) fn read(&self, after: EventId, may_wait: bool) -> Deferred<Option<Page>> {
        let mut state = self.state.lock();
        if !may_wait || state.log.last() != after || state.result.is_some() {
            return Deferred::ready(Some(state.page(after)));
        }
        if state.waiting.len() >= MAX_WAITING {
            state.answer_waiting();
        }
        let (replier, page) = Deferred::channel();
        state.waiting.push((after, replier));
        page
    }

    /// Says whether the run has been called off.
    pub(super) fn add(&self, emitted: Emitted) -> bool {
        self.update(|State { log, plain, is_closed, result, .. }| match emitted {
            _ if *is_closed || result.is_some() => {}
            Emitted::Plain(json) => {
                plain.iter().for_each(|&it| log.add(it, log.count_of(it), &json))
            }
            Emitted::Tentative(attempt, index, json) => log.add(attempt, index, &json),
            Emitted::RolledBack(attempt) => {
                log.roll_back(attempt.id);
                self.settled.notify_one();
            }
        });
        self.state.lock().is_called_off
    }

    /// Reads what is new in the record, and says whether that still has this run.
    pub(super) async fn refresh(&self, record: &AgentId, ctx: &Context) -> Result<bool> {
        loop {
            let next = self.state.lock().pieces;
            let loaded = ctx.send(Load { piece: next }, record).await?;
            let Some(Loaded { piece, ending, .. }) = loaded.filter(|it| it.serial == self.serial)
            else {
                return Ok(false);
            };
            self.update(|state| match (&piece, ending) {
                // The agent and its driver may both be reading.
                _ if state.pieces != next || state.result.is_some() => {}
                (Some(piece), _) => {
                    state.log.commit(piece);
                    state.pieces += 1;
                    self.settled.notify_one();
                }
                (None, Some(ending)) => {
                    state.log.roll_back_open();
                    state.log.arrange(&ending.order);
                    state.is_called_off = calls_off(&ending.result);
                    state.result = Some(ending.result);
                }
                (None, None) => {}
            });
            if piece.is_none() {
                return Ok(true);
            }
        }
    }
}
