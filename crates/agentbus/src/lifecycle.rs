//! Whether the runtime is running, stopped or closing.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::Instant;

use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::scheduler::Activity;
use crate::sharded::Sharded;
use crate::sync::Ordering::SeqCst;
use crate::sync::{AtomicU8, AtomicU64, Mutex};
use crate::wait_list::WaitList;

/// How long a caller waits for a runtime that is not running.
const START_TIMEOUT: Duration = Duration::from_secs(5);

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
    #[inline]
    pub(crate) fn delivers(self) -> bool {
        self <= Self::Draining
    }

    #[inline]
    pub(crate) fn is_closed(self) -> bool {
        self >= Self::Closed
    }

    pub(crate) fn is_ending(self) -> bool {
        self == Self::Draining || self >= Self::Closing
    }

    /// The error for what a runtime refuses because it is ending.
    pub(crate) fn ending_error(self) -> Error {
        match self {
            Self::Draining => Error::new(ErrorKind::Closed, "the runtime is shutting down"),
            _ => Error::closed(),
        }
    }
}

pub(crate) struct Lifecycle {
    /// Written only under the lock of `starts`.
    mode: AtomicU8,
    /// Counts the times that the runtime has begun to deliver.
    starts: Mutex<u64>,
    /// The serial number of the message whose failure led to `Halted`.
    halted_by: AtomicU64,
    /// When a shutdown stops waiting for queued work.
    pub(crate) drain_deadline: OnceLock<Instant>,
    /// Each scope that is awaited waits here too, so this is sharded.
    waiters: Sharded<WaitList>,
    activity: Arc<Activity>,
}

impl Lifecycle {
    pub(crate) fn new(activity: Arc<Activity>) -> Self {
        Self {
            mode: AtomicU8::new(Mode::Stopped as u8),
            starts: Mutex::new(0),
            halted_by: AtomicU64::new(0),
            drain_deadline: OnceLock::new(),
            waiters: Sharded::new(WaitList::default),
            activity,
        }
    }

    #[inline]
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

    #[inline]
    pub(crate) fn is(&self, mode: Mode) -> bool {
        self.mode.load(SeqCst) == mode as u8
    }

    #[inline]
    pub(crate) fn delivers(&self) -> bool {
        self.mode.load(SeqCst) <= Mode::Draining as u8
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.mode.load(SeqCst) >= Mode::Closed as u8
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        if self.is_closed() { Err(Error::closed()) } else { Ok(()) }
    }

    /// The mode, but never the `Stopped` that [`stop_if_idle`](Self::stop_if_idle) takes back.
    pub(crate) fn settled_mode(&self) -> Mode {
        match self.mode() {
            Mode::Stopped => self.mode_and_starts().0,
            mode => mode,
        }
    }

    fn mode_and_starts(&self) -> (Mode, u64) {
        let starts = self.starts.lock();
        (self.mode(), *starts)
    }

    /// Sets the mode that `choose` gives for the current one, and returns the latter.
    pub(crate) fn change(&self, choose: impl FnOnce(Mode) -> Option<Mode>) -> Mode {
        let mut starts = self.starts.lock();
        let before = self.mode();
        if let Some(mode) = choose(before) {
            self.mode.store(mode as u8, SeqCst);
            *starts += u64::from(mode.delivers());
            drop(starts);
            self.waiters.iter().for_each(WaitList::wake_all);
            self.activity.notify();
        }
        before
    }

    /// Stops a running runtime at an instant when it is idle. Returns whether it has.
    pub(crate) fn stop_if_idle(&self) -> bool {
        let mut is_stopped = false;
        self.change(|mode| {
            if mode == Mode::Running {
                // A message may be slipping in. Either it is counted by the time of this look, or
                // its worker will find the runtime stopped, and it waits whole for the next start.
                self.mode.store(Mode::Stopped as u8, SeqCst);
                is_stopped = self.activity.is_idle();
                if !is_stopped {
                    self.mode.store(Mode::Running as u8, SeqCst);
                }
            }
            is_stopped.then_some(Mode::Stopped)
        });
        is_stopped
    }

    /// Stops the runtime for the failure of the message with this serial number.
    pub(crate) fn halt(&self, serial: u64) {
        self.change(|mode| {
            matches!(mode, Mode::Running | Mode::Starting).then(|| {
                self.halted_by.store(serial, SeqCst);
                Mode::Halted
            })
        });
    }

    pub(crate) fn halted_by(&self) -> u64 {
        self.halted_by.load(SeqCst)
    }

    pub(crate) fn check_started(&self, call: &str) -> Result<()> {
        match self.settled_mode() {
            Mode::Stopped => {
                let text = format!("`{call}` needs a running runtime; call `start`");
                Err(Error::new(ErrorKind::NotStarted, text))
            }
            mode if mode.is_ending() => Err(mode.ending_error()),
            _ => Ok(()),
        }
    }

    /// Gives a count that changes whenever the runtime starts.
    pub(crate) fn check_stopped(&self, call: &str) -> Result<u64> {
        match self.mode_and_starts() {
            (Mode::Stopped, starts) => Ok(starts),
            (mode, _) if mode.is_ending() => Err(mode.ending_error()),
            _ => {
                let text = format!("`{call}` needs a stopped runtime");
                Err(Error::new(ErrorKind::AlreadyStarted, text))
            }
        }
    }

    /// Waits until the mode passes `test`.
    pub(crate) async fn reaches(&self, test: impl Fn(Mode) -> bool) {
        self.waiters.local().until(|| test(self.settled_mode()).then_some(())).await;
    }

    /// Sleeps, or fails if the runtime begins to close meanwhile.
    pub(crate) async fn sleep(&self, time: Duration) -> Result<()> {
        tokio::select! {
            biased;
            () = self.reaches(|mode| mode >= Mode::Closing) => Err(Error::closed()),
            () = host::sleep(time) => Ok(()),
        }
    }

    /// Returns once the runtime has been stopped for five seconds on end, or is closed.
    pub(crate) async fn stalled(&self) -> Error {
        loop {
            self.reaches(|mode| !mode.delivers()).await;
            // Boxed, as each wait for a scope holds this future, and few come this far.
            if let Some(error) = Box::pin(self.await_start()).await {
                return error;
            }
        }
    }

    async fn await_start(&self) -> Option<Error> {
        let (_, before) = self.mode_and_starts();
        let has_started = self.waiters.local().until(|| {
            let (mode, starts) = self.mode_and_starts();
            (starts != before || mode.delivers()).then_some(())
        });
        tokio::select! {
            biased;
            () = self.reaches(Mode::is_closed) => Some(Error::closed()),
            () = has_started => None,
            () = host::sleep(START_TIMEOUT) => {
                let text =
                    format!("the runtime has not been running for {START_TIMEOUT:?}; call `start`");
                Some(Error::new(ErrorKind::NotStarted, text))
            }
        }
    }
}
