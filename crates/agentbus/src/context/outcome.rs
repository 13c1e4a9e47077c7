//! What follows a handler: its reply or its failure, and the work that goes on after it.

use std::sync::Arc;

use futures_util::future::OptionFuture;

use super::guard::guard;
use super::watch::Watch;
use super::{Context, Work};
use crate::cell::{Cell, HandlerResult};
use crate::counters::Count;
use crate::envelope::{Envelope, Header};
use crate::error::{Error, ErrorKind, Result};
use crate::id::AgentId;
use crate::payload::TypeInfo;
use crate::reply::Responder;
use crate::report::Failed;
use crate::router::{Role, Router};
use crate::scheduler::Permit;
use crate::scope::Ticket;
use crate::sync::Ordering::Relaxed;
use crate::unwind::discard;
use crate::wait_reasons::WaitReason;

/// Stands for the message type in reports about spawned work.
struct SpawnedWork;

/// Keeps an agent from being released.
struct WorkGuard(Arc<Cell>);

impl Drop for WorkGuard {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.rare().spawned -= 1;
        state.age = 0;
        let is_vacant = state.is_vacant();
        drop(state);
        if is_vacant {
            self.0.unlist_if_vacant();
        }
    }
}

/// A message whose handler has ended, and which has yet to be accounted for.
pub(crate) struct Handled<'a> {
    pub(crate) cell: &'a Arc<Cell>,
    pub(crate) router: &'a Arc<Router>,
    pub(crate) header: Header,
    pub(crate) message: &'static TypeInfo,
    pub(crate) reply: Option<Responder>,
}

/// Accounts for the context's message.
pub(crate) fn conclude(ctx: &mut Context, outcome: HandlerResult, reply: Option<Responder>) {
    let Some(message) = ctx.message() else { return };
    let header = ctx.close();
    Handled { cell: &ctx.cell, router: &ctx.router, header, message, reply }.conclude(outcome);
}

/// Starts work that a handler has asked for, unless its outbox takes that.
pub(crate) fn spawn(ctx: &Context, work: Work) -> Result<()> {
    let scope = ctx.inherited_scope();
    scope.iter().try_for_each(|scope| scope.check_live())?;
    ctx.router.shared.lifecycle.check_open()?;
    let permit = ctx.router.scheduler.permits.acquire()?;
    let mut header = ctx.header.clone();
    let offered = match ctx.outbox() {
        Some(outbox) => {
            header.extras_mut().ticket = scope.as_deref().map(Ticket::new);
            outbox.offer_work(&mut header, work, permit)?
        }
        None => Some((work, permit)),
    };
    let Some((work, permit)) = offered else { return Ok(()) };
    spawn_for(&ctx.cell, &ctx.router, header, work, permit)
}

/// Starts work on behalf of the message with this header.
pub(crate) fn spawn_for(
    cell: &Arc<Cell>,
    router: &Arc<Router>,
    mut header: Header,
    work: Work,
    permit: Permit,
) -> Result<()> {
    // A periodic timer waits for its message to be handled, but not for what that spawns.
    if header.own().is_some_and(|own| own.tick.is_some()) {
        header.own_mut().tick = None;
    }
    let message = TypeInfo::of::<SpawnedWork>();
    let role = if work.is_for_reply { Role::Deferred } else { Role::Spawned };
    Handled { cell, router, header, message, reply: None }.go_on(work, permit, role)
}

impl Handled<'_> {
    pub(crate) fn conclude(self, outcome: HandlerResult) {
        let (cell, router) = (self.cell, self.router);
        let failed = match outcome {
            HandlerResult::Done => return,
            HandlerResult::Replied(payload) => {
                let Self { header, message, reply, .. } = self;
                return router.reply(Envelope { payload, header, reply }, &cell.id, message);
            }
            HandlerResult::Deferred(mut work) => {
                match (work.take(), router.scheduler.permits.acquire()) {
                    // If the runtime has closed, dropping the work has accounted for the message.
                    (Ok(work), Ok(permit)) => {
                        return drop(self.go_on(work, permit, Role::Deferred));
                    }
                    (Err(error), _) => HandlerResult::Failed(error),
                    (Ok(work), Err(error)) => {
                        discard(work);
                        HandlerResult::Failed(error)
                    }
                }
            }
            HandlerResult::Unhandled(payload) if self.header.topic().is_some() => {
                count_skip(cell);
                return discard(payload);
            }
            failed => failed,
        };
        let Self { header, message, reply, .. } = self;
        let reason = failure(&cell.id, &failed, message, reply.is_some());
        let payload =
            if let HandlerResult::Unhandled(Some(it)) = failed { Some(*it) } else { None };
        cell.kind.counters.add(Count::Failed);
        Failed { header, message, payload, reply }.report(&router.shared, Some(&cell.id), reason);
    }

    /// Runs `work` as the rest of the handling of the message. It is dropped if its scope ends.
    fn go_on(self, work: Work, permit: Permit, role: Role) -> Result<()> {
        let Self { cell, router, mut header, message, reply } = self;
        let (work_guard, erased) = (!work.only_listens)
            .then(|| {
                let mut state = cell.lock();
                state.rare().spawned += 1;
                (WorkGuard(cell.clone()), state.rare().erased.get_or_insert_default().clone())
            })
            .unzip();
        let asker = header.sender.as_ref().filter(|_| reply.is_some());
        let deferred = || WaitReason::DeferredReply { agent: cell.id.clone() };
        let reason = asker.map(|asker| router.shared.wait_reasons.add(asker, deferred()));
        let (mut watch, mut ctx) = (Watch::of_scope(&header), Context::new(cell, router, role));
        ctx.open(&mut header, message, reply.is_some());
        router.scheduler.spawn(work.kind, async move {
            let mut body = (work.body)(&ctx);
            let working = watch.over(&ctx.router, async { guard(&ctx, body.as_mut()).await? });
            let caller = reply.as_ref().filter(|_| work.only_listens);
            let outcome = tokio::select! {
                biased;
                Some(()) = OptionFuture::from(erased.as_ref().map(|it| it.cancelled())) => {
                    HandlerResult::Failed(Error::erased(&ctx.cell.id))
                }
                result = working => match result {
                    // The caller is the one to hear of its scope's end.
                    Err(_) if work.is_for_reply && ctx.header.is_cancelled() => HandlerResult::Done,
                    result => result.map_or_else(HandlerResult::Failed, HandlerResult::Replied),
                },
                Some(()) = OptionFuture::from(caller.map(Responder::abandoned)) => HandlerResult::Done,
            };
            discard(body);
            drop((work_guard, watch, reason));
            conclude(&mut ctx, outcome, reply);
            drop(permit);
        })
    }
}

/// The error for a handler that has failed, or else for there being none.
pub(crate) fn failure(
    agent: &AgentId,
    outcome: &HandlerResult,
    message: &TypeInfo,
    is_request: bool,
) -> Error {
    if let HandlerResult::Failed(error) | HandlerResult::Crashed(error) = outcome {
        return error.clone().raised_by(agent, format_args!("handling `{message}`"));
    }
    let how = if is_request { "request" } else { "message" };
    let text = format!("agent `{agent}` has no handler for this `{message}` {how}");
    Error::new(ErrorKind::Unhandled, text).at(agent)
}

/// Counts a publish that a subscriber has no handler for.
pub(crate) fn count_skip(cell: &Cell) {
    cell.kind.counters.add(Count::Skipped);
    cell.kind.shared.failures.skipped.fetch_add(1, Relaxed);
}
