//! Sends a request, and waits for its reply.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{self, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::OnFailure;
use super::caller::{Caller, Options, Origin};
use super::watch::Watch;
use crate::backpressure::Limit;
use crate::cell::{Called, Cell, Route};
use crate::envelope::{Envelope, Extras};
use crate::error::{Error, ErrorKind, Result};
use crate::payload::{Payload, TypeInfo};
use crate::reply::{self, Asker, PendingReply, RequestPhase};
use crate::report;
use crate::router::{self, Filtered, Held, Outgoing, Router, Target, WaitGuard};

/// A request that is under way.
pub(crate) struct ReplyFuture {
    pending: PendingReply,
    watch: Watch,
    /// A handler's place in the wait graph.
    guard: Option<WaitGuard>,
    rare: Option<Box<Rare>>,
}

#[derive(Default)]
struct Rare {
    /// The request waits for room, and has not been accepted.
    sending: Option<BoxFuture<'static, Result<Option<WaitGuard>>>>,
    /// It has met a runtime that is not running, and is withdrawn when this ends.
    stalled: Option<BoxFuture<'static, Error>>,
    is_held: bool,
    on_failure: Option<OnFailure>,
    failing: Option<BoxFuture<'static, Error>>,
}

/// Sends the payload of an envelope that is otherwise blank. The reply comes through `future` if
/// this sets that, and otherwise it has taken the message's place. The flag says whether the caller
/// must be `Pending` once.
#[inline(never)]
pub(crate) fn request(
    origin: Origin,
    envelope: &mut Envelope,
    cell: &Arc<Cell>,
    options: Option<&mut Options>,
    future: &mut Option<ReplyFuture>,
    cx: &mut task::Context<'_>,
) -> (Result<()>, bool) {
    // The two commonest callers each get a copy of the code, without the parts that they do not need.
    match (origin, options) {
        (Origin::Handler(ctx), None) => {
            let caller = Caller::of(ctx);
            (send(caller, envelope, cell, None, future), caller.must_yield(cx, None))
        }
        (Origin::Runtime(router), None) if let Some(caller) = Caller::outside(router) => {
            (send(caller, envelope, cell, None, future), caller.must_yield(cx, None))
        }
        (_, options) => request_any(origin, envelope, cell, options, future, cx),
    }
}

#[inline(never)]
fn request_any(
    origin: Origin,
    envelope: &mut Envelope,
    cell: &Arc<Cell>,
    options: Option<&mut Options>,
    future: &mut Option<ReplyFuture>,
    cx: &mut task::Context<'_>,
) -> (Result<()>, bool) {
    origin.call(
        #[inline(always)]
        |it| (send(*it, envelope, cell, options, future), it.must_yield(cx, None)),
    )
}

#[inline(always)]
fn send(
    caller: Caller,
    envelope: &mut Envelope,
    cell: &Arc<Cell>,
    mut options: Option<&mut Options>,
    future: &mut Option<ReplyFuture>,
) -> Result<()> {
    let (router, to, message) = (caller.router, Target::Agent(cell), envelope.payload.info());
    let header = caller.header(options.as_deref_mut(), to, true)?;
    // The handler takes the header, and may wait.
    let (serial, extras) = (header.serial, header.extras.clone());
    std::mem::forget(std::mem::replace(&mut envelope.header, header));
    caller.scope.inspect(|scope| scope.set_awaited());

    let options = options.as_deref();
    let sending = || Sending { caller, cell, options, serial };
    let has_layers = router.peers.get().is_some() || caller.outbox().is_some();
    if (has_layers || !router.is_clear(to)) && !sending().admit(envelope, future)? {
        return Ok(());
    }
    if extras.as_ref().is_some_and(|it| it.is_token_cancelled()) {
        return sending().enqueue(envelope, None, None, future);
    }
    let is_filtered = caller.is_filtered();
    let pending = match cell.call(envelope, caller.handler.is_some(), is_filtered) {
        Called::Declined => return sending().enqueue(envelope, None, None, future),
        Called::Pending(pending) => Some(pending),
        Called::Replied if is_filtered || report::is_recorded(&router.shared, &envelope.header) => {
            sending().observe_reply(envelope, message)
        }
        Called::Replied => None,
    };
    match pending {
        Some(pending) => sending().wait(pending, extras.as_deref(), future),
        None => envelope.header.clear(),
    }
    Ok(())
}

