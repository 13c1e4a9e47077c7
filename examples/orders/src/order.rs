//! The saga of one order: charge, reserve, have it approved if it is large, and ship. A step that does
//! not come off undoes those before it.

use std::time::Duration;

use agentbus::prelude::*;
use agentbus::{Deferred, StoredReplier, TimerId};
use agentbus_serve::Caller;
use serde::{Deserialize, Serialize};

use crate::provider::Provider;
use crate::stock::{PutBack, Reserve};

/// An order of this many cents needs an approval.
const LARGE: u32 = 100_000;

/// Its reply comes when the order has ended.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "Place", reply = Status)]
pub(crate) struct Place {
    pub(crate) stock: AgentId,
    pub(crate) cents: u32,
}

/// Its reply is the status that follows, if there is such an order.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "Decide", reply = Option<Status>)]
pub(crate) struct Decide {
    pub(crate) approve: bool,
}

/// Only the order's customer gets its status.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "Track", reply = Option<Status>)]
pub(crate) struct Track;

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    AwaitingApproval,
    Shipped,
    Refunded,
}

#[derive(Serialize, Deserialize)]
struct Placed {
    customer: Option<Caller>,
    place: Place,
    status: Status,
    /// While it awaits approval: the customer's reply, and the deadline.
    waiting: Option<(StoredReplier<Status>, TimerId)>,
}

pub(crate) struct Order {
    provider: Provider,
    deadline: Duration,
    placed: Option<Placed>,
}

#[agent(state = placed)]
impl Order {
    pub(crate) fn new(provider: Provider, deadline: Duration) -> Self {
        Self { provider, deadline, placed: None }
    }

    #[handler]
    async fn place(&mut self, place: Place, ctx: &Context) -> Result<Deferred<Status>> {
        // A repeat gets here only after the idempotency window.
        if self.placed.is_some() {
            return Err(Error::new(ErrorKind::Conflict, "this order has been placed before"));
        }
        let ((replier, reply), mut waiting) = (ctx.defer()?, None);
        self.provider.call(ctx, "charge", place.cents).await?;
        let status = if !ctx.send(Reserve, &place.stock).await? {
            self.provider.call(ctx, "refund", place.cents).await?;
            replier.reply(ctx, Status::Refunded)?;
            Status::Refunded
        } else if place.cents < LARGE {
            self.provider.call(ctx, "ship", place.cents).await?;
            replier.reply(ctx, Status::Shipped)?;
            Status::Shipped
        } else {
            let refusal = ctx.tell(Decide { approve: false }, ctx.id());
            waiting = Some((replier, refusal.after(self.deadline).await?));
            Status::AwaitingApproval
        };
        self.placed = Some(Placed { customer: ctx.value().cloned(), place, status, waiting });
        Ok(reply)
    }

    #[handler]
    async fn decide(&mut self, decision: Decide, ctx: &Context) -> Result<Option<Status>> {
        let Some(Placed { place, status, waiting, .. }) = &mut self.placed else { return Ok(None) };
        if let Some((replier, deadline)) = waiting.take() {
            ctx.cancel_timer(deadline).await?;
            *status = if decision.approve {
                self.provider.call(ctx, "ship", place.cents).await?;
                Status::Shipped
            } else {
                ctx.tell(PutBack, &place.stock).await?;
                self.provider.call(ctx, "refund", place.cents).await?;
                Status::Refunded
            };
            replier.reply(ctx, *status)?;
        }
        Ok(Some(*status))
    }

    #[handler(query)]
    async fn track(&self, _: Track, ctx: &Context) -> Result<Option<Status>> {
        let own = self.placed.as_ref().filter(|it| it.customer.as_ref() == ctx.value());
        Ok(own.map(|it| it.status))
    }
}
