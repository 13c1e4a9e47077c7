//! Overlaps an agent's concurrent handlers.
//!
//! To its cell, a run of them is one turn. The turn lends the agent to each, and takes further
//! messages from the mailbox until it meets one that needs the agent to itself.

use std::any::Any;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::num::NonZero;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, ready};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::agent_type::AgentType;
use super::command::Command;
use super::handlers::{Call, Concurrent, Share, observe};
use super::instance::{Instance, Slot};
use crate::cell::{Cell, HandlerResult};
use crate::context::Context;
use crate::context::outcome::conclude;
use crate::envelope::Envelope;
use crate::error::{Error, Result};
use crate::payload::{Payload, TypeInfo};
use crate::reply::Responder;
use crate::report::undeliverable;
use crate::router::Role;
use crate::scheduler::QUANTUM;
use crate::unwind::{catch_panic_async, discard};

/// A message whose concurrent handler has been chosen.
struct Chosen<'a> {
    ctx: Context,
    handler: &'a Concurrent,
    payload: Payload,
    reply: Option<Responder>,
}

impl Chosen<'_> {
    /// Gives `key` back, with the cause if the handler crashed.
    async fn run(self, agent: &(dyn Any + Sync), key: u64) -> (u64, Option<Error>) {
        let Self { mut ctx, handler, payload, reply } = self;
        // The handler has its own guard. This one catches its destructors, after a timeout.
        let outcome = catch_panic_async(handler(agent, payload, &ctx)).await;
        let outcome = outcome.unwrap_or_else(|panic| HandlerResult::Crashed(panic.into()));
        let crash =
            if let HandlerResult::Crashed(cause) = &outcome { Some(cause.clone()) } else { None };
        conclude(&mut ctx, outcome, reply);
        (key, crash)
    }
}

