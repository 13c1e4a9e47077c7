//! Carries one reply from a handler to its caller.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crate::error::{Error, ErrorKind, Result};
use crate::payload::Payload;
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicBool, Mutex};

/// How far a request has come. It only ever moves down this list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RequestPhase {
    Queued,
    Begun,
    /// Answered, or withdrawn before it began.
    Over,
}

/// Who waits for a reply. Only an outside caller's request is held while the runtime is stopped.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Asker {
    Outside,
    /// Work that is under way.
    Inside,
    /// Whoever gave the runtime a command.
    Command,
}

pub(crate) struct ReplySlot {
    asker: Asker,
    /// The request has to pass the interventions, so its reply must too.
    is_filtered: bool,
    /// Only the responder uses this. It lies here so that an envelope takes 64 bytes.
    has_answered: AtomicBool,
    state: Mutex<State>,
}

struct State {
    stage: RequestPhase,
    /// The runtime was stopped while the request was queued.
    held: bool,
    /// The request is in the store, so it may run after a crash whatever its caller is told.
    stored: bool,
    caller_left: bool,
    result: Option<Result<Payload>>,
    caller: Option<Waker>,
    /// Whoever waits for the caller to leave.
    watcher: Option<Box<Waker>>,
}

pub(crate) fn channel(stage: RequestPhase, asker: Asker) -> (Responder, PendingReply) {
    filtered_channel(stage, asker, false)
}

pub(crate) fn filtered_channel(
    stage: RequestPhase,
    asker: Asker,
    is_filtered: bool,
) -> (Responder, PendingReply) {
    let state = State {
        stage,
        held: false,
        stored: false,
        caller_left: false,
        result: None,
        caller: None,
        watcher: None,
    };
    let slot = Arc::new(ReplySlot {
        asker,
        is_filtered,
        has_answered: AtomicBool::new(false),
        state: Mutex::new(state),
    });
    (Responder(slot.clone()), PendingReply(slot))
}

impl ReplySlot {
    /// The request's stage, which is `Over` if its caller no longer waits.
    pub(crate) fn stage(&self) -> RequestPhase {
        let state = self.state.lock();
        if state.caller_left { RequestPhase::Over } else { state.stage }
    }

    pub(crate) fn is_command(&self) -> bool {
        self.asker == Asker::Command
    }

    /// Fails the request if it has not begun, so that it never will.
    pub(crate) fn withdraw(&self, reason: Error) -> bool {
        let reason = if self.state.lock().stored { reason.in_doubt() } else { reason };
        self.finish(Err(reason), |state| state.stage == RequestPhase::Queued && !state.caller_left)
            .is_ok()
    }

    /// Tells the caller that its request has met a runtime that is not running.
    pub(crate) fn hold(&self) {
        let mut state = self.state.lock();
        let is_news = !std::mem::replace(&mut state.held, true);
        let caller = state.caller.take_if(|_| is_news);
        drop(state);
        caller.into_iter().for_each(Waker::wake);
    }

    /// Stores the result and wakes the caller, or gives the result back unless `when` holds.
    fn finish(
        &self,
        result: Result<Payload>,
        when: impl FnOnce(&State) -> bool,
    ) -> Result<(), Result<Payload>> {
        let mut state = self.state.lock();
        if !when(&state) {
            return Err(result);
        }
        (state.stage, state.result) = (RequestPhase::Over, Some(result));
        let caller = state.caller.take();
        drop(state);
        caller.into_iter().for_each(Waker::wake);
        Ok(())
    }
}

/// The answering end. Dropping it fails the caller, so no path can leave one waiting.
pub(crate) struct Responder(Arc<ReplySlot>);

impl Responder {
    /// Gives the result back if the caller has left.
    pub(crate) fn answer(self, result: Result<Payload>) -> Result<(), Result<Payload>> {
        self.0.has_answered.store(true, Relaxed);
        let mut withdrawn = false;
        let refused = self.0.finish(result, |state| {
            withdrawn = state.stage == RequestPhase::Over;
            !withdrawn && !state.caller_left
        });
        // The caller of a withdrawn request has had its answer.
        if withdrawn { Ok(()) } else { refused }
    }

    /// Marks the request as begun, or returns false if it was withdrawn.
    pub(crate) fn begin(&self) -> bool {
        self.with(|state| {
            let queued = state.stage == RequestPhase::Queued;
            if queued {
                state.stage = RequestPhase::Begun;
            }
            queued
        })
    }

    pub(crate) fn slot(&self) -> &Arc<ReplySlot> {
        &self.0
    }

    pub(crate) fn is_withdrawn(&self) -> bool {
        self.with(|state| state.stage == RequestPhase::Over)
    }

    pub(crate) fn is_urgent(&self) -> bool {
        self.0.asker != Asker::Outside
    }

    /// Returns once the caller has left.
    pub(crate) async fn abandoned(&self) {
        let poll = |cx: &mut Context<'_>| {
            self.with(|state| {
                state.watcher = (!state.caller_left).then(|| Box::new(cx.waker().clone()));
                if state.caller_left { Poll::Ready(()) } else { Poll::Pending }
            })
        };
        std::future::poll_fn(poll).await;
    }

    pub(crate) fn set_stored(&self) {
        self.with(|state| state.stored = true);
    }

    pub(crate) fn is_filtered(&self) -> bool {
        self.0.is_filtered
    }

    pub(crate) fn is_command(&self) -> bool {
        self.0.is_command()
    }

    fn with<T>(&self, access: impl FnOnce(&mut State) -> T) -> T {
        access(&mut self.0.state.lock())
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        let slot = &self.0;
        if slot.has_answered.load(Relaxed) {
            return;
        }
        let reason = match slot.stage() {
            RequestPhase::Over => return,
            RequestPhase::Queued if !slot.state.lock().stored => Error::closed(),
            _ => Error::closed().in_doubt(),
        };
        let _ = slot.finish(Err(reason), |state| state.stage != RequestPhase::Over);
    }
}

/// The calling end.
pub(crate) struct PendingReply(Arc<ReplySlot>);

impl PendingReply {
    pub(crate) fn slot(&self) -> &Arc<ReplySlot> {
        &self.0
    }

    /// Gives the reply. With `or_held`, it gives `None` once the request has met a stopped runtime.
    pub(crate) fn poll(&self, cx: &Context<'_>, or_held: bool) -> Poll<Option<Result<Payload>>> {
        let mut state = self.0.state.lock();
        if state.result.is_some() || (or_held && state.held) {
            return Poll::Ready(state.result.take());
        }
        match &mut state.caller {
            Some(caller) => caller.clone_from(cx.waker()),
            caller => *caller = Some(cx.waker().clone()),
        }
        Poll::Pending
    }
}

impl Drop for PendingReply {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.caller_left = true;
        let (unused, watcher) = ((state.result.take(), state.caller.take()), state.watcher.take());
        drop(state);
        watcher.into_iter().for_each(|waker| waker.wake());
        if let (Some(Err(error)), _) = &unused
            && error.kind() != ErrorKind::Closed
        {
            tracing::warn!(target: "agentbus", %error, "a request failed just as its caller gave up");
        }
    }
}
