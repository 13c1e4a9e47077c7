//! A run as an A2A task. It has one artifact: the message that is being said, and in the end the answer.

use agentbus::Result;
use agentbus_llm::{Approval, Approvals};
use serde_json::{Value, json};

use super::parts;
use crate::chat::{Chat, ChatRun, Step, Transcript};
use crate::http::{HttpError, Session};
use crate::runs::{RunEvent, RunId};

const ARTIFACT: &str = "answer";

/// A task's id has its context's, so that a run can be found by it alone.
#[derive(Clone)]
pub(super) struct TaskId {
    pub(super) run: String,
    pub(super) context: String,
}

impl TaskId {
    pub(super) fn parse(text: &str) -> Result<Self, HttpError> {
        let (run, context) = text.split_once('.').ok_or_else(HttpError::not_found)?;
        Ok(Self { run: run.to_owned(), context: context.to_owned() })
    }

    pub(super) fn run_id(&self, chat: &Chat, session: &Session) -> Result<RunId, HttpError> {
        chat.run_id(session, &self.context, &self.run)
    }

    fn text(&self) -> String {
        format!("{}.{}", self.run, self.context)
    }
}

enum State {
    Working,
    Waiting,
    InputRequired(Approval),
    Completed,
    Cancelled,
    Failed(HttpError),
}

pub(super) struct Task {
    id: TaskId,
    pub(super) run_id: RunId,
    chat: Chat,
    run: ChatRun,
    transcript: Transcript,
    state: State,
    /// The calls that have waited for the caller.
    asked: Vec<Approval>,
    /// The number and the text of the message that is the artifact.
    message: Option<(usize, String)>,
    answer: Option<Vec<Value>>,
}

