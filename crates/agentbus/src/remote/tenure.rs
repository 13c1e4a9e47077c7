//! Moves agents out of a runtime.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use crate::agent::{AgentType, Command};
use crate::backpressure::Limit;
use crate::cell::Cell;
use crate::context::request::ReplyFuture;
use crate::durable::Lease;
use crate::host;
use crate::id::AgentId;
use crate::reply::PendingReply;
use crate::router::Router;

/// How long to leave an agent alone that could not be saved.
const RETRY: Duration = Duration::from_millis(50);

/// The time for which some agents live in this runtime. Clones are the same one.
#[derive(Clone)]
pub struct Tenure {
    covers: Arc<dyn Fn(&AgentId) -> bool + Send + Sync>,
    pub(super) lease: Arc<Lease>,
}

/// Where a packet lies in a store that runtimes share.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stored {
    /// What commits will call it.
    pub number: u64,
    /// The tries that have been committed for it, if an earlier owner may have had it.
    pub earlier_tries: Option<u32>,
    /// The tenure under which it is handled.
    pub tenure: Tenure,
}

impl Stored {
    /// For a packet that no earlier owner has had.
    pub fn new(number: u64, tenure: Tenure) -> Self {
        Self { number, earlier_tries: None, tenure }
    }
}

impl Tenure {
    /// For the agents that `covers` picks.
    pub fn new(covers: impl Fn(&AgentId) -> bool + Send + Sync + 'static) -> Self {
        Self { covers: Arc::new(covers), lease: Arc::new(Lease::new()) }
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

    pub(super) async fn drain(&self, router: &Arc<Router>) {
        self.lease.leave();
        // A message that was placed here a moment ago may bring an agent back.
        loop {
            let mut cells = self.cells(router);
            cells.retain(|cell| cell.is_resident() || cell.has_mail());
            if cells.is_empty() {
                return;
            }
            let left = cells
                .iter()
                .map(|cell| ReplyFuture::new(self.ask_to_leave(cell)).reply(router, cell));
            if join_all(left).await.iter().any(Result::is_err) {
                host::sleep(RETRY).await;
            }
        }
    }

    /// Returns false if it had ended already.
    pub(super) fn end(&self, router: &Router) -> bool {
        let is_first = self.lease.end();
        if is_first {
            self.cells(router).iter().for_each(|cell| drop(self.ask_to_leave(cell)));
        }
        is_first
    }
}

impl std::fmt::Debug for Tenure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tenure").field("is_leaving", &self.lease.is_leaving()).finish()
    }
}
