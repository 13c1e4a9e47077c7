//! Turns a run's events into what its caller may see.

use std::collections::HashSet;
use std::sync::Arc;

use agentbus::{AgentId, Error, ErrorKind, Result};
use agentbus_llm::{AgentMessage, Approval, ChatEvent, Delta, ToolCall};
use serde_json::json;

use crate::http::HttpError;
use crate::runs::Run;

pub(crate) type ChatRun = Run<ChatEvent, Option<AgentMessage>>;

/// Messages are known by their numbers, and so are calls, as models use an id again. The messages of a team's members
/// may overlap.
pub(crate) enum Step {
    Begin {
        message: usize,
        speaker: String,
    },
    Text {
        message: usize,
        text: String,
    },
    End {
        message: usize,
    },
    Call(usize, ToolCall),
    Result {
        call: usize,
        text: String,
    },
    /// A call waits for someone else than the caller.
    Waiting,
    /// A call waits for the caller. It has a number if it has been shown.
    Ask(Approval, Option<usize>),
    Answered(Option<AgentMessage>),
    Cancelled,
    Failed(HttpError),
}

struct Message {
    speaker: AgentId,
    text: String,
    is_open: bool,
}

pub(crate) struct Transcript {
    /// The run's agent, and the members that a team among these has asked.
    shown: HashSet<AgentId>,
    caller_approves: Arc<[String]>,
    messages: Vec<Message>,
    approvals: HashSet<String>,
    /// Whose each call is, and the id that its model gave it.
    calls: Vec<(AgentId, String)>,
    steps: Vec<Step>,
}

impl Transcript {
    pub(super) fn new(agent: AgentId, caller_approves: Arc<[String]>) -> Self {
        let (messages, approvals, calls, steps) = Default::default();
        Self { shown: [agent].into(), caller_approves, messages, approvals, calls, steps }
    }

    pub(crate) fn add(&mut self, event: ChatEvent) -> Vec<Step> {
        let is_shown = |agent| self.shown.contains(agent);
        match event {
            ChatEvent::Asked { team, agent, .. } if is_shown(&team) => {
                self.close(Some(&agent));
                self.shown.insert(agent);
            }
            ChatEvent::Delta { agent, delta: Delta::Text(text), .. } if is_shown(&agent) => {
                self.say(&agent, text)
            }
            ChatEvent::Spoke { agent, content, .. } if is_shown(&agent) => {
                // A team's answer is mostly what one of its members has said.
                let is_repeat = agent.agent_type().starts_with("team.") && self.has_said(&content);
                if self.open_message(&agent).is_none() && !is_repeat {
                    self.say(&agent, content);
                }
                self.close(Some(&agent));
            }
            ChatEvent::ToolCall { agent, call, .. } if is_shown(&agent) => {
                self.close(Some(&agent));
                self.calls.push((agent, call.id().to_owned()));
                self.steps.push(Step::Call(self.calls.len() - 1, call));
            }
            ChatEvent::ToolResult { agent, observation, .. } if is_shown(&agent) => {
                let failure = json!({ "error": "the call has failed or been refused" });
                let text = if observation.result.is_ok() {
                    observation.text()
                } else {
                    failure.to_string()
                };
                let call = self.number_of(&agent, &observation.call);
                self.steps.extend(call.map(|call| Step::Result { call, text }));
            }
            ChatEvent::Pending { approval, .. } if self.approvals.insert(approval.id.clone()) => {
                if self.caller_approves.iter().any(|it| it == approval.call.name()) {
                    self.close(None);
                    let call = self.number_of(&approval.agent, &approval.call);
                    self.steps.push(Step::Ask(approval, call));
                } else {
                    self.steps.push(Step::Waiting);
                }
            }
            _ => {}
        }
        std::mem::take(&mut self.steps)
    }

    /// An answer that has not been streamed is said now.
    pub(crate) fn end(
        &mut self,
        agent: &AgentId,
        result: Result<Option<AgentMessage>>,
    ) -> Vec<Step> {
        self.close(None);
        let last = match result {
            Ok(Some(answer)) if answer.is_error() => {
                Step::Failed(Error::other(answer.text().to_owned()).into())
            }
            Ok(answer) => {
                let text = answer.as_ref().map_or("", AgentMessage::text);
                if !self.has_said(text) {
                    self.say(agent, text.to_owned());
                    self.close(None);
                }
                Step::Answered(answer)
            }
            Err(error) if error.kind() == ErrorKind::Cancelled => Step::Cancelled,
            Err(error) => Step::Failed(error.in_doubt().into()),
        };
        self.steps.push(last);
        std::mem::take(&mut self.steps)
    }

    fn has_said(&self, text: &str) -> bool {
        self.messages.iter().any(|it| it.text.trim() == text.trim())
    }

    /// The number of the latest call with this id, if that has been shown.
    fn number_of(&self, agent: &AgentId, call: &ToolCall) -> Option<usize> {
        self.calls.iter().rposition(|it| it.0 == *agent && it.1 == call.id())
    }

    fn open_message(&self, speaker: &AgentId) -> Option<usize> {
        self.messages.iter().rposition(|it| it.is_open && it.speaker == *speaker)
    }

    fn say(&mut self, speaker: &AgentId, text: String) {
        if text.is_empty() {
            return;
        }
        let message = self.open_message(speaker).unwrap_or_else(|| {
            let message = self.messages.len();
            self.messages.push(Message {
                speaker: speaker.clone(),
                text: String::new(),
                is_open: true,
            });
            self.steps.push(Step::Begin { message, speaker: speaker.agent_type().to_owned() });
            message
        });
        self.messages[message].text.push_str(&text);
        self.steps.push(Step::Text { message, text });
    }

    /// Ends the message of this speaker, or of all.
    fn close(&mut self, speaker: Option<&AgentId>) {
        for (number, message) in self.messages.iter_mut().enumerate() {
            if message.is_open && speaker.is_none_or(|it| *it == message.speaker) {
                message.is_open = false;
                self.steps.push(Step::End { message: number });
            }
        }
    }
}
