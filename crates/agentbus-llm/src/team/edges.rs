//! Follows the edges of a graph.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::condition::Condition;
use super::utterance::Utterance;

#[derive(Default)]
pub(super) struct Edges {
    /// In the order in which they were first named.
    pub(super) nodes: Vec<Node>,
    pub(super) starts: Vec<usize>,
    places: HashMap<String, usize>,
}

#[derive(Default)]
pub(super) struct Node {
    pub(super) name: String,
    pub(super) edges: Vec<Edge>,
    pub(super) on_any: bool,
    /// The nodes that have an edge to it, and those whose edge closes a loop.
    sources: [BTreeSet<String>; 2],
}

pub(super) struct Edge {
    pub(super) to: usize,
    pub(super) when: When,
    pub(super) closes_loop: bool,
}

#[derive(Clone)]
pub(super) enum When {
    Always,
    If(Condition),
    Else,
}

/// Where a run is in its graph. This is part of agents' states, and has names so that it outlasts a new node.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Flow {
    ready: BTreeSet<String>,
    /// For each node that waits, those whose edges to it have been taken.
    arrived: BTreeMap<String, BTreeSet<String>>,
    /// The teams that have stopped for the requester. Their edges wait until they have finished.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    held: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    NotYet,
    Open,
    Done,
}

pub(super) fn is_person(node: &str) -> bool {
    node == "human" || node.starts_with("human:")
}

impl Flow {
    pub(super) fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.arrived.is_empty()
    }

    /// It stays ready, but speaks only after the next request.
    pub(super) fn hold(&mut self, team: &str) {
        self.ready.insert(team.to_owned());
        self.held.insert(team.to_owned());
    }

    /// The nodes that wait for the requester, once no agent is ready.
    pub(super) fn waiting(&self) -> &BTreeSet<String> {
        &self.ready
    }

    /// Why the run ends, if no agent is ready.
    pub(super) fn stop_reason(&self) -> Option<&'static str> {
        let reason = match (self.ready.is_empty(), self.arrived.is_empty()) {
            (true, true) => "end",
            (true, false) => "blocked",
            (false, _) => "human",
        };
        self.ready.iter().all(|it| is_person(it) || self.held.contains(it)).then_some(reason)
    }
}

impl Edges {
    pub(super) fn place(&self, name: &str) -> Option<usize> {
        self.places.get(name).copied()
    }

    pub(super) fn add_node(&mut self, name: &str) -> usize {
        *self.places.entry(name.to_owned()).or_insert_with(|| {
            self.nodes.push(Node { name: name.to_owned(), ..Node::default() });
            self.nodes.len() - 1
        })
    }

    /// Searches depth first along the edges that `follows` accepts. Adds each that leads back to `back`, with its node.
    fn search(
        &self,
        n: usize,
        follows: fn(&Node, &Edge) -> bool,
        visits: &mut [Visit],
        back: &mut Vec<(usize, usize)>,
    ) {
        if visits[n] != Visit::NotYet {
            return;
        }
        visits[n] = Visit::Open;
        let node = &self.nodes[n];
        for (index, edge) in node.edges.iter().enumerate().filter(|(_, edge)| follows(node, edge)) {
            back.extend((visits[edge.to] == Visit::Open).then_some((n, index)));
            self.search(edge.to, follows, visits, back);
        }
        visits[n] = Visit::Done;
    }

    /// A node of a loop that has neither a condition nor a person.
    pub(super) fn endless_loop(&self) -> Option<&str> {
        let (mut visits, mut back) = (vec![Visit::NotYet; self.nodes.len()], Vec::new());
        let is_certain =
            |node: &Node, edge: &Edge| matches!(edge.when, When::Always) && !is_person(&node.name);
        (0..self.nodes.len()).for_each(|n| self.search(n, is_certain, &mut visits, &mut back));
        back.first().map(|&(n, _)| &*self.nodes[n].name)
    }

    /// Notes which edges close a loop, and what each node waits for. It fails with a node that is never reached.
    pub(super) fn find_loops(&mut self) -> Result<(), String> {
        let (mut visits, mut back) = (vec![Visit::NotYet; self.nodes.len()], Vec::new());
        self.starts.iter().for_each(|&n| self.search(n, |_, _| true, &mut visits, &mut back));
        back.into_iter().for_each(|(n, index)| self.nodes[n].edges[index].closes_loop = true);
        for (n, visit) in visits.into_iter().enumerate() {
            let Node { name, edges, .. } = &self.nodes[n];
            let (name, targets) =
                (name.clone(), Vec::from_iter(edges.iter().map(|it| (it.to, it.closes_loop))));
            if visit == Visit::NotYet {
                return Err(name);
            }
            for (to, closes_loop) in targets {
                self.nodes[to].sources[usize::from(closes_loop)].insert(name.clone());
            }
        }
        Ok(())
    }

