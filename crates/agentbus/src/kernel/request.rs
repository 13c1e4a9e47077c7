//! Sends a request and waits for its reply.
//!
//! If the recipient is idle, the caller polls its handler on the spot. Should that have to wait,
//! it parks in its cell like any other, and so finishes even if the caller goes away.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures_util::future::BoxFuture;
use futures_util::task::waker_ref;

use super::accept::{Destination, Parcel, Refusal, Rights};
use super::caller::Caller;
use super::cell::{Cell, Limit, Phase};
use super::command::Command;
use super::context::{BoxedInstance, Role};
use super::core::Core;
use super::envelope::{Envelope, Header};
use super::route::RouteGroup;
use super::turn::{Finished, Outcome};
use super::watch::Watch;
use crate::error::{ErrorKind, Result};
use crate::host::Stopwatch;
use crate::id::AgentId;
use crate::payload::Payload;
use crate::reply::{self, PendingReply, Stage};
use crate::scheduler::{Nesting, next_serial};
use crate::sync::Ordering::Relaxed;
use crate::wait_graph::Wait;

pub(crate) enum Asked {
    Replied(Payload),
    Waiting(Waiting),
}

type Waiting = BoxFuture<'static, Result<Payload>>;

impl Caller<'_> {
    #[inline(always)]
    pub(crate) fn request(&self, cell: &Arc<Cell>, payload: Payload) -> Result<Asked> {
        let header = self.header_to(&cell.id)?;
        let rights = self.rights();
        let Some(group) = self.group_to_run_here(cell, &payload, &header, rights) else {
            return Ok(Asked::Waiting(self.enqueue(cell, payload, header)));
        };
        let scheduler = &self.core.scheduler;
        let needs_seat = self.core.single && !rights.inside;
        let seat = if needs_seat { scheduler.borrow_seat() } else { None };
        let nesting = Nesting::enter().filter(|_| seat.is_some() == needs_seat);
        let Some(instance) = nesting.as_ref().and_then(|_| cell.claim(&payload, rights)) else {
            drop(seat);
            return Ok(Asked::Waiting(self.enqueue(cell, payload, header)));
        };
        let watched = Header { sender: None, serial: header.serial, extras: header.extras.clone() };
        Ok(match cell.serve_here(instance, group, payload, header) {
            Ok(reply) => Asked::Replied(reply),
            Err(pending) => Asked::Waiting(self.wait(cell, pending, &watched, None)),
        })
    }

    /// The message's handlers, if nothing but the recipient's being busy speaks against running
    /// one on this stack.
    #[inline(always)]
    fn group_to_run_here<'c>(
        &self,
        cell: &'c Cell,
        payload: &Payload,
        header: &Header,
        rights: Rights,
    ) -> Option<&'c RouteGroup> {
        let scheduler = &self.core.scheduler;
        let group = cell.kind.routes.group(payload.info())?;
        let allowed = !rights.intercepted
            && !group.has_concurrent
            && !scheduler.is_shuffled()
            // Several slow requests from one caller must run in parallel.
            && (scheduler.workers() == 1 || group.quick.load(Relaxed))
            && header.token().is_none_or(|token| !token.is_cancelled())
            && (rights.inside || scheduler.host.get()?.is_current());
        allowed.then_some(group)
    }

    #[inline(never)]
    fn enqueue(&self, cell: &Arc<Cell>, payload: Payload, header: Header) -> Waiting {
        let rights = self.rights();
        let (reply, pending) = reply::channel(Stage::Queued, rights.inside);
        let watched = Header { sender: None, ..header.clone() };
        let mut envelope = Envelope { payload, header, reply: Some(reply) };
        if rights.go_straight(self.core) {
            match cell.post(envelope, rights.limit()) {
                Ok(()) => return self.wait(cell, pending, &watched, None),
                Err(refused) => envelope = *refused,
            }
        }
        let parcel = Parcel { envelope, to: Destination::Agent(cell.clone()) };
        let refusal = self.core.accept(parcel, rights).err();
        self.wait(cell, pending, &watched, refusal)
    }

    /// Sends a command. It passes no interventions or limits, and works while stopped.
    pub(crate) fn command(&self, cell: &Arc<Cell>, command: Command) -> Result<Waiting> {
        self.core.lifecycle.check_open()?;
        self.core.ensure_workers()?;
        let (reply, pending) = reply::channel(Stage::Queued, true);
        let header = Header { serial: next_serial(), ..Header::default() };
        let mail =
            Envelope { payload: Payload::new(command), header: header.clone(), reply: Some(reply) };
        let _ = cell.post(mail, Limit::None);
        Ok(self.wait(cell, pending, &header, None))
    }

    #[inline(never)]
    fn wait(
        &self,
        cell: &Cell,
        pending: PendingReply,
        header: &Header,
        refusal: Option<Box<Refusal>>,
    ) -> Waiting {
        let (core, rights, callee) = (self.core.clone(), self.rights(), cell.id.clone());
        let watch = Watch::of(header, self.timeout());
        let waiter = self.parent.filter(|ctx| ctx.role != Role::Background && refusal.is_none());
        let edge = waiter.map(|ctx| {
            let wait = Wait {
                handling: ctx.header.serial,
                exclusive: ctx.role == Role::Exclusive,
                request: header.serial,
                callee: callee.clone(),
                slot: pending.slot().clone(),
            };
            core.waits.add(&ctx.cell.id, wait);
            Edge { core: core.clone(), agent: ctx.cell.id.clone(), request: header.serial }
        });
        Box::pin(async move {
            let _edge = edge;
            let mut accepted = refusal.is_none();
            let exchange = async {
                if let Some(refusal) = refusal {
                    Box::pin(core.insist(refusal, rights)).await?;
                    accepted = true;
                }
                Ok(core.await_reply(&pending).await)
            };
            watch.over(exchange).await.unwrap_or_else(|reason| {
                let reason = match reason.kind() {
                    ErrorKind::Timeout | ErrorKind::Cancelled => reason.while_waiting_for(&callee),
                    _ => reason,
                };
                Err(if accepted { reason.ran() } else { reason })
            })
        })
    }
}