fn tell_layers(
    caller: &Caller,
    envelope: &mut Envelope,
    cell: &Cell,
    timeout: Option<Duration>,
) -> Result<Option<OnFailure>> {
    let handler = caller.handler.map(|ctx| (&*ctx.cell, &ctx.header, ctx.role));
    // Agents that no other runtime can reach, and whose messages owe nothing to one, are left alone.
    let may_concern_peers = cell.kind.inbox.is_some()
        || handler
            .is_some_and(|(own, header, _)| own.kind.inbox.is_some() || header.own().is_some());
    if may_concern_peers && let Some(peers) = caller.router.peers() {
        peers.prepare_request(envelope, cell, handler, timeout)?;
    }
    caller.outbox().map_or(Ok(None), |outbox| outbox.prepare_request(envelope, cell))
}

/// Sends a command, which passes no filter or limit, and works while the runtime is stopped.
pub(crate) fn command(
    caller: &Caller,
    cell: &Arc<Cell>,
    (mut envelope, pending): (Envelope, PendingReply),
) -> Result<ReplyFuture> {
    caller.router.shared.lifecycle.check_open()?;
    caller.router.scheduler.start()?;
    cell.check_local()?;
    let serial = envelope.header.serial;
    cell.post(&mut envelope, Limit::None)?;
    let add = |waiter| caller.router.waits.add_request(waiter, &cell.id, serial, pending.slot());
    Ok(ReplyFuture { guard: caller.waiter().map(add), ..ReplyFuture::new(pending) })
}

struct Sending<'a> {
    caller: Caller<'a>,
    cell: &'a Arc<Cell>,
    options: Option<&'a Options>,
    serial: u64,
}

impl Sending<'_> {
    fn timeout(&self) -> Option<Duration> {
        self.options?.timeout
    }

    /// Returns whether the request may go to the mailbox now. Otherwise it has gone elsewhere, or waits.
    #[inline(never)]
    fn admit(&self, envelope: &mut Envelope, future: &mut Option<ReplyFuture>) -> Result<bool> {
        let Self { caller, cell, options, .. } = *self;
        caller.inherit_id(envelope, Target::Agent(cell));
        let on_failure = tell_layers(&caller, envelope, cell, self.timeout())?;
        let admitted =
            caller.router.admit(envelope, Target::Agent(cell), caller.policy(options), true);
        if admitted.is_ok() && cell.route() == Route::Mailbox {
            return Ok(true);
        }
        self.enqueue(envelope, admitted.err(), on_failure, future).map(|()| false)
    }

    /// Shows recorders and the filter a reply that has come at once. Gives the wait for it, unless
    /// that leaves it in the envelope.
    #[inline(never)]
    fn observe_reply(
        &self,
        envelope: &mut Envelope,
        message: &'static TypeInfo,
    ) -> Option<PendingReply> {
        let (router, from) = (self.caller.router, &self.cell.id);
        report::record_reply(&router.shared, &envelope.header, message, from);
        let filter = router.filter.as_ref().filter(|_| self.caller.is_filtered())?;
        let filtered = filter.reply(envelope, from);
        if let Filtered::Ready(Ok(())) = filtered {
            return None;
        }
        let (reply, pending) = reply::channel(RequestPhase::Begun, Asker::Inside);
        let envelope = Envelope { reply: Some(reply), ..envelope.take() };
        match filtered {
            Filtered::Ready(verdict) => {
                router::answer(&router.shared, envelope, from, message, verdict)
            }
            Filtered::Pending(check) => filter.queue_reply(envelope, from, message, check),
        }
        Some(pending)
    }

    #[inline(never)]
    fn enqueue(
        &self,
        envelope: &mut Envelope,
        held: Option<Box<Held>>,
        on_failure: Option<OnFailure>,
        future: &mut Option<ReplyFuture>,
    ) -> Result<()> {
        let Self { caller, cell, options, serial } = *self;
        let policy = caller.policy(options);
        let asker = if policy.is_inside { Asker::Inside } else { Asker::Outside };
        let (reply, pending) =
            reply::filtered_channel(RequestPhase::Queued, asker, policy.is_filtered);
        envelope.reply = Some(reply);
        let watch = Watch::of_sender(envelope.header.extras.as_deref(), self.timeout());
        let future = future.insert(ReplyFuture { pending, watch, guard: None, rare: None });
        if on_failure.is_some() {
            future.rare().on_failure = on_failure;
        }

        let (router, to) = (caller.router, Target::Agent(cell));
        let held = held.or_else(|| {
            let refused = router.deliver(envelope, to, Limit::None, &mut None).err();
            refused.map(|reason| Box::new(Held::Refused(reason)))
        });
        let hold = |held| router.hold(Outgoing::new(envelope.take(), to), held, policy).err();
        let (slot, waiter) = (future.pending.slot(), caller.waiter());
        let Some(rejected) = held.and_then(hold) else {
            future.guard = waiter.map(|it| router.waits.add_request(it, &cell.id, serial, slot));
            return Ok(());
        };
        let (router, callee, slot) = (router.clone(), cell.id.clone(), slot.clone());
        future.rare().sending = Some(Box::pin(async move {
            router.send_when_ready(rejected, policy, waiter.clone()).await?;
            Ok(waiter.map(|it| router.waits.add_request(it, &callee, serial, &slot)))
        }));
        Ok(())
    }

    /// For a request that has been accepted.
    #[inline(never)]
    fn wait(
        &self,
        pending: PendingReply,
        extras: Option<&Extras>,
        future: &mut Option<ReplyFuture>,
    ) {
        let Self { caller, cell, serial, .. } = *self;
        let add =
            |waiter| caller.router.waits.add_request(waiter, &cell.id, serial, pending.slot());
        let (guard, watch) = (caller.waiter().map(add), Watch::of_sender(extras, self.timeout()));
        *future = Some(ReplyFuture { pending, watch, guard, rare: None });
    }
}

