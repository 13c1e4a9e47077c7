//! Puts what a handler has held back into its commit, and lets the rest go once that is written.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::batch::Batch;
use super::deferred;
use super::durability::Durability;
use super::format::JournalEntry;
use super::journal::Journal;
use super::transaction::{Output, Transaction};
use crate::backpressure::{Full, Limit, Load, WhenFull, mailbox_overloaded};
use crate::cause::Cause;
use crate::cell::{Cell, Route};
use crate::context::Work;
use crate::context::outcome::spawn_for;
use crate::envelope::Header;
use crate::error::Result;
use crate::id::{MessageId, TimerId};
use crate::router::{Outgoing, Router, Target, timers};
use crate::scheduler::Permit;
use crate::wire::Content;

/// What follows a handler's commit.
#[derive(Default)]
pub(super) struct Outputs {
    spawns: Vec<(Work, Permit, Arc<Cause>)>,
    cancels: Vec<TimerId>,
    replies: Vec<(MessageId, Result<Content>)>,
}

impl Outputs {
    /// Gives the entry for the handler's own request, if it has deferred that and then answered it.
    /// `dropped` are the deferred requests whose repliers have left the state.
    pub(super) async fn stage(
        &mut self,
        transaction: &Transaction,
        batch: &mut Batch,
        mut dropped: BTreeSet<MessageId>,
    ) -> Result<Option<JournalEntry>> {
        let Journal { durability, agent, message, .. } = &*transaction.journal;
        for output in transaction.take_outputs() {
            match output {
                Output::Message(mut message) => {
                    wait_for_room(&durability.router, &mut message).await?;
                    durability.examine_into(batch, message).await?;
                }
                Output::Reply(request, reply) => {
                    dropped.remove(&request);
                    self.replies.push((request, reply));
                }
                Output::Change(change) => batch.change(change),
                Output::Spawn(work, permit, cause) => self.spawns.push((work, permit, cause)),
                Output::CancelTimer(timer) => self.cancels.push(timer),
            }
        }
        self.replies.extend(dropped.into_iter().map(|it| (it, Err(deferred::was_dropped(agent)))));
        let mut own_reply = None;
        for (request, reply) in &self.replies {
            if *request == message.id {
                own_reply = Some(deferred::entry_for(reply));
            } else {
                Box::pin(deferred::stage(durability, batch, agent, request, reply)).await?;
            }
        }
        Ok(own_reply)
    }

    /// `header` is that of the handler's message.
    pub(super) fn release(self, durability: &Durability, cell: &Arc<Cell>, header: &Header) {
        for (request, reply) in self.replies {
            durability.replies.give(&cell.id, request, reply);
        }
        self.cancels.into_iter().for_each(|timer| timers::cancel(&durability.router, timer));
        for (work, permit, cause) in self.spawns {
            let mut header = header.clone();
            header.leave_ended_scope();
            header.extras_mut().cause = Some(cause);
            // If the runtime has closed, dropping the work has accounted for it.
            let _ = spawn_for(cell, &durability.router, header, work, permit);
        }
    }
}

/// Waits as a plain handler's send would, for the recipients whose mail is not stored.
async fn wait_for_room(router: &Router, message: &mut Outgoing) -> Result<()> {
    let is_crowded = |cell: &&Arc<Cell>| cell.may_be_full() && cell.route() != Route::Store;
    let crowded: Vec<_> = router.with_target(message, |_, to, _| match to {
        Target::Agent(cell) => [cell].into_iter().filter(is_crowded).cloned().collect(),
        Target::Topic(subscribers, _) => {
            subscribers.cells.iter().filter(is_crowded).cloned().collect()
        }
    });
    message.limit = Limit::None;
    for cell in crowded {
        loop {
            match cell.check_room(WhenFull::Yield) {
                Ok(Load::Normal | Load::High) => break,
                Err(Full { room: Some(room), .. }) => room.opened_or_timed_out().await,
                _ if message.to.agent().is_some() => return Err(mailbox_overloaded(&cell.id)),
                _ => break message.limit = Limit::Overload,
            }
        }
    }
    Ok(())
}
