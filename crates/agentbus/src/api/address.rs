//! Ways to say whom a message is for.

use std::marker::PhantomData;
use std::sync::Arc;

use super::behavior::{Agent, Handles};
use crate::agent::Instance;
use crate::cell::Cell;
use crate::cold::ColdOption;
use crate::error::{Error, Result};
use crate::id::{AgentId, IntoAgentId};
use crate::message::Message;
use crate::payload::TypeInfo;
use crate::router::Router;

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
    pub(super) fn new(router: &Router, id: AgentId) -> Result<Self> {
        let cell = router.cell(id)?;
        // The Rust type of another runtime's agent is not known.
        if cell.kind.rust_type.is_some_and(|rust_type| !rust_type.is::<A>()) {
            return Err(Instance::wrong_type(&cell, TypeInfo::of::<A>()));
        }
        Ok(Self { cell, agent: PhantomData })
    }
}

impl<A> Address<A> {
    /// The agent's id.
    pub fn id(&self) -> &AgentId {
        &self.cell.id
    }

    /// An address from another runtime stands for its id.
    #[inline(always)]
    fn is_in(&self, router: &Router) -> bool {
        Arc::ptr_eq(&self.cell.kind.shared, &router.shared)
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
    fn into_target(self, lookup: Lookup<'_>) -> Target<'a>;
}

#[diagnostic::do_not_recommend]
impl<M, T: IntoAgentId> Recipient<'_, M> for T {
    #[inline]
    fn into_target(self, Lookup(router): Lookup<'_>) -> Target<'static> {
        Target::owned(match self.as_parts().and_then(|parts| router.cells.directory.find(parts)) {
            Some(cell) => Name::Cell(cell),
            None => self.into_agent_id().map_or_else(Name::Invalid, Name::Id),
        })
    }
}

impl<'a, M: Message, A: Handles<M>> Recipient<'a, M> for &'a Address<A> {
    #[inline(always)]
    fn into_target(self, Lookup(router): Lookup<'_>) -> Target<'a> {
        if self.is_in(router) {
            Target::borrowed(&self.cell)
        } else {
            Target::owned(Name::Id(self.id().clone()))
        }
    }
}

#[diagnostic::do_not_recommend]
impl<M: Message, A: Handles<M>> Recipient<'_, M> for Address<A> {
    fn into_target(self, Lookup(router): Lookup<'_>) -> Target<'static> {
        Target::owned(if self.is_in(router) {
            Name::Cell(self.cell)
        } else {
            Name::Id(self.id().clone())
        })
    }
}

#[expect(missing_debug_implementations, reason = "only seals `Recipient`")]
pub struct Lookup<'a>(pub(super) &'a Router);

#[expect(missing_debug_implementations, reason = "only seals `Recipient`")]
pub struct Target<'a> {
    borrowed: Option<&'a Arc<Cell>>,
    other: ColdOption<Name>,
}

enum Name {
    Cell(Arc<Cell>),
    Id(AgentId),
    Invalid(Error),
}

impl<'a> Target<'a> {
    #[inline(always)]
    fn borrowed(cell: &'a Arc<Cell>) -> Self {
        Self { borrowed: Some(cell), other: ColdOption::default() }
    }

    #[inline(always)]
    fn owned(name: Name) -> Self {
        Self { borrowed: None, other: name.into() }
    }

    #[inline(always)]
    pub(super) fn resolve(&mut self, router: &Router) -> Result<&Arc<Cell>> {
        if let Some(cell) = self.borrowed { Ok(cell) } else { self.look_up(router) }
    }

    #[inline(never)]
    fn look_up(&mut self, router: &Router) -> Result<&Arc<Cell>> {
        if let Some(Name::Id(id)) = &*self.other {
            *self.other = Some(router.cell(id.clone()).map_or_else(Name::Invalid, Name::Cell));
        }
        match &*self.other {
            Some(Name::Cell(cell)) => Ok(cell),
            Some(Name::Invalid(error)) => Err(error.clone()),
            Some(Name::Id(_)) | None => Err(Error::closed()),
        }
    }
}
