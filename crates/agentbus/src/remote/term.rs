//! Moves agents out of a runtime.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::peers::Remote;
use super::stored::Stored;
use crate::agent::{AgentType, Command};
use crate::backpressure::Limit;
use crate::cell::Cell;
use crate::context::request::ReplyFuture;
use crate::durable::Lease;
use crate::host;
use crate::id::AgentId;
use crate::reply::PendingReply;
use crate::report::collect_unscoped;
use crate::router::Router;

/// How long to leave an agent alone that the store has not taken.
const RETRY: Duration = Duration::from_millis(50);

type Covers = dyn Fn(&AgentId) -> bool + Send + Sync;

/// The time for which some agents live in this runtime. Clones are the same one.
#[derive(Clone)]
pub struct Term {
    remote: Weak<Remote>,
    covers: Arc<Covers>,
    pub(super) lease: Arc<Lease>,
}

impl Term {
    pub(super) fn new(remote: Weak<Remote>, covers: Arc<Covers>) -> Self {
        Self { remote, covers, lease: Arc::new(Lease::new()) }
    }

    /// For a packet that is handled under this term, and that no earlier owner has had.
    pub fn stored(&self, number: u64) -> Stored {
        Stored { number, earlier_tries: None, lease: self.lease.clone() }
    }

    /// A ready-made agent cannot be built elsewhere, and so stays.
    fn cells(&self, router: &Router) -> Vec<Arc<Cell>> {
        let can_move =
            |cell: &Cell| AgentType::of(cell).is_some_and(|it| !it.supervisor.is_ready_made());
        let mut cells = router.cells.directory.all();
        cells.retain(|cell| can_move(cell) && (self.covers)(&cell.id));
        cells
    }

    fn ask_to_leave(&self, cell: &Arc<Cell>) -> PendingReply {
        let lease = self.lease.clone();
        let (mut envelope, pending) =
            Command::envelope(Command::Leave(Box::new(move || !lease.has_ended())));
        let _ = cell.post(&mut envelope, Limit::None);
        pending
    }

    fn left_behind(&self, router: &Router) -> Vec<Arc<Cell>> {
        let mut cells = self.cells(router);
        cells.retain(|cell| {
            cell.is_resident()
                || cell.lock().status().is_some_and(|it| it.handling.is_some())
                || cell.has_mail()
        });
        cells
    }

    /// The agents that have an instance or work here.
    pub fn agents(&self) -> Vec<AgentId> {
        let cells = self.remote.upgrade().map(|remote| self.left_behind(&remote.exchanges.router));
        cells.into_iter().flatten().map(|cell| cell.id.clone()).collect()
    }

    /// Lets the agents finish the messages that only this runtime has, saves them, and drops them. One whose
    /// state cannot be saved at all is reported, and dropped too. This goes on for as long as any is left, so
    /// give it a timeout. If the future is dropped, the agents go on leaving.
    pub async fn drain(&self) {
        let Some(router) = self.remote.upgrade().map(|it| it.exchanges.router.clone()) else {
            return;
        };
        self.lease.leave();
        // A message that was placed here a moment ago may bring an agent back.
        while let cells @ [_, ..] = &self.left_behind(&router)[..] {
            let leave = async |cell: &Arc<Cell>| {
                let left = ReplyFuture::new(self.ask_to_leave(cell)).reply(&router, cell).await;
                match left {
                    Err(failure) if !cell.is_resident() && !router.shared.lifecycle.is_closed() => {
                        tracing::error!(target: "agentbus", agent = cell.id.as_str(), %failure, "an agent has moved");
                        collect_unscoped(&router.shared, failure);
                    }
                    Err(_) => host::sleep(RETRY).await,
                    Ok(_) => {}
                }
            };
            FuturesUnordered::from_iter(cells.iter().map(leave)).count().await;
        }
    }

    /// Drops what is left of the agents, unsaved. Call it when the store already refuses them, and await
    /// it to its end before it takes them again. A second call does not wait.
    pub async fn end(&self) {
        let Some(remote) = self.remote.upgrade().filter(|_| self.lease.end()) else { return };
        self.cells(&remote.exchanges.router).iter().for_each(|cell| drop(self.ask_to_leave(cell)));
        // What was queued for the store must not be taken for the work of a later term.
        if let Some(durability) = &remote.exchanges.durability {
            let _ = durability.flush().await;
        }
    }
}

impl std::fmt::Debug for Term {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Term").field("is_leaving", &self.lease.is_leaving()).finish()
    }
}
