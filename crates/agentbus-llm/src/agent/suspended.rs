//! What a conversational agent keeps of the turns that it has yet to finish.

use agentbus::{AgentId, Continuation, Message, TimerId};
use serde::{Deserialize, Serialize};

use super::later::Later;
use super::message::AgentMessage;
use crate::history::ChatHistory;
use crate::tool::{Decision, Pending};

/// A turn whose calls wait for people.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Suspended {
    /// Whose history has the calls. A direct call is in none.
    pub(super) requester: Option<AgentId>,
    pub(super) calls: Vec<Waiting>,
    /// Its question, and all that has followed from that.
    #[serde(default)]
    pub(super) messages: ChatHistory,
    /// It has overlapped with others, and sees none of their messages.
    #[serde(default)]
    pub(super) is_apart: bool,
    pub(super) later: Later,
    pub(super) continuation: Continuation,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Waiting {
    pub(super) pending: Pending,
    /// It is present from when that has come until the turn has gone on with it.
    pub(super) settlement: Option<Settlement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Settlement {
    Decision(Decision),
    /// That of the agent which the call has asked.
    Answer(Box<AgentMessage>),
}

/// The last settlements for which no turn was waiting, each with its call's id.
///
/// A durable turn that meets an outage is rolled back, and its calls go on waiting. If one is settled before the message
/// comes again, the turn finds that here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Unclaimed(Vec<(String, Settlement)>);

impl Unclaimed {
    const MAX_LEN: usize = 16;

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn keep(&mut self, id: &str, settlement: Settlement) {
        // They are part of a state, which has room for the attachments of one.
        let is_large =
            |it: &Settlement| matches!(it, Settlement::Answer(it) if !it.attachments.is_empty());
        if is_large(&settlement) {
            self.0.retain(|(_, it)| !is_large(it));
        }
        self.0.truncate(Self::MAX_LEN - 1);
        self.0.insert(0, (id.to_owned(), settlement));
    }

    pub(super) fn take(&mut self, id: &str) -> Option<Settlement> {
        self.0.extract_if(.., |(of, _)| of == id).next().map(|(_, it)| it)
    }
}

/// The questions that one requester has asked at once, while more of them are on their way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Gathered {
    pub(super) requester: AgentId,
    pub(super) questions: Vec<(AgentMessage, Later)>,
    /// It ends the wait for those that never come, and for an agent that is not durable is part of no scope.
    pub(super) timer: TimerId,
    pub(super) continuation: Continuation,
}

/// Has an agent go on with the call or the question that has this id, as part of the message that it came from.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.llm.Resume")]
pub(crate) struct Resume(pub(crate) String);

/// The wait for more of this requester's questions is over.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.llm.StopGathering")]
pub(super) struct StopGathering(pub(super) AgentId);

/// Has an agent answer this requester's gathered questions, as part of the first.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.llm.AnswerGathered")]
pub(super) struct AnswerGathered(pub(super) AgentId);
