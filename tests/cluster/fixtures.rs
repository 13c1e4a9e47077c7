//! A server with its workers, and an agent that does what its messages say.

use std::sync::Arc;
use std::time::Duration;

use agentbus::prelude::*;
use agentbus::transport::Transport;
use agentbus::{Registration, RuntimeBuilder, TimerId};
use agentbus_nats::Nats;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;

pub(crate) use crate::nats_server::NatsServer;
pub(crate) use crate::server::{Engine, Options, Server};
pub(crate) use crate::support::{Flavor, Host, MINUTE, SECOND, Setup, assert_fails, begin};

pub(crate) struct Cluster {
    pub(crate) server: Server,
    pub(crate) diary: Diary,
    pub(crate) lease: Duration,
    setup: Setup,
}

/// What the agents of all workers have noted, in order.
#[derive(Clone, Default)]
pub(crate) struct Diary(Arc<watch::Sender<Vec<String>>>);

/// On each engine.
pub(crate) fn in_a_cluster(test: impl AsyncFnOnce(Cluster) -> Result<()> + Clone + Send + 'static) {
    on(Setup(Flavor::Multi, Host::Threads), test);
}

pub(crate) fn on(
    setup: Setup,
    test: impl AsyncFnOnce(Cluster) -> Result<()> + Clone + Send + 'static,
) {
    Engine::all().into_iter().for_each(|engine| with_server(setup, engine.start(), test.clone()));
}

pub(crate) fn on_nats(test: impl AsyncFnOnce(Cluster) -> Result<()> + Send + 'static) {
    on_server(Engine::Nats.start(), test);
}

pub(crate) fn on_server(
    server: Server,
    test: impl AsyncFnOnce(Cluster) -> Result<()> + Send + 'static,
) {
    with_server(Setup(Flavor::Multi, Host::Threads), server, test);
}

/// On a NATS server that has these lines in its configuration.
pub(crate) fn configured(
    config: &str,
    test: impl AsyncFnOnce(Cluster) -> Result<()> + Send + 'static,
) {
    on_server(Server::Nats(NatsServer::with(config)), test);
}

pub(crate) fn with_server(
    setup: Setup,
    server: Server,
    test: impl AsyncFnOnce(Cluster) -> Result<()> + Send + 'static,
) {
    let diary = Diary::default();
    setup.run(async move |setup| test(Cluster { server, diary, lease: 5 * SECOND, setup }).await);
}

impl Diary {
    pub(crate) fn note(&self, entry: &str) {
        self.0.send_modify(|entries| entries.push(entry.to_owned()));
    }

    pub(crate) fn all(&self) -> Vec<String> {
        self.0.borrow().clone()
    }

    pub(crate) async fn until(&self, entry: &str) {
        self.0.subscribe().wait_for(|all| all.iter().any(|it| it == entry)).await.unwrap();
    }
}

impl Cluster {
    pub(crate) fn options(&self) -> Options {
        Options { lease: self.lease, ..Options::default() }
    }

    pub(crate) fn nats(&self) -> Nats {
        self.options().nats(self.server.url())
    }

    pub(crate) fn bare(&self, builder: RuntimeBuilder) -> Runtime {
        self.setup.build(self.server.join(builder, self.options()))
    }

    pub(crate) fn register<'a>(
        &self,
        runtime: &'a Runtime,
        worker: &str,
        name: &str,
    ) -> Registration<'a, Actor> {
        let (diary, worker) = (self.diary.clone(), worker.to_owned());
        runtime.register(name, move |_| Actor {
            diary: diary.clone(),
            worker: worker.clone(),
            seen: vec![],
        })
    }

    /// A running worker with [`Actor`]s. Types whose names begin with `durable` are so.
    pub(crate) async fn worker(&self, name: &str, types: &[&str]) -> Result<Runtime> {
        self.worker_with(self.options(), name, types).await
    }

    pub(crate) async fn worker_with(
        &self,
        options: Options,
        name: &str,
        types: &[&str],
    ) -> Result<Runtime> {
        self.start(self.server.join(Runtime::builder(), options), name, types).await
    }

    pub(crate) async fn worker_on(
        &self,
        transport: impl Transport,
        name: &str,
        types: &[&str],
    ) -> Result<Runtime> {
        self.start(Runtime::builder().transport(transport), name, types).await
    }

    async fn start(&self, builder: RuntimeBuilder, name: &str, types: &[&str]) -> Result<Runtime> {
        let runtime = self.setup.build(builder);
        for agent_type in types {
            let actors = self.register(&runtime, name, agent_type);
            if agent_type.starts_with("durable") { actors.durable() } else { actors }.await?;
        }
        runtime.start().await.map(|()| runtime)
    }

    /// A client of the server that is no worker.
    pub(crate) async fn outsider(&self) -> async_nats::Client {
        async_nats::connect(self.server.url()).await.unwrap()
    }

    /// The `state` that JetStream gives for a stream, with its subjects.
    pub(crate) async fn stream(&self, name: &str) -> Value {
        let query = json!({ "subjects_filter": ">" }).to_string();
        let (client, api) = (self.outsider().await, format!("$JS.API.STREAM.INFO.agentbus_{name}"));
        let answer = client.request(api, query.into()).await.unwrap();
        serde_json::from_slice::<Value>(&answer.payload).unwrap()["state"].take()
    }

    /// Waits until the stream or the table of this name has so many records.
    pub(crate) async fn until_store_has(&self, name: &str, records: u64) {
        eventually(async || match &self.server {
            Server::Nats(_) => self.stream(name).await["messages"] == records,
            Server::Postgres(it) => {
                it.sql(&format!("SELECT count(*) FROM agentbus.{name}")) == records.to_string()
            }
        })
        .await;
    }

    /// Whether the registry has a key that begins so.
    pub(crate) async fn registry_has(&self, prefix: &str) -> bool {
        match &self.server {
            Server::Nats(_) => self.stream("control").await["subjects"].to_string(),
            Server::Postgres(it) => it.sql("SELECT key FROM agentbus.registry"),
        }
        .contains(prefix)
    }
}

