//! Joins the logs of a request that workers have kept.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;

use super::local::{Ask, Local};
use crate::error::Result;
use crate::id::{AgentId, MessageId};
use crate::request_log::{RequestStep, StepKind};

/// How often a request is followed from one log to the next, and how many steps it may then have.
const MAX_ROUNDS: usize = 16;
const MAX_STEPS: usize = 1000;

/// A request in a list, as its first worker has seen it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RequestSummary {
    /// Its first message. That one's recipient and id name the request.
    pub first: RequestStep,
    /// From its first step to its last so far.
    #[serde(with = "crate::seconds")]
    pub duration: Duration,
    /// How many steps it has had.
    pub steps: usize,
    /// The text of its last failure, unless that message has been begun again since.
    pub error: Option<String>,
    /// Whether any message, timer or work of it is left.
    pub is_under_way: bool,
}

fn message(step: &RequestStep) -> Option<(AgentId, MessageId)> {
    Some((step.recipient.clone()?, step.id.clone()))
}

fn is_begun(step: &&RequestStep) -> bool {
    matches!(step.kind, StepKind::Request | StepKind::Tell)
}

pub(super) async fn latest(
    local: &Local,
    agent: Option<AgentId>,
    only_failed: bool,
    limit: usize,
) -> Result<Vec<RequestSummary>> {
    let logs = local
        .ask_all::<Vec<(Vec<RequestStep>, bool)>>(Ask::Requests { agent, only_failed, limit })
        .await?;
    let summary = |(steps, is_under_way): (Vec<RequestStep>, bool)| {
        let (first, last) = (steps.first()?.clone(), steps.last()?);
        let mut again = BTreeSet::new();
        let error = steps.iter().rev().find_map(|step| {
            again.extend(is_begun(&step).then(|| message(step)));
            step.error.clone().filter(|_| !again.contains(&message(step)))
        });
        let duration = last.time.duration_since(first.time).unwrap_or_default();
        Some(RequestSummary { first, duration, steps: steps.len(), error, is_under_way })
    };
    let mut all = Vec::from_iter(logs.into_iter().flatten().filter_map(summary));
    all.sort_by_key(|it| Reverse(it.first.time));
    all.truncate(limit);
    Ok(all)
}

pub(super) async fn steps(
    local: &Local,
    agent: AgentId,
    id: MessageId,
) -> Result<Vec<RequestStep>> {
    let (mut asked, mut steps) = (BTreeSet::from([(agent, id)]), Vec::new());
    let mut wanted = Vec::from_iter(asked.clone());
    for _ in 0..MAX_ROUNDS {
        let found =
            local.ask_all::<Vec<Vec<RequestStep>>>(Ask::Steps(wanted)).await?.concat().concat();
        let left = found.iter().filter(|it| it.kind == StepKind::Left).filter_map(message);
        wanted = left.filter(|it| asked.insert(it.clone())).collect();
        steps.extend(found);
        if wanted.is_empty() || steps.len() >= MAX_STEPS {
            break;
        }
    }
    let begun = BTreeSet::from_iter(steps.iter().filter(is_begun).filter_map(message));
    steps.retain(|it| {
        it.kind != StepKind::Left || message(it).is_none_or(|it| !begun.contains(&it))
    });
    steps.sort_by_key(|it| it.time);
    // Both ends of a message between workers have seen how it ended.
    let mut ended = BTreeSet::new();
    steps.retain(|it| match it.kind {
        StepKind::Reply | StepKind::Failure => ended.insert((message(it), it.error.is_some())),
        StepKind::Request | StepKind::Tell => {
            ended.retain(|(own, _)| *own != message(it));
            true
        }
        _ => true,
    });
    steps.truncate(MAX_STEPS);
    Ok(steps)
}
