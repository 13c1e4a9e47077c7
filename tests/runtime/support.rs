//! Runs a test on each kind of runtime, with agents that do what their messages say.

#![allow(dead_code, reason = "each test binary uses a part of this")]

use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use agentbus::prelude::*;
use agentbus::{
    BoxError, DeadLetter, Delivery, Intervention, Payload, RuntimeBuilder, Verdict, async_trait,
};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, poll_immediate};
use serde::{Deserialize, Serialize};

pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const MINUTE: Duration = Duration::from_secs(60);

/// Real time after which a test counts as hung. The longest test computes for 30 s, and a busy machine
/// may give it a tenth of a core.
const WALL_LIMIT: Duration = Duration::from_secs(400);
/// The same on a paused clock, which gets there as soon as nothing can run.
pub(crate) const PAUSED_LIMIT: Duration = Duration::from_secs(86_400);
pub(crate) const WORKERS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Flavor {
    Single,
    Multi,
    Shuffled(u64),
}

/// The tokio runtime underneath.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Host {
    /// One thread, with a clock that jumps ahead when nothing can run.
    Paused,
    /// One thread and real time.
    OneThread,
    /// Several threads and real time.
    Threads,
}

impl Host {
    pub(crate) fn builder(self) -> tokio::runtime::Builder {
        let mut builder = match self {
            Host::Threads => tokio::runtime::Builder::new_multi_thread(),
            Host::Paused | Host::OneThread => tokio::runtime::Builder::new_current_thread(),
        };
        builder.worker_threads(WORKERS).enable_all().start_paused(self == Host::Paused);
        builder
    }
}

/// One combination that a test runs on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Setup(pub(crate) Flavor, pub(crate) Host);

/// Runs a test on both runtimes, each on paused time and on real threads.
pub(crate) fn everywhere(test: impl AsyncFn(Setup) -> Result<()> + Clone + Send + 'static) {
    on_both(Host::Paused, test.clone());
    on_both(Host::Threads, test);
}

/// Runs a test that needs the clock on both runtimes.
pub(crate) fn paused(test: impl AsyncFn(Setup) -> Result<()> + Clone + Send + 'static) {
    on_both(Host::Paused, test);
}

fn on_both(host: Host, test: impl AsyncFn(Setup) -> Result<()> + Clone + Send + 'static) {
    Setup(Flavor::Single, host).run(test.clone());
    Setup(Flavor::Multi, host).run(test);
}

impl Setup {
    /// Runs a test on a thread of its own, so that even a busy loop fails it in the end.
    pub(crate) fn run(self, test: impl AsyncFnOnce(Setup) -> Result<()> + Send + 'static) {
        println!("on {self:?}");
        let (alive, ended) = channel::<()>();
        let thread = std::thread::spawn(move || {
            let _alive = alive;
            let limited = async { tokio::time::timeout(PAUSED_LIMIT, test(self)).await };
            self.tokio().block_on(limited).expect("the test hangs")
        });
        let hangs = ended.recv_timeout(WALL_LIMIT) == Err(RecvTimeoutError::Timeout);
        assert!(!hangs, "the test hangs on {self:?}");
        if let Err(error) = thread.join().unwrap_or_else(|panic| resume_unwind(panic)) {
            panic!("on {self:?}: {error:?}");
        }
    }

    pub(crate) fn tokio(self) -> tokio::runtime::Runtime {
        self.1.builder().build().unwrap()
    }

    /// A stopped runtime with these settings and no agents.
    pub(crate) fn build(self, builder: RuntimeBuilder) -> Runtime {
        match self.0 {
            Flavor::Single => builder.single_threaded(),
            Flavor::Multi => builder.workers(WORKERS).multi_threaded(),
            Flavor::Shuffled(seed) => builder.shuffled(seed),
        }
    }

