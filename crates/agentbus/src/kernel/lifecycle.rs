//! Starting, stopping, stepping and waiting for idleness.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::Notify;

use super::accept::{Parcel, Pressure, Refusal, Rights, Why};
use super::cell::Cell;
use super::core::Core;
use crate::config::START_PATIENCE;
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::reply::Responder;
use crate::scheduler::Weight;
use crate::sync::Ordering::SeqCst;
use crate::sync::{AtomicU8, AtomicU64, Mutex, MutexGuard, until};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
#[repr(u8)]
pub(crate) enum Mode {
    Running,
    /// The backlog is being routed, and outside messages still join it.
    Starting,
    /// Shutting down: work goes on, and outside messages are refused.
    Draining,
    /// No message begins unless work under way waits for it. Outside messages join the backlog.
    Stopped,
    /// As `Stopped`, by a failure that has yet to be collected.
    Halted,
    /// As `Stopped`, but outside messages are refused.
    Closing,
    /// Only close hooks run.
    Closed,
    /// The workers have been told to end.
    Gone,
}

impl Mode {
    /// Whether queued messages begin.
    #[inline(always)]
    pub(crate) fn delivers(self) -> bool {
        self <= Self::Draining
    }

    #[inline(always)]
    pub(super) fn is_closed(self) -> bool {
        self >= Self::Closed
    }

    pub(super) fn is_ending(self) -> bool {
        self == Self::Draining || self >= Self::Closing
    }
}

pub(crate) struct Lifecycle {
    /// Written only under `waiting`'s lock.
    mode: AtomicU8,
    /// The serial number of the message whose failure led to `Halted`.
    halted_by: AtomicU64,
    waiting: Mutex<Waiting>,
    /// Held while messages move from the backlog to their mailboxes, to keep their order.
    routing: Mutex<()>,
    changed: Arc<Notify>,
}

/// What waits for the next start.
#[derive(Default)]
pub(super) struct Waiting {
    /// Outside messages. They are routed when their time comes, by the subscriptions of then.
    backlog: VecDeque<Parcel>,
    held: VecDeque<Arc<Cell>>,
    starts: u64,
}

