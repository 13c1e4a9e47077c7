//! Messages that are sent later, once or again and again.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{RwLock, RwLockWriteGuard};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use super::accept::{Destination, Parcel};
use super::caller::Caller;
use super::cell::Cell;
use super::core::Core;
use super::durable::{Output, Receipt};
use super::envelope::{Envelope, Extras, Header};
use super::lifecycle::Mode;
use super::observe::Trace;
use super::scope::Ticket;
use super::watch::Watch;
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::id::TimerId;
use crate::payload::{Copier, Payload};
use crate::scheduler::{Weight, next_serial};
use crate::sync::{DashMap, Mutex};
use crate::unwind::discard;

/// The timers in memory.
#[derive(Default)]
pub(super) struct Timers {
    armed: DashMap<TimerId, Arc<Armed>>,
    /// Held while a timer turns into its message, and so is neither.
    firing: RwLock<()>,
}

struct Armed {
    pending: Mutex<Option<Pending>>,
    cancelled: CancellationToken,
}

pub(super) struct Pending {
    pub(super) parcel: Parcel,
    pub(super) due: Instant,
    pub(super) repeat: Option<(Duration, Copier)>,
    pub(super) intercepted: bool,
}

/// Belongs to a timer's task, and accounts for the message if that ends early.
struct Duty(Arc<Core>, TimerId, Arc<Armed>);

impl Drop for Duty {
    fn drop(&mut self) {
        let Self(core, id, armed) = self;
        core.timers.armed.remove(id);
        let pending = armed.pending.lock().take();
        match pending {
            Some(Pending { parcel, repeat: None, .. }) => core.lose(parcel, Error::closed()),
            other => discard(other),
        }
    }
}

impl Timers {
    pub(super) fn is_empty(&self) -> bool {
        self.armed.iter().next().is_none()
    }

    pub(super) async fn pause(&self) -> RwLockWriteGuard<'_, ()> {
        self.firing.write().await
    }

    pub(super) fn each(
        &self,
        mut visit: impl FnMut(TimerId, &Pending) -> Result<()>,
    ) -> Result<()> {
        let all: Vec<_> = self.armed.iter().map(|it| (*it.key(), it.value().clone())).collect();
        all.iter()
            .try_for_each(|(id, it)| it.pending.lock().iter().try_for_each(|it| visit(*id, it)))
    }

    pub(super) fn disarm(&self, id: TimerId) {
        if let Some(armed) = self.armed.get(&id).map(|armed| armed.clone()) {
            let pending = armed.pending.lock().take();
            armed.cancelled.cancel();
            discard(pending);
        }
    }
}

impl Caller<'_> {
    pub(crate) fn parcel_to(&self, cell: &Arc<Cell>, payload: Payload) -> Result<Parcel> {
        let envelope = Envelope { payload, header: self.header_to(&cell.id)?, reply: None };
        Ok(Parcel::new(envelope, Destination::Agent(cell.clone())))
    }

    /// Sends `parcel` after `delay` or, given a way to `copy` it, each time that has passed. If
    /// there is a receipt, the timer is set only once that says so.
    pub(crate) fn set_timer(
        &self,
        parcel: Parcel,
        delay: Duration,
        copy: Option<Copier>,
    ) -> Result<(TimerId, Option<Receipt>)> {
        let (mode, rights) = (self.core.lifecycle.mode(), self.rights());
        if mode.is_closed() || (mode.is_ending() && !rights.inside) {
            return Err(Error::closed());
        }
        if copy.is_some() && delay.is_zero() {
            return Err(Error::new(ErrorKind::InvalidOption, "a timer's period must not be zero"));
        }
        if self.is_reminder(&parcel) {
            return self.remind(parcel, delay, copy.is_some());
        }
        let id = TimerId::volatile(self.core.nonce, next_serial());
        let (due, repeat) = (host::after(delay), copy.map(|copy| (delay, copy)));
        self.core.arm(id, Pending { parcel, due, repeat, intercepted: rights.intercepted })?;
        Ok((id, None))
    }

    pub(crate) fn cancel_timer(&self, timer: TimerId) -> Result<Option<Receipt>> {
        match self.run().filter(|run| run.is_holding_back()) {
            _ if timer.is_stored() => return self.cancel_reminder(timer),
            Some(run) => run.hold_back(Output::Cancel(timer))?,
            None => self.core.timers.disarm(timer),
        }
        Ok(None)
    }
}