/// The handlers under way, in the order in which they began, so that operators are shown the oldest.
#[derive(Default)]
struct Begun(BTreeMap<u64, (Option<&'static TypeInfo>, NonZero<u64>)>);

impl Begun {
    fn add(&mut self, chosen: &Chosen) -> u64 {
        let key = self.0.last_key_value().map_or(0, |(last, _)| last + 1);
        self.0.insert(key, (chosen.ctx.message(), chosen.ctx.cell.now()));
        key
    }

    fn remove(&mut self, cell: &Cell, key: u64) {
        self.0.remove(&key);
        if let Some((_, &(message, began))) =
            self.0.first_key_value().filter(|(first, _)| **first > key)
        {
            cell.note_oldest(message, began);
        }
    }
}

#[cfg_attr(test, expect(clippy::large_enum_variant, reason = "the model's locks are large"))]
enum Next<'a> {
    Chosen(Chosen<'a>),
    /// A message was accounted for without a handler.
    Settled,
    Nothing,
    /// The next message must wait until all running handlers have ended.
    Exclusive,
}

/// The turn that begins with the message that is open in `instance`, and whose value and responder
/// are in `envelope`.
pub(super) async fn overlap(
    agent_type: Arc<AgentType>,
    mut instance: Box<Instance>,
    (handler, share): (Concurrent, Share),
    Envelope { payload, reply, .. }: Envelope,
) -> Slot {
    let cell = instance.ctx.cell.clone();
    let mut ctx = Context::new(&cell, agent_type.router(), Role::Concurrent);
    ctx.open(&mut instance.ctx.close(), payload.info(), reply.is_some());
    let Some(agent) = share(&instance.agent) else { return Some(instance) };
    let first = Chosen { ctx, handler: &handler, payload, reply };
    let Some(cause) = run_all(&agent_type, &cell, agent, first).await else {
        return Some(instance);
    };
    agent_type.supervisor.count_crash(&cell, &cause);
    discard(instance);
    None
}

async fn run_all<'a>(
    agent_type: &'a AgentType,
    cell: &'a Arc<Cell>,
    agent: &(dyn Any + Sync),
    first: Chosen<'a>,
) -> Option<Error> {
    let (mut running, mut begun) = (FuturesUnordered::new(), Begun::default());
    let key = begun.add(&first);
    running.push(first.run(agent, key));
    let (mut crash, mut draining) = (None, None);
    poll_fn(|cx| {
        if cell.is_cancelled() {
            // None has been woken, and the guard of each ends it in this poll.
            for handler in Pin::new(&mut running).iter_pin_mut() {
                if let Poll::Ready((_, cause)) = handler.poll(cx) {
                    crash = crash.take().or(cause);
                }
            }
            return Poll::Ready(());
        }
        for _ in 0..QUANTUM {
            let polled = running.poll_next_unpin(cx);
            match &polled {
                Poll::Ready(None) => return Poll::Ready(()),
                Poll::Ready(Some((key, cause))) => {
                    begun.remove(cell, *key);
                    crash = crash.take().or(cause.clone());
                }
                Poll::Pending => {}
            }
            let next = match (&draining, &crash) {
                (None, None) if !running.is_empty() => take_next(agent_type, cell, running.len()),
                (None, Some(_)) => Next::Exclusive,
                _ => Next::Nothing,
            };
            match next {
                Next::Chosen(chosen) => {
                    let key = begun.add(&chosen);
                    running.push(chosen.run(agent, key));
                }
                Next::Settled => {}
                Next::Exclusive => draining = Some(DrainGuard::new(agent_type, cell)),
                Next::Nothing => drop(ready!(polled)),
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
    cell.lock().listening = false;
    crash
}

/// Fails unless a message may begin: its scope and the runtime must not have ended.
#[inline(always)]
pub(super) fn check_may_begin(cell: &Cell, envelope: &mut Envelope) -> Result<()> {
    if cell.kind.shared.lifecycle.is_closed() && !Command::closes(envelope) {
        return Err(Error::closed());
    }
    envelope.header.check_scope()
}

fn take_next<'a>(agent_type: &'a AgentType, cell: &Arc<Cell>, running: usize) -> Next<'a> {
    let is_capped = running >= agent_type.max_concurrent;
    let Some(mut envelope) = cell.take_another(is_capped) else { return Next::Nothing };
    if let Err(reason) = check_may_begin(cell, &mut envelope) {
        undeliverable(&cell.kind.shared, envelope, Some(&cell.id), reason);
        return Next::Settled;
    }
    if envelope.is_command() {
        cell.put_back(envelope);
        return Next::Exclusive;
    }

    let Envelope { payload, mut header, reply } = envelope;
    let mut ctx = Context::new(cell, agent_type.router(), Role::Concurrent);
    ctx.open(&mut header, payload.info(), reply.is_some());
    let group = agent_type.group(payload.info());
    let handler = match group.map_or(Ok(None), |group| group.select(&payload, &ctx)) {
        Ok(Some(Call::Concurrent(handler, _))) => Some(handler),
        Ok(None) if agent_type.handlers.unhandled.is_none() => None,
        _ => {
            cell.put_back(Envelope { payload, header: ctx.close(), reply });
            return Next::Exclusive;
        }
    };
    if reply.as_ref().is_some_and(|reply| !reply.begin()) {
        discard(payload);
        return Next::Settled;
    }
    observe(&mut ctx, &payload);
    let Some(handler) = handler else {
        conclude(&mut ctx, HandlerResult::Unhandled(Some(Box::new(payload))), reply);
        return Next::Settled;
    };
    Next::Chosen(Chosen { ctx, handler, payload, reply })
}

/// While this exists, the agent's queued messages wait for all of its running handlers.
struct DrainGuard<'a>(&'a AgentType, &'a Cell);

impl<'a> DrainGuard<'a> {
    fn new(agent_type: &'a AgentType, cell: &'a Cell) -> Self {
        cell.lock().listening = false;
        agent_type.router().waits.start_draining(&cell.id);
        Self(agent_type, cell)
    }
}

impl Drop for DrainGuard<'_> {
    fn drop(&mut self) {
        self.0.router().waits.stop_draining(&self.1.id);
    }
}
