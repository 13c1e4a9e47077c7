//! Finds handlers that wait for each other in a circle.
//!
//! Each waiter adds its wait and then searches from it, so whoever adds the last wait of a cycle
//! finds it. That search is short. What it cannot settle is left to a *sweep*, which searches the
//! whole graph once for all who have asked meanwhile: so a big graph costs each waiter no more than
//! a small one. Sweeps also find the cycles that lead through a scope.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::chains::{self, Chain};
use super::cycles::{AgentWaits, Search, Waits};
use super::wait::{Awaited, Wait, Waiter};
use crate::cell::Cell;
use crate::error::Error;
use crate::host;
use crate::id::{AgentId, MessageId};
use crate::reply::{self, Asker, PendingReply, ReplySlot, RequestPhase, Responder};
use crate::scheduler::{Scheduler, TaskKind, next_serial};
use crate::sync::Ordering::SeqCst;
use crate::sync::{AtomicBool, AtomicUsize};

/// How many nodes a waiter's own search looks at.
const SEARCH_BUDGET: usize = 64;

/// A sweep comes this long after it is asked for, and this much later for each wait of the last
/// one. That keeps sweeps to a small share of the time.
const SWEEP_DELAY: Duration = Duration::from_millis(1);
const SWEEP_DELAY_PER_WAIT: Duration = Duration::from_micros(20);

pub(crate) struct WaitGraph {
    waits: Waits,
    scheduler: Arc<Scheduler<Cell>>,
    scope_waits: AtomicUsize,
    is_sweep_due: AtomicBool,
    last_sweep_size: AtomicUsize,
}

/// A wait's place in the graph.
pub(crate) struct WaitGuard {
    graph: Arc<WaitGraph>,
    wait: Arc<Wait>,
}

/// A wait for something that has no reply of its own to fail.
pub(crate) struct BreakableWait {
    _guard: WaitGuard,
    pending: PendingReply,
    _responder: Responder,
}

impl WaitGraph {
    pub(super) fn new(scheduler: Arc<Scheduler<Cell>>) -> Arc<Self> {
        Arc::new(Self {
            waits: Waits::default(),
            scheduler,
            scope_waits: AtomicUsize::new(0),
            is_sweep_due: AtomicBool::new(false),
            last_sweep_size: AtomicUsize::new(0),
        })
    }

    /// Adds the wait for the reply to `request`. If it closes a cycle, a wait in that fails.
    pub(crate) fn add_request(
        self: &Arc<Self>,
        waiter: Waiter,
        callee: &AgentId,
        request: u64,
        slot: &Arc<ReplySlot>,
    ) -> WaitGuard {
        let on = Awaited::Reply(callee.clone());
        self.add(Wait { id: request, waiter, on, slot: slot.clone() })
    }

    pub(crate) fn add_breakable(self: &Arc<Self>, waiter: Waiter, on: Awaited) -> BreakableWait {
        let (responder, pending) = reply::channel(RequestPhase::Queued, Asker::Inside);
        let guard = self.add(Wait { id: next_serial(), waiter, on, slot: pending.slot().clone() });
        BreakableWait { _guard: guard, pending, _responder: responder }
    }

    fn add(self: &Arc<Self>, wait: Wait) -> WaitGuard {
        let wait = Arc::new(wait);
        if let Awaited::Scope(..) = wait.on {
            self.scope_waits.fetch_add(1, SeqCst);
        }
        let Waiter { cell, role, handling, .. } = &wait.waiter;
        let key = (*role, *handling, wait.id);
        self.waits.by_agent.entry(cell.id.clone()).or_default().waits.insert(key, wait.clone());
        // Nearly always, the callee waits for nothing.
        let is_dead_end = match &wait.on {
            Awaited::Reply(agent) | Awaited::Room(agent) => {
                !self.waits.by_agent.contains_key(agent)
            }
            Awaited::Scope(..) => true,
            Awaited::Lock(_) => false,
        };
        self.search_from((!is_dead_end).then_some(&wait));
        WaitGuard { graph: self.clone(), wait }
    }

