//! What a group chat remembers.

use std::collections::{BTreeMap, VecDeque};

use agentbus::Continuation;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::agent::{AgentMessage, LateAnswers, Later};

/// How many utterances a chat keeps for those who have yet to hear them.
const KEPT: usize = 1024;

/// One thing said in a group chat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Utterance {
    /// The participant's address, or the requester's name.
    pub speaker: String,
    /// What was said.
    pub content: String,
    /// The data of a participant's answer, such as its [output](crate::Conversational::output).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Value>,
}

/// Those of one conversation.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Minutes {
    recent: VecDeque<Utterance>,
    /// How many utterances there have been, and how many each participant has heard.
    count: usize,
    heard: BTreeMap<String, usize>,
    pub(super) last_speaker: Option<String>,
    /// Whom a handoff has picked to speak next.
    pub(super) picked: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) suspended: Vec<SuspendedRun>,
    #[serde(default, skip_serializing_if = "LateAnswers::is_empty")]
    pub(super) late: LateAnswers,
}

/// How far a run has come.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Position {
    pub(super) turns_used: usize,
    pub(super) said: Vec<Utterance>,
}

/// A run whose speaker waits for a person.
#[derive(Serialize, Deserialize)]
pub(super) struct SuspendedRun {
    /// That of the question to the speaker.
    pub(super) id: String,
    pub(super) speaker: String,
    pub(super) position: Position,
    pub(super) later: Later,
    pub(super) continuation: Continuation,
    /// It is present from when that has come until the run has gone on with it.
    pub(super) answer: Option<AgentMessage>,
}

impl Minutes {
    /// Gives the utterance that this leaves no room for. Its speaker has heard it.
    pub(super) fn add(&mut self, utterance: Utterance) -> Option<Utterance> {
        if let Some(heard) = self.heard.get_mut(&utterance.speaker).filter(|it| **it == self.count)
        {
            *heard += 1;
        }
        self.recent.push_back(utterance);
        self.count += 1;
        (self.recent.len() > KEPT).then(|| self.recent.pop_front())?
    }

    pub(super) fn note_heard(&mut self, participant: &str) {
        self.heard.insert(participant.to_owned(), self.count);
    }

    pub(super) fn note_turn(&mut self, speaker: &str) {
        (self.last_speaker, self.picked) = (Some(speaker.to_owned()), None);
    }

    pub(super) fn last(&self, utterances: usize) -> String {
        let last = self.recent.iter().skip(self.recent.len().saturating_sub(utterances));
        last.map(ToString::to_string).collect::<Vec<_>>().join("\n\n")
    }

    pub(super) fn news_for(&self, participant: &str) -> String {
        match self.count.saturating_sub(self.heard.get(participant).copied().unwrap_or(0)) {
            0 => "Go on.".to_owned(),
            unheard => self.last(unheard),
        }
    }
}

impl std::fmt::Display for Utterance {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.speaker, self.content)
    }
}
