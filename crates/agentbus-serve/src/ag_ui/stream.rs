//! A run as AG-UI's events.
//!
//! They depend on all that came before, so a client that comes back has the run read from its beginning, and is sent
//! what follows its cursor. An interrupt ends AG-UI's run but not ours, and the run that resumes it shows the rest.

use std::collections::VecDeque;
use std::sync::Arc;

use agentbus::{AgentId, Result};
use axum::response::sse::Event;
use futures_util::future::BoxFuture;
use futures_util::{Stream, stream};
use serde_json::{Value, json};

use super::cursor::Cursor;
use super::input::{Input, interrupt_id};
use crate::chat::{Chat, ChatRun, Step, Transcript};
use crate::http::HttpError;
use crate::runs::{RunEvent, RunId};

pub(super) type StateOf = Arc<dyn Fn(AgentId) -> BoxFuture<'static, Result<Value>> + Send + Sync>;

/// What is shown, and to whom.
pub(super) struct Source {
    pub(super) chat: Chat,
    pub(super) state: Option<StateOf>,
    pub(super) input: Input,
    pub(super) run: RunId,
    /// The id that the client gave our run, which is not the input's if that resumes it.
    pub(super) run_name: String,
    /// The approval after which to begin.
    pub(super) resumes: Option<String>,
}

pub(super) struct Events {
    source: Source,
    run: ChatRun,
    transcript: Transcript,
    cursor: Cursor,
    /// The client's cursor, until that is reached.
    seen: Option<Cursor>,
    has_reached_resume: bool,
    has_ended: bool,
    queue: VecDeque<Event>,
}

impl Events {
    /// `is_stale` says that the client has messages of this run, and no cursor.
    pub(super) fn new(source: Source, run: ChatRun, seen: Option<Cursor>, is_stale: bool) -> Self {
        let mut events = Self {
            transcript: source.chat.transcript(&source.run),
            has_reached_resume: source.resumes.is_none(),
            cursor: Cursor::default(),
            has_ended: false,
            queue: VecDeque::new(),
            source,
            run,
            seen,
        };
        let is_stale = is_stale && events.seen.is_none();
        events.push(events.about_run("RUN_STARTED"));
        if is_stale {
            events.reset();
        }
        events
    }

    /// If the run cannot be read, this ends without a last event, and the client comes back.
    pub(super) fn into_stream(self) -> impl Stream<Item = Event> + Send {
        stream::unfold(self, |mut events| async move {
            while events.queue.is_empty() && !events.has_ended {
                events.advance().await.map_err(HttpError::from).ok()?;
            }
            Some((events.queue.pop_front()?, events))
        })
    }

    async fn advance(&mut self) -> Result<()> {
        let entry = if self.seen.is_some() {
            self.run.next_ready().await?
        } else {
            self.run.next().await?
        };
        let is_caught_up = entry.is_none();
        let steps = match entry {
            Some(RunEvent::Item(id, event)) => {
                (self.cursor.event, self.cursor.index) = (id, 0);
                self.transcript.add(event)
            }
            Some(RunEvent::End(result)) => self.transcript.end(self.source.run.agent(), result),
            Some(RunEvent::Reset) => {
                self.reset();
                return Ok(());
            }
            None => Vec::new(),
        };
        for step in steps {
            self.show(step).await;
        }
        let is_missed = |seen: &Cursor| {
            is_caught_up || self.has_ended || self.cursor.event.count > seen.event.count
        };
        if self.seen.as_ref().is_some_and(is_missed) {
            self.run.rewind();
            self.reset();
        }
        Ok(())
    }

    /// Has the client forget all that this run has said.
    fn reset(&mut self) {
        let clients = self.seen.take().unwrap_or_else(|| self.cursor.clone());
        for message in clients.open {
            let end = json!({ "type": "TEXT_MESSAGE_END", "messageId": self.message_id(message) });
            self.queue.push_back(Event::default().data(end.to_string()));
        }
        let Source { chat, run, resumes, input, .. } = &self.source;
        (self.transcript, self.has_reached_resume) = (chat.transcript(run), resumes.is_none());
        (self.cursor, self.has_ended) = (Cursor::default(), false);
        self.push(json!({ "type": "MESSAGES_SNAPSHOT", "messages": input.messages }));
    }

