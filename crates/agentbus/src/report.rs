//! Accounts for messages: to their callers, as dead letters, and in recorders.

use std::sync::Arc;

use serde_json::Value;

use crate::dead_letter::DeadLetter;
use crate::delivery::Delivery;
use crate::envelope::{Envelope, Header};
use crate::error::{Error, ErrorKind};
use crate::failures::FailurePolicy;
use crate::id::AgentId;
use crate::payload::{Payload, TypeInfo};
use crate::recorder::Step;
use crate::reply::Responder;
use crate::request_log::StepKind;
use crate::scope::ScopeState;
use crate::shared::Shared;
use crate::sync::Ordering::Relaxed;
use crate::unwind::discard;

/// What is left of a message that failed.
pub(crate) struct Failed {
    pub(crate) header: Header,
    pub(crate) message: &'static TypeInfo,
    pub(crate) payload: Option<Payload>,
    pub(crate) reply: Option<Responder>,
}

impl Failed {
    pub(crate) fn new(
        header: Header,
        message: &'static TypeInfo,
        reply: Option<Responder>,
    ) -> Self {
        Self { header, message, payload: None, reply }
    }

    /// Fails the caller if one is waiting, and otherwise reports a dead letter.
    #[cold]
    pub(crate) fn report(self, shared: &Shared, recipient: Option<&AgentId>, reason: Error) {
        let Self { header, message, payload, reply } = self;
        let delivery = header.delivery(shared, recipient, reply.is_some());
        if let Some(trace) = header.trace().filter(|_| reason.may_have_run()) {
            trace.record_error(&reason);
        }
        record(shared, &header, Step::Failure, message, &delivery, Some(&reason), &|| None);
        // Whoever waits for a one-way message's scope must find the dead letter there, and a
        // caller must find its scope idle.
        let header = reply.is_none().then_some(header);
        if reply.is_some_and(|reply| reply.answer(Err(reason.clone())).is_ok()) {
            return discard(payload);
        }
        let letter =
            DeadLetter { delivery, message_type: message, reason: reason.clone(), payload };
        shared.failures.dead_letter(letter);
        // Somebody chose to drop this message or to close the runtime, so that is no failure.
        let is_chosen = matches!(reason.kind(), ErrorKind::Dropped | ErrorKind::Closed);
        if let Some(header) = header.filter(|_| reason.may_have_run() || !is_chosen) {
            collect(shared, header.scope(), header.serial, reason);
        }
    }

    /// As [`report`](Self::report), for a message that has not reached a handler.
    #[cold]
    pub(crate) fn report_undelivered(
        self,
        shared: &Shared,
        recipient: Option<&AgentId>,
        reason: Error,
    ) {
        if self.reply.as_ref().is_some_and(Responder::is_command) {
            return discard((self.payload, self.reply.map(|reply| reply.answer(Err(reason)))));
        }
        if self.reply.as_ref().is_some_and(Responder::is_withdrawn) {
            return discard(self);
        }
        if reason.kind() == ErrorKind::Closed {
            shared.failures.undelivered.fetch_add(1, Relaxed);
        }
        self.report(shared, recipient, reason);
    }
}

impl From<Envelope> for Failed {
    fn from(Envelope { payload, header, reply }: Envelope) -> Self {
        Self { header, message: payload.info(), payload: Some(payload), reply }
    }
}

/// Accounts for a message that will not reach a handler.
#[cold]
pub(crate) fn undeliverable(shared: &Shared, envelope: Envelope, to: Option<&AgentId>, why: Error) {
    Failed::from(envelope).report_undelivered(shared, to, why);
}

/// Keeps a failure for the scope or the runtime to report, as the policy says. `serial` is that of
/// the message which has failed.
pub(crate) fn collect(
    shared: &Shared,
    scope: Option<&Arc<ScopeState>>,
    serial: u64,
    failure: Error,
) {
    let is_fatal = match shared.failures.policy {
        FailurePolicy::Ignore => return,
        FailurePolicy::Collect => false,
        FailurePolicy::StopAtFirst => true,
    };
    let unclaimed = match scope {
        Some(scope) => scope.collect(failure, is_fatal),
        None => Some(failure),
    };
    if let Some(failure) = unclaimed {
        shared.failures.push(failure);
        if is_fatal {
            shared.lifecycle.halt(serial);
        }
    }
}

/// As [`collect`], for a failure that belongs to no message.
pub(crate) fn collect_unscoped(shared: &Shared, failure: Error) {
    collect(shared, None, 0, failure);
}

#[inline]
pub(crate) fn is_recorded(shared: &Shared, header: &Header) -> bool {
    shared.recorder.is_some()
        || header.log().is_some()
        || header.scope().is_some_and(|scope| scope.is_recorded())
}

pub(crate) fn record(
    shared: &Shared,
    header: &Header,
    step: Step,
    message: &TypeInfo,
    delivery: &Delivery,
    error: Option<&Error>,
    payload: &dyn Fn() -> Option<Value>,
) {
    if let Some(log) = header.log() {
        let kind = match step {
            Step::Send => StepKind::Request,
            Step::Tell | Step::Publish => StepKind::Tell,
            Step::Reply => StepKind::Reply,
            Step::Failure => StepKind::Failure,
        };
        log.add(kind, &message.to_string(), delivery, error);
    }
    let scopes = header.scope().into_iter().flat_map(|scope| scope.lineage());
    for recorder in shared.recorder.iter().chain(scopes.flat_map(|it| &it.settings.recorder)) {
        recorder.record(step, message, delivery, error, payload);
    }
}

#[inline]
pub(crate) fn record_reply(shared: &Shared, header: &Header, message: &TypeInfo, from: &AgentId) {
    if is_recorded(shared, header) {
        let delivery = header.delivery(shared, Some(from), true);
        record(shared, header, Step::Reply, message, &delivery, None, &|| None);
    }
}
