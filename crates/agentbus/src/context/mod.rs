//! What a handler knows about its agent and its message, and how anybody sends.

mod caller;
mod guard;
pub(crate) mod one_way;
pub(crate) mod outcome;
pub(crate) mod request;
mod watch;

use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;

pub(crate) use caller::{Caller, Options, Origin, ScopeHandle};
use futures_util::future::BoxFuture;
pub(crate) use guard::guard;
pub(crate) use watch::Watch;

use crate::cell::Cell;
use crate::commit::CommitFuture;
use crate::envelope::{Envelope, Header};
use crate::error::{Error, ErrorKind, Result};
use crate::id::{TimerId, Topic};
use crate::payload::{Payload, TypeInfo};
use crate::report::Failed;
use crate::router::{Outgoing, Role, Router, Subscribers, Timing, Waiter};
use crate::scheduler::{Permit, TaskKind};
use crate::scope::ScopeState;
use crate::sync::{AtomicCell, scoped_thread_local};

/// An agent remembers this many subscribers at most, or a big group would take quadratic memory.
const MAX_REMEMBERED: usize = 16;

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
    last_publish: AtomicCell<Option<Box<LastPublish>>>,
    /// Boxed, as a thin pointer makes every agent a word smaller.
    outbox: Option<Box<Arc<dyn Outbox>>>,
}

/// The subscribers of an agent's last publish, which it finds again without naming the topic.
struct LastPublish {
    topic: Topic,
    subscribers: Arc<Subscribers>,
}

/// Holds back what a handler does until it has succeeded. A plain handler has none.
pub(crate) trait Outbox: Any + Send + Sync {
    /// Takes a one-way message, or gives it back to be sent at once. `is_awaited` says that the
    /// handler will wait for what comes of it.
    fn offer(&self, message: Outgoing, is_awaited: bool) -> Result<Option<Outgoing>>;

    /// Sees a request before it is sent, and may ask to see its failure.
    fn prepare_request(&self, request: &mut Envelope, to: &Cell) -> Result<Option<OnFailure>>;

    /// Takes work to spawn, or gives it back to be spawned at once.
    fn offer_work(&self, work: Work, permit: Permit) -> Result<Option<(Work, Permit)>>;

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
            last_publish: AtomicCell::new(None),
            outbox: None,
        }
    }

    /// Takes charge of a message.
    #[inline(always)]
    pub(crate) fn open(&mut self, header: Header, message: &'static TypeInfo, is_request: bool) {
        // The last message was closed, so its header is blank and needs no dropping.
        std::mem::forget(std::mem::replace(&mut self.header, header));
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

    #[inline]
    pub(crate) fn outbox(&self) -> Option<&Arc<dyn Outbox>> {
        self.outbox.as_deref()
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
            scope,
        })
    }

    /// Calls `act` with the subscribers of a topic that this agent publishes on.
    #[inline(always)]
    fn with_subscribers<T>(&self, topic: &Topic, act: impl FnOnce(&Subscribers) -> T) -> Result<T> {
        let is_current = |it: &LastPublish| self.router.topics.is_current(&it.subscribers);
        let last = match self.last_publish.swap(None) {
            Some(last) if last.topic == *topic && is_current(&last) => last,
            _ => self.find_subscribers(topic)?,
        };
        let result = act(&last.subscribers);
        if last.subscribers.len() <= MAX_REMEMBERED {
            self.last_publish.swap(Some(last));
        }
        Ok(result)
    }

    #[cold]
    fn find_subscribers(&self, topic: &Topic) -> Result<Box<LastPublish>> {
        let subscribers = self.router.subscribers(&topic.resolve(Some(&self.cell.id))?);
        Ok(Box::new(LastPublish { topic: topic.clone(), subscribers }))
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