    /// A stopped runtime with [`Puppet`]s of the types `a`, `b` and `c`, and their log.
    pub(crate) async fn stopped_with(self, builder: RuntimeBuilder) -> Result<(Runtime, Log)> {
        let (runtime, log) = (self.build(builder), Log::default());
        for name in ["a", "b", "c"] {
            runtime.register(name, Puppet::factory(&log)).await?;
        }
        Ok((runtime, log))
    }

    pub(crate) async fn stopped(self) -> Result<(Runtime, Log)> {
        self.stopped_with(Runtime::builder()).await
    }

    /// As [`stopped_with`](Self::stopped_with), but started.
    pub(crate) async fn running_with(self, builder: RuntimeBuilder) -> Result<(Runtime, Log)> {
        let (runtime, log) = self.stopped_with(builder).await?;
        runtime.start().await?;
        Ok((runtime, log))
    }

    pub(crate) async fn running(self) -> Result<(Runtime, Log)> {
        self.running_with(Runtime::builder()).await
    }
}

/// What happened, in order. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    pub(crate) fn push(&self, entry: impl ToString) {
        self.0.lock().unwrap().push(entry.to_string());
    }

    /// The entries since the last take.
    pub(crate) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    /// For entries whose order is not promised.
    pub(crate) fn take_sorted(&self) -> Vec<String> {
        let mut entries = self.take();
        entries.sort();
        entries
    }
}

/// What an empty [`Log`] gives.
pub(crate) const NOTHING: [&str; 0] = [];

/// Holds back whoever waits at it, until it is opened for good.
#[derive(Clone, Default)]
pub(crate) struct Gate(CancellationToken);

impl Gate {
    pub(crate) fn open(&self) {
        self.0.cancel();
    }

    pub(crate) async fn wait(&self) {
        self.0.cancelled().await;
    }
}

pub(crate) fn gates<const N: usize>() -> [Gate; N] {
    std::array::from_fn(|_| Gate::default())
}

/// Adds to a [`Puppet`]'s total, and asks for the sum.
#[derive(Clone, Debug, PartialEq, Message, Serialize, Deserialize)]
#[message(wire = "puppet.Add", reply = u64)]
pub(crate) struct Add(pub(crate) u64);

/// A message that no [`Puppet`] handles.
#[derive(Clone, Debug, PartialEq, Message, Serialize, Deserialize)]
#[message(wire = "puppet.Stray")]
pub(crate) struct Stray(pub(crate) u32);

/// A message that has no wire name.
#[derive(Message)]
pub(crate) struct Unnamed;

/// Steps for a [`Puppet`]'s `&mut self` handler. The first that fails ends it.
#[derive(Clone, Default, Message, Serialize, Deserialize)]
#[message(wire = "puppet.Script")]
#[serde(from = "usize", into = "usize")]
pub(crate) struct Script(Vec<Step>);

/// A script for a [`Puppet`]'s concurrent handler.
#[derive(Clone, Message, Serialize, Deserialize)]
#[message(wire = "puppet.Shared")]
pub(crate) struct Shared(Script);

/// A script crosses to another worker of this process as its place here.
static SENT: Mutex<Vec<Script>> = Mutex::new(Vec::new());

impl From<Script> for usize {
    fn from(script: Script) -> Self {
        let mut sent = SENT.lock().unwrap();
        sent.push(script);
        sent.len() - 1
    }
}

impl From<usize> for Script {
    fn from(place: usize) -> Self {
        SENT.lock().unwrap()[place].clone()
    }
}

type Step = Arc<dyn for<'a> Fn(&'a Context, &'a Log) -> BoxFuture<'a, Result<()>> + Send + Sync>;

pub(crate) fn script() -> Script {
    Script::default()
}

impl Script {
    pub(crate) fn then<F>(mut self, step: F) -> Self
    where
        F: for<'a> FnOnce(&'a Context, &'a Log) -> BoxFuture<'a, Result<()>>,
        F: Clone + Send + Sync + 'static,
    {
        self.0.push(Arc::new(move |ctx, log| step.clone()(ctx, log)));
        self
    }

