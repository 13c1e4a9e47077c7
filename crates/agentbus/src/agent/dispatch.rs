//! The one way from a cell to a handler.

use std::mem;
use std::sync::Arc;
use std::task::Waker;

use super::agent_type::AgentType;
use super::concurrent::{check_may_begin, overlap};
use super::handlers::{Call, HandlerGroup, observe};
use super::instance::{Instance, Slot, downcast};
use super::perform::perform;
use crate::backpressure::Limit;
use crate::cell::{Actor, AnyInstance, Cell, Finished, Outcome, Polled, Poller};
use crate::context::outcome::conclude;
use crate::envelope::Envelope;
use crate::error::Error;
use crate::host::Stopwatch;
use crate::reply::Responder;
use crate::report::undeliverable;
use crate::unwind::discard;

/// The actor of a plain agent type. It gives each message to the type's handlers.
pub(crate) struct Dispatcher(pub(crate) Arc<AgentType>);

impl Actor for Dispatcher {
    fn dispatch(
        &self,
        cell: &Arc<Cell>,
        instance: Option<AnyInstance>,
        envelope: &mut Envelope,
        poller: Poller,
        waker: &Waker,
    ) -> Polled {
        let (agent_type, message) = (&self.0, envelope.payload.info());
        let group = agent_type.handlers.group(message);
        let is_request = poller == Poller::Caller || envelope.reply.is_some();
        // Several slow requests from one caller must run in parallel, so those are told apart.
        let timed = group.filter(|_| is_request && cell.kind.pool.workers() > 1);
        let may_begin = check_may_begin(cell, envelope);
        if poller == Poller::Caller
            && !(may_begin.is_ok()
                && group.is_some_and(HandlerGroup::is_unconditional)
                && timed.is_none_or(HandlerGroup::is_quick))
        {
            return instance.map_or_else(|| Polled::skipped(None), Polled::Declined);
        }
        if let Err(reason) = may_begin {
            return refuse(cell, instance, envelope, reason);
        }
        let slot = downcast(instance);
        if group.is_none() && envelope.is_command() {
            let turn = perform(agent_type.clone(), cell.clone(), slot, envelope.take());
            return Polled::begin_task(turn, waker);
        }
        let instance = match slot.map_or_else(|| self.build(cell, envelope, waker), Ok) {
            Ok(instance) => instance,
            Err(polled) => return polled,
        };
        if envelope.reply.as_ref().is_some_and(|reply| !reply.begin()) {
            discard(envelope.take());
            return Polled::Done(instance);
        }

        let timed = timed.filter(|group| group.should_time(envelope.header.serial));
        let clock = timed.map(|group| (group, Stopwatch::start()));
        let polled = start_in(agent_type, group, instance, envelope, is_request, waker);
        clock.inspect(|(group, clock)| group.note_time(clock));
        match polled {
            Polled::Replied(instance) if poller == Poller::Worker => {
                agent_type.router().reply(envelope.take(), &cell.id, message);
                Polled::Done(instance)
            }
            polled => polled,
        }
    }

    fn settle(
        &self,
        cell: &Arc<Cell>,
        Finished { instance, outcome }: Finished,
        reply: Option<Responder>,
    ) -> Option<AnyInstance> {
        let supervisor = &self.0.supervisor;
        let Some(mut instance) = downcast(instance) else {
            if let Outcome::Crashed(error) = outcome {
                let error = error.raised_by(&cell.id, "a destructor");
                supervisor.count_crash(cell, &error);
                discard(reply.map(|reply| reply.answer(Err(error))));
            }
            return None;
        };
        if let Outcome::Crashed(error) = &outcome {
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
fn refuse(
    cell: &Cell,
    instance: Option<AnyInstance>,
    envelope: &mut Envelope,
    reason: Error,
) -> Polled {
    undeliverable(&cell.kind.shared, envelope.take(), Some(&cell.id), reason);
    Polled::skipped(instance)
}

/// Chooses the handler for a message, and polls it once.
pub(crate) fn start(
    agent_type: &Arc<AgentType>,
    instance: Box<Instance>,
    envelope: &mut Envelope,
    is_request: bool,
    waker: &Waker,
) -> Polled {
    let group = agent_type.handlers.group(envelope.payload.info());
    start_in(agent_type, group, instance, envelope, is_request, waker)
}

#[inline(always)]
fn start_in(
    agent_type: &Arc<AgentType>,
    group: Option<&HandlerGroup>,
    mut instance: Box<Instance>,
    envelope: &mut Envelope,
    is_request: bool,
    waker: &Waker,
) -> Polled {
    let (ctx, payload) = (&mut instance.ctx, &envelope.payload);
    ctx.open(mem::take(&mut envelope.header), payload.info(), is_request);
    observe(ctx, group, payload);
    let chosen = group.map_or(Ok(None), |group| group.select(payload, ctx));
    match (chosen, &agent_type.handlers.unhandled) {
        (Ok(Some(Call::Exclusive(handler))), _) | (Ok(None), Some(handler)) => {
            handler(instance, envelope, waker)
        }
        (Ok(Some(Call::Concurrent(handler, share))), _) => {
            let turn =
                overlap(agent_type.clone(), instance, (handler.clone(), *share), envelope.take());
            Polled::begin_task(turn, waker)
        }
        (Ok(None), None) => {
            let payload = Box::new(envelope.payload.take_out());
            Polled::ended(Some(instance), Outcome::Unhandled(Some(payload)))
        }
        (Err(error), _) => {
            discard(envelope.payload.take_out());
            Polled::ended(Some(instance), Outcome::Failed(error))
        }
    }
}