/// A handler's entry in the wait graph.
struct Edge {
    core: Arc<Core>,
    agent: AgentId,
    request: u64,
}

impl Drop for Edge {
    fn drop(&mut self) {
        self.core.waits.remove(&self.agent, self.request);
    }
}

impl Core {
    async fn await_reply(&self, pending: &PendingReply) -> Result<Payload> {
        if let Some(result) = poll_fn(|cx| pending.poll(cx, true)).await {
            return result;
        }
        let mut withdraw = Some(Box::pin(self.lifecycle.stalled()));
        poll_fn(|cx| {
            if let Some(Poll::Ready(reason)) = withdraw.as_mut().map(|it| it.as_mut().poll(cx)) {
                withdraw = None;
                pending.slot().withdraw(reason);
            }
            match pending.poll(cx, false) {
                Poll::Ready(Some(result)) => Poll::Ready(result),
                _ => Poll::Pending,
            }
        })
        .await
    }
}

impl Cell {
    /// Takes the instance of an idle agent, for the caller to run.
    #[inline(always)]
    fn claim(&self, payload: &Payload, rights: Rights) -> Option<BoxedInstance> {
        let activity = &self.core().scheduler.activity;
        let mut state = self.lock();
        if state.phase != Phase::Idle || state.instance.is_none() {
            return None;
        }
        // Counted before the mode is read, so that either this or `stop` sees the other.
        activity.begin();
        if !rights.go_straight(self.core()) {
            drop(state);
            activity.end();
            return None;
        }
        (state.phase, state.woken, state.handling) = (Phase::Running, false, Some(payload.info()));
        state.instance.take()
    }

    /// Gives the reply, or else the means to wait for whatever comes of the request.
    #[inline(always)]
    fn serve_here(
        self: &Arc<Self>,
        instance: BoxedInstance,
        group: &RouteGroup,
        payload: Payload,
        header: Header,
    ) -> Result<Payload, PendingReply> {
        let message = payload.info();
        let clock = self.should_time(group, &header).then(Stopwatch::start);
        let mut turn = match self.start(instance, Some(group), payload, header, true, &mut None) {
            Ok(turn) => turn,
            Err(finished) => return Err(self.settle_here(*finished)),
        };
        let polled = turn.poll(&waker_ref(self));
        clock.inspect(|clock| group.note_time(clock));
        match polled {
            Poll::Ready(Finished {
                instance: Some(mut instance),
                outcome: Outcome::Replied(value),
            }) => {
                turn.recycle();
                self.core().observe_reply(&instance.ctx.close(), message, &self.id);
                let mut state = self.lock();
                state.instance = Some(instance);
                self.rest(state);
                Ok(value)
            }
            Poll::Ready(finished) => Err(self.settle_here(finished)),
            Poll::Pending => {
                let (reply, pending) = reply::channel(Stage::Begun, false);
                self.park(self.lock(), turn, Some(reply));
                Err(pending)
            }
        }
    }

    #[inline(never)]
    fn settle_here(self: &Arc<Self>, finished: Finished) -> PendingReply {
        let (reply, pending) = reply::channel(Stage::Begun, false);
        let instance = self.settle(finished, Some(reply));
        let mut state = self.lock();
        if instance.is_some() {
            state.instance = instance;
        }
        self.rest(state);
        pending
    }
}
