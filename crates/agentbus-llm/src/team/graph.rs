//! Builds and checks a graph of agents.

use std::collections::BTreeSet;
use std::sync::Arc;

use agentbus::{Registration, Runtime};

use super::chat_run::{Agenda, Order};
use super::condition::Condition;
use super::edges::{Edge, Edges, Node, When, is_person};
use super::group_chat::{GroupChat, GroupChatActor};
use crate::agent::resolve;
use crate::error::{Error, Result};

const MAX_NODES: usize = 1024;
/// Beyond one for each node.
const SPARE_TURNS: usize = 50;

/// Agents that speak in the order of a directed graph, at the address `team:NAME`. In all else it is a
/// [`GroupChat`]: each hears what has been said, and it can be durable.
///
/// A run goes in turns. In each, all nodes that are ready speak at once, and their edges then say which are next.
/// The `stop_reason` is `end`, `max_turns`, `human` if it waits for the requester, or `blocked` if a node still waits
/// for an edge that was not taken. With `human`, the data's `waits_for` lists the nodes that wait.
///
/// ```
/// # use agentbus_llm::{Condition, Graph};
/// let graph = Graph::builder("article")
///     .edge("writer", "critic")
///     .edge_if("critic", "publisher", Condition::field("approved", true))
///     .edge_else("critic", "writer")
///     .build()?;
/// assert!(graph.to_mermaid().contains("approved = true"));
/// # Ok::<(), agentbus_llm::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Graph {
    name: String,
    edges: Arc<Edges>,
    max_turns: usize,
}

/// The nodes and edges of a [`Graph`]. A node is the address of an agent or a team.
///
/// The node `human`, or `human:LABEL` where there are several, is the requester. A run that comes to it gives its
/// answer once no other node is ready, and the conversation's next request is what that node says.
#[derive(Clone)]
#[must_use = "finish with `build`"]
pub struct GraphBuilder {
    name: String,
    nodes: Vec<String>,
    edges: Vec<(String, String, When)>,
    starts: Vec<String>,
    on_any: Vec<String>,
    max_turns: Option<usize>,
}

impl Graph {
    /// Begins a graph with no nodes.
    pub fn builder(name: impl Into<String>) -> GraphBuilder {
        let (nodes, edges, starts, on_any, max_turns) = Default::default();
        GraphBuilder { name: name.into(), nodes, edges, starts, on_any, max_turns }
    }

    /// The graph as a Mermaid flowchart.
    pub fn to_mermaid(&self) -> String {
        let escape = |c: char| match c.is_alphanumeric() || " _-.,=/".contains(c) {
            true => c.to_string(),
            false => format!("#{};", u32::from(c)),
        };
        let quoted = |text: &str| format!("\"{}\"", String::from_iter(text.chars().map(escape)));
        let mut chart = "flowchart TD\n    request((request))\n".to_owned();
        for (n, Node { name, on_any, .. }) in self.edges.nodes.iter().enumerate() {
            let label = quoted(&if *on_any { format!("{name}, on any") } else { name.clone() });
            chart += &if is_person(name) {
                format!("    n{n}([{label}])\n")
            } else {
                format!("    n{n}[{label}]\n")
            };
        }
        chart.extend(self.edges.starts.iter().map(|n| format!("    request --> n{n}\n")));
        for (n, node) in self.edges.nodes.iter().enumerate() {
            chart.extend(node.edges.iter().map(|Edge { to, when, .. }| match when {
                When::Always => format!("    n{n} --> n{to}\n"),
                When::If(condition) => {
                    format!("    n{n} -.->|{}| n{to}\n", quoted(condition.label()))
                }
                When::Else => format!("    n{n} -.->|else| n{to}\n"),
            }));
        }
        chart
    }

    /// Registers the graph, whose agent type is `team.NAME`. Its nodes are registered on their own.
    pub fn register(self, runtime: &Runtime) -> Registration<'_, GroupChatActor> {
        let participants = self.edges.nodes.iter().map(|it| it.name.clone()).collect();
        let (order, max_turns) = (Order::Graph(self.edges), self.max_turns);
        let agenda = Agenda { participants, order, max_turns, conditions: Vec::new() };
        GroupChat { name: self.name, agenda }.register(runtime)
    }
}

impl GraphBuilder {
    /// Adds a node. An edge adds its own.
    pub fn node(mut self, node: &str) -> Self {
        self.nodes.push(node.to_owned());
        self
    }