    /// Logs what `describe` gives.
    pub(crate) fn report<T: ToString>(
        self,
        describe: impl FnOnce(&Context) -> T + Clone + Send + Sync + 'static,
    ) -> Self {
        self.then(|ctx, log| {
            log.push(describe(ctx));
            async { Ok(()) }.boxed()
        })
    }

    pub(crate) fn note(self, entry: impl ToString) -> Self {
        let entry = entry.to_string();
        self.report(|_| entry)
    }

    /// Logs the agent's id.
    pub(crate) fn sign(self) -> Self {
        self.report(|ctx| ctx.id().clone())
    }

    pub(crate) fn open(self, gate: &Gate) -> Self {
        let gate = gate.clone();
        self.then(|_, _| async move { gate.open() }.map(Ok).boxed())
    }

    pub(crate) fn wait(self, gate: &Gate) -> Self {
        let gate = gate.clone();
        self.then(|_, _| async move { gate.wait().await }.map(Ok).boxed())
    }

    pub(crate) fn sleep(self, time: Duration) -> Self {
        self.then(move |_, _| tokio::time::sleep(time).map(Ok).boxed())
    }

    pub(crate) fn hang(self) -> Self {
        self.wait(&Gate::default())
    }

    pub(crate) fn fail(self, text: &'static str) -> Self {
        self.then(move |_, _| async move { Err(Error::other(text)) }.boxed())
    }

    pub(crate) fn panic(self, text: &'static str) -> Self {
        self.then(move |_, _| panic_quietly(text))
    }

    pub(crate) fn send(self, message: impl Message + Clone + Sync, to: &str) -> Self {
        let to = id(to);
        self.then(|ctx, _| async { ctx.send(message, to).await.map(drop) }.boxed())
    }

    pub(crate) fn tell(self, message: impl Message + Clone + Sync, to: &str) -> Self {
        let to = id(to);
        self.then(|ctx, _| ctx.tell(message, to).into_future().boxed())
    }

    pub(crate) fn publish(self, message: impl Message + Clone + Sync, topic: &str) -> Self {
        let topic: TopicId = topic.parse().unwrap();
        self.then(|ctx, _| ctx.publish(message, topic).into_future().boxed())
    }

    pub(crate) fn followed_by(mut self, rest: Script) -> Self {
        self.0.extend(rest.0);
        self
    }

    pub(crate) fn shared(self) -> Shared {
        Shared(self)
    }

    async fn play(self, ctx: &Context, log: &Log) -> Result<()> {
        for step in self.0 {
            step(ctx, log).await?;
        }
        Ok(())
    }
}

/// An agent that plays [`Script`]s and keeps a total, which a crash resets.
pub(crate) struct Puppet {
    log: Log,
    pub(crate) total: u64,
}

#[agent(description = "Does as it is told")]
impl Puppet {
    pub(crate) fn new(log: &Log) -> Self {
        Self { log: log.clone(), total: 0 }
    }

    pub(crate) fn factory(log: &Log) -> impl Fn(&AgentId) -> Self + use<> {
        let log = log.clone();
        move |_| Self::new(&log)
    }

    #[handler]
    async fn add(&mut self, Add(n): Add, _: &Context) -> Result<u64> {
        self.total += n;
        Ok(self.total)
    }

    #[handler]
    async fn alone(&mut self, script: Script, ctx: &Context) -> Result<()> {
        script.play(ctx, &self.log).await
    }

    #[handler(concurrent)]
    async fn shared(&self, Shared(script): Shared, ctx: &Context) -> Result<()> {
        script.play(ctx, &self.log).await
    }
}

/// Where an intervention is called.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Point {
    Send,
    Publish,
    Response,
}

pub(crate) type Ruling = Result<Verdict, BoxError>;

