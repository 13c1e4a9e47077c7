//! Turns a run's events into what its caller may see.

use std::collections::HashSet;
use std::sync::Arc;

use agentbus::{AgentId, Error, ErrorKind, Result};
use agentbus_llm::{AgentMessage, Approval, ChatEvent, Delta, ToolCall};
use serde_json::json;

use crate::http::HttpError;
use crate::runs::Run;

pub(crate) type ChatRun = Run<ChatEvent, Option<AgentMessage>>;

/// Messages are known by their numbers. Those of a team's members may overlap.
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
    Call(ToolCall),
    Result {
        call: String,
        text: String,
    },
    /// A call waits for someone else than the caller.
    Waiting,
    /// A call waits for the caller.
    Ask(Approval),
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
    /// The one agent that is shown, unless all are.
    shown: Option<AgentId>,
    caller_approves: Arc<[String]>,
    messages: Vec<Message>,
    approvals: HashSet<String>,
    steps: Vec<Step>,
}

impl Transcript {
    pub(super) fn new(shown: Option<AgentId>, caller_approves: Arc<[String]>) -> Self {
        let (messages, approvals, steps) = Default::default();
        Self { shown, caller_approves, messages, approvals, steps }
    }

    pub(crate) fn add(&mut self, event: ChatEvent) -> Vec<Step> {
        let is_shown = |agent| self.shown.as_ref().is_none_or(|it| it == agent);
        match event {
            ChatEvent::Delta { agent, delta: Delta::Text(text), .. } if is_shown(&agent) => {
                self.say(&agent, text)
            }
            ChatEvent::Spoke { agent, content, .. } if is_shown(&agent) => {
                if self.open_message(&agent).is_none() {
                    self.say(&agent, content);
                }
                self.close(Some(&agent));
            }
            ChatEvent::ToolCall { agent, call, .. } if is_shown(&agent) => {
                self.close(Some(&agent));
                self.steps.push(Step::Call(call));
            }
            ChatEvent::ToolResult { agent, observation, .. } if is_shown(&agent) => {
                let failure = json!({ "error": "the call has failed or been refused" });
                let text = if observation.result.is_ok() {
                    observation.text()
                } else {
                    failure.to_string()
                };
                self.steps.push(Step::Result { call: observation.call.id().to_owned(), text });
            }
            ChatEvent::Pending { approval, .. } if self.approvals.insert(approval.id.clone()) => {
                if self.caller_approves.iter().any(|it| it == approval.call.name()) {
                    self.close(None);
                    self.steps.push(Step::Ask(approval));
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
                if !self.messages.iter().any(|it| it.text.trim() == text.trim()) {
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