impl Task {
    /// The task as it is now.
    pub(super) async fn read(
        chat: &Chat,
        session: &Session,
        id: TaskId,
    ) -> Result<Self, HttpError> {
        let run_id = id.run_id(chat, session).map_err(|_| HttpError::not_found())?;
        let (run, transcript) = (chat.attach(&run_id).await?, chat.transcript(&run_id));
        let (chat, state, asked) = (chat.clone(), State::Working, Vec::new());
        let mut task =
            Self { id, run_id, chat, run, transcript, state, asked, message: None, answer: None };
        while let Some(event) = task.run.next_ready().await? {
            task.apply(event);
        }
        if !task.has_ended() {
            if let State::InputRequired(_) = task.state {
                task.state = State::Working;
            }
            for approval in std::mem::take(&mut task.asked) {
                if Approvals::pending(task.chat.runtime(), &approval.agent)
                    .await?
                    .contains(&approval)
                {
                    task.state = State::InputRequired(approval);
                    break;
                }
            }
        }
        Ok(task)
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self.state, State::Completed | State::Cancelled | State::Failed(_))
    }

    /// The call that waits for the caller.
    pub(super) fn question(&self) -> Option<&Approval> {
        if let State::InputRequired(approval) = &self.state { Some(approval) } else { None }
    }

    /// Waits for the next updates, or gives `None` if the task has ended or needs input.
    pub(super) async fn advance(&mut self) -> Result<Option<Vec<Value>>> {
        if self.has_ended() || self.question().is_some() {
            return Ok(None);
        }
        Ok(self.run.next().await?.map(|event| self.apply(event)))
    }

    pub(super) fn to_json(&self) -> Value {
        let said = self.message.as_ref().map(|(_, text)| vec![json!({ "text": text })]);
        let parts = self.answer.clone().or(said.filter(|_| !self.has_ended()));
        let artifacts =
            Vec::from_iter(parts.map(|parts| json!({ "artifactId": ARTIFACT, "parts": parts })));
        json!({ "id": self.id.text(), "contextId": self.id.context, "status": self.status(), "artifacts": artifacts })
    }

    fn status(&self) -> Value {
        let say = |text: &str| vec![json!({ "text": text })];
        let (state, parts) = match &self.state {
            State::Working => ("WORKING", vec![]),
            State::Waiting => ("WORKING", say("A call waits for a person's approval.")),
            State::InputRequired(Approval { id, call, .. }) => {
                let text =
                    format!("Approve {}({})? Answer yes or no.", call.name(), call.arguments());
                let arguments = call.parse_arguments().unwrap_or_default();
                let data = json!({ "approval": id, "tool": call.name(), "arguments": arguments });
                ("INPUT_REQUIRED", vec![json!({ "text": text }), json!({ "data": data })])
            }
            State::Completed => ("COMPLETED", vec![]),
            State::Cancelled => ("CANCELED", vec![]),
            State::Failed(error) => ("FAILED", say(&error.to_string())),
        };
        let mut status = json!({ "state": format!("TASK_STATE_{state}") });
        if !parts.is_empty() {
            let id = format!("{}-{}", self.id.run, self.question().map_or(state, |it| &it.id));
            status["message"] = json!({
                "messageId": id, "role": "ROLE_AGENT", "parts": parts,
                "taskId": self.id.text(), "contextId": self.id.context,
            });
        }
        status
    }

    fn set_state(&mut self, state: State) -> Value {
        self.state = state;
        json!({ "statusUpdate": { "taskId": self.id.text(), "contextId": self.id.context, "status": self.status() } })
    }

    /// Without `append`, the parts replace those that the client has.
    fn chunk(&self, parts: &[Value], append: bool, is_last: bool) -> Value {
        json!({ "artifactUpdate": {
            "taskId": self.id.text(), "contextId": self.id.context,
            "artifact": { "artifactId": ARTIFACT, "parts": parts }, "append": append, "lastChunk": is_last,
        } })
    }

    fn apply(
        &mut self,
        event: RunEvent<agentbus_llm::ChatEvent, Option<agentbus_llm::AgentMessage>>,
    ) -> Vec<Value> {
        let steps = match event {
            RunEvent::Item(_, event) => self.transcript.add(event),
            RunEvent::End(result) => self.transcript.end(self.run_id.agent(), result),
            RunEvent::Reset => {
                (self.transcript, self.state) =
                    (self.chat.transcript(&self.run_id), State::Working);
                self.asked.clear();
                return Vec::from_iter(
                    self.message.take().map(|_| self.chunk(&[json!({ "text": "" })], false, false)),
                );
            }
        };
        steps.into_iter().flat_map(|step| self.update(step)).collect()
    }

    fn update(&mut self, step: Step) -> Vec<Value> {
        match step {
            Step::Begin { message, .. } => {
                self.message = Some((message, String::new()));
                vec![]
            }
            Step::Text { message, text } => {
                let Some((_, said)) = self.message.as_mut().filter(|it| it.0 == message) else {
                    return vec![];
                };
                let append = !said.is_empty();
                said.push_str(&text);
                vec![self.chunk(&[json!({ "text": text })], append, false)]
            }
            Step::Result { .. } if matches!(self.state, State::Waiting) => {
                vec![self.set_state(State::Working)]
            }
            Step::End { .. } | Step::Call(..) | Step::Result { .. } => vec![],
            Step::Waiting => vec![self.set_state(State::Waiting)],
            Step::Ask(approval, _) => {
                self.asked.push(approval.clone());
                vec![self.set_state(State::InputRequired(approval))]
            }
            Step::Answered(answer) => {
                let answer = answer.unwrap_or_else(|| "".into());
                let mut parts = self.answer.insert(parts::encode(&answer)).clone();
                let is_said = self.message.as_ref().is_some_and(|(_, said)| said == answer.text());
                if is_said {
                    parts[0] = json!({ "text": "" });
                }
                vec![self.chunk(&parts, is_said, true), self.set_state(State::Completed)]
            }
            Step::Cancelled => vec![self.set_state(State::Cancelled)],
            Step::Failed(error) => vec![self.set_state(State::Failed(error))],
        }
    }
}