    fn push(&mut self, event: Value) {
        self.cursor.index += 1;
        let Cursor { event: id, index, .. } = self.cursor;
        match &self.seen {
            Some(seen) if (seen.event, seen.index) == (id, index) => self.seen = None,
            Some(_) => {}
            None => self
                .queue
                .push_back(Event::default().data(event.to_string()).id(self.cursor.to_string())),
        }
    }

    fn about_run(&self, kind: &str) -> Value {
        let Input { thread_id, run_id, .. } = &self.source.input;
        json!({ "type": kind, "threadId": thread_id, "runId": run_id })
    }

    fn message_id(&self, name: impl std::fmt::Display) -> String {
        format!("{}:{name}", self.source.input.run_id)
    }

    /// It is the same in the runs that resume this one.
    fn call_id(&self, call: usize) -> String {
        format!("{}:tool:{call}", self.source.run_name)
    }

    fn finish(&mut self, outcome: Value) {
        let mut event = self.about_run("RUN_FINISHED");
        event["outcome"] = outcome;
        self.push(event);
        self.has_ended = true;
    }

    async fn show(&mut self, step: Step) {
        let is_last = matches!(step, Step::Answered(_) | Step::Cancelled | Step::Failed(_));
        if self.has_ended || !(self.has_reached_resume || is_last) {
            self.has_reached_resume |=
                matches!(step, Step::Ask(it, _) if Some(&it.id) == self.source.resumes.as_ref());
            return;
        }
        match step {
            Step::Begin { message, speaker } => {
                self.cursor.open.insert(message);
                let id = self.message_id(message);
                self.push(json!({ "type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant", "name": speaker }));
            }
            Step::Text { message, text } => {
                let id = self.message_id(message);
                self.push(
                    json!({ "type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": text }),
                );
            }
            Step::End { message } => {
                self.cursor.open.remove(&message);
                self.push(
                    json!({ "type": "TEXT_MESSAGE_END", "messageId": self.message_id(message) }),
                );
            }
            Step::Call(number, call) => {
                let (id, parent) =
                    (self.call_id(number), self.message_id(format!("call:{number}")));
                self.push(json!({
                    "type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": call.name(), "parentMessageId": parent,
                }));
                self.push(json!({ "type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": call.arguments() }));
                self.push(json!({ "type": "TOOL_CALL_END", "toolCallId": id }));
            }
            Step::Result { call, text } => {
                let (id, message) = (self.call_id(call), self.message_id(format!("result:{call}")));
                self.push(json!({
                    "type": "TOOL_CALL_RESULT", "messageId": message, "toolCallId": id, "content": text, "role": "tool",
                }));
            }
            Step::Waiting => {
                self.push(json!({ "type": "CUSTOM", "name": "waiting_for_approval", "value": {} }))
            }
            Step::Ask(approval, call) => {
                let schema = json!({
                    "type": "object", "properties": { "approved": { "type": "boolean" } }, "required": ["approved"],
                });
                let mut interrupt = json!({
                    "id": interrupt_id(&approval.id, &self.source.run_name),
                    "reason": if call.is_some() { "tool_call" } else { "confirmation" },
                    "message": format!("Approve {}({})?", approval.call.name(), approval.call.arguments()),
                    "responseSchema": schema,
                });
                if let Some(call) = call {
                    interrupt["toolCallId"] = self.call_id(call).into();
                }
                self.finish(json!({ "type": "interrupt", "interrupts": [interrupt] }));
            }
            Step::Answered(_) => {
                if let Some(state_of) = &self.source.state {
                    match state_of(self.source.run.agent().clone()).await {
                        Ok(state) => {
                            self.push(json!({ "type": "STATE_SNAPSHOT", "snapshot": state }))
                        }
                        Err(error) => tracing::warn!(%error, "an agent's state could not be shown"),
                    }
                }
                self.finish(json!({ "type": "success" }));
            }
            Step::Cancelled => self.finish(json!({ "type": "cancelled" })),
            Step::Failed(error) => {
                let code = error.status().as_str().to_owned();
                self.push(
                    json!({ "type": "RUN_ERROR", "message": error.to_string(), "code": code }),
                );
                self.has_ended = true;
            }
        }
    }
}
