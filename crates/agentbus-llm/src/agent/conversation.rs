//! What a conversational agent remembers.

use agentbus::{AgentId, Message};
use serde::{Deserialize, Serialize};

use super::later::LateAnswers;
use super::message::AgentMessage;
use super::suspended::{Gathered, Suspended, Unclaimed};
use crate::chat::ChatMessage;
use crate::history::{ChatHistory, MAX_MEDIA_BYTES};
use crate::version::Version;

/// The state of one [`Conversational`](crate::Conversational) agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Conversation<S = ()> {
    /// That of these fields. The registration's `state_version` is left to the owner of `own`.
    version: Version<2>,
    /// The name of the model that answers, which [`SelectClient`] sets. None, or an unknown one,
    /// means the first.
    pub default_client: Option<String>,
    /// What replaces the agent's instruction, which [`UpdateSystemMessage`] sets.
    pub system_message: Option<String>,
    /// What talking costs it, if anything.
    pub vigor: Option<Vigor>,
    /// Your own part, which tools can change.
    pub own: S,
    /// The least recently used is first.
    histories: Vec<(AgentId, ChatHistory)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) suspended: Vec<Suspended>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) gathered: Vec<Gathered>,
    #[serde(default, skip_serializing_if = "LateAnswers::is_empty")]
    pub(super) late: LateAnswers,
    #[serde(default, skip_serializing_if = "Unclaimed::is_empty")]
    pub(super) unclaimed: Unclaimed,
}

impl<S> Conversation<S> {
    pub(super) fn new(own: S, vigor: Option<Vigor>) -> Self {
        Self {
            version: Version,
            default_client: None,
            system_message: None,
            vigor,
            own,
            histories: Vec::new(),
            suspended: Vec::new(),
            gathered: Vec::new(),
            late: LateAnswers::default(),
            unclaimed: Unclaimed::default(),
        }
    }

    /// What has been said with one requester. An agent or a team that asks on behalf of another
    /// conversation counts as the one of its type that has this conversation's key.
    pub fn history(&self, requester: &AgentId) -> Option<&ChatHistory> {
        self.histories.iter().rfind(|(id, _)| id == requester).map(|(_, history)| history)
    }

    /// As [`history`](Self::history), to change or clear it. It is empty for a new requester.
    pub fn history_mut(&mut self, requester: &AgentId) -> &mut ChatHistory {
        let entry = match self.histories.iter().rposition(|(id, _)| id == requester) {
            Some(n) => self.histories.remove(n),
            None => (requester.clone(), ChatHistory::default()),
        };
        &mut self.histories.push_mut(entry).1
    }

    /// A history that has been cleared takes no room.
    pub(super) fn has_room_for(&mut self, requester: &AgentId, most: usize) -> bool {
        if self.histories.len() < most || self.history(requester).is_some() {
            return true;
        }
        self.histories.retain(|(_, history)| !history.messages().is_empty());
        self.histories.len() < most
    }

    /// Keeps as many images and files as one history may have, first those of the last requester. Gives the messages
    /// that lose theirs.
    pub(super) fn limit_media(&mut self) -> Vec<(AgentId, Vec<ChatMessage>)> {
        let mut room = MAX_MEDIA_BYTES;
        let lost = self
            .histories
            .iter_mut()
            .rev()
            .map(|(id, history)| (&*id, history.limit_media(&mut room)));
        lost.filter(|(_, messages)| !messages.is_empty()).map(|(id, it)| (id.clone(), it)).collect()
    }

    pub(super) fn remove_oldest(&mut self) -> Option<(AgentId, ChatHistory)> {
        (!self.histories.is_empty()).then(|| self.histories.remove(0))
    }

    /// The places of the suspended turn and of its call that has this id.
    pub(super) fn find_waiting(&self, id: &str) -> Option<(usize, usize)> {
        let position = |turn: &Suspended| turn.calls.iter().position(|it| it.pending.id == id);
        self.suspended.iter().enumerate().find_map(|(n, turn)| Some((n, position(turn)?)))
    }

    pub(super) fn pay_for(&mut self, answer: &AgentMessage) {
        self.vigor.iter_mut().for_each(|vigor| vigor.spend(answer.text()));
    }
}

/// A game character's energy, which each answer uses up. It may go below zero, and stops nothing
/// by itself.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Vigor {
    /// How much is left.
    pub level: f64,
    /// What a hundred characters cost.
    pub decay_rate: f64,
}

impl Vigor {
    /// This much vigor, used up at this rate.
    pub fn new(level: f64, decay_rate: f64) -> Self {
        Self { level, decay_rate }
    }

    /// Pays for saying `content`, by its Unicode scalar values.
    pub fn spend(&mut self, content: &str) {
        self.level -= content.chars().count() as f64 / 100.0 * self.decay_rate;
    }
}

/// Replaces a conversational agent's instruction from its next answer on, and keeps its history.
#[derive(Clone, Debug, PartialEq, Eq, Message, Serialize, Deserialize)]
#[message(wire = "agentbus.llm.UpdateSystemMessage")]
#[non_exhaustive]
pub struct UpdateSystemMessage {
    /// The new instruction.
    pub text: String,
}

impl UpdateSystemMessage {
    /// Makes this the instruction.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into() }
    }
}

/// Sets the name of the model that a conversational agent answers with.
///
/// [`default`](Self::default) goes back to the first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Message, Serialize, Deserialize)]
#[message(wire = "agentbus.llm.SelectClient")]
#[non_exhaustive]
pub struct SelectClient {
    /// Its name among the agent's [`Models`](crate::Models). None, or an unknown one, means the first.
    pub name: Option<String>,
}

impl SelectClient {
    /// Selects the model with this name.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: Some(name.into()) }
    }
}
