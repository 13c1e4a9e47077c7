//! An agent that emits, and clients of its runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use agentbus::prelude::*;
use agentbus::{MemoryStore, RuntimeBuilder};
use agentbus_serve::{Caller, EventId, Run, RunEvent, RunId, Runs, RunsBuilder};
use axum::Router;
use axum::body::Body;
use axum::http::Request;
use axum::response::Response;
use http_body_util::BodyExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tower::ServiceExt;

pub(crate) const SECOND: Duration = Duration::from_secs(1);

/// Each word is emitted, a second after the last, but for those that are commands.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "Say", reply = String)]
pub(crate) struct Say(pub(crate) String);

#[derive(Debug, Message, Serialize, Deserialize)]
#[message(wire = "Word")]
pub(crate) struct Word(pub(crate) String);

/// How many handlers have begun.
#[derive(Clone, Default)]
pub(crate) struct Begun(Arc<AtomicUsize>);

impl Begun {
    pub(crate) fn count(&self) -> usize {
        self.0.load(SeqCst)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Speaker(u32, #[serde(skip)] Begun);

#[agent(state = 0)]
impl Speaker {
    #[handler]
    async fn say(&mut self, Say(text): Say, ctx: &Context) -> Result<String> {
        let attempt = self.1.0.fetch_add(1, SeqCst) + 1;
        for word in text.split(' ') {
            if ctx.cancellable(tokio::time::sleep(SECOND)).await.is_err() {
                return Ok("stopped".into());
            }
            match word {
                "!panic" => assert!(attempt > 1, "the first attempt panics"),
                "!fail" => return Err(Error::other("the password is sesame")),
                "!attempt" => ctx.emit(Word(attempt.to_string())).await?,
                "!key" => ctx.emit(Word(ctx.effect("key", async |key| Ok(key)).await?)).await?,
                "!large" => ctx.emit(Word("é".repeat(1 << 19))).await?,
                "!huge" => return Ok("x".repeat(17 << 20)),
                "!ask" => drop(ctx.send(Say("inner".into()), ("helper", ctx.id().key())).await?),
                _ => ctx.emit(Word(word.to_owned())).await?,
            }
        }
        self.0 += 1;
        Ok(format!("{} {}", ctx.value::<Caller>().map_or("nobody", |it| &it.0), self.0))
    }
}

pub(crate) type Speeches = Runs<Say, Word>;

pub(crate) struct World {
    pub(crate) runtime: Runtime,
    pub(crate) runs: Speeches,
    pub(crate) begun: Begun,
}

impl World {
    /// The speaker is durable if there is a store.
    pub(crate) async fn stopped(
        builder: RuntimeBuilder,
        runs: RunsBuilder<Say, Word>,
    ) -> Result<Self> {
        let (runtime, begun) = (builder.single_threaded(), Begun::default());
        let own = begun.clone();
        let speaker = runtime.register("speaker", move |_| Speaker(0, own.clone()));
        if runtime.has_store() { speaker.durable() } else { speaker }.await?;
        runtime.register("helper", |_| Speaker(0, Begun::default())).await?;
        Ok(Self { runs: runs.register(&runtime).await?, runtime, begun })
    }

    pub(crate) async fn with(
        store: Option<&MemoryStore>,
        runs: RunsBuilder<Say, Word>,
    ) -> Result<Self> {
        let builder =
            store.into_iter().fold(Runtime::builder(), |it, store| it.store(store.clone()));
        let world = Self::stopped(builder, runs).await?;
        world.runtime.start().await.map(|()| world)
    }

    pub(crate) async fn new(store: Option<&MemoryStore>) -> Result<Self> {
        Self::with(store, Runs::builder("speech")).await
    }

    pub(crate) async fn start(&self, id: &str, text: &str) -> Result<RunId> {
        let (id, scope) = (run_id(id), self.runtime.scope().identity(Caller("ann".into())).open());
        self.runs.start(&scope, &id, Say(text.into())).await.map(|()| id)
    }
}

pub(crate) fn run_id(id: &str) -> RunId {
    RunId::new("ann", "speaker/a", id).unwrap()
}

/// With no store, and with one.
pub(crate) fn stores() -> [Option<MemoryStore>; 2] {
    [None, Some(MemoryStore::new())]
}

/// What a client keeps.
#[derive(Debug, Default)]
pub(crate) struct Reader {
    pub(crate) last: EventId,
    pub(crate) words: Vec<String>,
    pub(crate) resets: usize,
    pub(crate) result: Option<Result<String>>,
}

impl Reader {
    /// Attaches, and reads up to this many entries.
    pub(crate) async fn read(
        &mut self,
        world: &World,
        id: &RunId,
        entries: usize,
    ) -> Result<&mut Self> {
        let mut run: Run<Word, String> =
            world.runs.attach(id, self.last).await?.expect("there is no such run");
        for _ in 0..entries {
            match run.next().await? {
                Some(RunEvent::Item(id, Word(word))) => {
                    (self.last, _) = (id, self.words.push(word))
                }
                Some(RunEvent::Reset) => {
                    *self = Self { resets: self.resets + 1, ..Self::default() }
                }
                Some(RunEvent::End(result)) => self.result = Some(result),
                None => break,
            }
        }
        Ok(self)
    }

    pub(crate) async fn finish(mut self, world: &World, id: &RunId) -> Result<Self> {
        self.read(world, id, usize::MAX).await?;
        Ok(self)
    }

    /// The words, how often it was reset, and the reply or the kind of error.
    pub(crate) fn summary(&self) -> String {
        let result = self.result.clone().unwrap().unwrap_or_else(|it| format!("{:?}", it.kind()));
        format!("{} | {} | {result}", self.words.join(" "), self.resets)
    }
}

/// `line` is a method and a path.
pub(crate) async fn call(
    app: &Router,
    line: &str,
    headers: &[(&str, &str)],
    body: Value,
) -> Response {
    let (method, path) = line.split_once(' ').unwrap();
    let request =
        Request::builder().method(method).uri(path).header("content-type", "application/json");
    let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
    app.clone().oneshot(request.body(Body::from(body.to_string())).unwrap()).await.unwrap()
}

pub(crate) async fn text(response: Response) -> String {
    String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap()
}

/// The values of one field of server-sent events.
pub(crate) fn field<'a>(events: &'a str, name: &str) -> Vec<&'a str> {
    events.lines().filter_map(|it| it.strip_prefix(name)?.strip_prefix(": ")).collect()
}