/// An intervention that calls `rule` at all three points.
pub(crate) fn hook(
    rule: impl Fn(Point, &mut Payload, &Delivery) -> Ruling + Send + Sync + 'static,
) -> impl Intervention {
    struct Hook<F>(F);

    #[async_trait]
    impl<F> Intervention for Hook<F>
    where
        F: Fn(Point, &mut Payload, &Delivery) -> Ruling + Send + Sync + 'static,
    {
        async fn on_send(&self, message: &mut Payload, delivery: &Delivery) -> Ruling {
            self.0(Point::Send, message, delivery)
        }

        async fn on_publish(&self, message: &mut Payload, delivery: &Delivery) -> Ruling {
            self.0(Point::Publish, message, delivery)
        }

        async fn on_response(&self, reply: &mut Payload, delivery: &Delivery) -> Ruling {
            self.0(Point::Response, reply, delivery)
        }
    }

    Hook(rule)
}

/// Settings with one intervention, which passes everything.
pub(crate) fn intercepted() -> RuntimeBuilder {
    Runtime::builder().intervention(hook(|_, _, _| Ok(Verdict::Pass)))
}

/// Settings with one intervention, which drops each message or reply that equals `unwanted`.
pub(crate) fn dropping<T: PartialEq + Send + Sync + 'static>(unwanted: T) -> RuntimeBuilder {
    Runtime::builder().intervention(hook(move |_, payload, _| {
        Ok(if payload.downcast_ref() == Some(&unwanted) { Verdict::Drop } else { Verdict::Pass })
    }))
}

/// Panics without the panic hook's report, which would bury that of a failing test.
pub(crate) fn panic_quietly(text: &'static str) -> ! {
    resume_unwind(Box::new(text))
}

pub(crate) fn id(text: &str) -> AgentId {
    text.parse().unwrap()
}

/// Subscribes each agent type to the topic type.
pub(crate) async fn subscribe(runtime: &Runtime, topic_type: &str, types: &[&str]) -> Result<()> {
    for agent_type in types {
        runtime.add_subscription(Subscription::topic(topic_type, agent_type)?).await?;
    }
    Ok(())
}

/// Returns once the agent is in a handler, which plays `rest` when the gate is opened.
pub(crate) async fn occupy(runtime: &Runtime, agent: &str, rest: Script) -> Result<Gate> {
    let [entered, release] = gates();
    runtime.tell(script().open(&entered).wait(&release).followed_by(rest), agent).await?;
    entered.wait().await;
    Ok(release)
}

/// Polls a call once, which sends its message, and checks that it has to wait.
pub(crate) async fn begin<F: IntoFuture>(call: F) -> Pin<Box<F::IntoFuture>> {
    let mut call = Box::pin(call.into_future());
    assert!(poll_immediate(&mut call).await.is_none(), "the call finished at once");
    call
}

/// On a paused clock: whether the future is still waiting after all that can happen in `time`.
pub(crate) async fn outlasts(time: Duration, future: impl Future) -> bool {
    tokio::time::timeout(time, future).await.is_err()
}

/// The unread dead letters.
pub(crate) fn dead_letters(runtime: &Runtime) -> Vec<DeadLetter> {
    let mut letters = runtime.dead_letters();
    std::iter::from_fn(|| letters.try_next()).collect()
}

/// The kinds of the unread dead letters' reasons.
pub(crate) fn dead_letter_kinds(runtime: &Runtime) -> Vec<ErrorKind> {
    dead_letters(runtime).iter().map(|letter| letter.reason().kind()).collect()
}

/// Checks that the result is an error of this kind, whose text has each of the `mentions`.
#[track_caller]
pub(crate) fn assert_fails<T>(result: Result<T>, kind: ErrorKind, mentions: &[&str]) -> Error {
    let Err(error) = result else { panic!("expected {kind:?}, but the call succeeded") };
    assert_eq!(error.kind(), kind, "{error}");
    for mention in mentions {
        assert!(error.to_string().contains(mention), "{mention:?} is missing from: {error}");
    }
    error
}
