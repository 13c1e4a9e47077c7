//! Follows the waits that hold up a request from another runtime, as far as they stay in this one.

use std::collections::VecDeque;
use std::sync::Arc;

use ahash::HashSet;

use super::cycles::{Node, Search, Waits};
use super::wait::{Role, Wait};
use crate::cell::Cell;
use crate::id::{AgentId, MessageId};
use crate::reply::{ReplySlot, RequestPhase};

/// How many nodes of the wait graph are looked at.
const BUDGET: usize = 4096;

/// Waits of which each holds up the one before.
#[derive(Clone, Default)]
pub(crate) struct Chain {
    pub(crate) waiters: Vec<AgentId>,
    /// The first request that has not begun, and so can be withdrawn.
    pub(crate) queued: Option<Arc<ReplySlot>>,
    /// The id of the last wait.
    pub(crate) last: u64,
}

/// The chains from the request that has this id to each wait that `is_end` picks.
pub(super) fn find(
    waits: &Waits,
    callee: &Cell,
    request: &MessageId,
    is_end: impl Fn(u64) -> bool,
) -> Vec<Chain> {
    let Some(own) =
        waits.by_agent.get(&callee.id).map(|it| Vec::from_iter(it.waits.values().cloned()))
    else {
        return Vec::new();
    };
    let queued = callee.lock().mailbox.iter().find_map(|mail| {
        let slot = mail.reply.as_ref().filter(|_| mail.header.given_id() == Some(request))?.slot();
        (slot.stage() == RequestPhase::Queued).then(|| slot.clone())
    });
    let is_for_request = |wait: &Arc<Wait>| {
        let id = || wait.waiter.extras.upgrade()?.own.as_ref()?.id.clone();
        wait.waiter.role != Role::Spawned && id().as_ref() == Some(request)
    };
    let starts = match queued {
        Some(_) => vec![Node::Mailbox(callee.id.clone())],
        None => own.into_iter().filter(is_for_request).map(Node::Wait).collect(),
    };
    let first = Chain { queued, ..Chain::default() };
    let mut open = VecDeque::from_iter(starts.into_iter().map(|node| (node, first.clone())));
    let (mut search, mut seen, mut chains) =
        (Search::new(waits, BUDGET), HashSet::default(), Vec::new());
    while let Some((node, mut chain)) = open.pop_front() {
        let Some(step) = seen.insert(node.key()).then(|| search.step(node).ok()).flatten() else {
            continue;
        };
        if let Node::Wait(wait) = &step.node {
            chain.waiters.push(wait.waiter.cell.id.clone());
            match step.stage {
                RequestPhase::Begun if is_end(wait.id) => {
                    chains.push(Chain { last: wait.id, ..chain.clone() })
                }
                RequestPhase::Queued => drop(chain.queued.get_or_insert_with(|| wait.slot.clone())),
                _ => {}
            }
        }
        open.extend(step.unexplored.into_iter().map(|next| (next, chain.clone())));
    }
    chains
}
