//! Finds handlers that wait for each other in a circle that no runtime sees the whole of.
//!
//! A handler's request that is late follows the waits that hold it up, from runtime to runtime. If they
//! lead back to it, it looks at each of them again. A wait never comes back once it is over, so a cycle that is
//! seen twice is real.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ahash::HashSet;
use serde::{Deserialize, Serialize};

use super::calls::{Call, Calls};
use crate::error::{Error, ErrorKind};
use crate::host;
use crate::id::{AgentId, MessageId};
use crate::reply::{ReplySlot, RequestPhase};
use crate::router::{Chain, Router};
use crate::sync::DashMap;

/// When a request is late, and the longest time between two searches from it.
const FIRST_WAIT: Duration = Duration::from_millis(50);
const MAX_WAIT: Duration = Duration::from_secs(1);
/// How many requests one search looks at.
const BUDGET: usize = 256;

/// A request that has left its caller's runtime.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) id: MessageId,
    pub(super) callee: AgentId,
}

/// Asks the callee's runtime what a request waits for.
#[derive(Serialize, Deserialize)]
pub(super) struct Probe {
    request: Request,
    /// Has it fail a wait on the way to this request, with this text.
    victim: Option<(Request, String)>,
}

/// One request waits for another, through waits within one runtime.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Edge {
    waiters: Vec<AgentId>,
    /// Whether the first request, or one on the way, has not begun.
    can_break: bool,
    to: Request,
}

impl Call for Probe {
    const NAME: &str = " probe";
    const IS_URGENT: bool = true;
}

/// The late requests of this runtime's handlers, by their serial numbers.
#[derive(Default)]
pub(super) struct Late(DashMap<u64, Request>);

struct LateGuard<'a>(&'a Late, u64);

impl Drop for LateGuard<'_> {
    fn drop(&mut self) {
        self.0.0.remove(&self.1);
    }
}

impl Late {
    pub(super) fn answer(&self, router: &Router, Probe { request, victim }: Probe) -> Vec<Edge> {
        let Some(cell) = router.cells.directory.get(&request.callee) else { return Vec::new() };
        let mut edges = Vec::new();
        for Chain { waiters, queued, last } in
            router.waits.chains(&cell, &request.id, |it| self.0.contains_key(&it))
        {
            let Some(to) = self.0.get(&last).map(|it| it.clone()) else { continue };
            if let Some(((_, text), slot)) =
                victim.as_ref().filter(|it| it.0 == to).zip(queued.as_ref())
            {
                slot.withdraw(Error::new(ErrorKind::Deadlock, text.clone()).at(&request.callee));
            }
            edges.push(Edge { waiters, can_break: queued.is_some(), to });
        }
        edges
    }

    /// Searches from a request for as long as its caller waits at `slot`.
    pub(super) async fn watch(
        &self,
        calls: &Calls,
        serial: u64,
        request: &Request,
        slot: &Arc<ReplySlot>,
    ) {
        let mut wait = FIRST_WAIT;
        host::sleep(wait).await;
        self.0.insert(serial, request.clone());
        let _late = LateGuard(self, serial);
        while slot.stage() != RequestPhase::Over {
            if let Some(cycle) = find_cycle(calls, request).await {
                break_cycle(calls, &cycle).await;
            }
            host::sleep(wait).await;
            wait = (2 * wait).min(MAX_WAIT);
        }
    }
}

/// A worker that does not answer counts as having no waits, until the next search.
async fn probe(calls: &Calls, request: &Request, victim: Option<(Request, String)>) -> Vec<Edge> {
    let probe = Probe { request: request.clone(), victim };
    calls.call(&request.callee, &probe, MAX_WAIT).await.unwrap_or_default()
}

/// Only the greatest request of a cycle finds it, so that one wait fails.
async fn find_cycle(calls: &Calls, start: &Request) -> Option<Vec<Edge>> {
    let (mut paths, mut seen) = (VecDeque::from([Vec::<Edge>::new()]), HashSet::default());
    while let Some(path) = paths.pop_front() {
        for edge in probe(calls, path.last().map_or(start, |last| &last.to), None).await {
            let (to, path) = (edge.to.clone(), [&path[..], &[edge]].concat());
            if to == *start {
                return Some(path);
            }
            if to < *start && seen.len() < BUDGET && seen.insert(to) {
                paths.push_back(path);
            }
        }
    }
    None
}

async fn break_cycle(calls: &Calls, cycle: &[Edge]) {
    let from = |n: usize| &cycle[(n + cycle.len() - 1) % cycle.len()];
    for (n, edge) in cycle.iter().enumerate() {
        if !probe(calls, &from(n).to, None).await.contains(edge) {
            return;
        }
    }
    let Some(n) = cycle.iter().position(|edge| edge.can_break) else { return };
    let waiters = cycle[n..].iter().chain(&cycle[..n]).flat_map(|edge| &edge.waiters);
    let path =
        Vec::from_iter(waiters.chain(cycle[n].waiters.first()).map(AgentId::as_str)).join(" -> ");
    let text = format!("deadlock: these agents would wait for each other: {path}");
    probe(calls, &from(n).to, Some((cycle[n].to.clone(), text))).await;
}
