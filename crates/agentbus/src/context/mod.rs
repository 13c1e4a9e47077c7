//! What a handler knows about its agent and its message, and how anybody sends.

mod caller;
mod guard;
pub(crate) mod one_way;
pub(crate) mod outcome;
mod publication;
pub(crate) mod request;
mod watch;

use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;

pub(crate) use caller::{Caller, Options, Origin, ScopeHandle};
use futures_util::future::BoxFuture;
pub(crate) use guard::{Guard, guard};
use publication::LastPublish;
pub(crate) use watch::Watch;

use crate::cell::Cell;
use crate::commit::CommitFuture;
use crate::envelope::{Envelope, Header};
use crate::error::{Error, ErrorKind, Result};
use crate::id::TimerId;
use crate::payload::{Payload, TypeInfo};
use crate::report::Failed;
use crate::router::{Outgoing, Role, Router, Timing, Waiter};
use crate::scheduler::{Permit, TaskKind};
use crate::scope::ScopeState;
use crate::sync::scoped_thread_local;
use crate::wait_reasons::{ReasonGuard, WaitReason};

/// A handler's view of its agent and its message, and its way to send more.
///
/// Whatever is sent through it has this agent as its sender, and inherits the message's
/// cancellation token and scope.
///
/// ```
/// # use agentbus::prelude::*;
/// # #[derive(Message)]
/// # struct Order(u32);
/// # #[derive(Message)]
/// # #[message(reply = u32)]
/// # struct Quote(u32);
/// # #[derive(Clone, Message)]
/// # struct Sold(u32);
/// async fn sell(Order(count): Order, ctx: &Context) -> Result<()> {
///     let price = ctx.send(Quote(count), ("pricer", ctx.id().key())).await?;
///     ctx.publish(Sold(price), DefaultTopic).await
/// }
/// ```
pub struct Context {
    pub(crate) cell: Arc<Cell>,
    pub(crate) router: Arc<Router>,
    pub(crate) header: Header,
    /// The type of the message, for as long as it has not been accounted for.
    message: Option<&'static TypeInfo>,
    pub(crate) is_request: bool,
    role: Role,
    last_publish: LastPublish,
    /// Boxed, as a thin pointer makes every agent a word smaller.
    outbox: Option<Box<Arc<dyn Outbox>>>,
}

/// Holds back what a handler does until it has succeeded. A plain handler has none.
pub(crate) trait Outbox: Any + Send + Sync {
    /// Takes a one-way message, or gives it back to be sent at once. `is_awaited` says that the
    /// handler will wait for what comes of it.
    fn offer(&self, message: Outgoing, is_awaited: bool) -> Result<Option<Outgoing>>;

    /// Sees a request before it is sent, and may ask to see its failure.
    fn prepare_request(&self, request: &mut Envelope, to: &Cell) -> Result<Option<OnFailure>>;

    /// Takes work to spawn, or gives it back to be spawned at once with this header.
    fn offer_work(
        &self,
        header: &mut Header,
        work: Work,
        permit: Permit,
    ) -> Result<Option<(Work, Permit)>>;

    /// If these give a commit, they take effect only once that says so.
    fn set_timer(
        &self,
        message: Outgoing,
        timing: Timing,
    ) -> Result<(TimerId, Option<CommitFuture>)>;
    fn cancel_timer(&self, timer: TimerId) -> Result<Option<CommitFuture>>;
}

pub(crate) type OnFailure = Box<dyn FnOnce(Error) -> BoxFuture<'static, Error> + Send>;

/// What an agent starts, and what goes on after its handler has returned.
pub(crate) struct Work {
    pub(crate) body: Body,
    pub(crate) kind: TaskKind,
    /// It only waits for a reply that the store will have, so it ends when its caller leaves, and does not
    /// keep its agent from being released.
    pub(crate) only_listens: bool,
    /// It is spawned, and a reply that its handler has deferred depends on it.
    pub(crate) is_for_reply: bool,
}

type Body = Box<dyn for<'a> FnOnce(&'a Context) -> BoxFuture<'a, Result<Payload>> + Send>;

