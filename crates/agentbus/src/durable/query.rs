//! Answers a request from the committed state, without the store's writer or the agent's mailbox.

use std::sync::Arc;
use std::time::Duration;

use super::durability::Durability;
use super::lease::Lease;
use crate::agent::{AgentType, run_with_outbox};
use crate::cell::{Cell, Finished, HandlerResult};
use crate::commit::CommitFuture;
use crate::context::outcome::Handled;
use crate::context::{OnFailure, Outbox, Work};
use crate::envelope::{Envelope, Header};
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::id::{AgentId, TimerId};
use crate::router::{Outgoing, Timing};
use crate::scheduler::{Permit, TaskKind};
use crate::store::Change;
use crate::unwind::discard;

/// How long to leave the store alone after it has failed.
const RETRY: Duration = Duration::from_secs(1);

/// The agent's type, if the envelope holds a query for it.
pub(crate) fn queried(cell: &Cell, envelope: &Envelope) -> Option<Arc<AgentType>> {
    envelope.reply.as_ref()?;
    AgentType::of(cell).filter(|it| it.handlers.is_query(envelope.payload.info()))?;
    cell.kind.agent_type.clone()?.downcast().ok()
}

/// Takes the query out of the envelope, or leaves it there and fails.
pub(crate) fn begin(
    agent_type: Arc<AgentType>,
    cell: &Arc<Cell>,
    query: &mut Envelope,
) -> Result<()> {
    let (cell, router) = (cell.clone(), agent_type.router().clone());
    query.header.check_scope()?;
    let permit = router.scheduler.permits.acquire()?;
    let Envelope { payload, header, reply } = query.take();
    if !reply.as_ref().is_some_and(|reply| reply.begin()) {
        discard(payload);
        return Ok(());
    }
    // If the runtime has closed, dropping the responder has told the caller.
    let _ = router.scheduler.clone().spawn(TaskKind::Work, async move {
        let (message, query) = (payload.info(), (Envelope::new(payload, header.clone()), true));
        let outcome = match agent_type.supervisor.build_reader(&cell).await {
            Ok(reader) => {
                let Finished { instance, outcome } =
                    run_with_outbox(&agent_type, reader, query, Arc::new(ReadOnly)).await;
                discard(instance);
                header.check_values().map_or_else(HandlerResult::Failed, |()| outcome)
            }
            Err(error) => HandlerResult::Failed(error),
        };
        Handled { cell: &cell, router: &router, header, message, reply }.conclude(outcome);
        drop(permit);
    });
    Ok(())
}

/// Removes a query from a shared store. It has come that way because its sender does not have the type.
pub(crate) fn remove(
    durability: &Arc<Durability>,
    agent: &AgentId,
    number: u64,
    lease: Arc<Lease>,
) -> Result<()> {
    let (own, agent) = (durability.clone(), agent.clone());
    durability.router.scheduler.spawn(TaskKind::Housekeeping, async move {
        let removal = || own.batch(Some(&agent)).with(Change::RemoveMail(number));
        while !lease.has_ended() && own.commit(removal()).await.is_err() {
            host::sleep(RETRY).await;
        }
    })
}

/// The outbox of a query.
pub(super) struct ReadOnly;

pub(super) fn refusal<T>() -> Result<T> {
    let text = "a query of a durable agent only reads, and may send nothing but other queries";
    Err(Error::new(ErrorKind::InvalidOption, text))
}

impl Outbox for ReadOnly {
    fn offer(&self, _: Outgoing, _: bool) -> Result<Option<Outgoing>> {
        refusal()
    }

    fn prepare_request(&self, request: &mut Envelope, to: &Cell) -> Result<Option<OnFailure>> {
        let is_query =
            AgentType::of(to).is_some_and(|it| it.handlers.is_query(request.payload.info()));
        if is_query { Ok(None) } else { refusal() }
    }

    fn offer_work(&self, _: &mut Header, _: Work, _: Permit) -> Result<Option<(Work, Permit)>> {
        refusal()
    }

    fn set_timer(&self, _: Outgoing, _: Timing) -> Result<(TimerId, Option<CommitFuture>)> {
        refusal()
    }

    fn cancel_timer(&self, _: TimerId) -> Result<Option<CommitFuture>> {
        refusal()
    }
}
