//! A request finds its session by name, which asks its tool and tells its log. The client waits for
//! all of it.

use std::collections::BTreeSet;
use std::time::Instant;

use agentbus::BoxError;
use agentbus::prelude::*;
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::form::Form;
use crate::{MINUTE, Measurement, console};

const CLIENTS: u64 = 64;
const SESSIONS: u64 = 10_000;
pub(crate) const TEXT: &str = "Where is the parcel that I ordered on Monday? It was due yesterday.";

#[derive(Message)]
#[message(reply = usize)]
struct Turn(String);

#[derive(Message)]
#[message(reply = usize)]
struct Look(String);

#[derive(Clone, Message)]
struct Logged(usize);

#[derive(Message)]
#[message(reply = usize)]
struct Total;

struct Session;

#[agent]
impl Session {
    #[handler]
    async fn turn(&mut self, Turn(text): Turn, ctx: &Context) -> Result<usize> {
        let found = ctx.send(Look(text), ("tool", ctx.id().key())).await?;
        ctx.publish(Logged(found), DefaultTopic.with_type("log")).await?;
        Ok(found)
    }
}

struct Tool;

#[agent]
impl Tool {
    #[handler]
    async fn look(&mut self, Look(text): Look, _: &Context) -> Result<usize> {
        Ok(text.len())
    }
}

struct Log(usize);

#[agent(subscribe = "log")]
impl Log {
    #[handler]
    async fn logged(&mut self, Logged(n): Logged, _: &Context) {
        self.0 += n;
    }

    #[handler]
    async fn total(&mut self, _: Total, _: &Context) -> Result<usize> {
        Ok(self.0)
    }
}

pub(crate) async fn run(runtime: Runtime, form: Form, n: u64) -> Result<Measurement, BoxError> {
    runtime.register("session", |_| Session).await?;
    runtime.register("tool", |_| Tool).await?;
    runtime.register("log", |_| Log(0)).await?;
    runtime.start().await?;

    let shared = runtime.clone();
    let load = clients(n, move |key| {
        let runtime = shared.clone();
        async move {
            if form == Form::NoScope {
                return runtime.send(Turn(TEXT.into()), ("session", key.as_str())).await.unwrap();
            }
            let scope = runtime.scope().timeout(MINUTE).message_limit(1_000).open();
            let found = scope.send(Turn(TEXT.into()), ("session", key.as_str())).await.unwrap();
            scope.idle().await.unwrap();
            found
        }
    });
    let mut outcome = match form {
        Form::Console => console::open_during(&runtime, load).await?,
        _ => load.await,
    };

    runtime.idle().await?;
    let turns = 0..outcome.ops / CLIENTS;
    let used: BTreeSet<_> =
        turns.flat_map(|turn| (0..CLIENTS).map(move |client| session(client, turn))).collect();
    let mut logged = 0;
    for &session in &used {
        logged += runtime.send(Total, ("log", key(session))).await?;
    }
    assert_eq!(logged, outcome.ops as usize * TEXT.len());
    outcome.deliveries += used.len() as u64;
    Ok(outcome)
}

/// The step is prime, so a client visits every session before it returns to one.
fn session(client: u64, turn: u64) -> u64 {
    (client + turn * 7919) % SESSIONS
}

fn key(session: u64) -> String {
    format!("customer-{session}")
}

/// Shares `n` requests, rounded up, among the clients. `request` makes one to the session with this key.
pub(crate) async fn clients<F: Future<Output = usize> + Send>(
    n: u64,
    request: impl Fn(String) -> F + Clone + Send + 'static,
) -> Measurement {
    let ops = n.next_multiple_of(CLIENTS);
    let start = Instant::now();
    let mut all = JoinSet::new();
    for client in 0..CLIENTS {
        let request = request.clone();
        all.spawn(async move {
            for turn in 0..ops / CLIENTS {
                let key = key(session(client, turn));
                let found = request(key).instrument(tracing::info_span!("request")).await;
                assert_eq!(found, TEXT.len());
            }
        });
    }
    all.join_all().await;
    Measurement { ops, elapsed: start.elapsed(), deliveries: 3 * ops }
}
