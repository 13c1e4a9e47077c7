//! Tells, publishes and timers.

use std::any::Any;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::Context;
use super::caller::{Caller, Options, Origin};
use super::watch::Watch;
use crate::backpressure::{Limit, Load};
use crate::cell::Cell;
use crate::commit::{CommitFuture, CommitSender};
use crate::envelope::Envelope;
use crate::error::{Error, ErrorKind, Result};
use crate::id::{TimerId, Topic};
use crate::lifecycle::Mode;
use crate::payload::{Copier, Payload};
use crate::router::{
    Held, Outgoing, RejectReason, Rejected, Router, SendPolicy, Target, Timing, timers,
};
use crate::wire::Provenance;

/// What a message counts for if its recipient is past its capacity: enough that a handler yields.
const COST_WHEN_CROWDED: u32 = 128;

/// Finishes when a message that has had to wait is accepted.
pub(crate) type Accepting = BoxFuture<'static, Result<()>>;

/// Where a message goes, as its sender names it.
#[derive(Clone, Copy)]
pub(crate) enum To<'a> {
    Agent(&'a Arc<Cell>),
    Topic(&'a Topic, Copier),
}

impl<'a> From<&'a Arc<Cell>> for To<'a> {
    #[inline(always)]
    fn from(cell: &'a Arc<Cell>) -> Self {
        Self::Agent(cell)
    }
}

impl<'a> From<(&'a Topic, Copier)> for To<'a> {
    #[inline(always)]
    fn from((topic, copy): (&'a Topic, Copier)) -> Self {
        Self::Topic(topic, copy)
    }
}

/// Sends a one-way message. If it is `Pending`, the rest of the wait is in `accepting`. If there is
/// none, the message has been accepted and its sender only yields.
#[inline(always)]
pub(crate) fn send<'t, M: Any + Send>(
    origin: Origin,
    message: M,
    to: impl Into<To<'t>>,
    options: Option<&mut Options>,
    accepting: &mut Option<Accepting>,
    cx: &mut task::Context<'_>,
) -> Poll<Result<()>> {
    // The two commonest callers each get a copy of the code, without the parts that they do not need.
    match (origin, options) {
        (Origin::Handler(ctx), None) => send_from_handler(ctx, message, to, accepting, cx),
        (Origin::Runtime(router), None) => send_from_outside(router, message, to, accepting, cx),
        (_, options) => send_any(origin, Payload::new(message), to.into(), options, accepting, cx),
    }
}

#[inline(never)]
fn send_from_handler<'t, M: Any + Send>(
    ctx: &Context,
    message: M,
    to: impl Into<To<'t>>,
    accepting: &mut Option<Accepting>,
    cx: &mut task::Context<'_>,
) -> Poll<Result<()>> {
    send_as(Caller::of(ctx), deferred(message), to.into(), None, accepting, cx)
}

#[inline(never)]
fn send_from_outside<'t, M: Any + Send>(
    router: &Arc<Router>,
    message: M,
    to: impl Into<To<'t>>,
    accepting: &mut Option<Accepting>,
    cx: &mut task::Context<'_>,
) -> Poll<Result<()>> {
    match Caller::outside(router) {
        Some(caller) => send_as(caller, deferred(message), to.into(), None, accepting, cx),
        None => {
            send_any(Origin::Runtime(router), Payload::new(message), to.into(), None, accepting, cx)
        }
    }
}

#[inline(always)]
fn deferred<M: Any + Send>(message: M) -> impl FnOnce() -> Payload {
    let message = ManuallyDrop::new(message);
    || Payload::new(ManuallyDrop::into_inner(message))
}

#[inline(never)]
fn send_any(
    origin: Origin,
    payload: Payload,
    to: To,
    options: Option<&mut Options>,
    accepting: &mut Option<Accepting>,
    cx: &mut task::Context<'_>,
) -> Poll<Result<()>> {
    origin.call(|caller| send_as(*caller, || payload, to, options, accepting, cx))
}

#[inline(always)]
fn send_as(
    caller: Caller,
    payload: impl FnOnce() -> Payload,
    to: To,
    options: Option<&mut Options>,
    accepting: &mut Option<Accepting>,
    cx: &mut task::Context<'_>,
) -> Poll<Result<()>> {
    let (topic, copy) = match to {
        To::Agent(cell) => {
            return send_to(caller, payload, Target::Agent(cell), options, accepting, cx);
        }
        To::Topic(topic, copy) => (topic, copy),
    };
    let publication = match caller.publication(topic) {
        Ok(publication) => publication,
        Err(error) => return refuse(payload(), error),
    };
    let to = Target::Topic(&publication.subscribers, copy);
    let sent = send_to(caller, payload, to, options, accepting, cx);
    if let Some(ctx) = caller.handler {
        ctx.last_publish.remember(publication);
    }
    sent
}