    fn search_from<'a>(self: &Arc<Self>, starts: impl IntoIterator<Item = &'a Arc<Wait>>) {
        let mut search = None;
        let searched = starts.into_iter().try_for_each(|start| {
            search
                .get_or_insert_with(|| Search::new(&self.waits, SEARCH_BUDGET))
                .break_cycles(start)
        });
        if searched.is_err() || self.has_scope_waits() {
            self.request_sweep();
        }
    }

    /// While this holds, whoever queues a message that has a scope must request a sweep afterwards.
    #[inline]
    pub(crate) fn has_scope_waits(&self) -> bool {
        self.scope_waits.load(SeqCst) > 0
    }

    #[cold]
    pub(crate) fn request_sweep(self: &Arc<Self>) {
        self.sweep_after(SWEEP_DELAY);
    }

    fn sweep_after(self: &Arc<Self>, delay: Duration) {
        if self.is_sweep_due.load(SeqCst) || self.is_sweep_due.swap(true, SeqCst) {
            return;
        }
        let graph = self.clone();
        let delay = delay + SWEEP_DELAY_PER_WAIT * self.last_sweep_size.load(SeqCst) as u32;
        // If the runtime has closed, all waits are ending.
        let _ = self.scheduler.spawn(TaskKind::Housekeeping, async move {
            host::sleep(delay).await;
            graph.sweep();
        });
    }

    fn sweep(self: &Arc<Self>) {
        self.is_sweep_due.store(false, SeqCst);
        let all = self.waits.all();
        self.last_sweep_size.store(all.len(), SeqCst);
        let mut search = Search::new(&self.waits, usize::MAX);
        search.index_scopes(&all);
        all.iter().for_each(|start| drop(search.break_cycles(start)));
        if let Some(delay) = search.must_repeat {
            self.sweep_after(delay);
        }
    }

    /// From now on, the agent's queued messages wait for all of its concurrent handlers.
    pub(crate) fn start_draining(self: &Arc<Self>, agent: &AgentId) {
        let mut own = self.waits.by_agent.entry(agent.clone()).or_default();
        own.is_draining = true;
        let waits = Vec::from_iter(own.waits.values().take(SEARCH_BUDGET + 1).cloned());
        drop(own);
        self.search_from(&waits);
    }

    pub(crate) fn stop_draining(&self, agent: &AgentId) {
        self.edit(agent, |own| own.is_draining = false);
    }

    /// The agents whose replies, or whose mailboxes, the handlers of `agent` wait for.
    pub(crate) fn awaited_by(&self, agent: &AgentId) -> Vec<AgentId> {
        let Some(own) = self.waits.by_agent.get(agent) else { return Vec::new() };
        let is_open =
            |it: &&Arc<Wait>| it.waiter.role.is_handler() && it.slot.stage() != RequestPhase::Over;
        let awaited = own.waits.values().filter(is_open).filter_map(|wait| match &wait.on {
            Awaited::Reply(agent) | Awaited::Room(agent) => Some(agent.clone()),
            Awaited::Scope(..) | Awaited::Lock(_) => None,
        });
        awaited.collect()
    }

    /// What holds up a request from another runtime, up to the waits that `is_end` picks by their ids.
    pub(crate) fn chains(
        &self,
        callee: &Cell,
        request: &MessageId,
        is_end: impl Fn(u64) -> bool,
    ) -> Vec<Chain> {
        chains::find(&self.waits, callee, request, is_end)
    }

    fn edit(&self, agent: &AgentId, edit: impl FnOnce(&mut AgentWaits)) {
        self.waits.by_agent.remove_if_mut(agent, |_, own| {
            edit(own);
            own.waits.is_empty() && !own.is_draining
        });
    }
}

impl Drop for WaitGuard {
    fn drop(&mut self) {
        let Wait { id, waiter, on, .. } = &*self.wait;
        let key = (waiter.role, waiter.handling, *id);
        self.graph.edit(&waiter.cell.id, |own| drop(own.waits.remove(&key)));
        if let Awaited::Scope(..) = on {
            self.graph.scope_waits.fetch_sub(1, SeqCst);
        }
    }
}

impl BreakableWait {
    /// Returns if the wait is found to be part of a cycle. Without a wait, it never does.
    pub(crate) async fn broken(wait: Option<Self>) -> Error {
        let Some(wait) = &wait else { return std::future::pending().await };
        poll_fn(|cx| wait.poll(cx)).await
    }

    pub(crate) fn poll(&self, cx: &Context<'_>) -> Poll<Error> {
        let broken = self.pending.poll(cx, false);
        broken.map(|it| it.and_then(Result::err).unwrap_or_else(Error::closed))
    }
}