/// For what nothing announces. The test's own time limit ends the wait.
pub(crate) async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    while !holds().await {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[derive(Clone, Debug, PartialEq, Message, Serialize, Deserialize)]
#[message(wire = "Act", reply = Outcome)]
pub(crate) struct Act(pub(crate) Vec<Step>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub(crate) worker: String,
    pub(crate) key: String,
    pub(crate) seen: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Step {
    /// Adds the number to the state.
    See(u32),
    /// Adds so many numbers.
    Grow(usize),
    Note(String),
    /// Waits until the diary has this.
    Await(String),
    AwaitCancel,
    /// In the first run only, waits for the scope to end and fails with that.
    AwaitLoss,
    Fail,
    /// Emits `see` of each number.
    Emit(std::ops::Range<u32>),
    Ask(Act, String),
    Tell(Act, String),
    Publish(Act, String),
    /// Tells the other agent to do the same for this one.
    Echo(String),
    /// Notes this in an effect, whose result is twice as long.
    Effect(String),
    /// Tells itself this in an hour.
    Remind(Act),
    Cancel(TimerId),
    /// Notes the key of an effect.
    NoteKey,
    /// Notes the first in an effect, which lasts until the diary has the second.
    SlowEffect(String, String),
    /// Asks, and gives up once the diary has the entry.
    AskUntil(Act, String, String),
    /// As `Remind`, and notes the timer's id.
    NoteReminder(Act),
    /// Tells itself this soon, with this message id.
    RemindAs(String, Act),
}

pub(crate) fn act<const N: usize>(steps: [Step; N]) -> Act {
    Act(steps.into())
}

pub(crate) fn see(number: u32) -> Act {
    act([Step::See(number)])
}

pub(crate) fn note(entry: &str) -> Step {
    Step::Note(entry.to_owned())
}

pub(crate) fn wait_for(entry: &str) -> Step {
    Step::Await(entry.to_owned())
}

pub(crate) async fn seen(runtime: &Runtime, agent: &str) -> Result<Vec<u32>> {
    Ok(runtime.send(act([]), agent).await?.seen)
}

pub(crate) struct Actor {
    diary: Diary,
    worker: String,
    seen: Vec<u32>,
}

#[agent(state = seen)]
impl Actor {
    #[handler]
    async fn act(&mut self, Act(steps): Act, ctx: &Context) -> Result<Outcome> {
        for step in steps {
            match step {
                Step::See(number) => self.seen.push(number),
                Step::Grow(count) => self.seen.extend(vec![0; count]),
                Step::Note(entry) => self.diary.note(&entry),
                Step::Await(entry) => self.diary.until(&entry).await,
                Step::AwaitCancel => {
                    self.diary.note(&format!("{:?}", ctx.cancelled().await.kind()))
                }
                Step::Emit(numbers) => {
                    for number in numbers {
                        ctx.emit(see(number)).await?;
                    }
                }
                Step::AwaitLoss if self.diary.all().len() == 1 => {
                    return Err(ctx.cancelled().await);
                }
                Step::AwaitLoss => {}
                Step::Fail => return Err(Error::other("refused")),
                Step::Ask(act, to) => drop(ctx.send(act, to).await?),
                Step::Tell(act, to) => ctx.tell(act, to).await?,
                Step::Publish(act, topic) => ctx.publish(act, topic.as_str()).await?,
                Step::Echo(to) => ctx.tell(act([Step::Echo(ctx.id().to_string())]), to).await?,
                Step::Remind(act) => _ = ctx.tell(act, ctx.id()).after(60 * MINUTE).await?,
                Step::Cancel(timer) => ctx.cancel_timer(timer).await?,
                Step::NoteKey => self.diary.note(&ctx.effect("effect", async |key| Ok(key)).await?),
                Step::SlowEffect(entry, end) => {
                    let diary = self.diary.clone();
                    let work = async move |_| {
                        diary.note(&entry);
                        diary.until(&end).await;
                        Ok(())
                    };
                    ctx.effect("slow", work).await?;
                }
                Step::AskUntil(act, to, entry) => tokio::select! {
                    _ = ctx.send(act, to) => {}
                    () = self.diary.until(&entry) => {}
                },
                Step::NoteReminder(act) => {
                    self.diary.note(
                        &json!(ctx.tell(act, ctx.id()).after(60 * MINUTE).await?).to_string(),
                    );
                }
                Step::RemindAs(id, act) => {
                    _ = ctx.tell(act, ctx.id()).message_id(id).after(SECOND / 10).await?
                }
                Step::Effect(entry) => {
                    let diary = self.diary.clone();
                    let note = async move |_| {
                        diary.note(&entry);
                        Ok(entry.repeat(2))
                    };
                    ctx.effect("note", note).await?;
                }
            }
        }
        let (worker, key) = (self.worker.clone(), ctx.id().key().to_owned());
        Ok(Outcome { worker, key, seen: self.seen.clone() })
    }
}
