//! The exchanges that this worker has opened, and who has each.

use std::collections::HashMap;
use std::sync::Arc;

use agentbus::transport::{Link, Report, Signal};
use agentbus::{Error, ErrorKind};
use parking_lot::Mutex;

use super::frame::Frame;
use super::outbox::Outbox;
use crate::error::in_doubt;
use crate::names::PartitionId;
use crate::wire::WorkerId;

/// How many pieces of mail are looked for at one heartbeat.
const MAX_CHECKED: usize = 256;

/// The partition and the number of stored mail.
type Place = (PartitionId, u64);

pub(crate) struct Calls {
    link: Link,
    outbox: Arc<Outbox>,
    open: Mutex<HashMap<u64, Call>>,
}

#[derive(Default)]
struct Call {
    holder: Option<WorkerId>,
    /// For as long as it may be in the store.
    mail: Option<Place>,
    /// Whether someone should be saying that they hold it.
    is_out: bool,
    /// In heartbeats.
    silence: u32,
    /// Sent again to each that holds it, as it may not have had them.
    signals: Vec<Signal>,
}

impl Calls {
    pub(crate) fn new(link: &Link, outbox: &Arc<Outbox>) -> Self {
        Self { link: link.clone(), outbox: outbox.clone(), open: Mutex::default() }
    }

    /// Says that the packet has gone to `holder`, or has come back from it.
    pub(crate) fn hand_to(&self, exchange: u64, holder: Option<WorkerId>) {
        let mut open = self.open.lock();
        let call = open.entry(exchange).or_default();
        (call.holder, call.is_out, call.silence) = (holder, holder.is_some(), 0);
        self.repeat_signals(exchange, call);
    }

    /// Says that the packet is in the store, and who is likely to take it.
    pub(crate) fn stored(&self, exchange: u64, place: Place, owner: Option<WorkerId>) {
        let mut open = self.open.lock();
        // Its last report may have overtaken the store's acknowledgement.
        if self.link.is_open(exchange) {
            let call = open.entry(exchange).or_default();
            (call.holder, call.mail, call.is_out) = (owner, Some(place), true);
        }
    }

    pub(crate) fn signal(&self, exchange: u64, signal: Signal) {
        let mut open = self.open.lock();
        let call = open.entry(exchange).or_default();
        call.signals.push(signal);
        self.repeat_signals(exchange, call);
    }

    fn repeat_signals(&self, exchange: u64, call: &Call) {
        for (holder, signal) in call.holder.iter().cycle().zip(&call.signals) {
            self.outbox.send(*holder, &Frame::Signal(exchange, *signal));
        }
    }

    pub(crate) fn report(&self, exchange: u64, report: Report) {
        if self.link.report(exchange, report) {
            self.open.lock().remove(&exchange);
        }
    }

    pub(crate) fn fail(&self, exchange: u64, reason: &Error) {
        self.report(exchange, Report::lost(reason));
    }

    pub(crate) fn held_by(&self, holder: WorkerId, exchange: u64) {
        match self.link.is_open(exchange) {
            true => self.hand_to(exchange, Some(holder)),
            false => self.outbox.send(holder, &Frame::Signal(exchange, Signal::Forget)),
        }
    }

    /// Fails the calls that nobody has held for `lease_heartbeats` heartbeats. Gives those of them that may
    /// instead be waiting in the store, with their places.
    pub(crate) fn heartbeat(
        &self,
        lease_heartbeats: u32,
        is_live: impl Fn(WorkerId) -> bool,
    ) -> Vec<(u64, Place)> {
        let (mut lost, mut unheard) = (Vec::new(), Vec::new());
        self.open.lock().retain(|&exchange, call| {
            call.silence += u32::from(call.is_out);
            // A worker's last reports may be on their way for a moment after it has left.
            let has_left = call.silence > 1 && !call.holder.is_none_or(&is_live);
            match &call.mail {
                Some(place) if call.silence > lease_heartbeats && unheard.len() < MAX_CHECKED => {
                    call.silence = 0;
                    unheard.push((exchange, place.clone()));
                }
                None if call.silence > lease_heartbeats || has_left => lost.push(exchange),
                _ => {}
            }
            self.link.is_open(exchange)
        });
        let text = "the worker that had the message has been lost, or the connection to it";
        lost.into_iter().for_each(|it| self.fail(it, &in_doubt(ErrorKind::WorkerLost, text)));
        unheard
    }

    /// Says that the packet is no longer in the store.
    pub(crate) fn taken(&self, exchange: u64) {
        self.open.lock().entry(exchange).and_modify(|call| call.mail = None);
    }
}
