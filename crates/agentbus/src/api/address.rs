//! Ways to say whom a message is for.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::Arc;

use super::behavior::{Agent, Handles};
use crate::error::{Error, Result};
use crate::id::{AgentId, IntoAgentId};
use crate::kernel::{Cell, Core};
use crate::message::Message;
use crate::payload::TypeInfo;

/// An agent's id together with its Rust type, from [`Runtime::address`](crate::Runtime::address).
///
/// Sending it a message that `A` has no handler for does not compile. It does not keep the
/// instance alive, and stays valid when the agent is released or restarted.
///
/// It is the fastest way to reach an agent, as it skips the lookup by name. It falls back to that
/// lookup if the agent, while it had no instance, was first reached some other way.
///
/// ```
/// # use agentbus::prelude::*;
/// # #[derive(Message)]
/// # #[message(reply = u64)]
/// # struct Add(u64);
/// # struct Tally(u64);
/// # #[agent]
/// # impl Tally {
/// #     #[handler]
/// #     async fn add(&mut self, Add(n): Add, _: &Context) -> Result<u64> { self.0 += n; Ok(self.0) }
/// # }
/// # #[tokio::main] async fn main() -> Result<()> {
/// # let runtime = Runtime::single_threaded();
/// # runtime.start().await?;
/// runtime.register("tally", |_id| Tally(0)).await?;
/// let apples: Address<Tally> = runtime.address("tally/apples")?;
/// assert_eq!(runtime.send(Add(2), &apples).await?, 2);
/// # Ok(()) }
/// ```
pub struct Address<A> {
    cell: Arc<Cell>,
    agent: PhantomData<fn() -> A>,
}

impl<A: Agent> Address<A> {
    pub(super) fn new(core: &Core, id: AgentId) -> Result<Self> {
        let cell = core.cell(id)?;
        match cell.kind.rust_type.is::<A>() || cell.kind.is_foreign() {
            true => Ok(Self { cell, agent: PhantomData }),
            false => Err(cell.is_not(TypeInfo::of::<A>())),
        }
    }
}

impl<A> Address<A> {
    /// The agent's id.
    pub fn id(&self) -> &AgentId {
        &self.cell.id
    }
}

impl<A> Clone for Address<A> {
    fn clone(&self) -> Self {
        Self { cell: self.cell.clone(), agent: PhantomData }
    }
}

impl<A> PartialEq for Address<A> {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl<A> Eq for Address<A> {}

impl<A> std::hash::Hash for Address<A> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl<A> std::fmt::Debug for Address<A> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Address({:?})", self.id().as_str())
    }
}

/// Whom an `M` can be sent to: anything that is [`IntoAgentId`], or the [`Address`] of an
/// agent that handles it. This trait is sealed.
#[diagnostic::on_unimplemented(
    message = "a `{M}` cannot be sent to `{Self}`",
    note = "use an `AgentId`, `(\"type\", \"key\")`, `\"type/key\"`, or `&address` for an agent \
            that has a `#[handler]` for `{M}`"
)]
pub trait Recipient<'a, M> {
    #[doc(hidden)]
    fn into_target(self) -> Target<'a>;
}

#[diagnostic::do_not_recommend]
impl<M, T: IntoAgentId> Recipient<'_, M> for T {
    #[inline]
    fn into_target(self) -> Target<'static> {
        Target(self.into_agent_id().map_or_else(Aim::Invalid, Aim::Id))
    }
}

impl<'a, M: Message, A: Handles<M>> Recipient<'a, M> for &'a Address<A> {
    #[inline(always)]
    fn into_target(self) -> Target<'a> {
        Target(Aim::Cell(&self.cell))
    }
}

#[diagnostic::do_not_recommend]
impl<M: Message, A: Handles<M>> Recipient<'_, M> for Address<A> {
    fn into_target(self) -> Target<'static> {
        Target(Aim::Owned(self.cell))
    }
}

#[expect(missing_debug_implementations, reason = "only seals `Recipient`")]
pub struct Target<'a>(Aim<'a>);

enum Aim<'a> {
    Cell(&'a Arc<Cell>),
    Owned(Arc<Cell>),
    Id(AgentId),
    Invalid(Error),
}

impl<'a> Target<'a> {
    #[inline(always)]
    pub(super) fn resolve(self, core: &Arc<Core>) -> Result<Cow<'a, Arc<Cell>>> {
        match self.0 {
            Aim::Cell(cell) if Arc::ptr_eq(cell.core(), core) => Ok(Cow::Borrowed(cell)),
            aim => aim.look_up(core).map(Cow::Owned),
        }
    }
}

impl Aim<'_> {
    /// An address from another runtime stands for its id.
    #[inline(never)]
    fn look_up(self, core: &Core) -> Result<Arc<Cell>> {
        match self {
            Self::Cell(foreign) => core.cell(foreign.id.clone()),
            Self::Owned(cell) if std::ptr::eq(&**cell.core(), core) => Ok(cell),
            Self::Owned(foreign) => core.cell(foreign.id.clone()),
            Self::Id(id) => core.cell(id),
            Self::Invalid(error) => Err(error),
        }
    }
}
