//! Ends a runtime for good.

use std::time::Duration;

use tokio::sync::SetOnce;
use tokio::time::Instant;

use super::control::{quiet_within, spawn_release, working_agents};
use super::core::Core;
use super::report::ShutdownReport;
use super::status::{BusyAgent, Status};
use crate::agent::Command;
use crate::cell::Phase;
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::lifecycle::Mode;
use crate::router::timers;
use crate::sync::Ordering::Relaxed;

const LOOKS: usize = 8;

/// The sole right to close a runtime. Dropping it ends the runtime at once, and makes the report.
struct CloseGuard<'a> {
    core: &'a Core,
    report: &'a SetOnce<ShutdownReport>,
    /// Known once the work under way has had its time.
    unfinished: Option<Vec<BusyAgent>>,
}

pub(crate) async fn close(core: &Core) -> Result<()> {
    if core.closing.get().is_some_and(SetOnce::initialized) {
        return Ok(());
    }
    shut_down(core, None).await.failures.map_or(Ok(()), Err)
}

/// Refuses outside messages from now on. With `drain_within`, queued work goes on for that long.
pub(crate) async fn shut_down(core: &Core, drain_within: Option<Duration>) -> ShutdownReport {
    let mut is_first = false;
    let report = core.closing.get_or_init(|| {
        is_first = true;
        SetOnce::new()
    });
    if is_first {
        let mut guard = CloseGuard { core, report, unfinished: None };
        finish_work(core, drain_within).await;
        guard.unfinished = Some(busy_agents(core));
        close_agents(core).await;
    }
    report.wait().await.clone()
}

/// Agents are looked at one after another, so one look can miss a message that goes back and forth.
fn busy_agents(core: &Core) -> Vec<BusyAgent> {
    let mut looks = (0..LOOKS).map(|_| Status::of(&core.router).busy);
    looks
        .find(|busy| !busy.is_empty() || core.router.scheduler.activity().is_quiet())
        .unwrap_or_default()
}

async fn finish_work(core: &Core, drain_within: Option<Duration>) {
    let (router, lifecycle) = (&core.router, core.lifecycle());
    let (scheduler, activity) = (&router.scheduler, router.scheduler.activity());
    let _ = scheduler.start();
    activity.begin();
    let before = lifecycle.change(|mode| match (mode, drain_within) {
        (Mode::Gone, _) => None,
        (Mode::Running | Mode::Starting | Mode::Stopped, Some(limit)) => {
            let _ = lifecycle.drain_deadline.set(host::after(limit));
            Some(Mode::Draining)
        }
        _ => Some(Mode::Closing),
    });
    if before == Mode::Stopped && drain_within.is_some() {
        let _ = spawn_release(router);
    }
    activity.end();
    timers::give_up_late_ones(router);
    core.connection.iter().filter_map(|it| it.cluster()).for_each(|cluster| cluster.leave());

    let limit = drain_within.unwrap_or(core.grace_period);
    if !lifecycle.is(Mode::Draining) {
        quiet_within(router, limit).await;
        return;
    }
    // Idleness leaves out replies that wait for their `Replier`, but permits count those.
    let is_over =
        || (scheduler.permits.are_all_free() && activity.is_idle()) || lifecycle.is(Mode::Gone);
    tokio::select! {
        biased;
        () = activity.until(|| is_over().then_some(())) => {}
        () = async { host::sleep(limit).await } => {}
    }
}

/// Cuts short what is still running, runs the close hooks, and waits for the workers to end.
async fn close_agents(core: &Core) {
    let (router, failures, grace) = (&core.router, core.failures(), core.grace_period);
    let before = core.lifecycle().change(|mode| (mode != Mode::Gone).then_some(Mode::Closed));
    core.fail_pending();
    for cell in router.cells.directory.sorted() {
        let state = cell.lock();
        if state.phase != Phase::Unlisted {
            Command::Close.post_locked(&cell, state);
            cell.resume();
        }
    }
    let is_saving = || core.durability.as_ref().is_some_and(|it| it.writer.is_busy());
    let mut is_quiet = quiet_within(router, grace).await;
    // A store that is slow or away gets what is left of a shutdown's time.
    if let Some(deadline) =
        core.lifecycle().drain_deadline.get().filter(|_| !is_quiet && is_saving())
    {
        is_quiet = quiet_within(router, deadline.saturating_duration_since(Instant::now())).await;
    }
    if !is_quiet {
        let text = match working_agents(router) {
            agents if is_saving() => {
                format!("the store has not answered in time, so these may not be saved: {agents}")
            }
            agents => format!("close hooks did not finish within {grace:?} in: {agents}"),
        };
        failures.push(Error::new(ErrorKind::Timeout, text));
    }
    if let Some(connection) = core.connection.as_ref().filter(|_| before != Mode::Gone) {
        connection.disconnect().await.unwrap_or_else(|failure| failures.push(failure));
    }
    core.tear_down();
    router.scheduler.join().await;
    if let Some(durability) = core.durability.as_ref().filter(|_| before != Mode::Gone) {
        durability.writer.ended().await.unwrap_or_else(|failure| failures.push(failure));
    }
}

impl Drop for CloseGuard<'_> {
    fn drop(&mut self) {
        let unfinished =
            self.unfinished.take().unwrap_or_else(|| Status::of(&self.core.router).busy);
        self.core.tear_down();
        let log = self.core.failures();
        let (undelivered, failures) = (log.undelivered.load(Relaxed), log.take().err());
        let _ = self.report.set(ShutdownReport { unfinished, undelivered, failures });
    }
}
