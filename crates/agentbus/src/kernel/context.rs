//! What a handler knows about its agent and its message.

use std::any::Any;
use std::sync::Arc;

use super::audience::OwnAudience;
use super::cell::Cell;
use super::envelope::Header;
use super::ledger::Loss;
use crate::erased::Inline;
use crate::error::{Error, ErrorKind, Result};
use crate::payload::TypeInfo;
use crate::sync::{AtomicCell, AtomicU8, scoped_thread_local};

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
    pub(crate) header: Header,
    /// The type of the message, for as long as it has not been accounted for.
    pub(super) open: Option<&'static TypeInfo>,
    pub(crate) is_request: bool,
    pub(super) role: Role,
    /// The message came the short way, and more were queued behind it.
    pub(super) in_streak: bool,
    /// Counts its requests, modulo 256.
    pub(super) requests: AtomicU8,
    pub(super) audience: AtomicCell<Option<Box<OwnAudience>>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Exclusive,
    Concurrent,
    /// Spawned work or a deferred reply, which holds up no other message.
    Background,
}

scoped_thread_local! {
    /// The context of the user code that this thread is polling.
    pub(super) static CURRENT: Context
}

/// An agent, with a context that all of its exclusive handlers reuse.
pub(crate) struct Instance {
    pub(super) ctx: Context,
    pub(super) agent: Inline,
}

pub(crate) type BoxedInstance = Box<Instance>;

impl Instance {
    #[inline(always)]
    pub(crate) fn parts<A: Any>(&mut self) -> Result<(&mut A, &mut Context)> {
        match self.agent.get_mut() {
            Some(agent) => Ok((agent, &mut self.ctx)),
            None => Err(self.ctx.cell.is_not(TypeInfo::of::<A>())),
        }
    }
}

impl Cell {
    #[cold]
    pub(crate) fn is_not(&self, wanted: &TypeInfo) -> Error {
        let (found, wanted) = (self.kind.rust_type.name(), wanted.name());
        let text = format!("agent `{}` is a `{found}`, not a `{wanted}`", self.id);
        Error::new(ErrorKind::WrongType, text).at(&self.id)
    }
}

impl Context {
    pub(super) fn new(cell: &Arc<Cell>, role: Role) -> Self {
        Self {
            cell: cell.clone(),
            header: Header::default(),
            open: None,
            is_request: false,
            role,
            in_streak: false,
            requests: AtomicU8::new(0),
            audience: AtomicCell::new(None),
        }
    }

    pub(crate) fn into_instance(self, agent: impl Any + Send) -> BoxedInstance {
        Box::new(Instance { ctx: self, agent: Inline::new(agent) })
    }

    /// Takes charge of a message.
    #[inline(always)]
    pub(super) fn open(&mut self, header: Header, message: &'static TypeInfo, is_request: bool) {
        // The last message was closed, so its header is blank and needs no dropping.
        std::mem::forget(std::mem::replace(&mut self.header, header));
        (self.open, self.is_request, self.in_streak) = (Some(message), is_request, false);
    }

    /// Gives up the message, which the caller must account for.
    #[inline(always)]
    pub(super) fn close(&mut self) -> Header {
        self.open = None;
        std::mem::take(&mut self.header)
    }
}

/// Accounts for a message whose handler was cut short. A request's responder does that itself,
/// and stored mail runs again.
impl Drop for Context {
    fn drop(&mut self) {
        let is_accounted_for = self.is_request || self.header.run().is_some();
        let Some(message) = self.open.filter(|_| !is_accounted_for) else { return };
        let reason = match std::thread::panicking() {
            true => Error::new(ErrorKind::Panicked, "a destructor panicked"),
            false => Error::closed(),
        };
        let reason = reason.raised_by(&self.cell.id, format_args!("handling `{message}`"));
        let loss = Loss { header: self.close(), message, payload: None, reply: None };
        self.cell.core().fail(loss, Some(&self.cell.id), reason);
    }
}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let delivery = self.header.delivery(self.cell.core(), Some(&self.cell.id), self.is_request);
        f.debug_tuple("Context").field(&delivery).finish()
    }
}
