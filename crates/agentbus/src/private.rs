//! What the macros and the other crates of agentbus use. It is no part of the API.

#![allow(missing_docs, missing_debug_implementations, reason = "it is hidden")]

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

pub use inventory;

use crate::api::{Runtime, work_of};
use crate::cell::Route;
use crate::context::{CURRENT, Context, Work, outcome};
use crate::error::Result;
pub use crate::event_copies::{
    Attempt, Committed, Emitted, EventCopies, MAX_COPIED_BYTES, too_many_events,
};
use crate::id::AgentId;
pub use crate::json::{check_finite, encode as to_json};
use crate::message::Message;
pub use crate::meter::Meter;
use crate::meter::add_to_original;
use crate::question::{Answer, Answered, Asked, Question};
use crate::router::{Awaited, BreakableWait, Holder};
use crate::scheduler::TaskKind;
use crate::send_fn::SendFn;
pub use crate::text::excerpt;
pub use crate::values::{Submitted, ValueCoder};

/// Finds out whether `T` has a trait, by the rule that an inherent method comes before a trait's.
pub struct Probe<T>(pub PhantomData<T>);

impl<T: PartialEq> Probe<T> {
    pub fn equal(&self, a: &T, b: &T) -> Option<bool> {
        Some(a == b)
    }
}

impl<T: Message + Sync> Probe<T> {
    pub fn value_coder(&self) -> Option<ValueCoder> {
        ValueCoder::of::<T>()
    }
}

pub trait Otherwise<T> {
    fn equal(&self, _: &T, _: &T) -> Option<bool> {
        None
    }

    fn value_coder(&self) -> Option<ValueCoder> {
        None
    }
}

impl<T> Otherwise<T> for Probe<T> {}

/// Calls `look` with the context of the handler whose code this thread is running, if there is one.
pub fn with_context<T>(look: impl FnOnce(&Context) -> T) -> Option<T> {
    CURRENT.is_set().then(|| CURRENT.with(look))
}

/// Shows deadlock detection who has a lock that is not the runtime's, and who waits for it.
#[derive(Clone, Default)]
pub struct LockWaits(Arc<Holder>);

impl LockWaits {
    /// Awaits the lock, which the context's work then has. It fails if the wait is part of a cycle.
    pub async fn acquire(&self, ctx: &Context, lock: impl Future<Output = ()>) -> Result<()> {
        let add = |waiter| ctx.router.waits.add_breakable(waiter, Awaited::Lock(self.0.clone()));
        tokio::select! {
            biased;
            () = lock => {}
            error = async { BreakableWait::broken(ctx.waiter().map(add)).await } => return Err(error),
        }
        *self.0.lock() = ctx.waiter().map(|it| (it.cell.id.clone(), it.role, it.handling));
        Ok(())
    }

    /// Call this before the next can have the lock.
    pub fn release(&self) {
        *self.0.lock() = None;
    }
}

/// Whether this is a plain handler whose message stems from one that has an id, and so may come again. A durable
/// agent then knows a repeat of what the handler sends by its content.
pub fn may_be_repeated(ctx: &Context) -> bool {
    ctx.header.cause().is_some() && !ctx.is_durable() && ctx.router.mail_store.get().is_some()
}

/// An id for these parts, which is the same when such a message comes again.
pub fn repeatable_id(ctx: &Context, parts: &[&[u8]]) -> Option<String> {
    Some(ctx.header.cause()?.next_id(parts).to_string())
}

/// Sends what a copy has counted to its original, and learns that one's totals. If the future is dropped, this
/// goes on. If the original cannot be reached, the copy counts on by itself.
pub fn synchronize(ctx: &Context, meter: &Meter) -> impl Future<Output = ()> + use<> {
    let (done, finished) = tokio::sync::oneshot::channel::<()>();
    if let Some(asked) = meter.take_unsent() {
        match (ctx.router.peers().and_then(|peers| peers.ask(Question(asked.clone()))), asked) {
            (Some(answers), _) => {
                let meter = meter.clone();
                let _ = ctx.router.scheduler.spawn(TaskKind::Housekeeping, async move {
                    if let Some(Answer(Answered::Totals(totals))) =
                        answers.await.ok().and_then(|mut it| it.pop())
                    {
                        meter.merge(totals);
                    }
                    drop(done);
                });
            }
            (None, Asked::Add { process, meter: id, amounts }) => {
                meter.merge(add_to_original(process, id, &amounts))
            }
            (None, _) => {}
        }
    }
    async { drop(finished.await) }
}

/// As [`Context::spawn`], for the work that a reply which the handler has deferred depends on. Deadlock detection then
/// knows that the caller waits for it.
pub fn spawn_for_reply<F>(ctx: &Context, work: F) -> Result<()>
where
    F: AsyncFnOnce(&Context) -> Result<()> + Send + 'static,
    F: for<'a> SendFn<(&'a Context,), Result<()>>,
{
    outcome::spawn(ctx, Work { is_for_reply: true, ..work_of(work) })
}

/// Whether the agent handles each message id once.
pub fn is_durable(ctx: &Context, agent: &AgentId) -> bool {
    ctx.router.cell(agent.clone()).is_ok_and(|cell| cell.route() == Route::Store)
}

/// Has the runtime remember message ids for at least this long.
pub fn widen_idempotency_window(runtime: &Runtime, at_least: Duration) {
    runtime.core.durability().iter().for_each(|it| it.widen_idempotency_window(at_least));
}
