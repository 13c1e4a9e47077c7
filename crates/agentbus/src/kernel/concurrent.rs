//! Overlaps an agent's concurrent handlers.
//!
//! To its cell, a run of them is one turn. The turn lends the agent to each, and takes further
//! messages from the mailbox until it meets one that needs the agent to itself.

use std::any::Any;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, ready};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::cell::Cell;
use super::command::Command;
use super::context::{BoxedInstance, Context, Role};
use super::envelope::Envelope;
use super::route::{Call, Concurrent, Share};

use super::turn::Outcome;
use crate::error::Error;
use crate::payload::Payload;
use crate::reply::Responder;
use crate::scheduler::QUANTUM;
use crate::unwind::discard;

/// A message whose concurrent handler has been chosen.
struct Job<'a> {
    ctx: Context,
    handler: &'a Concurrent,
    payload: Payload,
    reply: Option<Responder>,
}

impl Job<'_> {
    /// Returns the cause if the handler crashed.
    async fn run(self, agent: &(dyn Any + Sync)) -> Option<Error> {
        let Self { mut ctx, handler, payload, reply } = self;
        let outcome = handler(agent, payload, &ctx).await;
        let crash = if let Outcome::Crashed(cause) = &outcome { Some(cause.clone()) } else { None };
        ctx.conclude(outcome, reply);
        crash
    }
}

#[cfg_attr(test, expect(clippy::large_enum_variant, reason = "the model's locks are large"))]
enum Admission<'a> {
    Job(Job<'a>),
    /// A message was accounted for without a handler.
    Settled,
    Nothing,
    /// The next message must wait until all running handlers have ended.
    Exclusive,
}

impl Cell {
    /// The turn that begins with the message that is open in `instance`.
    pub(super) async fn share(
        self: Arc<Self>,
        mut instance: BoxedInstance,
        share: Share,
        handler: Concurrent,
        payload: Payload,
        reply: Option<Responder>,
    ) -> Option<BoxedInstance> {
        let mut ctx = Context::new(&self, Role::Concurrent);
        ctx.open(instance.ctx.close(), payload.info(), reply.is_some());
        let Some(agent) = share(&instance.agent) else { return Some(instance) };
        let crash = self.overlap(agent, Job { ctx, handler: &handler, payload, reply }).await;
        let Some(cause) = crash else { return Some(instance) };
        self.crashed(&cause);
        discard(instance);
        None
    }

    async fn overlap<'a>(
        self: &'a Arc<Self>,
        agent: &(dyn Any + Sync),
        first: Job<'a>,
    ) -> Option<Error> {
        let mut running = FuturesUnordered::new();
        running.push(first.run(agent));
        let mut crash = None;
        let mut draining = None;
        poll_fn(|cx| {
            for _ in 0..QUANTUM {
                let polled = running.poll_next_unpin(cx);
                match &polled {
                    Poll::Ready(None) => return Poll::Ready(()),
                    Poll::Ready(Some(cause)) => crash = crash.take().or(cause.clone()),
                    Poll::Pending => {}
                }
                let admission = match (&draining, &crash) {
                    (None, None) if !running.is_empty() => self.admit(running.len()),
                    (None, Some(_)) => Admission::Exclusive,
                    _ => Admission::Nothing,
                };
                match admission {
                    Admission::Job(job) => running.push(job.run(agent)),
                    Admission::Settled => {}
                    Admission::Exclusive => draining = Some(Draining::start(self)),
                    Admission::Nothing => drop(ready!(polled)),
                }
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
        self.lock().listening = false;
        crash
    }

    fn admit(self: &Arc<Self>, running: usize) -> Admission<'_> {
        let mut state = self.lock();
        state.listening = true;
        // Running handlers may be waiting for an urgent request, so the cap yields to those.
        let is_capped = running >= self.kind.config.max_concurrent && !state.mailbox.has_urgent();
        if is_capped || state.mailbox.is_empty() {
            return Admission::Nothing;
        }
        let Some(envelope) = self.next_mail(&mut state) else {
            self.hold(state);
            return Admission::Nothing;
        };
        self.unlock_and_make_room(state);
        if let Some(reason) = self.refusal(&envelope) {
            self.core().undeliverable(envelope, Some(&self.id), reason);
            return Admission::Settled;
        }
        if Command::is_in(&envelope) {
            self.put_back(envelope);
            return Admission::Exclusive;
        }
        let Envelope { payload, header, reply } = envelope;
        let mut ctx = Context::new(self, Role::Concurrent);
        ctx.open(header, payload.info(), reply.is_some());
        let routes = &self.kind.routes;
        let chosen =
            routes.group(payload.info()).map_or(Ok(None), |group| group.select(&payload, &ctx));
        let handler = match chosen {
            Ok(Some(Call::Concurrent(handler, _))) => Some(handler),
            Ok(None) if routes.unhandled.is_none() => None,
            _ => {
                self.put_back(Envelope { payload, header: ctx.close(), reply });
                return Admission::Exclusive;
            }
        };
        if reply.as_ref().is_some_and(|reply| !reply.begin()) {
            discard(payload);
            return Admission::Settled;
        }
        ctx.observe_start(&payload);
        let Some(handler) = handler else {
            ctx.conclude(Outcome::Unhandled(Some(Box::new(payload))), reply);
            return Admission::Settled;
        };
        Admission::Job(Job { ctx, handler, payload, reply })
    }
}

/// While this exists, the agent's queued messages wait for all of its running handlers.
struct Draining<'a>(&'a Cell);

impl<'a> Draining<'a> {
    fn start(cell: &'a Cell) -> Self {
        cell.lock().listening = false;
        cell.core().waits.start_draining(&cell.id);
        Self(cell)
    }
}

impl Drop for Draining<'_> {
    fn drop(&mut self) {
        self.0.core().waits.stop_draining(&self.0.id);
    }
}