/// What may need dropping needs an address, and cannot stay in registers. So this keeps the message
/// from being dropped, except by hand.
#[inline(always)]
fn send_to(
    caller: Caller,
    payload: impl FnOnce() -> Payload,
    to: Target,
    mut options: Option<&mut Options>,
    accepting: &mut Option<Accepting>,
    cx: &mut task::Context<'_>,
) -> Poll<Result<()>> {
    let envelope = &mut *match caller.header(options.as_deref_mut(), to, false) {
        Ok(header) => ManuallyDrop::new(Envelope::new(payload(), header)),
        Err(error) => return refuse(payload(), error),
    };
    if !caller.router.is_clear(to) || caller.outbox().is_some() {
        let (caller, options) = (caller.copied(), options.as_deref());
        return admit_and_deliver(&caller, envelope.take(), to.copied(), options, accepting, cx);
    }
    match caller.router.deliver(envelope, to, Limit::None, &mut ManuallyDrop::new(None)) {
        Ok(()) => spend(&caller, cost(&caller, to), cx),
        Err(error) => refuse(envelope.take(), error),
    }
}

#[cold]
fn refuse(_message: impl Sized, error: Error) -> Poll<Result<()>> {
    Poll::Ready(Err(error))
}

#[inline(always)]
fn spend(caller: &Caller, cost: u32, cx: &mut task::Context<'_>) -> Poll<Result<()>> {
    if caller.must_yield(cx, Some(cost)) { Poll::Pending } else { Poll::Ready(Ok(())) }
}

/// What a message counts for in its sender's budget.
#[inline(always)]
fn cost(caller: &Caller, to: Target) -> u32 {
    match to {
        Target::Topic(subscribers, _) if caller.handler.is_none() => {
            subscribers.len().max(1) as u32
        }
        _ => 1,
    }
}

#[inline(never)]
fn admit_and_deliver(
    caller: &Caller,
    mut envelope: Envelope,
    to: Target,
    options: Option<&Options>,
    accepting: &mut Option<Accepting>,
    cx: &mut task::Context<'_>,
) -> Poll<Result<()>> {
    let (router, policy) = (caller.router, caller.policy(options));
    caller.inherit_id(&mut envelope, to);
    // An outbox or a store must have the message whole, and so takes it before it is admitted.
    let is_kept = caller.outbox().is_some() || to.is_stored();
    let admitted = if is_kept {
        Err(None)
    } else {
        router.admit(&mut envelope, to, policy, false).map_err(Some)
    };
    match admitted {
        Ok(load) => {
            router.deliver(&mut envelope, to, load.limit(), &mut None)?;
            spend(
                caller,
                if load == Load::Normal { cost(caller, to) } else { COST_WHEN_CROWDED },
                cx,
            )
        }
        Err(held) => {
            let timeout = options.and_then(|options| options.timeout);
            *accepting = send_later(caller, envelope, to, held, policy, timeout)?;
            if accepting.is_some() { Poll::Pending } else { spend(caller, cost(caller, to), cx) }
        }
    }
}

#[inline(never)]
fn send_later(
    caller: &Caller,
    envelope: Envelope,
    to: Target,
    held: Option<Box<Held>>,
    policy: SendPolicy,
    timeout: Option<Duration>,
) -> Result<Option<Accepting>> {
    let mut message = Outgoing::new(envelope, to);
    if let Some(held) = held {
        return wait(
            caller,
            caller.router.hold(message, held, policy).err(),
            None,
            policy,
            timeout,
        );
    }
    if let Some(outbox) = caller.outbox() {
        let Some(at_once) = outbox.offer(message, caller.scope.is_some())? else { return Ok(None) };
        message = at_once;
    }
    let commit = to.is_stored().then(|| message.commit.insert(CommitSender::default()).future());
    wait(caller, caller.router.send(message, policy).err(), commit, policy, timeout)
}

