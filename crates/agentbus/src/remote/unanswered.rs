//! A message that has left, and has been neither accepted nor answered.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::in_flight::InFlightGuard;
use crate::durable::{Durability, deferred};
use crate::envelope::{Envelope, Header};
use crate::error::{Error, ErrorKind};
use crate::host;
use crate::id::AgentId;
use crate::payload::TypeInfo;
use crate::reply::Responder;
use crate::report::Failed;
use crate::router::Router;
use crate::scheduler::TaskKind;
use crate::wire::{Content, EncodedMessage, EncodedPayload};

pub(super) struct Unanswered {
    pub(super) header: Header,
    pub(super) message: &'static TypeInfo,
    pub(super) reply: Option<Responder>,
    pub(super) in_flight: InFlightGuard,
    /// A request that is stored, with its deadline. The store may have its reply when no worker has.
    pub(super) stored: Option<(Box<EncodedMessage>, Instant, Duration)>,
}

impl Unanswered {
    pub(super) fn answer(self, router: &Router, content: &Content) {
        if self.reply.is_none() || self.message.is::<EncodedPayload>() {
            return;
        }
        match router.coders.get(self.message).and_then(|coder| coder.reply.decode(content)) {
            Ok(payload) => {
                let Self { header, message, reply, in_flight, .. } = self;
                router.reply(Envelope { payload, header, reply }, &in_flight.cell.id, message);
            }
            Err(cause) => {
                let cause = cause.at(&self.in_flight.cell.id).in_doubt();
                self.fail(cause);
            }
        }
    }

    fn fail(self, reason: Error) {
        let Self { header, message, reply, in_flight, .. } = self;
        let cell = &in_flight.cell;
        Failed::new(header, message, reply).report(&cell.kind.shared, Some(&cell.id), reason);
    }

    /// The reply to a durable request outlasts its worker if it has an id, or has been deferred.
    pub(super) fn fail_or_look_up(
        mut self,
        router: &Arc<Router>,
        durability: Option<&Arc<Durability>>,
        reason: Error,
    ) {
        let has_lost_worker = matches!(reason.kind(), ErrorKind::WorkerLost | ErrorKind::Closed)
            && reason.may_have_run()
            && !router.shared.lifecycle.is_closed();
        let stored = self.stored.take().filter(|_| has_lost_worker).zip(durability.cloned());
        let Some(((message, deadline, timeout), durability)) = stored else {
            return self.fail(reason);
        };
        let own = router.clone();
        // If the runtime closes, dropping the request tells its caller.
        let _ = router.scheduler.spawn(TaskKind::Housekeeping, async move {
            let callee = self.in_flight.cell.id.clone();
            let found = tokio::select! {
                found = deferred::stored_reply(&durability, &callee, *message) => found,
                () = host::sleep_until(deadline) => Some(Err(late(&callee, timeout).in_doubt())),
            };
            match found.unwrap_or(Err(reason)) {
                Ok(reply) => self.answer(&own, &reply),
                Err(reason) => self.fail(reason),
            }
        });
    }
}

pub(super) fn late(callee: &AgentId, timeout: Duration) -> Error {
    Error::new(ErrorKind::Timeout, format!("no reply from `{callee}` within {timeout:?}"))
        .at(callee)
}
