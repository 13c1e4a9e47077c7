//! The unfinished mail of one partition, by agent.
//!
//! Each agent has only so much of its mail in memory. Of the rest, only the numbers are
//! kept, so one that is slow holds up no other.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use agentbus::AgentId;

use crate::wire::Envelope;

/// A message weighs one, and one more for each so many bytes.
const BYTES_IN_WEIGHT: usize = 4096;
const MAX_FOR_AGENT: usize = 256;
const MAX_FOR_PARTITION: usize = 16_384;
/// Each of these may have its oldest message in memory, whatever that weighs.
const MAX_AGENTS: usize = 16_384;
const MAX_UNFINISHED: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Inboxes {
    by_agent: HashMap<AgentId, Inbox>,
    unfinished: HashSet<u64>,
    /// The agents whose senders must wait, each with the amount of mail at which they may go on.
    full: HashMap<AgentId, usize>,
    /// The last mail that has been read.
    pub(super) position: u64,
    weight: usize,
    pumps: usize,
}

#[derive(Default)]
struct Inbox {
    /// For the runtime to be given, in order.
    waiting: VecDeque<(u64, Option<Box<Envelope>>)>,
    /// The weight of each that is in memory.
    loaded: BTreeMap<u64, usize>,
    weight: usize,
    unfinished: usize,
    has_pump: bool,
}

impl Inbox {
    /// `has_room` is of the partition.
    fn is_ready(&self, has_room: bool) -> bool {
        self.waiting.front().is_some_and(|(number, envelope)| {
            let is_oldest = self.loaded.keys().next().is_none_or(|first| first > number);
            envelope.is_some() || (has_room && self.weight < MAX_FOR_AGENT) || is_oldest
        })
    }
}

impl Inboxes {
    pub(super) fn is_full(&self) -> bool {
        self.by_agent.len() >= MAX_AGENTS || self.unfinished.len() >= MAX_UNFINISHED
    }

    /// Whether the runtime has all the mail that it can take.
    pub(super) fn is_quiet(&self) -> bool {
        self.pumps == 0
    }

    pub(super) fn has(&self, agent: &AgentId) -> bool {
        self.by_agent.contains_key(agent)
    }

    pub(super) fn backlog(&self, agent: &AgentId) -> usize {
        self.by_agent.get(agent).map_or(0, |inbox| inbox.waiting.len())
    }

    pub(super) fn is_unfinished(&self, number: u64) -> bool {
        self.unfinished.contains(&number)
    }

    /// Whether the runtime has any mail.
    pub(super) fn has_given(&self) -> bool {
        let waiting: usize = self.by_agent.values().map(|inbox| inbox.waiting.len()).sum();
        self.unfinished.len() > waiting
    }

    /// Whether the runtime has all of the agent's mail up to `end`.
    pub(super) fn has_been_given(&self, agent: &AgentId, end: u64) -> bool {
        let is_waiting =
            |it: &Inbox| it.has_pump || it.waiting.front().is_some_and(|(first, _)| *first <= end);
        self.position >= end && !self.by_agent.get(agent).is_some_and(is_waiting)
    }

    pub(super) fn full(&self) -> impl Iterator<Item = &AgentId> {
        self.full.keys()
    }

    /// Returns whether this has brought the agent to `capacity`.
    pub(super) fn add(
        &mut self,
        agent: &AgentId,
        number: u64,
        envelope: Envelope,
        bytes: usize,
        capacity: usize,
    ) -> bool {
        self.position = number;
        self.unfinished.insert(number);
        let inbox = self.by_agent.entry(agent.clone()).or_default();
        let is_kept = inbox.weight < MAX_FOR_AGENT && self.weight < MAX_FOR_PARTITION;
        inbox.waiting.push_back((number, is_kept.then(|| Box::new(envelope))));
        inbox.unfinished += 1;
        let is_full = inbox.unfinished >= capacity;
        if is_kept {
            self.weigh(agent, number, bytes);
        }
        is_full && self.full.insert(agent.clone(), capacity / 2).is_none()
    }

    pub(super) fn weigh(&mut self, agent: &AgentId, number: u64, bytes: usize) {
        let Some(inbox) = self.by_agent.get_mut(agent) else { return };
        let weight = 1 + bytes / BYTES_IN_WEIGHT;
        inbox.loaded.insert(number, weight);
        inbox.weight += weight;
        self.weight += weight;
    }

    /// If this is true, the caller must call [`next`](Self::next) until that gives nothing.
    pub(super) fn needs_pump(&mut self, agent: &AgentId) -> bool {
        let has_room = self.weight < MAX_FOR_PARTITION;
        let inbox = self.by_agent.get_mut(agent).filter(|it| !it.has_pump && it.is_ready(has_room));
        let needs = inbox.map(|inbox| inbox.has_pump = true).is_some();
        self.pumps += usize::from(needs);
        needs
    }

    /// Mail without its envelope is to be read again, and weighed.
    pub(super) fn next(&mut self, agent: &AgentId) -> Option<(u64, Option<Envelope>)> {
        let inbox = self.by_agent.get_mut(agent)?;
        if inbox.is_ready(self.weight < MAX_FOR_PARTITION) {
            return inbox
                .waiting
                .pop_front()
                .map(|(number, envelope)| (number, envelope.map(|it| *it)));
        }
        inbox.has_pump = false;
        self.pumps -= 1;
        self.drop_if_empty(agent);
        None
    }

    pub(super) fn first_unfinished(&self, agent: &AgentId, but: u64) -> Option<u64> {
        // What is being read again is later than all that the runtime has.
        let inbox = self.by_agent.get(agent)?;
        let loaded = inbox.loaded.keys().copied().find(|&number| number != but);
        loaded.into_iter().chain(inbox.waiting.front().map(|it| it.0)).min()
    }

    /// Returns whether this has made room for the agent's senders.
    pub(super) fn finish(&mut self, agent: &AgentId, number: u64) -> bool {
        let Some(inbox) = self.by_agent.get_mut(agent).filter(|_| self.unfinished.remove(&number))
        else {
            return false;
        };
        let weight = inbox.loaded.remove(&number).unwrap_or(0);
        (inbox.weight, inbox.unfinished) = (inbox.weight - weight, inbox.unfinished - 1);
        self.weight -= weight;
        let has_room = self.full.get(agent).is_some_and(|&low| inbox.unfinished <= low);
        self.drop_if_empty(agent);
        has_room && self.full.remove(agent).is_some()
    }

    fn drop_if_empty(&mut self, agent: &AgentId) {
        let is_empty = |it: &Inbox| !it.has_pump && it.waiting.is_empty() && it.loaded.is_empty();
        if self.by_agent.get(agent).is_some_and(is_empty) {
            self.by_agent.remove(agent);
        }
    }
}
