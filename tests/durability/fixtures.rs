//! The stores, and an agent that does what its stored messages say.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use agentbus::prelude::*;
use agentbus::store::Store;
use agentbus::{Deferred, MemoryStore, Registration, RuntimeBuilder, TimerId};
use agentbus_sqlite::SqliteStore;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

pub(crate) use crate::flaky::{Breaker, Flaky};
use crate::flaky_transport::FlakyTransport;
pub(crate) use crate::server::Engine;
use crate::server::Options;
pub(crate) use crate::support::*;

pub(crate) const DAY: Duration = Duration::from_secs(86_400);

/// What outlasts a runtime.
#[derive(Clone)]
pub(crate) enum Disk {
    Memory(MemoryStore),
    Sqlite(Arc<TempDir>),
    /// With its URL.
    Cluster(Engine, String),
}

impl Disk {
    pub(crate) fn sqlite() -> Self {
        Self::Sqlite(Arc::new(TempDir::new().unwrap()))
    }

    pub(crate) fn cluster(engine: Engine) -> Self {
        Self::Cluster(engine, engine.start_for_thread())
    }

    pub(crate) fn all() -> [Self; 2] {
        [Self::Memory(MemoryStore::default()), Self::sqlite()]
    }

    pub(crate) fn store(&self) -> Box<dyn Store> {
        match self {
            Self::Memory(store) => Box::new(store.clone()),
            Self::Sqlite(folder) => Box::new(SqliteStore::new(folder.path().join("agents.db"))),
            Self::Cluster(..) => panic!("a cluster's store comes with its transport"),
        }
    }
}

/// A place where one runtime follows another.
#[derive(Clone)]
pub(crate) struct World {
    pub(crate) setup: Setup,
    pub(crate) disk: Disk,
    pub(crate) breaker: Breaker,
    pub(crate) log: Log,
    /// How often each [`Op::Meet`] has been reached.
    visits: Arc<Mutex<HashMap<String, u32>>>,
}

/// Runs a test on each store and each runtime, on paused time and on real threads.
pub(crate) fn in_every_world(test: impl AsyncFn(World) -> Result<()> + Clone + Send + 'static) {
    in_local_worlds(test.clone());
    in_a_cluster(test);
}

/// For a test that a cluster can pass in real time, as it waits for seconds at most.
pub(crate) fn in_timed_worlds(test: impl AsyncFn(World) -> Result<()> + Clone + Send + 'static) {
    in_paused_worlds(test.clone());
    in_a_cluster(test);
}

pub(crate) fn in_a_cluster(test: impl AsyncFn(World) -> Result<()> + Clone + Send + 'static) {
    for engine in Engine::all() {
        let (disk, test) = (Disk::cluster(engine), test.clone());
        Setup(Flavor::Multi, Host::Threads)
            .run(async move |setup| test(World::new(setup, disk)).await);
    }
}

/// For a test that takes snapshots, or writes to the store behind the runtime's back.
pub(crate) fn in_local_worlds(test: impl AsyncFn(World) -> Result<()> + Clone + Send + 'static) {
    in_worlds(&[Host::Paused, Host::Threads], test);
}

/// For a test that needs the clock.
pub(crate) fn in_paused_worlds(test: impl AsyncFn(World) -> Result<()> + Clone + Send + 'static) {
    in_worlds(&[Host::Paused], test);
}

fn in_worlds(hosts: &[Host], test: impl AsyncFn(World) -> Result<()> + Clone + Send + 'static) {
    for (&host, flavor) in hosts.iter().flat_map(|it| [(it, Flavor::Single), (it, Flavor::Multi)]) {
        for disk in Disk::all() {
            let test = test.clone();
            Setup(flavor, host).run(async move |setup| test(World::new(setup, disk)).await);
        }
    }
}

impl World {
    pub(crate) fn new(setup: Setup, disk: Disk) -> Self {
        let (breaker, log, visits) = Default::default();
        Self { setup, disk, breaker, log, visits }
    }

    pub(crate) fn file(&self) -> std::path::PathBuf {
        let Disk::Sqlite(folder) = &self.disk else { panic!("the store has no file") };
        folder.path().join("agents.db")
    }

