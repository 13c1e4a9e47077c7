//! Finds stored dead letters by a filter, and requeues or discards them.

use serde::{Deserialize, Serialize};

use super::views::{DeadLetterView, Page};
use crate::durable::Durability;
use crate::durable::dead_mail::{self, Removal};
use crate::error::{ErrorKind, Result};
use crate::id::AgentId;
use crate::router::Router;
use crate::store::{Cursor, DeadMail};

/// How many are read at a time.
const CHUNK: usize = 128;
/// How many are looked at for one page.
const MAX_SCANNED: usize = 100 * CHUNK;

/// Picks dead letters. Each condition that is set must hold, so the default picks all.
///
/// ```
/// let filter = agentbus::ops::DeadLetterFilter::default().prefix("order/").reason("timed out");
/// ```
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct DeadLetterFilter {
    agent: Option<AgentId>,
    prefix: Option<String>,
    name: Option<String>,
    reason: Option<String>,
    number: Option<u64>,
}

impl DeadLetterFilter {
    /// Those for or from this agent.
    pub fn agent(self, agent: AgentId) -> Self {
        Self { agent: Some(agent), ..self }
    }

    /// Those whose recipient's id begins so.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: Some(prefix.into()), ..self }
    }

    /// Those with this wire name.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Those whose reason has this text in it.
    pub fn reason(self, text: impl Into<String>) -> Self {
        Self { reason: Some(text.into()), ..self }
    }

    /// The one with this number.
    pub fn number(self, number: u64) -> Self {
        Self { number: Some(number), ..self }
    }

    fn picks(&self, letter: &DeadMail) -> bool {
        let Self { agent, prefix, name, reason, number } = self;
        let fits_message = || {
            dead_mail::decode(letter).is_ok_and(|(it, _)| {
                let recipient = it.recipient.as_ref().map_or("", AgentId::as_str);
                (agent.is_none() || *agent == it.recipient || *agent == it.sender)
                    && prefix.iter().all(|prefix| recipient.starts_with(prefix))
                    && name.iter().all(|name| *name == it.wire_name)
            })
        };
        number.is_none_or(|number| number == letter.number)
            && reason.iter().all(|text| letter.reason.contains(text))
            && (agent.is_none() && prefix.is_none() && name.is_none() || fits_message())
    }

    /// Those that it picks among the next, and after which number to go on if there are more.
    async fn next(
        &self,
        durability: &Durability,
        after: u64,
    ) -> Result<(Vec<DeadMail>, Option<u64>)> {
        let (after, limit) =
            self.number.map_or((after, CHUNK), |number| (after.max(number.saturating_sub(1)), 1));
        let mut letters = dead_mail::list(durability, after, limit).await?;
        let next = letters.get(CHUNK - 1).map(|last| last.number);
        letters.retain(|it| self.picks(it));
        Ok((letters, next))
    }
}

/// What came of requeuing or discarding dead letters.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Repaired {
    /// How many have been.
    pub done: usize,
    /// How many could not be, and stay as they were.
    pub failed: usize,
    /// Why the first of those could not.
    pub error: Option<String>,
}

pub(super) async fn list(
    router: &Router,
    durability: &Durability,
    filter: &DeadLetterFilter,
    after: &Cursor,
    limit: usize,
) -> Result<Page<DeadLetterView>> {
    let (mut found, mut next) = (Vec::new(), Some(after.key()?));
    for _ in 0..MAX_SCANNED / CHUNK {
        let Some(after) = next.filter(|_| found.len() <= limit) else { break };
        let letters;
        (letters, next) = filter.next(durability, after).await?;
        found.extend(letters);
    }
    if found.len() > limit {
        found.truncate(limit);
        next = found.last().map(|it| it.number);
    }
    let items = found.into_iter().map(|it| DeadLetterView::of(router, it)).collect();
    Ok(Page { items, next: next.map(|it| Cursor::new(&it)) })
}

/// They are picked first, or one that fails again would be requeued for ever.
pub(super) async fn remove(
    durability: &Durability,
    filter: &DeadLetterFilter,
    removal: Removal,
) -> Result<Repaired> {
    let (mut numbers, mut next, mut repaired) = (Vec::new(), Some(0), Repaired::default());
    while let Some(after) = next {
        let letters;
        (letters, next) = filter.next(durability, after).await?;
        numbers.extend(letters.iter().map(|it| it.number));
    }
    for number in numbers {
        match dead_mail::remove(durability, number, removal).await {
            Ok(()) => repaired.done += 1,
            // Somebody else has been quicker.
            Err(error) if error.kind() == ErrorKind::UnknownDeadLetter => {}
            Err(error) if error.is_outage() || error.kind() == ErrorKind::Closed => {
                return Err(error);
            }
            Err(error) => {
                repaired.failed += 1;
                repaired.error.get_or_insert_with(|| format!("dead letter {number}: {error}"));
            }
        }
    }
    Ok(repaired)
}
