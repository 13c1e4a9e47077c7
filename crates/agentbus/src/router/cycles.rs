//! Searches the wait graph for cycles, and breaks them.
//!
//! A search holds one lock at a time, and may see waits that never existed together. As the stage
//! of a wait only moves forward, a cycle whose stages are all unchanged afterwards is real.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use ahash::{HashMap, HashSet};

use super::wait::{Awaited, Role, Until, Wait};
use crate::cell::{Mailbox, Phase};
use crate::envelope::Extras;
use crate::error::{Error, ErrorKind};
use crate::id::AgentId;
use crate::reply::RequestPhase;
use crate::scope::ScopeState;
use crate::sync::{DashMap, Mutex};

/// When a sweep is repeated: for a mailbox that is changing, and for work that may yet end.
const SOON: Duration = Duration::from_millis(1);
const LATER: Duration = Duration::from_millis(20);

/// One agent's waits, by the waiter's role, its message and the wait's id.
#[derive(Clone, Default)]
pub(super) struct AgentWaits {
    pub(super) waits: BTreeMap<(Role, u64, u64), Arc<Wait>>,
    /// The agent's queued messages wait for all of its concurrent handlers to end.
    pub(super) is_draining: bool,
}

#[derive(Default)]
pub(super) struct Waits {
    pub(super) by_agent: DashMap<AgentId, AgentWaits>,
    /// Held from checking a cycle to breaking it, so that two who find it fail only one wait.
    breaking: Mutex<()>,
}

/// Something that cannot go on until all of its successors have.
#[derive(Clone)]
pub(super) enum Node {
    Wait(Arc<Wait>),
    /// The messages that are queued for an agent.
    Mailbox(AgentId),
    /// The work of the scope with this key.
    Scope(u64),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum NodeKey {
    Wait(u64),
    Mailbox(AgentId),
    Scope(u64),
}

pub(super) struct Step {
    pub(super) node: Node,
    /// That of a wait, when it was seen.
    pub(super) stage: RequestPhase,
    pub(super) unexplored: Vec<Node>,
}

/// The search has looked at as many nodes as it may.
pub(super) struct OverBudget;

/// A depth-first search. What it has found to lead to no cycle, it does not look at again.
pub(super) struct Search<'a> {
    waits: &'a Waits,
    budget: usize,
    cleared: HashSet<NodeKey>,
    /// What each awaited scope's work is held up by.
    scopes: HashMap<u64, Vec<Node>>,
    /// Something could not be settled, so another sweep must come after this long.
    pub(super) must_repeat: Option<Duration>,
}

impl AgentWaits {
    fn of(&self, role: Role, handling: Option<u64>) -> impl Iterator<Item = &Arc<Wait>> {
        let (first, last) = (handling.unwrap_or(0), handling.unwrap_or(u64::MAX));
        self.waits.range((role, first, 0)..=(role, last, u64::MAX)).map(|(_, wait)| wait)
    }

    /// The waits that hold up the agent's queued messages.
    fn before_mailbox(&self) -> impl Iterator<Item = &Arc<Wait>> {
        let concurrent = self.of(Role::Concurrent, None).take_while(|_| self.is_draining);
        self.of(Role::Exclusive, None).chain(concurrent)
    }
}

impl Waits {
    /// The latest come first, so that a search from each in turn fails the wait that has closed a cycle.
    pub(super) fn all(&self) -> Vec<Arc<Wait>> {
        let mut all = Vec::new();
        for agent in self.by_agent.iter() {
            all.extend(agent.value().waits.values().cloned());
        }
        all.sort_unstable_by_key(|wait| Reverse(wait.id));
        all
    }
}

impl Node {
    pub(super) fn key(&self) -> NodeKey {
        match self {
            Self::Wait(wait) => NodeKey::Wait(wait.id),
            Self::Mailbox(agent) => NodeKey::Mailbox(agent.clone()),
            Self::Scope(key) => NodeKey::Scope(*key),
        }
    }
}

impl<'a> Search<'a> {
    pub(super) fn new(waits: &'a Waits, budget: usize) -> Self {
        Self {
            waits,
            budget,
            cleared: HashSet::default(),
            scopes: HashMap::default(),
            must_repeat: None,
        }
    }

    /// Finds what holds up each scope that one of `all` waits for.
    pub(super) fn index_scopes(&mut self, all: &[Arc<Wait>]) {
        for wait in all {
            if let Awaited::Scope(scope, _) = &wait.on {
                self.scopes.entry(scope.key).or_default();
            }
        }
        if self.scopes.is_empty() {
            return;
        }
        let mut agents = HashSet::default();
        for wait in all {
            for scope in wait.waiter.scope.iter().flat_map(|scope| scope.lineage()) {
                self.scopes.entry(scope.key).and_modify(|it| it.push(Node::Wait(wait.clone())));
            }
            let cell = &wait.waiter.cell;
            if wait.waiter.role.is_handler() && agents.insert(&cell.id) {
                let state = cell.lock();
                // A worker may have some of its mail in a batch.
                let is_whole = state.phase != Phase::Running;
                let keys = scopes_in(&state.mailbox).collect::<HashSet<_>>();
                let is_awaited = keys.iter().any(|key| self.scopes.contains_key(key));
                let is_capped = is_awaited && cell.lift_cap(state);
                if is_capped || !is_whole {
                    self.must_repeat = Some(SOON);
                }
                for key in keys {
                    // First, so that it is explored last: a request is the better wait to fail.
                    let mailbox = Node::Mailbox(cell.id.clone());
                    self.scopes.entry(key).and_modify(|it| it.insert(0, mailbox));
                }
            }
        }
    }