    /// Another place, with nothing in its store.
    pub(crate) fn elsewhere(&self) -> Self {
        Self::new(self.setup, Disk::sqlite())
    }

    /// A stopped runtime with no agents.
    pub(crate) fn bare(&self, builder: RuntimeBuilder) -> Runtime {
        self.setup.build(self.on_disk(builder))
    }

    pub(crate) fn on_disk(&self, builder: RuntimeBuilder) -> RuntimeBuilder {
        match &self.disk {
            Disk::Cluster(engine, url) => {
                let (options, breaker) =
                    (Options { partitions: 3, ..Options::default() }, self.breaker.clone());
                match engine {
                    Engine::Nats => {
                        builder.transport(FlakyTransport(options.nats(url.clone()), breaker))
                    }
                    Engine::Postgres => {
                        builder.transport(FlakyTransport(options.postgres(url.clone()), breaker))
                    }
                }
            }
            disk => builder.store(Flaky::new(disk.store(), &self.breaker)),
        }
    }

    pub(crate) fn register<'a>(&self, runtime: &'a Runtime, name: &str) -> Registration<'a, Clerk> {
        let world = self.clone();
        runtime.register(name, move |_| Clerk { world: world.clone(), book: Book::default() })
    }

    /// A stopped runtime with [`Clerk`]s of the types `durable` and `plain`, both on topic `news`.
    pub(crate) async fn stopped_with(&self, builder: RuntimeBuilder) -> Result<Runtime> {
        let runtime = self.bare(builder);
        self.register(&runtime, "durable").durable().subscribe("news").await?;
        self.register(&runtime, "plain").subscribe("news").await?;
        Ok(runtime)
    }

    pub(crate) async fn stopped(&self) -> Result<Runtime> {
        self.stopped_with(Runtime::builder()).await
    }

    pub(crate) async fn running_with(&self, builder: RuntimeBuilder) -> Result<Runtime> {
        let runtime = self.stopped_with(builder).await?;
        runtime.start().await.map(|()| runtime)
    }

    pub(crate) async fn running(&self) -> Result<Runtime> {
        self.running_with(Runtime::builder()).await
    }

    /// Ends the runtime as a crash would, with no saving and no hooks, and starts another.
    pub(crate) async fn crash(&self, runtime: Runtime) -> Result<Runtime> {
        drop(runtime);
        self.running().await
    }

    pub(crate) fn visits(&self, place: &str) -> u32 {
        self.visits.lock().unwrap().get(place).copied().unwrap_or(0)
    }

    /// Waits until handlers have come to the place this often.
    pub(crate) async fn until_met(&self, place: &str, times: u32) {
        while self.visits(place) < times {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    pub(crate) fn visit(&self, place: &str) -> u32 {
        *self.visits.lock().unwrap().entry(place.to_owned()).and_modify(|it| *it += 1).or_insert(1)
    }
}

/// Steps for a [`Clerk`]. The reply is its total.
#[derive(Clone, Debug, PartialEq, Message, Serialize, Deserialize)]
#[message(wire = "Ops", reply = i64)]
pub(crate) struct Ops(pub(crate) Vec<Op>);

pub(crate) fn ops<const N: usize>(ops: [Op; N]) -> Ops {
    Ops(ops.into())
}

pub(crate) fn add(amount: i64) -> Ops {
    ops([Op::Add(amount)])
}

pub(crate) async fn total(runtime: &Runtime, agent: &str) -> Result<i64> {
    runtime.send(ops([]), agent).await
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Op {
    Add(i64),
    /// Makes the total depend on the order of messages.
    Append(i64),
    Log(String),
    /// Logs the name of the message's [`User`].
    LogUser,
    Fail,
    FailForGood,
    /// Makes every write fail from now on.
    FillDisk,
    Panic,
    Hang,
    Sleep(Duration),
    /// Keeps running, and never ends.
    Spin,
    /// Waits until the message is cancelled, and fails with that.
    Wait,
    /// Does these only the first so many times that any handler comes to this place.
    Meet(String, u32, Ops),
    Tell(Ops, String),
    Publish(Ops, String),
    /// Adds the reply to the total.
    Ask(Ops, String),
    /// Does these, and goes on if they fail.
    Try(Ops),
    /// Does these as an effect, which logs its key and gives ten.
    Effect(Ops),
    After(Duration, Ops, String),
    Every(Duration, Ops, String),
    CancelTimer,
    Spawn(String),
    SpawnTell(Ops, String),
    Emit(i64),
    Subscribe(String),
}

pub(crate) fn first_time(place: &str, op: Op) -> Op {
    Op::Meet(place.to_owned(), 1, ops([op]))
}

pub(crate) fn tell(message: Ops, to: &str) -> Op {
    Op::Tell(message, to.to_owned())
}

pub(crate) fn ask(message: Ops, to: &str) -> Op {
    Op::Ask(message, to.to_owned())
}

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "Later", codec = "bincode")]
pub(crate) struct Later;

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "User")]
pub(crate) struct User(pub(crate) String);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Book {
    pub(crate) total: i64,
    timer: Option<TimerId>,
}

