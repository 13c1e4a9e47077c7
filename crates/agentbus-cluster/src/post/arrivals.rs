//! The exchanges that this worker holds for others, whose reports it sends back.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;

use agentbus::transport::{Arrival, Report, Signal};
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use super::calls::Calls;
use super::frame::Frame;
use super::outbox::Outbox;
use crate::wire::WorkerId;

/// How many exchanges one frame names.
const MAX_NAMED: usize = 2048;

/// Who opened an exchange, and its number there.
type Key = (WorkerId, u64);

pub(crate) struct Arrivals {
    me: WorkerId,
    tokio: Handle,
    outbox: Arc<Outbox>,
    calls: Arc<Calls>,
    held: Mutex<HashMap<Key, Held>>,
}

struct Held {
    arrival: Arc<Mutex<Arrival>>,
    task: AbortHandle,
    is_new: bool,
    /// For how many heartbeats its origin has been gone.
    orphaned: u32,
}

impl Arrivals {
    pub(crate) fn new(me: WorkerId, outbox: &Arc<Outbox>, calls: &Arc<Calls>) -> Self {
        let (outbox, calls) = (outbox.clone(), calls.clone());
        Self { me, tokio: Handle::current(), outbox, calls, held: Mutex::default() }
    }

    /// Sends back those of the arrival's reports that are `wanted`.
    pub(crate) fn follow(
        self: &Arc<Self>,
        key: Key,
        arrival: Arrival,
        wanted: impl Fn(&Report) -> bool + Send + 'static,
    ) {
        let arrival = Arc::new(Mutex::new(arrival));
        let (this, reports) = (self.clone(), arrival.clone());
        let mut held = self.held.lock();
        let task = self.tokio.spawn(async move {
            while let Some(report) = poll_fn(|cx| reports.lock().poll_next_unpin(cx)).await {
                if wanted(&report) {
                    this.report(key, report);
                }
            }
            let mut held = this.held.lock();
            // Mail comes a second time if this worker takes its partition again.
            if held.get(&key).is_some_and(|it| Arc::ptr_eq(&it.arrival, &reports)) {
                held.remove(&key);
            }
        });
        held.insert(key, Held { arrival, task: task.abort_handle(), is_new: true, orphaned: 0 });
    }

    pub(crate) fn report(&self, (origin, exchange): Key, report: Report) {
        if origin == self.me {
            return self.calls.report(exchange, report);
        }
        match self.outbox.admit("the reply", &Frame::Report(exchange, report)) {
            Ok(frame) => self.outbox.send_encoded(origin, frame),
            Err(reason) => {
                let reason = crate::error::in_doubt(reason.kind(), reason.to_string());
                self.outbox.send(origin, &Frame::Report(exchange, Report::lost(&reason)));
            }
        }
    }

    pub(crate) fn signal(&self, key: Key, signal: Signal) {
        if signal == Signal::Forget {
            let held = self.held.lock().remove(&key);
            held.inspect(|held| held.task.abort());
        } else {
            let arrival = self.held.lock().get(&key).map(|held| held.arrival.clone());
            arrival.inspect(|arrival| arrival.lock().signal(signal));
        }
    }

    /// Tells each origin what is held for it, and lets go of what is held for those that are gone.
    pub(crate) fn heartbeat(&self, lease_heartbeats: u32, is_live: impl Fn(WorkerId) -> bool) {
        let (mut holding, mut orphans) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for (&(origin, exchange), held) in self.held.lock().iter_mut() {
            held.orphaned = if is_live(origin) { 0 } else { held.orphaned + 1 };
            if held.orphaned > lease_heartbeats / 2 {
                orphans.push((origin, exchange));
            } else if !std::mem::take(&mut held.is_new) {
                holding.entry(origin).or_default().push(exchange);
            }
        }
        orphans.into_iter().for_each(|key| self.signal(key, Signal::Forget));
        for (origin, exchanges) in holding {
            for exchanges in exchanges.chunks(MAX_NAMED) {
                self.outbox.send(origin, &Frame::Holding(exchanges.to_vec()));
            }
        }
    }
}
