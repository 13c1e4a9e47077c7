//! What a simulation tells its host.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use agentbus_llm::Usage;
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind};

const FAILURES_KEPT: usize = 1000;

/// What an agent was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Activity {
    /// Its step.
    Step,
    /// Taking in a message.
    Chat,
    /// Reacting to an intervention.
    Intervention,
    /// Answering an interviewer.
    Interview,
    /// Filling in a survey.
    Survey,
    /// Making a payment, which the ledger refused.
    Payment,
}

/// Something that went wrong for one agent, while the others went on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// The step.
    pub step: u64,
    /// The agent's id.
    pub agent: u64,
    /// What it was doing.
    pub activity: Activity,
    /// The cause. That of a turn past its deadline is [`Timeout`](ErrorKind::Timeout).
    pub error: Error,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "agent {} in step {}: {}", self.agent, self.step, self.error)
    }
}

/// How some steps went. It is shown as a line for people to read.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// The turns that agents took, of any kind.
    pub turns: u64,
    /// The first 1,000 failures. The table `core_failure` has all.
    pub failures: Vec<Failure>,
    /// How many there were.
    pub failure_count: u64,
    /// How many of them were turns past their deadline.
    pub timed_out: u64,
    /// The real time that it all took.
    pub elapsed: Duration,
    /// The part of it in which at least one call to a model or an embedder was under way.
    pub model_time: Duration,
    /// The number of those calls.
    pub model_calls: u64,
    /// The tokens of the models' answers, as their providers counted them.
    pub usage: Usage,
    /// The answers that came with no count, and so are missing from [`usage`](Self::usage).
    pub answers_without_usage: u64,
    /// The turns that called a model.
    pub model_turns: u64,
    /// How many of those failed.
    pub failed_model_turns: u64,
    /// The agent whose turn took longest, and how long.
    pub slowest_turn: Option<(u64, Duration)>,
    /// What may be wrong though nothing failed, such as a mistyped key. Each text is here once, and
    /// there are at most 100. Those of starting or resuming are in the first outcome.
    pub warnings: Vec<String>,
}

impl Outcome {
    /// The time in which no model was being waited for: agents' own code, the ledger, the runtime
    /// and the files.
    pub fn runtime_time(&self) -> Duration {
        self.elapsed.saturating_sub(self.model_time)
    }

    pub(super) fn count_turn(&mut self, agent: u64, elapsed: Duration, asked: bool, failed: bool) {
        self.turns += 1;
        self.model_turns += u64::from(asked);
        self.failed_model_turns += u64::from(asked && failed);
        if self.slowest_turn.is_none_or(|(_, longest)| elapsed > longest) {
            self.slowest_turn = Some((agent, elapsed));
        }
    }

    pub(super) fn count_failure(&mut self, failure: Failure) {
        self.failure_count += 1;
        self.timed_out += u64::from(failure.error.kind() == ErrorKind::Timeout);
        if self.failures.len() < FAILURES_KEPT {
            self.failures.push(failure);
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { turns, elapsed, model_time, model_calls, failure_count, timed_out, .. } = self;
        let runtime = self.runtime_time();
        write!(f, "{turns} turns in {elapsed:.2?}: {runtime:.2?} in the runtime, and ")?;
        write!(f, "{model_time:.2?} waiting for {model_calls} model calls")?;
        if self.usage.total() > 0 {
            let at_least = if self.answers_without_usage > 0 { "at least " } else { "" };
            let Usage { input_tokens, output_tokens, .. } = self.usage;
            write!(f, ", with {at_least}{input_tokens} tokens in and {output_tokens} out")?;
        }
        match &self.warnings[..] {
            [] => {}
            [only] => write!(f, "; warning: {only}")?,
            all @ [first, ..] => write!(f, "; {} warnings, the first being {first}", all.len())?,
        }
        self.failures.first().map_or(Ok(()), |first| {
            write!(f, "; {failure_count} failed ({timed_out} timed out), the first being {first}")
        })
    }
}

/// What agents said in an interview or a survey.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Responses<T> {
    /// By the agents' ids. An agent whose turn failed is missing.
    pub answers: BTreeMap<u64, T>,
    /// The failures and the times.
    pub outcome: Outcome,
}