impl Core {
    pub(super) fn arm(self: &Arc<Self>, id: TimerId, mut pending: Pending) -> Result<()> {
        let permit = self.task_permit()?;
        let header = &mut pending.parcel.envelope.header;
        let (watch, due, repeat) = (Watch::scope_of(header), pending.due, pending.repeat);
        if repeat.is_some() {
            // It holds no ticket and no span, so that its scope can be idle and its cause end.
            let extras = header.extras_mut();
            (extras.ticket, extras.trace) = (None, None);
        }
        let (pending, cancelled) = (Mutex::new(Some(pending)), CancellationToken::new());
        let duty = Duty(self.clone(), id, Arc::new(Armed { pending, cancelled }));
        self.timers.armed.insert(id, duty.2.clone());
        let weight = if repeat.is_some() { Weight::Nothing } else { Weight::Timer };
        self.spawn(weight, async move {
            let (_permit, Duty(core, _, armed)) = (permit, &duty);
            let work = async {
                match repeat {
                    None => core.fire_once(armed, due, watch).await,
                    Some((period, copy)) => core.fire_every(armed, due, period, copy, watch).await,
                }
            };
            tokio::select! {
                biased;
                () = armed.cancelled.cancelled() => {}
                () = work => {}
            }
        })
    }

    async fn fire_once(self: &Arc<Self>, armed: &Armed, due: Instant, watch: Watch) {
        let fired = watch.over(self.sleep_unless_too_late(due)).await;
        let _firing = self.timers.firing.read().await;
        let Some(Pending { parcel, intercepted, .. }) = armed.pending.lock().take() else { return };
        match fired {
            Ok(()) => self.dispatch(parcel, intercepted),
            Err(reason) => self.lose(parcel, reason),
        }
    }

    /// Sends a copy each `period`, unless the last one has yet to be handled.
    async fn fire_every(
        self: &Arc<Self>,
        armed: &Armed,
        first: Instant,
        period: Duration,
        copy: Copier,
        watch: Watch,
    ) {
        let mut ticks = tokio::time::interval_at(first, period.min(host::LONGEST_DELAY));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut last = Weak::new();
        // Setting the timer has counted as its first message.
        let mut counted = true;
        loop {
            tokio::select! {
                biased;
                _ = watch.cancelled() => return,
                () = self.lifecycle.reaches(Mode::is_ending) => return,
                _ = ticks.tick() => {}
            }
            let _firing = self.timers.firing.read().await;
            // Taken out, as copying it runs the user's code.
            let Some(mut pending) = armed.pending.lock().take() else { return };
            pending.due = host::after(period);
            if last.strong_count() == 0 && self.lifecycle.mode().delivers() {
                let Parcel { envelope: Envelope { payload, header, .. }, to, .. } = &pending.parcel;
                let alive = Arc::new(());
                last = Arc::downgrade(&alive);
                let extras = Some(Arc::new(Extras {
                    ticket: watch.scope.as_ref().map(Ticket::new),
                    trace: Trace::is_wanted().then(Trace::fresh),
                    tick: Some(alive),
                    ..header.extras.as_deref().cloned().unwrap_or_default()
                }));
                let header =
                    Header { sender: header.sender.clone(), serial: next_serial(), extras };
                let scope = watch.scope.as_ref().filter(|_| !std::mem::take(&mut counted));
                if scope.is_some_and(|scope| scope.admit(&header, to.agent()).is_err()) {
                    return discard(pending);
                }
                if let Some(envelope) = self.copy_for(to.agent(), payload, &header, copy) {
                    self.dispatch(Parcel::new(envelope, to.clone()), pending.intercepted);
                }
            }
            *armed.pending.lock() = Some(pending);
        }
    }

    /// Fails at once if a shutdown would give up before `due`.
    async fn sleep_unless_too_late(&self, due: Instant) -> Result<()> {
        let too_late = async {
            self.lifecycle.reaches(Mode::is_ending).await;
            if self.drain_deadline.get().is_some_and(|&deadline| due <= deadline) {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            biased;
            () = tokio::time::sleep_until(due) => Ok(()),
            () = too_late => Err(Error::closed()),
        }
    }
}
