//! The latency of a request to a quiet agent, while busy ones take all the time there is.
//!
//! A thread outside the runtime spawns a task for each request, as a server does for a connection,
//! and the clock runs from then until the task has its reply. So the wait for the caller's own turn
//! counts too, and a starved runtime cannot hold up the timeout.

mod agents;
mod tasks;

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use agentbus::BoxError;
use agentbus_bench::{burn, runtimes};
use serde_json::{Value, json};
use tokio::runtime::Handle;

use crate::form::Form;

const PIPELINES: usize = 2;
/// Long enough for the load to fill its queues.
const WARM_UP: Duration = Duration::from_millis(200);
/// A load that handles nothing for this long has stopped.
const STALL: Duration = Duration::from_secs(20);

static HANDLED: AtomicU64 = AtomicU64::new(0);

/// What keeps the runtime busy. Each of its messages takes about 100 microseconds.
#[derive(Clone, Copy)]
pub(crate) enum Load {
    /// Each is `parse -> store`, and a task feeds it as fast as backpressure allows.
    Pipelines,
    /// Each pair passes its messages back and forth for ever.
    Pairs { count: usize, messages: usize },
}

/// The quiet agent.
trait Quiet: Clone + Send + 'static {
    /// Returns how many requests it has had, with this one.
    fn ask(self) -> impl Future<Output = Result<u64, BoxError>> + Send;
}

fn work() {
    for _ in 0..5 {
        black_box(burn(black_box(1)));
    }
    HANDLED.fetch_add(1, Ordering::Relaxed);
}

/// Makes up to `n` requests, for up to `limit`. One that takes `limit` ends the run as timed out.
pub(crate) fn measure(
    load: Load,
    form: Form,
    threads: usize,
    n: u64,
    limit: Duration,
) -> Result<Value, BoxError> {
    let (mut host, runtime) = runtimes(threads, form.builder());
    if threads == 1 {
        // By default this runtime looks for tasks from other threads every 31 polls, and that wait
        // would hide the one that is measured. The multi-threaded one tunes the interval itself,
        // and at 1 would starve its local queues.
        host.global_queue_interval(1);
    }
    let host = host.build()?;
    let handle = host.handle().clone();
    // It is never joined, because a runtime that starves may never get to stop.
    std::thread::spawn(move || host.block_on(std::future::pending::<()>()));
    if form.is_by_hand() {
        probe(&handle, tasks::start(load), n, limit)
    } else {
        probe(&handle, agents::start(runtime, load, form), n, limit)
    }
}

fn probe<Q: Quiet>(
    host: &Handle,
    start: impl Future<Output = Result<Q, BoxError>> + Send + 'static,
    n: u64,
    limit: Duration,
) -> Result<Value, BoxError> {
    let Some(quiet) = within(host, limit, start)? else {
        return Ok(json!({ "microseconds": [], "timed_out": true, "busy_per_second": 0 }));
    };
    sleep(WARM_UP);

    let (began, handled) = (Instant::now(), HANDLED.load(Ordering::Relaxed));
    let (mut microseconds, mut timed_out) = (Vec::new(), false);
    for expected in 1..=n {
        // A fixed pause would fall into step with the scheduler's turns.
        sleep(Duration::from_micros(fastrand::u64(500..5_000)));
        let (quiet, sent) = (quiet.clone(), Instant::now());
        let request = async move { Ok((quiet.ask().await?, sent.elapsed())) };
        let Some((count, latency)) = within(host, limit, request)? else {
            timed_out = true;
            break;
        };
        assert_eq!(count, expected);
        microseconds.push(latency.as_micros() as u64);
        if began.elapsed() >= limit {
            break;
        }
    }
    let busy = (HANDLED.load(Ordering::Relaxed) - handled) as f64 / began.elapsed().as_secs_f64();
    check_load_goes_on()?;
    Ok(json!({
        "microseconds": microseconds,
        "timed_out": timed_out,
        "busy_per_second": busy.round(),
    }))
}

/// Runs `work` as a task, and returns `None` if it has not finished within `limit`.
fn within<T: Send + 'static>(
    host: &Handle,
    limit: Duration,
    work: impl Future<Output = Result<T, BoxError>> + Send + 'static,
) -> Result<Option<T>, BoxError> {
    let (sender, result) = mpsc::channel();
    host.spawn(async move { sender.send(work.await).is_ok() });
    match result.recv_timeout(limit) {
        Ok(result) => result.map(Some),
        Err(RecvTimeoutError::Timeout) => Ok(None),
        Err(RecvTimeoutError::Disconnected) => Err("a task panicked".into()),
    }
}

/// A load that had died would make any runtime look fair.
fn check_load_goes_on() -> Result<(), BoxError> {
    let (began, handled) = (Instant::now(), HANDLED.load(Ordering::Relaxed));
    while HANDLED.load(Ordering::Relaxed) == handled {
        if began.elapsed() > STALL {
            return Err("the busy agents have stopped".into());
        }
        sleep(Duration::from_millis(1));
    }
    Ok(())
}