    /// Breaks each cycle that `start` leads to.
    pub(super) fn break_cycles(&mut self, start: &Arc<Wait>) -> Result<(), OverBudget> {
        while let Some(cycle) = self.find_cycle(start)? {
            let _breaking = self.waits.breaking.lock();
            if self.drop_withdrawn_mail(&cycle) {
                continue;
            }
            if let Some(live) = cycle.iter().find(|step| self.may_get_event(&step.node)) {
                self.cleared.insert(live.node.key());
                self.must_repeat.get_or_insert(LATER);
                continue;
            }
            let waits = Vec::from_iter(cycle.iter().filter_map(|step| match &step.node {
                Node::Wait(wait) => Some((&**wait, step.stage)),
                _ => None,
            }));
            if waits.iter().all(|&(wait, stage)| stage_of(wait) == stage) && !break_cycle(&waits) {
                break;
            }
        }
        Ok(())
    }

    /// Takes a mailbox out of the cycle if only requests that have been withdrawn make it hold up a
    /// scope. Returns whether there was such a mailbox.
    fn drop_withdrawn_mail(&mut self, cycle: &[Step]) -> bool {
        let node = |index: usize| &cycle[index % cycle.len()].node;
        for index in 0..cycle.len() {
            if let (Node::Scope(key), mailbox @ Node::Mailbox(_), Node::Wait(wait)) =
                (node(index), node(index + 1), node(index + 2))
            {
                let mut state = wait.waiter.cell.lock();
                let released = state.mailbox.release_withdrawn();
                let holds_up = scopes_in(&state.mailbox).any(|it| it == *key);
                drop(state);
                drop(released);
                if !holds_up {
                    self.scopes.entry(*key).or_default().retain(|it| it.key() != mailbox.key());
                    return true;
                }
            }
        }
        false
    }

    /// Whether this is a wait for an event of a scope that has work which does not wait for it in turn.
    fn may_get_event(&mut self, node: &Node) -> bool {
        let Node::Wait(wait) = node else { return false };
        let Awaited::Scope(scope, Until::Event | Until::Polled) = &wait.on else { return false };
        // The scope has a ticket for each `Extras`. These count the holders of each that are stuck.
        let mut stuck = HashMap::<*const Extras, (Weak<Extras>, HashSet<u64>)>::default();
        let mut add = |extras: Weak<Extras>, holder| {
            stuck.entry(extras.as_ptr()).or_insert((extras, HashSet::default())).1.insert(holder);
        };
        let work = self.scopes.get(&scope.key).cloned().unwrap_or_default();
        let leading = self.leading_to(node, &work);
        for node in work.iter().filter(|it| leading.contains(&it.key())) {
            match node {
                Node::Wait(wait) => add(wait.waiter.extras.clone(), wait.waiter.handling),
                Node::Mailbox(agent) => {
                    let Some(cell) = wait.waiter.cell.kind.cells.directory.get(agent) else {
                        continue;
                    };
                    let mut state = cell.lock();
                    let _released = state.mailbox.release_withdrawn();
                    for header in state.mailbox.iter().map(|mail| &mail.header) {
                        let is_in =
                            |it: &Arc<ScopeState>| it.lineage().any(|it| it.key == scope.key);
                        if let Some(extras) =
                            header.extras.as_ref().filter(|_| header.scope().is_some_and(is_in))
                        {
                            add(Arc::downgrade(extras), header.serial);
                        }
                    }
                    drop(state);
                }
                Node::Scope(_) => {}
            }
        }
        stuck.len() < scope.tickets()
            || stuck.values().any(|(extras, holders)| extras.strong_count() > holders.len())
    }

    /// The nodes that lead to `goal`, of those that can be reached from `starts`.
    fn leading_to(&mut self, goal: &Node, starts: &[Node]) -> HashSet<NodeKey> {
        let (mut before, mut open) = (HashMap::<NodeKey, Vec<NodeKey>>::default(), starts.to_vec());
        let mut seen = HashSet::from_iter([goal.key()]);
        while let Some(node) = open.pop() {
            let key = node.key();
            let step = seen.insert(key.clone()).then(|| self.step(node).ok()).flatten();
            for next in step.into_iter().flat_map(|step| step.unexplored) {
                before.entry(next.key()).or_default().push(key.clone());
                open.push(next);
            }
        }
        let (mut leading, mut open) = (HashSet::default(), vec![goal.key()]);
        while let Some(key) = open.pop() {
            open.extend(before.remove(&key).into_iter().flatten());
            leading.insert(key);
        }
        leading
    }

