//! Lets an agent go on with a message in a later handler.

use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::error::Result;
use crate::inheritance::Inheritance;
use crate::message::Message;

/// The sender, the scope and the values of a message, from [`Context::continuation`]. It can be part of an
/// agent's state, and keeps nothing from being idle.
///
/// An order that has waited for a manager should be carried out as the customer's, and not as the manager's.
///
/// ```
/// # use agentbus::{Continuation, prelude::*};
/// # #[derive(Message)]
/// # struct Order;
/// # #[derive(Message)]
/// # struct Approve;
/// # #[derive(Message)]
/// # struct Ship;
/// struct Shop(Vec<Continuation>);
///
/// #[agent]
/// impl Shop {
///     #[handler]
///     async fn order(&mut self, _: Order, ctx: &Context) {
///         self.0.push(ctx.continuation());
///     }
///
///     #[handler]
///     async fn approve(&mut self, _: Approve, ctx: &Context) -> Result<()> {
///         let order = self.0.pop().ok_or_else(|| Error::other("no order waits"))?;
///         order.resume(ctx, Ship).await
///     }
/// }
/// ```
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Continuation(pub(super) Inheritance);

impl Continuation {
    /// Whether the first message's scope has ended, or its token is cancelled. Once this has been read from a
    /// state, it has neither.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }

    /// Tells the context's own agent a message that has the first one's sender and values, and no token.
    ///
    /// It is part of the first one's scope while that lasts and this has stayed in memory, and the scope's
    /// end does not take it back. Once this has been read from a state, it has the values that have wire
    /// names, and fails with [`Codec`](crate::ErrorKind::Codec) if there was another that is not local.
    /// Dropping the future does not take back a message that is queued.
    pub async fn resume<M: Message>(&self, ctx: &Context, message: M) -> Result<()> {
        let inheritance = Some(self.0.clone());
        ctx.tell(message, ctx.id()).unscoped().set(|it| it.inheritance = inheritance).await
    }
}

super::opaque_debug!(Continuation);
