//! Measures how the cost of timers, waiting handlers and listeners grows with their number.

use std::time::{Duration, Instant};

use agentbus::BoxError;
use agentbus::prelude::*;
use agentbus_bench::{resident_bytes, runtimes};
use futures_util::future::try_join_all;
use tokio::sync::watch;

const TIMERS: u64 = 300_000;

#[derive(Clone, Message)]
struct Note;

/// Has the hub ask this many leaves at once.
#[derive(Message)]
struct Gather(usize);

struct Hub;

#[agent]
impl Hub {
    #[handler]
    async fn gather(&mut self, Gather(count): Gather, ctx: &Context) -> Result<()> {
        try_join_all((0..count).map(|key| ctx.send(Note, ("leaf", key.to_string())))).await?;
        Ok(())
    }

    #[handler]
    async fn note(&mut self, _: Note, _: &Context) {}
}

fn main() -> Result<(), BoxError> {
    let (mut host, runtime) = runtimes(1, Runtime::builder());
    host.build()?.block_on(async {
        let (open, gate) = watch::channel(false);
        let leaf = async move |_: Note, _: &Context| drop(gate.clone().wait_for(|&it| it).await);
        runtime.register_closure("leaf", leaf).await?;
        let caller = async |note: Note, ctx: &Context| ctx.send(note, "hub/1").await;
        runtime.register_closure("caller", caller).await?;
        runtime.register("hub", |_| Hub).await?;
        runtime.start().await?;

        timers(&runtime).await?;
        growth("handlers that ask one which awaits as many", 400, async |count| {
            waiting_handlers(&runtime, &open, count).await
        })
        .await?;
        growth("listeners on one topic", 2_000, async |count| listeners(&runtime, count).await)
            .await?;
        Ok(runtime.close().await?)
    })
}

async fn timers(runtime: &Runtime) -> Result<(), BoxError> {
    let before = resident_bytes()?;
    for _ in 0..TIMERS {
        runtime.tell(Note, "hub/1").after(Duration::from_secs(3)).await?;
    }
    println!("a timer takes {} bytes", (resident_bytes()? - before) / TIMERS);
    Ok(runtime.idle().await?)
}

/// Prints the median time of a round with `count`, and with ten times as many.
async fn growth(name: &str, count: usize, round: impl AsyncFn(usize) -> Result<()>) -> Result<()> {
    let mut medians = Vec::new();
    for count in [count, 10 * count] {
        let mut times = Vec::new();
        for _ in 0..15 {
            let start = Instant::now();
            round(count).await?;
            times.push(start.elapsed());
        }
        times.sort_unstable();
        medians.push(times[times.len() / 2]);
    }
    let (few, many) = (medians[0], medians[1]);
    let ratio = many.div_duration_f64(few);
    println!("{count} {name}: {few:.2?}; ten times as many: {many:.2?}, {ratio:.1} times");
    Ok(())
}

async fn waiting_handlers(
    runtime: &Runtime,
    open: &watch::Sender<bool>,
    count: usize,
) -> Result<()> {
    open.send_replace(false);
    runtime.tell(Gather(count), "hub/1").await?;
    // Each leaf has its own receiver while it waits.
    while open.receiver_count() <= count {
        tokio::task::yield_now().await;
    }
    for key in 0..count {
        runtime.tell(Note, ("caller", key.to_string())).await?;
    }
    // This is scheduled behind the callers.
    runtime.send(Note, "hub/2").await?;
    open.send_replace(true);
    runtime.idle().await
}

async fn listeners(runtime: &Runtime, count: usize) -> Result<()> {
    let mut listeners = Vec::new();
    for _ in 0..count {
        listeners.push(runtime.listen::<Note>("news/1").await?);
    }
    Ok(())
}