scoped_thread_local! {
    /// The context of the user code that this thread is polling.
    pub(crate) static CURRENT: Context
}

impl Context {
    pub(crate) fn new(cell: &Arc<Cell>, router: &Arc<Router>, role: Role) -> Self {
        Self {
            cell: cell.clone(),
            router: router.clone(),
            header: Header::default(),
            message: None,
            is_request: false,
            role,
            last_publish: LastPublish::new(),
            outbox: None,
        }
    }

    /// Takes charge of a message.
    #[inline(always)]
    pub(crate) fn open(
        &mut self,
        header: &mut Header,
        message: &'static TypeInfo,
        is_request: bool,
    ) {
        // The last message was closed, so this leaves the header blank.
        std::mem::swap(&mut self.header, header);
        (self.message, self.is_request) = (Some(message), is_request);
    }

    /// The type of the message that it has charge of.
    pub(crate) fn message(&self) -> Option<&'static TypeInfo> {
        self.message
    }

    /// Gives up the message, which the caller must account for.
    #[inline(always)]
    pub(crate) fn close(&mut self) -> Header {
        self.message = None;
        std::mem::take(&mut self.header)
    }

    /// Lets go of a message that has been handled.
    #[inline(always)]
    pub(crate) fn finish(&mut self) {
        self.message = None;
        self.header.clear();
    }

    #[inline]
    pub(crate) fn outbox(&self) -> Option<&Arc<dyn Outbox>> {
        self.outbox.as_deref()
    }

    /// Whether it is that of a handler or a query, and not of work that goes on after one.
    #[inline]
    fn handles_message(&self) -> bool {
        self.role.is_handler() || self.outbox.is_some()
    }

    /// Shows operators why its agent waits, until the guard is dropped.
    pub(crate) fn explain_wait(&self, reason: WaitReason) -> ReasonGuard {
        self.router.shared.wait_reasons.add(&self.cell.id, reason)
    }

    pub(crate) fn set_role(&mut self, role: Role) {
        self.role = role;
    }

    pub(crate) fn set_outbox(&mut self, outbox: Option<Arc<dyn Outbox>>) {
        self.outbox = outbox.map(Box::new);
    }

    /// The scope of what this handler begins now. Durable work goes on without one that has ended.
    #[inline]
    pub(crate) fn inherited_scope(&self) -> Option<Cow<'_, Arc<ScopeState>>> {
        let scope = self.header.scope()?;
        if self.outbox.is_some() && scope.is_outlasted() {
            return scope.successor().map(Cow::Owned);
        }
        Some(Cow::Borrowed(scope))
    }

    /// This handler as the wait graph knows it, unless its waits can hold up nothing.
    pub(crate) fn waiter(&self) -> Option<Waiter> {
        let (role, scope) = (self.role, self.header.scope().cloned());
        (role != Role::Spawned || scope.is_some()).then(|| Waiter {
            cell: self.cell.clone(),
            role,
            handling: self.header.serial,
            extras: self.header.extras.as_ref().map(Arc::downgrade).unwrap_or_default(),
            scope,
        })
    }
}

/// Accounts for a message whose handler was cut short. A request's responder does that itself, and
/// a handler that has an outbox runs again.
impl Drop for Context {
    fn drop(&mut self) {
        let is_accounted_for = self.is_request || self.outbox.is_some();
        let Some(message) = self.message.filter(|_| !is_accounted_for) else { return };
        let reason = if std::thread::panicking() {
            Error::new(ErrorKind::Panicked, "a destructor panicked")
        } else {
            Error::closed()
        };
        let reason = reason.raised_by(&self.cell.id, format_args!("handling `{message}`"));
        let failed = Failed::new(self.close(), message, None);
        failed.report(&self.router.shared, Some(&self.cell.id), reason);
    }
}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let delivery =
            self.header.delivery(&self.router.shared, Some(&self.cell.id), self.is_request);
        f.debug_tuple("Context").field(&delivery).finish()
    }
}
