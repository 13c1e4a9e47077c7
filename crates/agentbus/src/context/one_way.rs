//! Tells, publishes and timers.

use std::sync::Arc;
use std::task;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::caller::{Caller, Options, Origin};
use super::watch::Watch;
use crate::backpressure::Load;
use crate::cell::Cell;
use crate::commit::{CommitFuture, CommitSender};
use crate::envelope::Envelope;
use crate::error::{Error, ErrorKind, Result};
use crate::id::{TimerId, Topic};
use crate::lifecycle::Mode;
use crate::payload::{Copier, Payload};
use crate::router::{Held, Outgoing, RejectReason, Rejected, SendPolicy, Target, Timing, timers};

/// What a message counts for if its recipient is past its capacity: enough that a handler yields.
const COST_WHEN_CROWDED: u32 = 128;

/// Finishes when a message that has had to wait is accepted.
pub(crate) type Accepting = BoxFuture<'static, Result<()>>;

pub(crate) enum Sent {
    Accepted,
    /// It is accepted, and its sender must be `Pending` once.
    Yield,
    Waiting(Accepting),
}

/// Where a message goes, as its sender names it.
#[derive(Clone, Copy)]
pub(crate) enum To<'a> {
    Agent(&'a Arc<Cell>),
    Topic(&'a Topic, Copier),
}

/// Sends the payload of an envelope that is otherwise blank, and leaves that blank unless it fails.
#[inline(never)]
pub(crate) fn tell(
    origin: Origin,
    envelope: &mut Envelope,
    cell: &Arc<Cell>,
    options: Option<&mut Options>,
    cx: &mut task::Context<'_>,
) -> Result<Sent> {
    origin.call(
        #[inline(always)]
        |caller| send(caller, envelope, Target::Agent(cell), options, cx),
    )
}

/// As [`tell`].
#[inline(never)]
pub(crate) fn publish(
    origin: Origin,
    envelope: &mut Envelope,
    (topic, copy): (&Topic, Copier),
    options: Option<&mut Options>,
    cx: &mut task::Context<'_>,
) -> Result<Sent> {
    origin.call(
        #[inline(always)]
        |caller| {
            with_target(
                caller,
                To::Topic(topic, copy),
                #[inline(always)]
                |to| send(caller, envelope, to, options, cx),
            )
        },
    )
}

#[inline(always)]
fn with_target<T>(caller: &Caller, to: To, act: impl FnOnce(Target) -> Result<T>) -> Result<T> {
    match (to, caller.handler) {
        (To::Agent(cell), _) => act(Target::Agent(cell)),
        (To::Topic(topic, copy), Some(ctx)) => ctx.with_subscribers(
            topic,
            #[inline(always)]
            |subscribers| act(Target::Topic(subscribers, copy)),
        )?,
        (To::Topic(topic, copy), None) => {
            act(Target::Topic(&caller.router.subscribers(&topic.resolve(None)?), copy))
        }
    }
}

#[inline(always)]
fn send(
    caller: &Caller,
    envelope: &mut Envelope,
    to: Target,
    mut options: Option<&mut Options>,
    cx: &mut task::Context<'_>,
) -> Result<Sent> {
    let (router, policy) = (caller.router, caller.policy(options.as_deref()));
    let header = caller.header(options.as_deref_mut(), to, false)?;
    std::mem::forget(std::mem::replace(&mut envelope.header, header));
    // An outbox or a store must have the message whole, and so takes it before it is admitted.
    let is_kept = caller.outbox().is_some() || to.is_stored();
    let admitted =
        if is_kept { Err(None) } else { router.admit(envelope, to, policy, false).map_err(Some) };
    let load = match admitted {
        Ok(load) => router.deliver(envelope, to, load.limit(), &mut None).map(|()| load)?,
        Err(held) => {
            let timeout = options.and_then(|options| options.timeout);
            match send_later(caller, envelope.take(), to, held, policy, timeout)? {
                Some(accepting) => return Ok(Sent::Waiting(accepting)),
                None => Load::Normal,
            }
        }
    };
    let cost = match to {
        _ if load != Load::Normal => COST_WHEN_CROWDED,
        Target::Agent(_) => 1,
        Target::Topic(subscribers, _) if caller.handler.is_none() => {
            subscribers.len().max(1) as u32
        }
        Target::Topic(..) => 1,
    };
    Ok(if caller.must_yield(cx, Some(cost)) { Sent::Yield } else { Sent::Accepted })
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
    with_target(caller, to, |to| {
        Ok(Outgoing::new(Envelope::new(payload, caller.header(options, to, false)?), to))
    })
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
        let (id, commit) = router.mail_store()?.set_timer(message, timing)?;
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