    /// Has `to` speak after `from`. A node waits for all that have an edge to it. Edges that lead back to it, and so
    /// close a loop, count apart from the others, and it waits for all of those only while another node is ready.
    pub fn edge(self, from: &str, to: &str) -> Self {
        self.add(from, to, When::Always)
    }

    /// An edge that is taken if the condition holds of what `from` has said.
    pub fn edge_if(self, from: &str, to: &str, condition: Condition) -> Self {
        self.add(from, to, When::If(condition))
    }

    /// An edge that is taken if none of the conditions of `from` holds.
    pub fn edge_else(self, from: &str, to: &str) -> Self {
        self.add(from, to, When::Else)
    }

    fn add(mut self, from: &str, to: &str, when: When) -> Self {
        self.edges.push((from.to_owned(), to.to_owned(), when));
        self.node(from).node(to)
    }

    /// Has a node speak after each turn in which any edge to it is taken.
    pub fn on_any(mut self, node: &str) -> Self {
        self.on_any.push(node.to_owned());
        self
    }

    /// Begins each run with this node. By default it begins with those that no edge leads to, or else with the first.
    pub fn start(mut self, node: &str) -> Self {
        self.starts.push(node.to_owned());
        self
    }

    /// Ends a run after this many turns, but at least one. The default is 50 more than there are nodes.
    pub fn max_turns(self, turns: usize) -> Self {
        Self { max_turns: Some(turns.max(1)), ..self }
    }

    /// Checks the graph. It fails with an error that names a node if that is no address, is never reached, is in a
    /// loop with no way out, or has an `edge_else` without a condition.
    pub fn build(self) -> Result<Graph> {
        let edges = self.check().map_err(|why| {
            Error::config(format!("the graph `{}` is not valid: {why}", self.name))
        })?;
        let max_turns = self.max_turns.unwrap_or(edges.nodes.len() + SPARE_TURNS);
        Ok(Graph { name: self.name, edges: Arc::new(edges), max_turns })
    }

    fn check(&self) -> Result<Edges, String> {
        let mut edges = Edges::default();
        for name in &self.nodes {
            if name.starts_with("human/") {
                return Err(format!("`{name}` is no node: a person is `human` or `human:LABEL`"));
            }
            if !is_person(name) {
                resolve(name, "key").map_err(|error| format!("`{name}` is no address: {error}"))?;
            }
            if edges.add_node(name) == MAX_NODES {
                return Err(format!("`{name}` is beyond the limit of {MAX_NODES} nodes"));
            }
        }
        let mut targets = BTreeSet::new();
        for (from, to, when) in &self.edges {
            let (from, to) = (edges.add_node(from), edges.add_node(to));
            edges.nodes[from].edges.push(Edge { to, when: when.clone(), closes_loop: false });
            targets.insert(to);
        }
        let places = |names: &[String]| -> Result<BTreeSet<_>, String> {
            names
                .iter()
                .map(|it| edges.place(it).ok_or_else(|| format!("it has no node `{it}`")))
                .collect()
        };
        let (on_any, mut starts) = (places(&self.on_any)?, places(&self.starts)?);
        on_any.into_iter().for_each(|n| edges.nodes[n].on_any = true);
        if starts.is_empty() {
            starts.extend((0..edges.nodes.len()).filter(|n| !targets.contains(n)));
        }
        if starts.is_empty() {
            edges.nodes.first().ok_or("it has no nodes")?;
            starts.insert(0);
        }
        edges.starts = Vec::from_iter(starts);
        let has =
            |node: &Node, is_it: fn(&When) -> bool| node.edges.iter().any(|it| is_it(&it.when));
        let lacks_condition = |it: &&Node| {
            has(it, |it| matches!(it, When::Else)) && !has(it, |it| matches!(it, When::If(_)))
        };
        if let Some(node) = edges.nodes.iter().find(lacks_condition) {
            return Err(format!("`{}` has an `edge_else`, but no `edge_if`", node.name));
        }
        if let Some(name) = edges.endless_loop() {
            return Err(format!(
                "`{name}` is in a loop whose edges have no condition, so that it never ends"
            ));
        }
        edges.find_loops().map_err(|name| format!("no edge leads to `{name}` from the start"))?;
        Ok(edges)
    }
}

impl std::fmt::Debug for Graph {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Graph").field(&self.name).finish()
    }
}

impl std::fmt::Debug for GraphBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("GraphBuilder").field(&self.name).finish()
    }
}