/// Gives the wait for room and for the commit, if there is either.
fn wait(
    caller: &Caller,
    rejected: Option<Box<Rejected>>,
    commit: Option<CommitFuture>,
    policy: SendPolicy,
    timeout: Option<Duration>,
) -> Result<Option<Accepting>> {
    let extras = match rejected.as_deref() {
        None if commit.is_none() => return Ok(None),
        None => None,
        Some(Rejected { reason: RejectReason::Failed(error), .. }) => return Err(error.clone()),
        Some(Rejected { message, .. }) => message.envelope.header.extras.as_deref(),
    };
    let mut watch = Watch::of_sender(extras, timeout);
    let (router, waiter) = (caller.router.clone(), caller.waiter());
    Ok(Some(Box::pin(async move {
        if let Some(rejected) = rejected {
            watch.over(&router, router.send_when_ready(rejected, policy, waiter)).await?;
        }
        let Some(commit) = commit else { return Ok(()) };
        // It cannot be stored until it has been routed, nor routed ahead of the others.
        if !router.shared.lifecycle.is(Mode::Running) {
            let _routing = router.backlog.routing.lock();
            router.route_backlog(usize::MAX);
        }
        watch.ignore_cancellation();
        watch.over(&router, async { Ok(commit.wait().await) }).await.map_err(Error::in_doubt)?
    })))
}

/// A message that its sender has more to do with before it is sent.
pub(crate) fn prepare(
    caller: &Caller,
    payload: Payload,
    to: To,
    options: Option<&mut Options>,
) -> Result<Outgoing> {
    let publication;
    let to = match to {
        To::Agent(cell) => Target::Agent(cell),
        To::Topic(topic, copy) => {
            publication = caller.publication(topic)?;
            Target::Topic(&publication.subscribers, copy)
        }
    };
    let mut envelope = Envelope::new(payload, caller.header(options, to, false)?);
    caller.inherit_id(&mut envelope, to);
    Ok(Outgoing::new(envelope, to))
}

/// Sends a message whose sender will wait for what comes of it, and so need not wait for a store.
pub(crate) fn send_awaited(
    caller: &Caller,
    mut message: Outgoing,
    options: Option<&Options>,
) -> Result<Option<Accepting>> {
    if let Some(outbox) = caller.outbox() {
        let Some(at_once) = outbox.offer(message, true)? else { return Ok(None) };
        message = at_once;
    } else if Provenance::of(&message.envelope.header).is_some() {
        // An answer is not stored, so a question whose id is inherited must be handled each time.
        Provenance::edit(&mut message.envelope.header, |it| it.has_derived_id = true);
    }
    let (policy, timeout) = (caller.policy(options), options.and_then(|it| it.timeout));
    wait(caller, caller.router.send(message, policy).err(), None, policy, timeout)
}

/// Sends `message` after `delay` or, given a way to `copy` it, each time that has passed. If there
/// is a commit, the timer is set only once that says so.
pub(crate) fn set_timer(
    caller: &Caller,
    mut message: Outgoing,
    delay: Duration,
    copy: Option<Copier>,
) -> Result<(TimerId, Option<CommitFuture>)> {
    let (router, policy) = (caller.router, caller.policy(None));
    let mode = router.shared.lifecycle.mode();
    if mode.is_closed() || (mode.is_ending() && !policy.is_inside) {
        return Err(Error::closed());
    }
    if copy.is_some() && delay.is_zero() {
        return Err(Error::new(ErrorKind::InvalidOption, "a timer's period must not be zero"));
    }
    let timing = Timing { delay, repeats: copy.is_some(), is_filtered: policy.is_filtered };
    if let Some(outbox) = caller.outbox() {
        return outbox.set_timer(message, timing);
    }
    // Stored subscribers have no handler for a message without a wire name.
    let may_be_stored = router.mail_store.get().is_some()
        && (message.to.agent().is_some()
            || router.coders.can_encode(message.envelope.payload.info()));
    if may_be_stored && router.with_target(&mut message, |_, to, _| to.is_stored()) {
        let cause = caller.handler.and_then(|ctx| ctx.header.cause());
        let seed = cause.zip(message.envelope.header.given_id());
        let seed = seed.map(|(cause, id)| cause.next_id(&[b"timer", id.as_str().as_bytes()]));
        let (id, commit) = router.mail_store()?.set_timer(message, timing, seed)?;
        return Ok((id, Some(commit)));
    }
    let repeat = copy.map(|copy| (delay, copy));
    Ok((timers::set(router, message, delay, repeat, policy.is_filtered, None)?, None))
}

pub(crate) fn cancel_timer(caller: &Caller, timer: TimerId) -> Result<Option<CommitFuture>> {
    if let Some(outbox) = caller.outbox() {
        return outbox.cancel_timer(timer);
    }
    if timer.is_stored() {
        return Ok(Some(caller.router.mail_store()?.cancel_timer(timer)));
    }
    timers::cancel(caller.router, timer);
    Ok(None)
}
