//! The one way from a cell to a handler.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::agent_type::AgentType;
use super::concurrent::{check_may_begin, overlap};
use super::handlers::{Call, HandlerGroup, begin};
use super::instance::{Instance, Slot};
use super::perform::perform;
use crate::backpressure::Limit;
use crate::cell::{Actor, Batch, Cell, Finished, HandlerResult, Polled};
use crate::context::Outbox;
use crate::context::outcome::conclude;
use crate::envelope::Envelope;
use crate::error::Error;
use crate::host::Stopwatch;
use crate::reply::Responder;
use crate::report::undeliverable;
use crate::unwind::{catch_panic_async, discard};

/// The actor of a plain agent type. It gives each message to the type's handlers.
pub(crate) struct Dispatcher(pub(crate) Arc<AgentType>);

impl Actor for Dispatcher {
    fn dispatch<'a>(
        &self,
        cell: &Arc<Cell>,
        instance: Slot,
        envelope: &'a mut Envelope,
        batch: &mut Batch<'a>,
        waker: &Waker,
    ) -> Polled {
        if let Err(reason) = check_may_begin(cell, envelope) {
            return refuse(cell, instance, envelope, reason);
        }
        match instance {
            Some(instance) if envelope.reply.is_none() => {
                start(&self.0, instance, envelope, false, batch, waker)
            }
            slot => self.prepare_and_start(cell, slot, envelope, waker),
        }
    }

    fn dispatch_inline(
        &self,
        cell: &Arc<Cell>,
        mut instance: Box<Instance>,
        envelope: &mut Envelope,
        waker: &Waker,
    ) -> Polled {
        let entry = self.0.index.get(envelope.payload.info());
        let Some((entry, handler)) = entry.and_then(|it| Some((it, it.handler(true)?))) else {
            return Polled::Declined(instance);
        };
        let group = timed_group(cell, || self.0.handlers.groups.get(entry.group));
        // Several slow requests from one caller must run in parallel.
        if group.is_some_and(|it| !it.is_quick()) || !envelope.header.is_live() {
            return Polled::Declined(instance);
        }
        timed(group, envelope.header.serial, || {
            begin(&mut instance.ctx, envelope, true);
            handler(instance, envelope, &mut Batch::empty(), waker)
        })
    }

    fn settle(
        &self,
        cell: &Arc<Cell>,
        Finished { instance, outcome }: Finished,
        reply: Option<Responder>,
    ) -> Slot {
        let supervisor = &self.0.supervisor;
        let Some(mut instance) = instance else {
            if let HandlerResult::Crashed(error) = outcome {
                let error = error.raised_by(&cell.id, "a destructor");
                supervisor.count_crash(cell, &error);
                discard(reply.map(|reply| reply.answer(Err(error))));
            }
            return None;
        };
        if let HandlerResult::Crashed(error) = &outcome {
            supervisor.count_crash(cell, error);
            conclude(&mut instance.ctx, outcome, reply);
            discard(instance);
            return None;
        }
        conclude(&mut instance.ctx, outcome, reply);
        Some(instance)
    }

    fn remove_resident(&self, residence: u64) {
        self.0.supervisor.residents.iter().for_each(|residents| residents.remove(residence));
    }
}

impl Dispatcher {
    /// For a command, a request, or a message whose agent has no instance.
    #[inline(never)]
    fn prepare_and_start(
        &self,
        cell: &Arc<Cell>,
        slot: Slot,
        envelope: &mut Envelope,
        waker: &Waker,
    ) -> Polled {
        let (agent_type, message) = (&self.0, envelope.payload.info());
        if envelope.is_command() {
            return self.perform(cell, slot, envelope, waker);
        }
        let instance = match slot.map_or_else(|| self.build(cell, envelope, waker), Ok) {
            Ok(instance) => instance,
            Err(polled) => return polled,
        };
        if envelope.reply.as_ref().is_some_and(|reply| !reply.begin()) {
            discard(envelope.take());
            return Polled::Done(instance);
        }
        let is_request = envelope.reply.is_some();
        let group = timed_group(cell, || agent_type.group(message).filter(|_| is_request));
        match timed(group, envelope.header.serial, || {
            start(agent_type, instance, envelope, is_request, &mut Batch::empty(), waker)
        }) {
            Polled::Replied(instance) => {
                agent_type.router().reply(envelope.take(), &cell.id, message);
                Polled::Done(instance)
            }
            polled => polled,
        }
    }

    #[cold]
    fn perform(
        &self,
        cell: &Arc<Cell>,
        slot: Slot,
        command: &mut Envelope,
        waker: &Waker,
    ) -> Polled {
        Polled::begin_task(perform(self.0.clone(), cell.clone(), slot, command.take()), waker)
    }