impl ReplyFuture {
    /// For a request that has no caller in this runtime.
    pub(crate) fn new(pending: PendingReply) -> Self {
        Self { pending, watch: Watch::default(), guard: None, rare: None }
    }

    fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    pub(crate) async fn reply(mut self, router: &Arc<Router>, callee: &Cell) -> Result<Payload> {
        poll_fn(|cx| self.poll(cx, router, callee)).await
    }

    pub(crate) fn poll(
        &mut self,
        cx: &mut task::Context<'_>,
        router: &Arc<Router>,
        callee: &Cell,
    ) -> Poll<Result<Payload>> {
        if let Some(failing) = self.rare.as_mut().and_then(|rare| rare.failing.as_mut()) {
            return failing.as_mut().poll(cx).map(Err);
        }
        let Self { pending, watch, guard, rare } = self;
        let polled = watch.poll(cx, router, |cx| poll_reply(cx, router, pending, guard, rare));
        let error = match ready!(polled) {
            Ok(Ok(reply)) => return Poll::Ready(Ok(reply)),
            Ok(Err(error)) => error,
            Err(reason) => self.give_up(reason, callee),
        };
        let Some(on_failure) = self.rare.as_mut().and_then(|rare| rare.on_failure.take()) else {
            return Poll::Ready(Err(error));
        };
        (self.guard, self.rare().sending) = (None, None);
        self.rare().failing.insert(on_failure(error)).as_mut().poll(cx).map(Err)
    }

    /// The error for a wait that was cancelled or has timed out.
    #[cold]
    fn give_up(&self, reason: Error, callee: &Cell) -> Error {
        let check_hosted =
            || callee.kind.inbox.iter().try_for_each(|it| it.check_hosted(&callee.id));
        let reason = match reason.kind() {
            ErrorKind::Timeout if let Err(unhosted) = check_hosted() => unhosted,
            ErrorKind::Timeout | ErrorKind::Cancelled => reason.while_waiting_for(&callee.id),
            _ => reason,
        };
        let is_accepted = self.rare.as_ref().is_none_or(|rare| rare.sending.is_none());
        if is_accepted { reason.in_doubt() } else { reason }
    }
}

fn poll_reply(
    cx: &mut task::Context<'_>,
    router: &Arc<Router>,
    pending: &PendingReply,
    guard: &mut Option<WaitGuard>,
    rare: &mut Option<Box<Rare>>,
) -> Poll<Result<Payload>> {
    loop {
        if let Some(Rare { sending, stalled, .. }) = rare.as_deref_mut() {
            if let Some(future) = sending {
                (*guard, *sending) = (ready!(future.as_mut().poll(cx))?, None);
            }
            if let Some(Poll::Ready(reason)) = stalled.as_mut().map(|it| it.as_mut().poll(cx)) {
                *stalled = None;
                pending.slot().withdraw(reason);
            }
        }
        let is_held = rare.as_ref().is_some_and(|rare| rare.is_held);
        if let Some(result) = ready!(pending.poll(cx, !is_held)) {
            return Poll::Ready(result);
        }
        let (rare, shared) = (rare.get_or_insert_default(), router.shared.clone());
        rare.is_held = true;
        rare.stalled = Some(Box::pin(async move { shared.lifecycle.stalled().await }));
    }
}