    /// Goes on from `paused`, or else from the start. The request is what the people say who are ready.
    pub(super) fn begin(&self, paused: Option<Flow>, request: &Utterance) -> Flow {
        let ready = self.starts.iter().map(|&n| self.nodes[n].name.clone()).collect();
        let mut flow = paused.unwrap_or(Flow { ready, ..Flow::default() });
        flow.held.clear();
        for person in Vec::from_iter(flow.ready.extract_if(.., |it| is_person(it))) {
            self.begin_round(&mut flow, &person);
            self.follow(&mut flow, &person, request);
        }
        flow
    }

    /// Takes the agents that are ready.
    pub(super) fn next_speakers(&self, flow: &mut Flow) -> Vec<String> {
        let mut speakers = Vec::from_iter(
            flow.ready.extract_if(.., |it| !is_person(it) && !flow.held.contains(it)),
        );
        speakers.sort_by_key(|it| self.place(it));
        speakers.iter().for_each(|it| self.begin_round(flow, it));
        speakers
    }

    /// Once nothing is ready, no other edge can lead back to a node, so those that have are enough.
    pub(super) fn close_loops(&self, flow: &mut Flow) {
        if !flow.ready.is_empty() {
            return;
        }
        flow.arrived.retain(|name, arrived| {
            let awaited = self.place(name).map(|n| &self.nodes[n].sources[1]);
            if arrived.extract_if(.., |it| awaited.is_some_and(|all| all.contains(it))).count() > 0
            {
                flow.ready.insert(name.clone());
            }
            !arrived.is_empty()
        });
    }

    /// If a loop begins with this node, what its nodes have decided in the last round counts for no join any more.
    fn begin_round(&self, flow: &mut Flow, first: &str) {
        let is_in_loop =
            |&n: &usize| !flow.arrived.is_empty() && !self.nodes[n].sources[1].is_empty();
        let Some(first) = self.place(first).filter(is_in_loop) else { return };
        let mut visits = vec![Visit::NotYet; self.nodes.len()];
        self.search(first, |_, edge| !edge.closes_loop, &mut visits, &mut Vec::new());
        // From the loop's last nodes backwards, among those that follow its first.
        let mut names = Vec::from_iter(&self.nodes[first].sources[1]);
        while let Some(name) = names.pop() {
            let Some(n) = self.place(name).filter(|&n| visits[n] == Visit::Done) else { continue };
            visits[n] = Visit::NotYet;
            names.extend(&self.nodes[n].sources[0]);
            for edge in self.nodes[n].edges.iter().filter(|it| !matches!(it.when, When::Always)) {
                flow.arrived.get_mut(&self.nodes[edge.to].name).map(|it| it.remove(name));
            }
        }
        flow.arrived.retain(|_, arrived| !arrived.is_empty());
    }

    /// Takes the edges of a node that has said this.
    pub(super) fn follow(&self, flow: &mut Flow, from: &str, said: &Utterance) {
        let edges = self.place(from).map_or(&[][..], |n| &self.nodes[n].edges);
        let holds = Vec::from_iter(
            edges.iter().map(|it| matches!(&it.when, When::If(it) if it.holds(said))),
        );
        let (none_holds, mut taken) = (!holds.contains(&true), BTreeSet::new());
        for (Edge { to, when, closes_loop }, holds) in edges.iter().zip(holds) {
            let is_taken =
                holds || matches!(when, When::Always) || matches!(when, When::Else) && none_holds;
            if !(is_taken && taken.insert(to)) {
                continue;
            }
            let Node { name, on_any, sources, .. } = &self.nodes[*to];
            let (awaited, mut arrived) = (
                &sources[usize::from(*closes_loop)],
                flow.arrived.remove(name).unwrap_or_default(),
            );
            arrived.insert(from.to_owned());
            if *on_any || awaited.is_subset(&arrived) {
                arrived.retain(|it| !awaited.contains(it));
                flow.ready.insert(name.clone());
            }
            flow.arrived.extend((!arrived.is_empty()).then(|| (name.clone(), arrived)));
        }
    }
}
