//! The runtime's mode, and the messages that wait for it to run.

mod control;

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::Notify;

use super::accept::{Parcel, Pressure, Refusal, Rights, Why};
use super::cell::Cell;
use crate::config::START_PATIENCE;
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::reply::Responder;
use crate::sync::Ordering::SeqCst;
use crate::sync::{AtomicU8, AtomicU64, Mutex, until};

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
struct Waiting {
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

    pub(super) fn each_in_backlog(&self, visit: impl FnMut(&Parcel) -> Result<()>) -> Result<()> {
        self.waiting.lock().backlog.iter().try_for_each(visit)
    }

    pub(super) fn extend_backlog(&self, parcels: Vec<Parcel>) {
        self.waiting.lock().backlog.extend(parcels);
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
        let request = parcel.envelope.reply.as_ref().map(Responder::slot).cloned();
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
