//! What a group chat remembers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use agentbus::__private::excerpt;
use agentbus::Continuation;
use serde::{Deserialize, Serialize};

use super::edges::Flow;
use super::utterance::{Utterance, limit_attachments};
use crate::agent::{AgentMessage, LateAnswers, Later};
use crate::chat::MAX_ATTACHED_BYTES;
use crate::refused_attachments::REFUSED;

/// How many utterances a chat keeps for those who have yet to hear them.
const KEPT: usize = 1024;
/// How many bytes of a long utterance stay if a speaker cannot take its news.
const KEPT_OF_TOO_LONG: usize = 1000;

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
    /// The runs of a graph that wait for the requester, who answers the last first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) paused: Vec<Flow>,
    /// The teams among the participants that have stopped for the requester.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) asking: BTreeSet<String>,
    /// It spares a search, once that is known.
    #[serde(skip)]
    has_no_attachments: bool,
}

/// How far a run has come.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Position {
    pub(super) turns_used: usize,
    pub(super) said: Vec<Utterance>,
    /// The speakers of this turn who wait for a person.
    pub(super) waiting: Vec<Waiting>,
    #[serde(default, skip_serializing_if = "Flow::is_empty")]
    pub(super) flow: Flow,
    /// Where its graph had paused, and does again if it fails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) paused_at: Option<Flow>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Waiting {
    pub(super) speaker: String,
    /// That of the question to the speaker.
    pub(super) id: String,
    /// It is present from when that has come until the run has gone on with it.
    pub(super) answer: Option<AgentMessage>,
}

/// A run whose speakers wait for people.
#[derive(Serialize, Deserialize)]
pub(super) struct SuspendedRun {
    pub(super) position: Position,
    pub(super) later: Later,
    pub(super) continuation: Continuation,
}

impl Position {
    pub(super) fn waits_for(&self, id: &str) -> bool {
        self.waiting.iter().any(|it| it.id == id)
    }
}

impl Minutes {
    /// Gives the utterance that this leaves no room for. Its speaker has heard it.
    pub(super) fn add(&mut self, utterance: Utterance) -> Option<Utterance> {
        if let Some(heard) = self.heard.get_mut(&utterance.speaker).filter(|it| **it == self.count)
        {
            *heard += 1;
        }
        if !self.recent.push_back_mut(utterance).attachments.is_empty() {
            // They must fit into one message to a speaker.
            self.has_no_attachments = false;
            self.limit_attachments(&mut { MAX_ATTACHED_BYTES });
        }
        self.count += 1;
        (self.recent.len() > KEPT).then(|| self.recent.pop_front())?
    }

    pub(super) fn limit_attachments(&mut self, room: &mut usize) {
        if !self.has_no_attachments {
            let before = *room;
            limit_attachments(self.recent.iter_mut(), room);
            self.has_no_attachments = *room == before;
        }
    }

    pub(super) fn note_heard(&mut self, participant: &str) {
        self.heard.insert(participant.to_owned(), self.count);
    }

    pub(super) fn note_turn(&mut self, speaker: &str) {
        (self.last_speaker, self.picked) = (Some(speaker.to_owned()), None);
    }

    /// Takes out of a speaker's news what its server may have refused, or it would be sent that with each request.
    pub(super) fn note_refusal(&mut self, speaker: &str, was_too_long: bool) {
        let unheard = self.unheard(speaker).min(self.recent.len());
        let mut news = Vec::from_iter(self.recent.iter_mut().rev().take(unheard));
        let mut has_changed = false;
        for utterance in news.iter_mut().filter(|it| !it.attachments.is_empty()) {
            utterance.remove_attachments(REFUSED, |_| true);
            has_changed = true;
        }
        if has_changed || !was_too_long {
            return;
        }
        // With room for the note of an earlier cut.
        for utterance in news.iter_mut().filter(|it| it.content.len() > 2 * KEPT_OF_TOO_LONG) {
            utterance.content =
                excerpt(&utterance.content, KEPT_OF_TOO_LONG) + " [cut, as it was too long]";
            has_changed = true;
        }
        if !has_changed {
            self.heard.insert(speaker.to_owned(), self.count - unheard / 2);
        }
    }

    fn unheard(&self, participant: &str) -> usize {
        self.count.saturating_sub(self.heard.get(participant).copied().unwrap_or(0))
    }

    pub(super) fn last(&self, utterances: usize) -> impl Iterator<Item = &Utterance> {
        self.recent.iter().skip(self.recent.len().saturating_sub(utterances))
    }

    pub(super) fn news_for(&self, participant: &str) -> AgentMessage {
        let unheard = self.unheard(participant);
        // Its own is among them if it has spoken at once with others.
        let news = || self.last(unheard).filter(|it| it.speaker != participant);
        let text = Some(transcript(news()))
            .filter(|it| !it.is_empty())
            .unwrap_or_else(|| "Go on.".to_owned());
        news()
            .flat_map(|it| it.attachments.clone())
            .fold(text.into(), AgentMessage::with_attachment)
    }
}

pub(super) fn transcript<'a>(utterances: impl Iterator<Item = &'a Utterance>) -> String {
    Vec::from_iter(utterances.map(ToString::to_string)).join("\n\n")
}