    /// Builds the instance for a message, or else gives what has been done about that instead.
    #[inline(never)]
    fn build(
        &self,
        cell: &Arc<Cell>,
        envelope: &mut Envelope,
        waker: &Waker,
    ) -> Result<Box<Instance>, Polled> {
        if let Some(inbox) = cell.kind.inbox.as_ref().filter(|it| it.check_local(&cell.id).is_err())
        {
            // The agent has moved since the message was routed.
            return Err(match inbox.put(cell, envelope, Limit::None, &mut None) {
                Ok(()) => Polled::skipped(None),
                Err(reason) => refuse(cell, None, envelope, reason),
            });
        }
        if envelope.is_withdrawn() {
            discard(envelope.take());
            return Err(Polled::skipped(None));
        }
        if let Some(built) = self.0.supervisor.build_at_once(cell) {
            return built.map_err(|reason| refuse(cell, None, envelope, reason));
        }
        cell.put_back(envelope.take());
        Err(Polled::begin_task(build_for_oldest(self.0.clone(), cell.clone()), waker))
    }
}

/// Builds the instance for the oldest message in the mailbox, or else fails that message.
async fn build_for_oldest(agent_type: Arc<AgentType>, cell: Arc<Cell>) -> Slot {
    let reason = match agent_type.supervisor.build(&cell, None).await {
        Ok(instance) => return Some(instance),
        Err(reason) => reason,
    };
    undeliverable(&cell.kind.shared, cell.take_oldest()?, Some(&cell.id), reason);
    None
}

#[cold]
fn refuse(cell: &Cell, instance: Slot, envelope: &mut Envelope, reason: Error) -> Polled {
    undeliverable(&cell.kind.shared, envelope.take(), Some(&cell.id), reason);
    Polled::skipped(instance)
}

/// Requests are timed only if there are several workers.
#[inline(always)]
fn timed_group<'a>(
    cell: &Cell,
    group: impl FnOnce() -> Option<&'a HandlerGroup>,
) -> Option<&'a HandlerGroup> {
    (cell.kind.pool.workers() > 1).then(group)?
}

/// Now and then notes how long the first poll of a request takes.
#[inline(always)]
fn timed(group: Option<&HandlerGroup>, serial: u64, poll: impl FnOnce() -> Polled) -> Polled {
    let group = group.filter(|it| it.should_time(serial));
    let clock = group.map(|group| (group, Stopwatch::start()));
    let polled = poll();
    clock.inspect(|(group, clock)| group.note_time(clock));
    polled
}

/// Runs a message's handler to its end, with an outbox. The message is left to the caller to account for.
pub(crate) async fn run_with_outbox(
    agent_type: &Arc<AgentType>,
    mut instance: Box<Instance>,
    (mut envelope, is_request): (Envelope, bool),
    outbox: Arc<dyn Outbox>,
) -> Finished {
    instance.ctx.set_outbox(Some(outbox));
    let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let mut polled =
        start(agent_type, instance, &mut envelope, is_request, &mut Batch::empty(), &waker);
    let (mut instance, outcome) = loop {
        polled = match polled {
            Polled::Done(it) | Polled::Declined(it) => break (Some(it), HandlerResult::Done),
            Polled::Replied(it) => break (Some(it), HandlerResult::Replied(envelope.payload)),
            Polled::Ended(finished) => break (finished.instance, finished.outcome),
            Polled::Waiting(turn) => match catch_panic_async(turn.into_turn()).await {
                Ok(ended) => ended,
                Err(panic) => break (None, HandlerResult::Crashed(panic.into())),
            },
        };
    };
    if let Some(instance) = &mut instance {
        instance.ctx.finish();
        instance.ctx.set_outbox(None);
    }
    Finished { instance, outcome }
}

/// Chooses the handler for a message, and polls it once.
#[inline(always)]
fn start<'a>(
    agent_type: &Arc<AgentType>,
    mut instance: Box<Instance>,
    envelope: &'a mut Envelope,
    is_request: bool,
    batch: &mut Batch<'a>,
    waker: &Waker,
) -> Polled {
    let entry = agent_type.index.get(envelope.payload.info());
    begin(&mut instance.ctx, envelope, is_request);
    match entry.and_then(|entry| entry.handler(is_request)) {
        Some(handler) => handler(instance, envelope, batch, waker),
        None => start_selected(agent_type, instance, envelope, waker),
    }
}

/// For a message whose handler depends on a predicate, is concurrent, or does not exist.
#[inline(never)]
fn start_selected(
    agent_type: &Arc<AgentType>,
    instance: Box<Instance>,
    envelope: &mut Envelope,
    waker: &Waker,
) -> Polled {
    let (ctx, payload) = (&instance.ctx, &envelope.payload);
    let chosen =
        agent_type.group(payload.info()).map_or(Ok(None), |group| group.select(payload, ctx));
    match (chosen, &agent_type.handlers.unhandled) {
        (Ok(Some(Call::Exclusive(handler))), _) | (Ok(None), Some(handler)) => {
            handler(instance, envelope, &mut Batch::empty(), waker)
        }
        (Ok(Some(Call::Concurrent(handler, share))), _) => {
            let turn =
                overlap(agent_type.clone(), instance, (handler.clone(), *share), envelope.take());
            Polled::begin_task(turn, waker)
        }
        (Ok(None), None) => {
            let payload = Box::new(envelope.payload.take_out());
            Polled::ended(Some(instance), HandlerResult::Unhandled(Some(payload)))
        }
        (Err(error), _) => {
            discard(envelope.payload.take_out());
            Polled::ended(Some(instance), HandlerResult::Failed(error))
        }
    }
}
