//! Messages that are sent later, once or again and again.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use super::accept::{Destination, Escrow, Parcel};
use super::caller::Caller;
use super::cell::Cell;
use super::core::Core;
use super::envelope::{Envelope, Extras, Header};
use super::lifecycle::Mode;
use super::observe::Trace;
use super::scope::Ticket;
use super::task::Permit;
use super::watch::Watch;
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::payload::{Copier, Payload};
use crate::scheduler::{Weight, next_serial};
use crate::unwind::discard;

impl Caller<'_> {
    pub(crate) fn parcel_to(&self, cell: &Arc<Cell>, payload: Payload) -> Result<Parcel> {
        let envelope = Envelope { payload, header: self.header_to(&cell.id)?, reply: None };
        Ok(Parcel::new(envelope, Destination::Agent(cell.clone())))
    }

    /// Sends `parcel` after `delay`. Cancelling the returned token prevents that.
    pub(crate) fn send_after(&self, parcel: Parcel, delay: Duration) -> Result<CancellationToken> {
        let permit = self.timer_permit()?;
        let (core, intercepted) = (self.core.clone(), self.rights().intercepted);
        let (due, token) = (host::after(delay), CancellationToken::new());
        let cancelled = token.clone().cancelled_owned();
        let watch = Watch::scope_of(&parcel.envelope.header);
        let mut escrow = Escrow::new(&core, parcel);
        self.core.spawn(Weight::Timer, async move {
            let _permit = permit;
            let fired = tokio::select! {
                biased;
                () = cancelled => return discard(escrow.parcel.take()),
                fired = watch.over(core.sleep_unless_too_late(due)) => fired,
            };
            let Some(parcel) = escrow.parcel.take() else { return };
            match fired {
                Ok(()) => core.dispatch(parcel, intercepted),
                Err(reason) => core.lose(parcel, reason),
            }
        })?;
        Ok(token)
    }

    /// Sends a copy of `parcel` each `period`, unless the last one has yet to be handled.
    pub(crate) fn send_every(
        &self,
        parcel: Parcel,
        period: Duration,
        copy: Copier,
    ) -> Result<CancellationToken> {
        let permit = self.timer_permit()?;
        if period.is_zero() {
            return Err(Error::new(ErrorKind::InvalidOption, "a timer's period must not be zero"));
        }
        let (core, intercepted) = (self.core.clone(), self.rights().intercepted);
        let (first, token) = (host::after(period), CancellationToken::new());
        let cancelled = token.clone().cancelled_owned();
        let Parcel { envelope: Envelope { payload, header, .. }, to, .. } = parcel;
        let watch = Watch::scope_of(&header);
        // The timer holds no ticket and no span, so that its scope can be idle and its cause end.
        let extras = header.extras.as_deref().cloned().unwrap_or_default();
        let (sender, extras) = (header.sender, Extras { ticket: None, trace: None, ..extras });
        self.core.spawn(Weight::Nothing, async move {
            let _permit = permit;
            let mut cancelled = std::pin::pin!(cancelled);
            let mut ticks = tokio::time::interval_at(first, period.min(host::LONGEST_DELAY));
            ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
            let mut last = Weak::new();
            // Setting the timer has counted as its first message.
            let mut counted = true;
            loop {
                tokio::select! {
                    biased;
                    () = &mut cancelled => return,
                    _ = watch.cancelled() => return,
                    () = core.lifecycle.reaches(Mode::is_ending) => return,
                    _ = ticks.tick() => {}
                }
                if last.strong_count() > 0 || !core.lifecycle.mode().delivers() {
                    continue;
                }
                let alive = Arc::new(());
                last = Arc::downgrade(&alive);
                let ticket = watch.scope.as_ref().map(Ticket::new);
                let extras = Some(Arc::new(Extras {
                    ticket,
                    trace: Trace::is_wanted().then(Trace::fresh),
                    tick: Some(alive),
                    ..extras.clone()
                }));
                let header = Header { sender: sender.clone(), serial: next_serial(), extras };
                let scope = watch.scope.as_ref().filter(|_| !std::mem::take(&mut counted));
                if scope.is_some_and(|scope| scope.admit(&header, to.agent()).is_err()) {
                    return;
                }
                if let Some(envelope) = core.copy_for(to.agent(), &payload, &header, copy) {
                    core.dispatch(Parcel::new(envelope, to.clone()), intercepted);
                }
            }
        })?;
        Ok(token)
    }

    fn timer_permit(&self) -> Result<Permit> {
        let mode = self.core.lifecycle.mode();
        if mode.is_closed() || (mode.is_ending() && !self.rights().inside) {
            return Err(Error::closed());
        }
        self.core.task_permit()
    }
}

impl Core {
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
