//! Trees of jobs, and what must have come of them.

use std::collections::BTreeMap;

use agentbus::prelude::*;
use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::system::Call;

const AGENTS: usize = 5;

pub(super) fn agents() -> impl Iterator<Item = AgentId> {
    (0..AGENTS).map(agent)
}

fn agent(place: usize) -> AgentId {
    AgentId::new("node", place.to_string()).unwrap()
}

/// Its agent does the steps, and then adds the number to its state.
#[derive(Clone, PartialEq, Message, Serialize, Deserialize)]
#[message(wire = "Job")]
pub(super) struct Job {
    pub(super) number: u32,
    /// The number of the client's job that it comes from.
    pub(super) root: u32,
    place: usize,
    /// Whether the intervention drops it.
    pub(super) is_dropped: bool,
    pub(super) steps: Vec<Step>,
}

/// Times are in milliseconds.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Step {
    Effect(u64),
    Sleep(u64),
    /// A sleep that fails the handler if the scope ends.
    Cancellable(u64),
    Once(Mishap),
    Send(Way, Job),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Mishap {
    Panic,
    Hang,
    Fail,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Way {
    Ask,
    Tell,
    Publish,
    Remind(u64),
}

impl Job {
    pub(super) fn agent(&self) -> AgentId {
        agent(self.place)
    }

    fn children(&self) -> impl Iterator<Item = (Way, &Job)> {
        self.steps.iter().filter_map(|step| match step {
            Step::Send(way, child) => Some((*way, child)),
            _ => None,
        })
    }
}

/// Every job, by its number.
#[derive(Default)]
pub(super) struct Model {
    jobs: BTreeMap<u32, Job>,
    last_number: u32,
}

macro_rules! ensure {
    ($condition:expr, $($text:tt)+) => {
        if !$condition {
            return Err(format!($($text)+));
        }
    };
}

impl Model {
    pub(super) fn plan(&mut self, random: &mut Rng) -> Job {
        let place = random.usize(..AGENTS);
        self.job(random, (self.last_number + 1, place), 3, false)
    }

    fn job(
        &mut self,
        random: &mut Rng,
        (root, place): (u32, usize),
        depth: u32,
        is_dropped: bool,
    ) -> Job {
        self.last_number += 1;
        let (number, mut steps) = (self.last_number, Vec::new());
        for _ in 0..random.u32(..=depth + 1) {
            let time = random.u64(..15);
            let (way, to) = match random.u8(..if depth == 0 { 5 } else { 12 }) {
                own @ 0..5 => {
                    let mishap = [Mishap::Panic, Mishap::Hang, Mishap::Fail][time as usize % 3];
                    steps.push(match own {
                        0 | 1 => Step::Effect(time),
                        2 => Step::Sleep(time),
                        3 => Step::Cancellable(time),
                        _ => Step::Once(mishap),
                    });
                    continue;
                }
                // Requests go only upwards, so that they make no cycle.
                5 | 6 if place + 1 < AGENTS => (Way::Ask, random.usize(place + 1..AGENTS)),
                7 => (Way::Remind(time * 5), random.usize(..AGENTS)),
                // A publisher does not hear itself.
                8 => (Way::Publish, (place + random.usize(1..AGENTS)) % AGENTS),
                _ => (Way::Tell, random.usize(..AGENTS)),
            };
            let is_dropped = matches!(way, Way::Tell | Way::Publish) && random.u8(..10) == 0;
            let step = Step::Send(way, self.job(random, (root, to), depth - 1, is_dropped));
            // A request may not follow a tell to the same agent.
            steps.insert(if way == Way::Ask { 0 } else { steps.len() }, step);
        }
        let job = Job { number, root, place, is_dropped, steps };
        self.jobs.insert(number, job.clone());
        job
    }

    /// Takes each client's acknowledged jobs and each agent's handled ones, in their orders.
    pub(super) fn check(
        &self,
        acknowledged: &[Vec<u32>],
        seen: &[Vec<u32>],
        calls: &[Call],
    ) -> Result<(), String> {
        let mut positions = BTreeMap::new();
        for (place, numbers) in seen.iter().enumerate() {
            for (position, number) in numbers.iter().enumerate() {
                ensure!(self.jobs[number].place == place, "{number} went to another agent");
                ensure!(positions.insert(*number, position).is_none(), "{number} came twice");
            }
        }
        for job in self.jobs.values() {
            let (number, is_done) = (job.number, positions.contains_key(&job.number));
            for (way, child) in job.children() {
                // A request stays done, even if its sender's client gives up.
                let is_right = match positions.contains_key(&child.number) {
                    true => !child.is_dropped && (is_done || way == Way::Ask),
                    false => child.is_dropped || !is_done,
                };
                ensure!(is_right, "{number} and its {} did not go together", child.number);
            }
        }
        let sent_by_agents = seen.iter().map(|numbers| {
            let children = numbers.iter().flat_map(|number| self.jobs[number].children());
            let ordered = children
                .filter(|(way, it)| !matches!(way, Way::Remind(_) | Way::Ask) && !it.is_dropped);
            Vec::from_iter(ordered.map(|(_, child)| child.number))
        });
        for sent in sent_by_agents.chain(acknowledged.iter().cloned()) {
            let mut last = [None; AGENTS];
            for number in sent {
                let position = positions.get(&number).ok_or(format!("{number} is lost"))?;
                let before = last[self.jobs[&number].place].replace(position);
                ensure!(before < Some(position), "{number} overtook an earlier message");
            }
        }
        self.check_effects(&positions, calls)
    }

    fn check_effects(&self, done: &BTreeMap<u32, usize>, calls: &[Call]) -> Result<(), String> {
        let (mut keys, mut effects, mut runs) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        for Call { effect, key, process } in calls {
            ensure!(*keys.entry(effect).or_insert(key) == key, "{effect:?} had two keys");
            ensure!(*effects.entry(key).or_insert(effect) == effect, "{effect:?} shares its key");
            // A result that could not be written does not follow its agent to another worker, or back.
            let is_repeat = runs.insert(effect, process) == Some(process);
            ensure!(!is_repeat, "{effect:?} ran twice in a row in one process");
        }
        for number in done.keys() {
            for (index, step) in self.jobs[number].steps.iter().enumerate() {
                let has_run = keys.contains_key(&(*number, index));
                ensure!(has_run == matches!(step, Step::Effect(_)), "{number} missed an effect");
            }
        }
        Ok(())
    }
}
