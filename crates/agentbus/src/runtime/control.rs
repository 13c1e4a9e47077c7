//! Starting, stopping, stepping and waiting for idleness.

use std::sync::Arc;
use std::time::Duration;

use super::core::Core;
use crate::cell::Cell;
use crate::durable::recovery;
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::lifecycle::Mode;
use crate::remote::Connection;
use crate::router::Router;
use crate::scheduler::TaskKind;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WhenIdle {
    /// The runtime stops in the same instant.
    Stop,
    GoOn,
}

pub(crate) async fn start(core: &Core) -> Result<()> {
    let (lifecycle, scheduler) = (core.lifecycle(), &core.router.scheduler);
    lifecycle.check_open()?;
    scheduler.start()?;
    core.open().await?;
    // Counted first, so that the runtime is never seen running and idle with a backlog.
    scheduler.activity().begin();
    let already = |text| Err(Error::new(ErrorKind::AlreadyStarted, text));
    let started = match lifecycle.change(|mode| (mode == Mode::Stopped).then_some(Mode::Starting)) {
        Mode::Stopped => spawn_release(&core.router),
        Mode::Halted => {
            already("a failure stopped the runtime; collect it with `stop` before `start`")
        }
        mode if mode.is_ending() => Err(mode.ending_error()),
        _ => already("the runtime is already running"),
    };
    let started = started.and_then(|()| core.durability.iter().try_for_each(recovery::resume));
    scheduler.activity().end();
    started?;
    lifecycle.reaches(|mode| mode != Mode::Starting).await;
    // A runtime that has closed meanwhile has nothing to compare.
    let _ = core.connection.as_ref().map(Connection::compare_rules);
    Ok(())
}

/// Lets go of all that waits for a start. That is done on a worker, so that a single-threaded
/// runtime routes it all before any handler runs.
pub(super) fn spawn_release(router: &Arc<Router>) -> Result<()> {
    let own = router.clone();
    router.scheduler.spawn(TaskKind::Work, async move {
        let (lifecycle, _routing) = (&own.shared.lifecycle, own.backlog.routing.lock());
        while lifecycle.settled_mode().delivers() {
            let held = std::mem::take(&mut *own.cells.held.lock());
            held.iter().for_each(Cell::resume);
            own.route_backlog(usize::MAX);
            let run = || lifecycle.change(|mode| (mode == Mode::Starting).then_some(Mode::Running));
            if own.backlog.if_empty(run).is_some() {
                return;
            }
        }
    })
}

/// Stops a runtime that is not already stopped, and waits for the work under way.
pub(crate) async fn stop(core: &Core) -> Result<()> {
    let (lifecycle, router) = (core.lifecycle(), &core.router);
    lifecycle
        .change(|mode| matches!(mode, Mode::Running | Mode::Starting).then_some(Mode::Stopped));
    if !router.scheduler.activity().is_quiet() {
        // A cell finds that it is held only when its handler ends, which may be never.
        router.cells.directory.all().iter().for_each(|cell| Cell::hold_requests(cell.lock()));
    }
    let has_finished = quiet_within(router, core.grace_period).await;
    lifecycle.change(|mode| (mode == Mode::Halted).then_some(Mode::Stopped));
    if has_finished { core.failures().take() } else { Err(work_goes_on(core)) }
}

pub(crate) async fn idle(core: &Core, then: WhenIdle) -> Result<()> {
    let (lifecycle, activity) = (core.lifecycle(), core.router.scheduler.activity());
    lifecycle.check_started(if then == WhenIdle::Stop { "stop_when_idle" } else { "idle" })?;
    if let Some(cluster) = core.connection.as_ref().and_then(|it| it.cluster()) {
        tokio::select! {
            biased;
            () = lifecycle.reaches(|mode| !mode.delivers()) => {}
            idle = cluster.idle() => idle?,
        }
    }
    let interrupted = activity.until(|| match lifecycle.settled_mode() {
        Mode::Running if !activity.is_idle() => None,
        Mode::Running if then == WhenIdle::Stop => lifecycle.stop_if_idle().then_some(None),
        // A stop between the two looks may have made it idle.
        Mode::Running => (lifecycle.settled_mode() == Mode::Running).then_some(None),
        Mode::Starting | Mode::Draining => None,
        mode => Some(Some(mode)),
    });
    match interrupted.await {
        None => core.failures().take(),
        Some(Mode::Halted) => stop(core).await,
        Some(Mode::Stopped) => {
            quiet_within(&core.router, core.grace_period).await;
            core.failures().take()?;
            let held = core.router.cells.held.lock().clone();
            if activity.is_idle() && !held.iter().any(|cell| cell.has_mail()) {
                return Ok(());
            }
            Err(Error::new(ErrorKind::NotStarted, "the runtime was stopped before it was idle"))
        }
        Some(_) => Err(Error::closed()),
    }
}

/// Handles one message of a stopped runtime. Returns false if none is waiting.
pub(crate) async fn step(core: &Core) -> Result<bool> {
    let router = &*core.router;
    router.scheduler.start()?;
    loop {
        quiet(router).await;
        let routing = router.backlog.routing.lock();
        core.lifecycle().check_stopped("step")?;
        let held = router.cells.held.lock().pop_front();
        if let Some(cell) = held {
            drop(routing);
            if cell.step() {
                break;
            }
        } else if router.backlog.len() > 0 {
            router.route_backlog(1);
        } else {
            return core.failures().take().map(|()| false);
        }
    }
    quiet(router).await;
    core.failures().take().map(|()| true)
}

/// Calls `look` while no work of a stopped runtime is under way, and no backlog is being routed.
pub(super) async fn while_quiet<T>(core: &Core, look: impl FnOnce() -> T) -> Result<T> {
    while quiet_within(&core.router, core.grace_period).await {
        let _routing = core.router.backlog.routing.lock();
        core.lifecycle().check_stopped("snapshot")?;
        if core.router.scheduler.activity().is_quiet() {
            return Ok(look());
        }
    }
    Err(work_goes_on(core))
}

/// Waits for the work under way. Returns false if the time ran out.
pub(super) async fn quiet_within(router: &Router, limit: Duration) -> bool {
    tokio::select! {
        biased;
        () = quiet(router) => true,
        () = async { host::sleep(limit).await } => false,
    }
}

/// Also returns if the runtime was started again, as then there may be no end to it.
async fn quiet(router: &Router) {
    let activity = router.scheduler.activity();
    let is_over = || matches!(router.shared.lifecycle.mode(), Mode::Running | Mode::Gone);
    activity.until(|| (activity.is_quiet() || is_over()).then_some(())).await;
}

fn work_goes_on(core: &Core) -> Error {
    let (grace, who) = (core.grace_period, working_agents(&core.router));
    let text = format!("the runtime has stopped, but after {grace:?} work goes on in: {who}");
    Error::new(ErrorKind::Timeout, text)
}

/// Names a few agents whose work is under way.
pub(super) fn working_agents(router: &Router) -> String {
    let is_working = |cell: &&Arc<Cell>| {
        cell.lock().status().is_some_and(|it| it.handling.is_some() || it.spawned > 0)
    };
    let cells = router.cells.directory.sorted();
    let ids: Vec<_> = cells.iter().filter(is_working).take(8).map(|it| it.id.as_str()).collect();
    match ids[..] {
        [] if router.peers.get().is_some() => {
            "a message to another runtime, or an intervention".to_owned()
        }
        [] => "an intervention".to_owned(),
        _ => ids.join(", "),
    }
}
