//! Writes down who told whom what.

use std::collections::HashMap;
use std::fmt::Write as _;
use std::io;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use crate::delivery::Delivery;
use crate::error::Error;
use crate::id::{AgentId, MessageId, TopicId};
use crate::payload::TypeInfo;
use crate::sync::Mutex;

/// Records the deliveries of a [scope](crate::ScopeBuilder::recorder) or of a
/// [whole runtime](crate::RuntimeBuilder::recorder). Clones share one recording.
///
/// It keeps the first 100,000 entries unless told otherwise, and counts the rest.
///
/// ```
/// # use agentbus::prelude::*;
/// let recorder = agentbus::Recorder::new();
/// let runtime = Runtime::builder().recorder(recorder.clone()).single_threaded();
/// // Once agents have talked:
/// println!("{}", recorder.to_mermaid());
/// ```
#[derive(Clone)]
pub struct Recorder {
    recording: Arc<Mutex<Recording>>,
    capacity: usize,
    payloads: bool,
}

#[derive(Default)]
struct Recording {
    entries: Vec<Arc<RecordedStep>>,
    lost: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Step {
    Send,
    Tell,
    Publish,
    Reply,
    Failure,
}

#[derive(Serialize)]
struct RecordedStep {
    kind: Step,
    id: MessageId,
    message: String,
    from: Option<AgentId>,
    to: Option<AgentId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    topic: Option<TopicId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload: Option<Value>,
}

impl Default for Recorder {
    fn default() -> Self {
        Self { recording: Arc::default(), capacity: 100_000, payloads: false }
    }
}

impl Recorder {
    /// An empty recorder that leaves payloads out.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps this many entries.
    #[must_use]
    pub fn with_capacity(self, capacity: usize) -> Self {
        Self { capacity, ..self }
    }

    /// Also records, as JSON, the contents of messages that have a wire name.
    #[must_use]
    pub fn with_payloads(self) -> Self {
        Self { payloads: true, ..self }
    }

    /// How many entries did not fit.
    pub fn lost(&self) -> u64 {
        self.recording.lock().lost
    }

    /// Writes one JSON object a line. Its `kind` is `send`, `tell`, `publish`, `reply` or
    /// `failure`; the last two run from the recipient back to the sender.
    pub fn write_json_lines(&self, mut out: impl io::Write) -> io::Result<()> {
        for entry in self.entries() {
            serde_json::to_writer(&mut out, &*entry)?;
            out.write_all(b"\n")?;
        }
        out.flush()
    }

    /// Draws a Mermaid sequence diagram.
    pub fn to_mermaid(&self) -> String {
        let mut diagram = String::from("sequenceDiagram\n");
        let mut arrows = String::new();
        let mut aliases = HashMap::new();
        for entry in self.entries() {
            let [from, to] = [&entry.from, &entry.to].map(|agent| {
                let fresh = aliases.len();
                *aliases.entry(agent.clone()).or_insert_with(|| {
                    let name = escape(agent.as_ref().map_or("outside", AgentId::as_str));
                    let _ = writeln!(diagram, "    participant p{fresh} as {name}");
                    fresh
                })
            });
            let (arrow, label) = match (entry.kind, &entry.topic, &entry.error) {
                (_, _, Some(error)) => ("--x", error.clone()),
                (Step::Reply, ..) => ("-->>", format!("reply to {}", entry.message)),
                (Step::Send, ..) => ("->>", entry.message.clone()),
                (_, Some(topic), _) => ("-)", format!("{} on {topic}", entry.message)),
                _ => ("-)", entry.message.clone()),
            };
            let _ = writeln!(arrows, "    p{from}{arrow}p{to}: {}", escape(&label));
        }
        diagram + &arrows
    }

    pub(crate) fn record(
        &self,
        kind: Step,
        message: &TypeInfo,
        delivery: &Delivery,
        error: Option<&Error>,
        payload: &dyn Fn() -> Option<Value>,
    ) {
        let id = delivery.message_id().clone();
        let Delivery { sender: mut from, recipient: mut to, topic, .. } = delivery.clone();
        if matches!(kind, Step::Reply | Step::Failure) {
            (from, to) = (to, from);
        }
        let (message, error) = (message.to_string(), error.map(Error::to_string));
        let payload = self.payloads.then(payload).flatten();
        let entry = Arc::new(RecordedStep { kind, id, message, from, to, topic, error, payload });
        let mut recording = self.recording.lock();
        if recording.entries.len() < self.capacity {
            recording.entries.push(entry);
        } else {
            recording.lost += 1;
        }
    }

    /// A copy, so that a slow writer does not hold up the agents.
    fn entries(&self) -> Vec<Arc<RecordedStep>> {
        self.recording.lock().entries.clone()
    }
}

/// Turns everything that Mermaid could read as syntax or markup into an entity code.
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_alphanumeric() || " _-./".contains(c) {
            escaped.push(c);
        } else {
            let _ = write!(escaped, "#{};", u32::from(c));
        }
    }
    escaped
}

impl std::fmt::Debug for Recorder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Recorder({} entries)", self.recording.lock().entries.len())
    }
}
