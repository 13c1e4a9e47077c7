//! The callers, and agentbus's side.

use std::time::{Duration, Instant};

use agentbus::prelude::*;
use agentbus::{BoxError, RuntimeBuilder};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

pub(crate) const ROUNDS: usize = 5;
pub(crate) const ROUND: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Plain,
    Durable,
    /// Durable, and with a message id.
    Keyed,
}

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "Add", reply = u64)]
struct Add {
    value: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Tally {
    total: u64,
}

#[agent(state)]
impl Tally {
    #[handler]
    async fn add(&mut self, Add { value }: Add, _: &Context) -> Result<u64> {
        self.total += value;
        Ok(self.total)
    }
}

/// Has each caller call again and again for one round, with its number and that of the call. Gives the number of
/// calls, and their rate.
pub(crate) async fn repeat<F>(
    callers: usize,
    call: impl Fn(usize, u64) -> F + Clone + Send + 'static,
) -> Result<(u64, f64), BoxError>
where
    F: Future<Output = Result<(), BoxError>> + Send,
{
    let clock = Instant::now();
    let caller = |caller| {
        let call = call.clone();
        async move {
            let mut calls = 0;
            while clock.elapsed() < ROUND {
                call(caller, calls).await?;
                calls += 1;
            }
            Ok::<_, BoxError>(calls)
        }
    };
    let calls: u64 = JoinSet::from_iter((0..callers).map(caller))
        .join_all()
        .await
        .into_iter()
        .sum::<Result<_, _>>()?;
    Ok((calls, calls as f64 / clock.elapsed().as_secs_f64()))
}

/// Each caller has an agent of its own on the other worker. A request to a durable one is stored,
/// delivered, handled, committed and answered.
pub(crate) async fn requests(
    worker: impl Fn() -> RuntimeBuilder,
    callers: usize,
    kind: Kind,
) -> Result<f64, BoxError> {
    let [client, host] = [(); 2].map(|()| worker().multi_threaded());
    let tallies = host.register("tally", |_| Tally::default());
    if kind == Kind::Plain { tallies } else { tallies.durable() }.await?;
    tokio::try_join!(host.start(), client.start())?;
    let sender = client.clone();
    let call = move |caller: usize, call: u64| {
        let sender = sender.clone();
        async move {
            let request = sender.send(Add { value: 1 }, ("tally", caller.to_string()));
            if kind == Kind::Keyed { request.message_id(call.to_string()) } else { request }
                .await?;
            Ok(())
        }
    };
    let (calls, rate) = repeat(callers, call).await?;
    let handled: u64 =
        host.save_state().await?.values().filter_map(|it| it["total"].as_u64()).sum();
    tokio::try_join!(host.close(), client.close())?;
    if handled == calls {
        Ok(rate)
    } else {
        Err(format!("{handled} of {calls} were handled").into())
    }
}

/// How long after one of two hosts has vanished all agents have answered.
pub(crate) fn failover(
    tokio: &tokio::runtime::Runtime,
    worker: impl Fn() -> RuntimeBuilder,
) -> Result<Duration, BoxError> {
    let doomed = tokio::runtime::Runtime::new()?;
    let host = async || {
        let runtime = worker().multi_threaded();
        runtime.register("tally", |_| Tally::default()).durable().await?;
        runtime.start().await.map(|()| runtime)
    };
    let (_vanishing, survivor) = (doomed.block_on(host())?, tokio.block_on(host())?);
    let ask = |key: u32| survivor.send(Add { value: 1 }, ("tally", key.to_string())).into_future();
    tokio.block_on(try_join_all((0..256).map(ask)))?;
    // At any point between two renewals of its lease.
    std::thread::sleep(Duration::from_millis(fastrand::u64(1000..2000)));
    // Its tasks and sockets go, as in a process that is killed.
    drop(doomed);
    let clock = Instant::now();
    tokio.block_on(try_join_all((0..256).map(ask)))?;
    Ok(clock.elapsed())
}