pub(crate) struct Clerk {
    world: World,
    pub(crate) book: Book,
}

#[agent(state = book)]
impl Clerk {
    #[handler]
    async fn ops(&mut self, ops: Ops, ctx: &Context) -> Result<i64> {
        self.play(ops, ctx).await.map(|()| self.book.total)
    }

    #[handler]
    async fn later(&mut self, _: Later, _: &Context) -> Result<Deferred<()>> {
        Ok(Deferred::spawn(async |_| Ok(())))
    }

    fn play<'a>(&'a mut self, Ops(ops): Ops, ctx: &'a Context) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            for op in ops {
                self.perform(op, ctx).await?;
            }
            Ok(())
        })
    }

    async fn perform(&mut self, op: Op, ctx: &Context) -> Result<()> {
        let (book, log) = (&mut self.book, self.world.log.clone());
        match op {
            Op::Add(amount) => book.total += amount,
            Op::Append(digit) => book.total = book.total * 10 + digit,
            Op::Log(entry) => log.push(entry),
            Op::Fail => return Err(Error::other("refused")),
            Op::LogUser => log.push(ctx.value::<User>().map_or("nobody", |user| &user.0)),
            Op::FailForGood => return Err(Error::other("refused").into_final()),
            Op::FillDisk => self.world.breaker.fill_after(0),
            Op::Spin => loop {
                tokio::time::sleep(Duration::from_millis(1)).await;
            },
            Op::Panic => panic_quietly("broken"),
            Op::Sleep(time) => tokio::time::sleep(time).await,
            Op::Hang => std::future::pending().await,
            Op::Wait => return Err(ctx.cancelled().await),
            Op::Meet(place, times, ops) if self.world.visit(&place) <= times => {
                self.play(ops, ctx).await?;
            }
            Op::Meet(..) => {}
            Op::Tell(ops, to) => ctx.tell(ops, to).await?,
            Op::Publish(ops, topic) => ctx.publish(ops, topic.as_str()).await?,
            Op::Ask(ops, to) => book.total += ctx.send(ops, to).await?,
            Op::Try(ops) => drop(self.play(ops, ctx).await),
            Op::Effect(ops) => {
                let acting = ctx.effect("effect", |key| async {
                    log.push(key);
                    self.play(ops, ctx).await.map(|()| 10)
                });
                self.book.total += acting.await?;
            }
            Op::After(delay, ops, to) => book.timer = Some(ctx.tell(ops, to).after(delay).await?),
            Op::Every(period, ops, to) => book.timer = Some(ctx.tell(ops, to).every(period).await?),
            Op::CancelTimer => ctx.cancel_timer(book.timer.take().unwrap()).await?,
            Op::Spawn(entry) => ctx.spawn(async move |_| {
                log.push(entry);
                Ok(())
            })?,
            Op::SpawnTell(ops, to) => ctx.spawn(async move |ctx| ctx.tell(ops, to).await)?,
            Op::Emit(event) => ctx.emit(add(event)).await?,
            Op::Subscribe(topic) => {
                ctx.runtime().add_subscription(Subscription::topic(&topic, "durable")?).await?;
            }
        }
        Ok(())
    }
}

/// The reasons of the stored dead letters.
pub(crate) async fn buried(runtime: &Runtime) -> Result<Vec<String>> {
    Ok(runtime.stored_dead_letters(0).await?.iter().map(|it| it.reason().to_owned()).collect())
}
