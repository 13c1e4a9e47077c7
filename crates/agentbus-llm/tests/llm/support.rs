//! What several suites need.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use agentbus::Result;
use agentbus::prelude::*;
use agentbus_llm::{self as llm, *};

use crate::mock::Mock;

pub(crate) const SECOND: Duration = Duration::from_secs(1);

#[derive(serde::Deserialize, schemars::JsonSchema)]
pub(crate) struct Place {
    /// The name of the city.
    pub(crate) city: String,
}

pub(crate) fn weather<S>() -> Tool<S> {
    Tool::new("get_weather", "Gives the weather", async |Place { city }| match city.as_str() {
        "Atlantis" => Err("no such city".into()),
        _ => Ok(format!("Sunny in {city}")),
    })
}

pub(crate) async fn started() -> Runtime {
    let runtime = Runtime::single_threaded();
    runtime.start().await.unwrap();
    runtime
}

pub(crate) fn model(script: &Scripted) -> Model {
    Model::new(script.clone())
}

pub(crate) fn saying(lines: &[&str]) -> Scripted {
    lines.iter().fold(Scripted::new(), |script, &line| script.say(line))
}

pub(crate) fn client(server: &Mock) -> Model {
    Model::new(OpenAi::new(&server.url, "m").unwrap())
}

pub(crate) async fn ask(
    runtime: &Runtime,
    to: &str,
    message: impl Into<AgentMessage>,
) -> AgentMessage {
    runtime.send(message.into(), to).await.unwrap().expect("an answer")
}

pub(crate) fn texts(messages: &[ChatMessage]) -> Vec<String> {
    messages.iter().map(|message| message.text().into_owned()).collect()
}

/// The answer to a streamed call, and its pieces.
pub(crate) async fn stream(
    model: &Model,
    request: &ChatRequest,
) -> (Result<ChatResponse, llm::Error>, Vec<Delta>) {
    let mut deltas = Vec::new();
    let keep = |delta| {
        deltas.push(delta);
        std::future::ready(Ok(()))
    };
    (model.stream(request, None, keep).await, deltas)
}

/// Panics unless each call is followed by its result, and each result follows its call.
pub(crate) fn assert_valid(messages: &[ChatMessage]) {
    let mut open = Vec::new();
    for message in messages {
        match message.tool_call_id() {
            Some(id) => drop(
                open.remove(open.iter().position(|it| *it == id).expect("a call for the result")),
            ),
            None => {
                assert!(open.is_empty(), "calls with no result in {messages:#?}");
                open.extend(message.tool_calls().iter().map(ToolCall::id));
            }
        }
    }
    assert!(open.is_empty(), "calls with no result in {messages:#?}");
}

/// A list that tests and agents share.
#[derive(Clone, Default)]
pub(crate) struct Notes(Arc<Mutex<Vec<String>>>);

impl Notes {
    pub(crate) fn add(&self, note: impl ToString) {
        self.0.lock().unwrap().push(note.to_string());
    }

    pub(crate) fn all(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    /// Notes this thread's logs, until the guard is dropped.
    pub(crate) fn of_logs() -> (Self, tracing::subscriber::DefaultGuard) {
        // With one subscriber, tracing caches whether a log is wanted by asking whichever thread
        // gets there first. A second makes it ask them all.
        static SECOND: std::sync::OnceLock<tracing::Dispatch> = std::sync::OnceLock::new();
        SECOND.get_or_init(|| tracing_subscriber::registry().into());
        let (notes, logs) =
            (Self::default(), tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE));
        let writer = notes.clone();
        (notes, tracing::subscriber::set_default(logs.with_writer(move || writer.clone()).finish()))
    }
}

impl std::io::Write for Notes {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.add(String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

type Answer = dyn Fn(&AgentMessage) -> Option<AgentMessage> + Send + Sync;

/// An agent that notes what it hears, takes a while, and answers by a rule.
pub(crate) struct Rule {
    pub(crate) heard: Notes,
    pub(crate) delay: Duration,
    pub(crate) answer: Box<Answer>,
}

impl Rule {
    pub(crate) fn new(
        answer: impl Fn(&AgentMessage) -> Option<AgentMessage> + Send + Sync + 'static,
    ) -> Self {
        Self { heard: Notes::default(), delay: Duration::ZERO, answer: Box::new(answer) }
    }

    pub(crate) fn echo() -> Self {
        Self::new(|message| Some(format!("re: {}", message.text()).into()))
    }
}

impl Logic for Rule {
    type State = ();

    fn init_state(&self, _: &AgentId) {}

    async fn respond(
        &self,
        (): &mut (),
        message: &AgentMessage,
        cx: AgentContext<'_>,
    ) -> Result<Option<AgentMessage>> {
        self.heard.add(format!("{}: {}", cx.id(), message.text()));
        cx.handler().cancellable(tokio::time::sleep(self.delay)).await?;
        Ok((self.answer)(message))
    }
}

/// A PNG by its first bytes, of this many bytes.
pub(crate) fn picture(size: usize, fill: u8) -> Attachment {
    let mut bytes = b"\x89PNG\r\n\x1a\n".to_vec();
    bytes.resize(size, fill);
    Attachment::new("image/png", &bytes).unwrap()
}

pub(crate) fn attachments(messages: &[ChatMessage]) -> Vec<Attachment> {
    let parts = messages.iter().flat_map(ChatMessage::parts);
    parts
        .filter_map(|part| if let Part::Attachment(it) = part { Some(it.clone()) } else { None })
        .collect()
}

pub(crate) async fn register<A: Agent>(
    registration: agentbus::Registration<'_, A>,
    is_durable: bool,
) -> Result<()> {
    if is_durable { registration.durable() } else { registration }.await
}

/// A model that answers by a rule after a while, and notes each answer that it gets to give.
#[derive(Clone)]
pub(crate) struct Slow {
    pub(crate) script: Scripted,
    pub(crate) finished: Notes,
}

#[agentbus::async_trait]
impl ModelClient for Slow {
    fn name(&self) -> &str {
        "slow"
    }

    async fn complete(&self, call: Call<'_>) -> Result<ChatResponse, llm::Error> {
        self.script.complete(call).await.inspect(|it| self.finished.add(it.text()))
    }
}