    fn find_cycle(&mut self, start: &Arc<Wait>) -> Result<Option<Vec<Step>>, OverBudget> {
        if self.cleared.contains(&NodeKey::Wait(start.id)) {
            return Ok(None);
        }
        let mut path = vec![self.step(Node::Wait(start.clone()))?];
        let mut on_path = HashMap::from_iter([(NodeKey::Wait(start.id), 0)]);
        while let Some(last) = path.last_mut() {
            let Some(node) = last.unexplored.pop() else {
                let key = last.node.key();
                on_path.remove(&key);
                self.cleared.insert(key);
                path.pop();
                continue;
            };
            let key = node.key();
            if let Some(&index) = on_path.get(&key) {
                return Ok(Some(path.split_off(index)));
            }
            if !self.cleared.contains(&key) {
                on_path.insert(key, path.len());
                path.push(self.step(node)?);
            }
        }
        Ok(None)
    }

    pub(super) fn step(&mut self, node: Node) -> Result<Step, OverBudget> {
        let stage =
            if let Node::Wait(wait) = &node { stage_of(wait) } else { RequestPhase::Queued };
        let unexplored = match &node {
            Node::Mailbox(agent) => self.waits_of(agent, |it| Box::new(it.before_mailbox())),
            Node::Scope(key) => self.scopes.get(key).cloned().unwrap_or_default(),
            Node::Wait(wait) => match (&wait.on, stage) {
                (_, RequestPhase::Over) => Vec::new(),
                (Awaited::Scope(scope, _), _) => vec![Node::Scope(scope.key)],
                (Awaited::Lock(holder), _) => {
                    let holder = holder.lock().clone();
                    holder.map_or_else(Vec::new, |(agent, role, handling)| {
                        self.waits_of(&agent, |it| Box::new(it.of(role, Some(handling))))
                    })
                }
                (Awaited::Room(agent), _) | (Awaited::Reply(agent), RequestPhase::Queued) => {
                    vec![Node::Mailbox(agent.clone())]
                }
                // A command has no handler. It waits for whichever hook or factory it is running.
                (Awaited::Reply(agent), _) if wait.slot.is_command() => {
                    self.waits_of(agent, |it| Box::new(it.of(Role::Exclusive, None)))
                }
                (Awaited::Reply(agent), _) => {
                    let (roles, id) =
                        ([Role::Exclusive, Role::Concurrent, Role::Deferred], wait.id);
                    self.waits_of(agent, |it| {
                        Box::new(roles.into_iter().flat_map(move |role| it.of(role, Some(id))))
                    })
                }
            },
        };
        self.budget = self.budget.checked_sub(unexplored.len()).ok_or(OverBudget)?;
        Ok(Step { node, stage, unexplored })
    }

    /// Those of an agent's waits that `choose` gives, up to just past the budget.
    fn waits_of(
        &self,
        agent: &AgentId,
        choose: impl for<'w> FnOnce(&'w AgentWaits) -> Box<dyn Iterator<Item = &'w Arc<Wait>> + 'w>,
    ) -> Vec<Node> {
        let Some(waits) = self.waits.by_agent.get(agent) else { return Vec::new() };
        choose(&waits).take(self.budget.saturating_add(1)).cloned().map(Node::Wait).collect()
    }
}

/// The keys of the scopes that have mail in it.
fn scopes_in(mailbox: &Mailbox) -> impl Iterator<Item = u64> {
    mailbox
        .iter()
        .filter_map(|mail| mail.header.scope())
        .flat_map(|it| it.lineage())
        .map(|it| it.key)
}

fn stage_of(wait: &Wait) -> RequestPhase {
    match &wait.on {
        Awaited::Scope(scope, _) if scope.is_settled() => RequestPhase::Over,
        _ => wait.slot.stage(),
    }
}

/// Fails the wait that costs least. Returns false if none can be.
fn break_cycle(cycle: &[(&Wait, RequestPhase)]) -> bool {
    // Giving up on room may lose nothing, and a request that has not begun is safe to send again.
    let cost = |wait: &Wait| match wait.on {
        Awaited::Room(_) => 0,
        Awaited::Scope(_, Until::Polled) | Awaited::Lock(_) => 1,
        Awaited::Reply(_) => 2,
        Awaited::Scope(..) => 3,
    };
    let queued = cycle.iter().enumerate().filter(|(_, (_, stage))| *stage == RequestPhase::Queued);
    let Some((index, (victim, _))) = queued.min_by_key(|(_, (wait, _))| cost(wait)) else {
        return false;
    };
    let agents =
        cycle[index..].iter().chain(&cycle[..=index]).map(|(it, _)| it.waiter.cell.id.as_str());
    let path = Vec::from_iter(agents).join(" -> ");
    let text = format!("deadlock: these agents would wait for each other: {path}");
    victim.slot.withdraw(Error::new(ErrorKind::Deadlock, text).at(&victim.waiter.cell.id));
    true
}