impl Lifecycle {
    pub(super) fn new() -> Self {
        Self {
            mode: AtomicU8::new(Mode::Stopped as u8),
            halted_by: AtomicU64::new(0),
            waiting: Mutex::default(),
            routing: Mutex::default(),
            changed: Arc::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn mode(&self) -> Mode {
        match self.mode.load(SeqCst) {
            0 => Mode::Running,
            1 => Mode::Starting,
            2 => Mode::Draining,
            3 => Mode::Stopped,
            4 => Mode::Halted,
            5 => Mode::Closing,
            6 => Mode::Closed,
            _ => Mode::Gone,
        }
    }

    #[inline(always)]
    pub(super) fn is(&self, mode: Mode) -> bool {
        self.mode.load(SeqCst) == mode as u8
    }

    /// The mode, but never the passing one that `stop_if_idle` may set and take back.
    pub(crate) fn settled_mode(&self) -> Mode {
        let _waiting = self.waiting.lock();
        self.mode()
    }

    pub(super) fn halted_by(&self) -> u64 {
        self.halted_by.load(SeqCst)
    }

    pub(crate) fn backlog(&self) -> usize {
        self.waiting.lock().backlog.len()
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        if self.mode().is_closed() { Err(Error::closed()) } else { Ok(()) }
    }

    /// Gives the parcel back if it may go on now, and `None` if it has joined the backlog.
    pub(super) fn admit(
        &self,
        parcel: Parcel,
        rights: Rights,
        limit: usize,
    ) -> Result<Option<Parcel>, Box<Refusal>> {
        let mode = self.mode();
        if mode == Mode::Running || (rights.inside && !mode.is_closed()) {
            return Ok(Some(parcel));
        }
        let mut waiting = self.waiting.lock();
        match self.mode() {
            Mode::Running => return Ok(Some(parcel)),
            mode if mode.is_ending() => return Err(parcel.refused(Why::Failed(ending(mode)))),
            _ => {}
        }
        if waiting.backlog.len() >= limit {
            let room =
                (rights.pressure == Pressure::Wait).then(|| self.changed.clone().notified_owned());
            let queue = "the queue of messages that wait for `start`";
            return Err(parcel.refused(Why::full(queue, room)));
        }
        let request = parcel.envelope.reply.as_ref().and_then(Responder::slot).cloned();
        waiting.backlog.push_back(parcel);
        drop(waiting);
        request.inspect(|request| request.hold());
        Ok(None)
    }

    /// Lists a cell to be resumed at the next start. Returns false if it may go on at once.
    pub(super) fn hold(&self, cell: &Arc<Cell>) -> bool {
        let mut waiting = self.waiting.lock();
        let is_stopped = !self.mode().delivers() && !self.mode().is_closed();
        if is_stopped {
            waiting.held.push_back(cell.clone());
        }
        is_stopped
    }

    /// Waits until the mode passes `test`.
    pub(crate) async fn reaches(&self, test: impl Fn(Mode) -> bool) {
        until(&self.changed, || test(self.settled_mode()).then_some(())).await;
    }

    /// Returns once the runtime has been stopped for five seconds on end, or is closed.
    pub(crate) async fn stalled(&self) -> Error {
        loop {
            self.reaches(|mode| !mode.delivers()).await;
            let starts = self.waiting.lock().starts;
            let moved_on = until(&self.changed, || {
                (self.waiting.lock().starts != starts || self.settled_mode().delivers())
                    .then_some(())
            });
            tokio::select! {
                biased;
                () = self.reaches(Mode::is_closed) => return Error::closed(),
                () = moved_on => {}
                () = host::sleep(START_PATIENCE) => {
                    let text = format!(
                        "the runtime has not been running for {START_PATIENCE:?}; call `start`"
                    );
                    return Error::new(ErrorKind::NotStarted, text);
                }
            }
        }
    }
}

fn ending(mode: Mode) -> Error {
    match mode {
        Mode::Draining => Error::new(ErrorKind::Closed, "the runtime is shutting down"),
        _ => Error::closed(),
    }
}

fn not_started(call: &str) -> Error {
    Error::new(ErrorKind::NotStarted, format!("`{call}` needs a running runtime; call `start`"))
}

impl Core {
    /// Sets the mode that `choose` gives for the current one, and returns the latter.
    pub(super) fn change_mode(&self, choose: impl FnOnce(Mode) -> Option<Mode>) -> Mode {
        let waiting = self.lifecycle.waiting.lock();
        let before = self.lifecycle.mode();
        if let Some(mode) = choose(before) {
            self.set_mode(waiting, mode);
        }
        before
    }

    fn set_mode(&self, mut waiting: MutexGuard<'_, Waiting>, mode: Mode) {
        self.lifecycle.mode.store(mode as u8, SeqCst);
        waiting.starts += u64::from(mode.delivers());
        drop(waiting);
        self.lifecycle.changed.notify_waiters();
        self.scheduler.activity.notify();
    }

    /// Takes all that waits for the next start.
    pub(super) fn take_waiting(&self) -> (VecDeque<Arc<Cell>>, VecDeque<Parcel>) {
        let waiting = &mut *self.lifecycle.waiting.lock();
        (std::mem::take(&mut waiting.held), std::mem::take(&mut waiting.backlog))
    }

    pub(crate) async fn start(self: &Arc<Self>) -> Result<()> {
        self.lifecycle.check_open()?;
        self.ensure_workers()?;
        // Counted first, so that the runtime is never seen running and idle with a backlog.
        self.scheduler.activity.begin();
        let started = self.begin_starting();
        self.scheduler.activity.end();
        started?;
        self.lifecycle.reaches(|mode| mode != Mode::Starting).await;
        Ok(())
    }

    fn begin_starting(self: &Arc<Self>) -> Result<()> {
        let waiting = self.lifecycle.waiting.lock();
        match self.lifecycle.mode() {
            Mode::Stopped => {}
            mode if mode.is_ending() => return Err(ending(mode)),
            Mode::Halted => {
                let text = "a failure stopped the runtime; collect it with `stop` before `start`";
                return Err(Error::new(ErrorKind::AlreadyStarted, text));
            }
            _ => {
                return Err(Error::new(
                    ErrorKind::AlreadyStarted,
                    "the runtime is already running",
                ));
            }
        }
        self.set_mode(waiting, Mode::Starting);
        // On a worker, so that a single-threaded runtime routes it all before any handler runs.
        let core = self.clone();
        self.spawn(Weight::Busy, async move { core.release_waiting() })
    }

    /// Lets go of all that waits, until there is none and the runtime can run.
    pub(super) fn release_waiting(self: &Arc<Self>) {
        let _routing = self.lifecycle.routing.lock();
        loop {
            let mut waiting = self.lifecycle.waiting.lock();
            let mode = self.lifecycle.mode();
            if !mode.delivers() {
                return;
            }
            if waiting.held.is_empty() && waiting.backlog.is_empty() {
                let mode = if mode == Mode::Starting { Mode::Running } else { mode };
                return self.set_mode(waiting, mode);
            }
            let (held, backlog) =
                (std::mem::take(&mut waiting.held), std::mem::take(&mut waiting.backlog));
            drop(waiting);
            for cell in held {
                cell.resume(false);
            }
            backlog.into_iter().for_each(|parcel| self.route_backlog(parcel));
        }
    }

    fn route_backlog(self: &Arc<Self>, parcel: Parcel) {
        if !parcel.envelope.reply.as_ref().is_some_and(Responder::is_withdrawn) {
            self.dispatch(parcel, !self.config.interventions.is_empty());
        }
    }

    /// Stops the runtime for the failure of the message with this serial number.
    pub(super) fn halt(&self, serial: u64) {
        self.change_mode(|mode| {
            matches!(mode, Mode::Running | Mode::Starting).then(|| {
                self.lifecycle.halted_by.store(serial, SeqCst);
                Mode::Halted
            })
        });
    }

    pub(crate) fn check_started(&self, call: &str) -> Result<()> {
        match self.lifecycle.settled_mode() {
            Mode::Stopped => Err(not_started(call)),
            mode if mode.is_ending() => Err(ending(mode)),
            _ => Ok(()),
        }
    }

    /// Stops a runtime that is not already stopped, and waits for the work under way.
    pub(crate) async fn stop(&self) -> Result<()> {
        self.change_mode(|mode| {
            matches!(mode, Mode::Running | Mode::Starting).then_some(Mode::Stopped)
        });
        let finished = self.quiet_within(self.config.grace_period).await;
        self.change_mode(|mode| (mode == Mode::Halted).then_some(Mode::Stopped));
        if !finished {
            let (grace, who) = (self.config.grace_period, self.working_agents());
            let text =
                format!("the runtime has stopped, but after {grace:?} work goes on in: {who}");
            return Err(Error::new(ErrorKind::Timeout, text));
        }
        self.ledger.failures.lock().take()
    }

    /// Waits for the work under way. Returns false if the time ran out.
    pub(super) async fn quiet_within(&self, limit: std::time::Duration) -> bool {
        tokio::select! {
            biased;
            () = self.quiet() => true,
            () = async { host::sleep(limit).await } => false,
        }
    }

    /// Also returns if the runtime was started again, as then there may be no end to it.
    async fn quiet(&self) {
        let activity = &self.scheduler.activity;
        let is_over = || matches!(self.lifecycle.mode(), Mode::Running | Mode::Gone);
        activity.until(|| (activity.is_quiet() || is_over()).then_some(())).await;
    }

    /// Names a few agents whose work is under way.
    pub(super) fn working_agents(&self) -> String {
        let is_working = |cell: &&Arc<Cell>| cell.glimpse().is_some_and(|it| it.is_working());
        let cells = self.sorted_cells();
        let ids: Vec<_> =
            cells.iter().filter(is_working).take(8).map(|it| it.id.as_str()).collect();
        if ids.is_empty() { "an intervention".to_owned() } else { ids.join(", ") }
    }

    /// Waits until the runtime is idle and then, with `stop`, stops it in the same instant.
    pub(crate) async fn idle(&self, call: &str, stop: bool) -> Result<()> {
        self.check_started(call)?;
        let activity = &self.scheduler.activity;
        let interrupted = activity.until(|| {
            let waiting = self.lifecycle.waiting.lock();
            match self.lifecycle.mode() {
                Mode::Running if !activity.is_idle() => None,
                Mode::Running => (!stop || self.stop_if_idle(waiting)).then_some(None),
                Mode::Starting | Mode::Draining => None,
                mode => Some(Some(mode)),
            }
        });
        match interrupted.await {
            None => self.ledger.failures.lock().take(),
            Some(Mode::Halted) => self.stop().await,
            Some(Mode::Stopped) => {
                self.quiet_within(self.config.grace_period).await;
                self.ledger.failures.lock().take()?;
                let held = self.lifecycle.waiting.lock().held.clone();
                if activity.is_idle() && !held.iter().any(|cell| cell.has_mail()) {
                    return Ok(());
                }
                Err(Error::new(ErrorKind::NotStarted, "the runtime was stopped before it was idle"))
            }
            Some(_) => Err(Error::closed()),
        }
    }

    fn stop_if_idle(&self, waiting: MutexGuard<'_, Waiting>) -> bool {
        // A message may be slipping in. Either it is counted by the time of the second look, or
        // its worker will find the runtime stopped, and it waits whole for the next start.
        self.lifecycle.mode.store(Mode::Stopped as u8, SeqCst);
        let is_idle = self.scheduler.activity.is_idle();
        if is_idle {
            self.set_mode(waiting, Mode::Stopped);
        } else {
            self.lifecycle.mode.store(Mode::Running as u8, SeqCst);
        }
        is_idle
    }

    /// Handles one message of a stopped runtime. Returns false if none is waiting.
    pub(crate) async fn step(self: &Arc<Self>) -> Result<bool> {
        self.ensure_workers()?;
        loop {
            self.quiet().await;
            let routing = self.lifecycle.routing.lock();
            let mut waiting = self.lifecycle.waiting.lock();
            match self.lifecycle.mode() {
                Mode::Stopped => {}
                mode if mode.is_ending() => return Err(ending(mode)),
                _ => {
                    return Err(Error::new(
                        ErrorKind::AlreadyStarted,
                        "`step` needs a stopped runtime",
                    ));
                }
            }
            if let Some(cell) = waiting.held.pop_front() {
                drop((waiting, routing));
                if cell.resume(true) {
                    break;
                }
            } else if let Some(parcel) = waiting.backlog.pop_front() {
                drop(waiting);
                self.route_backlog(parcel);
                self.lifecycle.changed.notify_waiters();
            } else {
                drop(waiting);
                return self.ledger.failures.lock().take().map(|()| false);
            }
        }
        self.quiet().await;
        self.ledger.failures.lock().take().map(|()| true)
    }
}
