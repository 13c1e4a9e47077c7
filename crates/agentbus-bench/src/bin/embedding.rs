//! Measures what agentbus costs the service around it, on one thread and on two.

use std::hint::black_box;
use std::time::{Duration, Instant};

use agentbus::BoxError;
use agentbus::prelude::*;
use agentbus_bench::{burn, drive, resident_bytes};

/// Goes back and forth between two agents for as long as its scope lasts.
#[derive(Clone, Message)]
struct Forever {
    works: bool,
}

/// Asks the other agent for 20 µs of work, again and again, for as long as its scope lasts.
#[derive(Clone, Message)]
struct Pester;

#[derive(Message)]
struct Work;

#[derive(Clone, Message)]
struct CountDown(u32);

struct Player;

#[agent(default_subscription)]
impl Player {
    #[handler]
    async fn forever(&mut self, ball: Forever, ctx: &Context) -> Result<()> {
        if ball.works {
            black_box(burn(black_box(1)));
        }
        ctx.publish(ball, DefaultTopic).await
    }

    #[handler]
    async fn pester(&mut self, _: Pester, ctx: &Context) -> Result<()> {
        let other = ctx.runtime().address::<Self>(("pong", ctx.id().key()))?;
        loop {
            ctx.send(Work, &other).await?;
        }
    }

    #[handler]
    async fn work(&mut self, _: Work, _: &Context) {
        black_box(burn(black_box(1)));
    }

    #[handler]
    async fn count_down(&mut self, CountDown(n): CountDown, ctx: &Context) -> Result<()> {
        if n > 1 {
            ctx.publish(CountDown(n - 1), DefaultTopic).await?;
        }
        Ok(())
    }
}

fn main() -> Result<(), BoxError> {
    for threads in [1, 2] {
        println!("{threads} thread(s)");
        drive(threads, Runtime::builder(), async |runtime| {
            for agent_type in ["ping", "pong"] {
                runtime.register(agent_type, |_| Player).releasable().max_resident(1_000).await?;
            }
            runtime.start().await?;
            scopes(&runtime).await?;
            for count in [1, 500] {
                under_load(&runtime, count, "empty handlers", Forever { works: false }).await?;
                under_load(&runtime, count, "20 µs handlers", Forever { works: true }).await?;
            }
            under_load(&runtime, 2, "a loop of 20 µs requests", Pester).await?;
            turnover(&runtime).await?;
            unrelated_subscriptions(&runtime).await?;
            Ok(runtime.close().await?)
        })?;
    }
    Ok(())
}

/// The median over several rounds of the nanoseconds that each of `count` operations takes.
async fn nanoseconds(count: u32, mut round: impl AsyncFnMut() -> Result<()>) -> Result<u128> {
    let mut times = Vec::new();
    for _ in 0..9 {
        let start = Instant::now();
        round().await?;
        times.push(start.elapsed() / count);
    }
    Ok(percentile(times, 50).as_nanos())
}

fn percentile(mut times: Vec<Duration>, percent: usize) -> Duration {
    times.sort_unstable();
    times[times.len() * percent / 100]
}

async fn scopes(runtime: &Runtime) -> Result<()> {
    const COUNT: u32 = 20_000;
    for (name, timeout) in [("a scope", None), ("one with a timeout", Some(Duration::from_secs(9)))]
    {
        let runtime = runtime.clone();
        let cost = nanoseconds(COUNT, async move || {
            for _ in 0..COUNT {
                let scope =
                    timeout.into_iter().fold(runtime.scope(), |it, limit| it.timeout(limit));
                scope.open().idle().await?;
                tokio::task::consume_budget().await;
            }
            runtime.idle().await
        });
        println!("  open and close {name}: {} ns", cost.await?);
    }
    Ok(())
}

/// How late the host's timers are, and how long a short conversation takes, beside endless ones.
async fn under_load(
    runtime: &Runtime,
    conversations: u32,
    name: &str,
    first: impl Message + Clone,
) -> Result<()> {
    const SAMPLES: usize = 1_000;
    let load = runtime.scope().open();
    for key in 0..conversations {
        load.tell(first.clone(), ("ping", format!("busy-{key}"))).await?;
    }
    let mut waits = Vec::new();
    for _ in 0..SAMPLES {
        let start = Instant::now();
        tokio::time::sleep(Duration::from_millis(1)).await;
        waits.push(start.elapsed());
    }

    println!("  beside {conversations} endless conversation(s) with {name}:");
    println!("    a 1 ms timer fires after {:.2?} (p99)", percentile(waits, 99));

    let mut times = Vec::new();
    for _ in 0..SAMPLES / conversations.min(50) as usize {
        let start = Instant::now();
        converse(runtime, "short").await?;
        times.push(start.elapsed());
    }
    println!("    ten messages of another take {:.2?} (p99)", percentile(times, 99));
    load.cancel();
    runtime.idle().await
}

async fn converse(runtime: &Runtime, key: &str) -> Result<()> {
    let scope = runtime.scope().open();
    scope.tell(CountDown(10), ("ping", key)).await?;
    scope.idle().await
}

/// Whether memory stays flat as conversations come and go.
async fn turnover(runtime: &Runtime) -> Result<()> {
    let mut sizes = Vec::new();
    for key in 1..=500_000 {
        converse(runtime, &key.to_string()).await?;
        if [10_000, 100_000, 500_000].contains(&key) {
            sizes.push(format!("{} kB after {key}", resident_bytes()? / 1024));
        }
    }
    println!("  resident memory as conversations pass: {}", sizes.join(", "));
    Ok(())
}

async fn unrelated_subscriptions(runtime: &Runtime) -> Result<()> {
    const COUNT: u32 = 100_000;
    let mut added = 0;
    for total in [10, 100_000] {
        for index in added..total {
            let kind = if index % 2 == 0 { Subscription::topic } else { Subscription::prefix };
            runtime.add_subscription(kind(&format!("other.{index}"), "ping")?).await?;
        }
        added = total;
        let runtime = runtime.clone();
        let cost = nanoseconds(COUNT, async move || {
            for _ in 0..COUNT {
                runtime.publish(CountDown(1), DefaultTopic).await?;
            }
            runtime.idle().await
        });
        println!(
            "  publish to 2 agents beside {total} unrelated subscriptions: {} ns",
            cost.await?
        );
    }
    Ok(())
}
