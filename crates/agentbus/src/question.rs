//! What the runtimes of a cluster ask each other, apart from any agent.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::host;
use crate::id::AgentId;

/// A runtime's id is that of its process, and then so many bits that count.
const COUNTED_BITS: u32 = 20;

pub(crate) static PROCESS: LazyLock<u64> = LazyLock::new(|| host::random() >> COUNTED_BITS);

pub(crate) fn new_runtime_id() -> u64 {
    static RUNTIMES: AtomicU64 = AtomicU64::new(0);
    (*PROCESS << COUNTED_BITS) | (RUNTIMES.fetch_add(1, Relaxed) % (1 << COUNTED_BITS))
}

/// What one runtime wants to know of others. Serialize it whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question(pub(crate) Asked);

/// A runtime's answer to a [`Question`]. Serialize it whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer(pub(crate) Answered);

/// The id of each runtime that was asked, and its answer or why there is none.
pub type Answers<T = Answer> = Vec<(u64, Result<T>)>;

/// Fails unless each has answered.
pub(crate) fn all_of(answers: Result<Answers>) -> Result<Vec<Answer>> {
    answers?.into_iter().map(|(_, answer)| answer).collect()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Asked {
    Residents,
    LocalRules,
    /// Adds to a meter of this process.
    Add {
        process: u64,
        meter: u64,
        amounts: Vec<u64>,
    },
    /// What an operator asks of all runtimes but that one.
    Operator {
        from: u64,
        json: String,
        timeout: Duration,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Answered {
    Residents(Vec<AgentId>),
    /// A runtime that is not running has none to compare.
    LocalRules(Option<LocalRules>),
    /// They are empty if the meter has gone.
    Totals(Vec<u64>),
    Operator(String),
}

/// How many rules a runtime has that are code, and so apply only to what it sends itself.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LocalRules {
    pub(crate) interventions: usize,
    pub(crate) custom_subscriptions: usize,
}

impl Question {
    /// Whom to ask, of the runtimes with these [ids](crate::transport::cluster::Node::id).
    pub fn recipients(&self, mut runtimes: Vec<u64>) -> Vec<u64> {
        match self.0 {
            Asked::Add { process, .. } => {
                runtimes.retain(|id| id >> COUNTED_BITS == process);
                runtimes.truncate(1);
            }
            Asked::Operator { from, .. } => runtimes.retain(|&id| id != from),
            _ => {}
        }
        runtimes
    }

    /// How long to wait for the answers, if not for a lease.
    pub fn timeout(&self) -> Option<Duration> {
        if let Asked::Operator { timeout, .. } = self.0 { Some(timeout) } else { None }
    }
}
