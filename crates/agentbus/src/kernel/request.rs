//! Sends a request and waits for its reply.

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::{self, Poll, Waker};

use futures_util::future::BoxFuture;
use tokio::task::coop;

use super::accept::{Destination, Parcel, Refusal};
use super::caller::{Caller, Options, Origin};
use super::cell::{Cell, Limit};
use super::command::Command;
use super::context::Role;
use super::core::Core;
use super::envelope::{Envelope, Header};
use super::express::Express;
use super::inline::Served;
use super::watch::Watch;
use crate::error::{ErrorKind, Result};
use crate::id::AgentId;
use crate::payload::Payload;
use crate::reply::{self, Asker, PendingReply, Stage};
use crate::sync::Ordering::Relaxed;
use crate::wait_graph::Wait;

/// How many requests an agent makes before it goes behind the others.
const REQUESTS_IN_A_ROW: u8 = 128;

pub(super) type Waiting = BoxFuture<'static, Result<Payload>>;

impl Origin<'_> {
    /// Counts a request. If this returns true, the caller must be `Pending` once, and will be woken.
    #[inline(always)]
    pub(crate) fn must_yield(self, cx: &mut task::Context<'_>) -> bool {
        let spend =
            |cx: &mut task::Context<'_>| coop::poll_proceed(cx).map(|it| it.made_progress());
        let Self::Handler(ctx) = self else { return spend(cx).is_pending() };
        // Tokio's budget tells the worker when to yield. It is refilled by the clock, so the
        // handler goes by a count of its own, which keeps the order of delivery repeatable.
        let _ = spend(&mut task::Context::from_waker(Waker::noop()));
        let count = ctx.requests.load(Relaxed).wrapping_add(1);
        ctx.requests.store(count, Relaxed);
        let must_yield = count.is_multiple_of(REQUESTS_IN_A_ROW);
        if must_yield {
            cx.waker().wake_by_ref();
        }
        must_yield
    }

    /// Gives `None` if the reply has come at once, and has taken the message's place in `payload`.
    #[inline(always)]
    pub(crate) fn request(
        self,
        options: Option<Box<Options>>,
        cell: &Arc<Cell>,
        payload: &mut Payload,
    ) -> Result<Option<Waiting>> {
        match (options, self.express()) {
            (None, Some(express)) => Ok(self.request_express(express, cell, payload)),
            (options, _) => self.request_generally(options, cell, payload),
        }
    }

    #[inline(never)]
    fn request_express(
        self,
        express: Express,
        cell: &Arc<Cell>,
        payload: &mut Payload,
    ) -> Option<Waiting> {
        let mut header = express.header();
        let serial = header.serial;
        match cell.serve_here(payload, &mut header, express.0.is_some()) {
            Served::Replied => {
                // It has been taken, so there is nothing to drop.
                mem::forget(header);
                None
            }
            served => {
                header.serial = serial;
                self.call(None, |caller| caller.follow_up(served, cell, payload, header))
            }
        }
    }

    #[inline(never)]
    fn request_generally(
        self,
        options: Option<Box<Options>>,
        cell: &Arc<Cell>,
        payload: &mut Payload,
    ) -> Result<Option<Waiting>> {
        self.call(options.as_deref(), |caller| caller.request(cell, payload))
    }
}

impl Caller<'_> {
    #[inline(never)]
    fn request(&self, cell: &Arc<Cell>, payload: &mut Payload) -> Result<Option<Waiting>> {
        let mut header = self.header_to(&cell.id)?;
        if self.core.remote.is_some() {
            self.prepare_request(&mut header, &cell.id)?;
        }
        if let Some(run) = self.run().filter(|_| cell.is_stored()) {
            return self.request_once(run, cell, payload.take_out(), header).map(Some);
        }
        let is_cancelled = header.token().is_some_and(|token| token.is_cancelled());
        let served = match self.core.is_express() && header.is_plain() && !is_cancelled {
            true => cell.serve_here(payload, &mut header.clone(), self.parent.is_some()),
            false => Served::Declined,
        };
        Ok(self.follow_up(served, cell, payload, header))
    }

    #[inline(never)]
    fn follow_up(
        &self,
        served: Served,
        cell: &Arc<Cell>,
        payload: &mut Payload,
        header: Header,
    ) -> Option<Waiting> {
        match served {
            Served::Replied => None,
            Served::Pending(pending) => Some(self.wait(cell, pending, &header, None)),
            Served::Declined => Some(self.enqueue(cell, payload.take_out(), header)),
        }
    }

    pub(super) fn enqueue(&self, cell: &Arc<Cell>, payload: Payload, header: Header) -> Waiting {
        let rights = self.rights();
        let asker = if rights.inside { Asker::Inside } else { Asker::Outside };
        let (reply, pending) = reply::channel(Stage::Queued, asker);
        let watched = header.clone();
        let mut envelope = Envelope { payload, header, reply: Some(reply) };
        if rights.go_straight(self.core) && !cell.kind.is_durable {
            match cell.post(envelope, rights.limit()) {
                Ok(()) => return self.wait(cell, pending, &watched, None),
                Err(refused) => envelope = *refused,
            }
        }
        let parcel = Parcel::new(envelope, Destination::Agent(cell.clone()));
        let refusal = self.core.accept(parcel, rights).err();
        self.wait(cell, pending, &watched, refusal)
    }

    /// Sends a command. It passes no interventions or limits, and works while stopped.
    pub(crate) fn command(&self, cell: &Arc<Cell>, command: Command) -> Result<Waiting> {
        self.core.lifecycle.check_open()?;
        self.core.ensure_workers()?;
        cell.check_lives_here()?;
        let (mail, pending) = command.attended();
        let header = mail.header.clone();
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
        let mut watch = Watch::of(header, self.timeout());
        watch.scope.take_if(|_| self.run().is_some() && !self.is_through_scope());
        let waiter = self.parent.filter(|ctx| ctx.role != Role::Background && refusal.is_none());
        let edge = waiter.map(|ctx| {
            let wait = Wait {
                handling: ctx.header.serial,
                exclusive: ctx.role == Role::Exclusive,
                request: header.serial,
                is_command: pending.slot().is_command(),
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
                    ErrorKind::Timeout if let Err(unhosted) = core.check_is_hosted(&callee) => {
                        unhosted
                    }
                    ErrorKind::Timeout | ErrorKind::Cancelled => reason.while_waiting_for(&callee),
                    _ => reason,
                };
                Err(if accepted { reason.in_doubt() } else { reason })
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
    pub(super) async fn await_reply(&self, pending: &PendingReply) -> Result<Payload> {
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
