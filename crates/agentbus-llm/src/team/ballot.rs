//! Asks for a vote, and reads it.

use std::collections::BTreeSet;

use serde_json::json;

use crate::agent::{ANSWER_SCHEMA, AgentMessage};
use crate::chat::{Attachment, MAX_ATTACHED_BYTES};
use crate::structured::{after_thoughts, json_in};

const FOR: [&str; 12] = [
    "vote", "voting", "choose", "choice", "pick", "select", "prefer", "support", "favor", "favour",
    "best", "answer",
];
const AGAINST: [&str; 8] = ["not", "t", "cannot", "never", "against", "no", "neither", "nor"];
const JOINS: [&str; 6] = ["but", "so", "and", "because", "since", "though"];
const LABELS: [&str; 5] = ["proposal", "plan", "option", "number", "for"];

/// The proposals' texts, and the attachments that they refer to, which follow those of the question.
pub(super) fn present(
    proposals: &[AgentMessage],
    asked: &[Attachment],
) -> (Vec<String>, Vec<Attachment>) {
    let mut shown = asked.to_vec();
    let mut room = MAX_ATTACHED_BYTES.saturating_sub(shown.iter().map(Attachment::size).sum());
    let mut note = |it: &Attachment| match room.checked_sub(it.size()) {
        Some(left) => {
            room = left;
            shown.push(it.clone());
            format!(" (with attachment {})", shown.len())
        }
        None => format!(" {}", it.mention(", which there is no room for")),
    };
    let text = |it: &AgentMessage| {
        it.text().to_owned() + &String::from_iter(it.attachments.iter().map(&mut note))
    };
    (proposals.iter().map(text).collect(), shown)
}

pub(super) fn ballot(
    request: &AgentMessage,
    proposals: &[&str],
    last_tally: &[usize],
) -> AgentMessage {
    let mut text = format!("The team was asked: {}\n\nThe proposals are:\n", request.text());
    for (n, proposal) in proposals.iter().enumerate() {
        let votes = last_tally.get(n).map(|votes| format!(" (votes in the last ballot: {votes})"));
        text += &format!("{}. {proposal}{}\n", n + 1, votes.unwrap_or_default());
    }
    let vote = json!({ "type": "integer", "enum": Vec::from_iter(1..=proposals.len()) });
    AgentMessage::new(text + "\nVote for the best one. Answer with only {\"vote\": its number}.")
        .with_structured_content(json!({ "proposals": proposals, "last_tally": last_tally }))
        .with_meta("message_type", "ballot")
        .with_meta(
            ANSWER_SCHEMA,
            json!({ "type": "object", "properties": { "vote": vote }, "required": ["vote"] }),
        )
}

/// The index of the proposal that an answer votes for, unless that is unclear.
pub(super) fn choice(answer: &AgentMessage) -> Option<usize> {
    let written = || json_in(answer.text()).ok()?.get("vote").cloned();
    let number = match answer.field("vote").cloned().or_else(written) {
        Some(vote) => vote.to_string().trim_matches('"').parse().ok()?,
        None => in_prose(&after_thoughts(answer.text()).to_lowercase())?,
    };
    number.checked_sub(1)
}

/// The one number that a clause speaks for, or that stands alone.
fn in_prose(text: &str) -> Option<usize> {
    let mut chosen = BTreeSet::new();
    for sentence in text.split(['.', ',', ';', '!', '?', '\n']) {
        let words = Vec::from_iter(
            sentence.split(|c: char| !c.is_alphanumeric()).filter(|it| !it.is_empty()),
        );
        for clause in words.split(|word| JOINS.contains(word)) {
            let verb = clause.iter().position(|word| FOR.contains(word));
            let numbered = |from: usize| {
                (from..clause.len()).find_map(|n| Some((n, clause[n].parse::<usize>().ok()?)))
            };
            let Some((at, number)) = verb.and_then(numbered).or_else(|| numbered(0)) else {
                continue;
            };
            let is_denied =
                clause[..at.max(verb.unwrap_or(0))].iter().any(|word| AGAINST.contains(word));
            let is_alone = clause.iter().filter(|word| !LABELS.contains(word)).count() == 1;
            if !is_denied && (verb.is_some() || is_alone) {
                chosen.insert((verb.is_some(), number));
            }
        }
    }
    let (has_verb, number) = chosen.pop_last()?;
    chosen.last().is_none_or(|other| other.0 != has_verb).then_some(number)
}
