//! Counts a message's tries in the store, so that one which ends the process is given up in the end.
//!
//! A first try is not written down. From the second on, the store counts the try while the handler is
//! being polled, and takes it back while the handler waits. So a kill is blamed only on what was running.
//! What a handler has handed to another thread may end the process too, so the first second of a wait
//! counts for a tenth of a try.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use futures_util::task::{ArcWake, waker};
use tokio::sync::Notify;

use super::durability::Durability;
use super::tries::Tries;
use crate::cell::Cell;
use crate::commit::CommitFuture;
use crate::error::Result;
use crate::host;
use crate::lifecycle::Mode;
use crate::store::Change;

/// A handler that is woken within this time counts as running throughout.
const PAUSE: Duration = Duration::from_millis(5);
const AFTERMATH: Duration = Duration::from_secs(1);

/// One try that is written down. A close takes it back, or a few restarts would use up a handler's.
pub(super) struct CountedTry<'a> {
    durability: &'a Durability,
    cell: &'a Cell,
    number: u64,
    before: Tries,
}

#[derive(Default)]
struct Woken(Notify);

impl ArcWake for Woken {
    fn wake_by_ref(woken: &Arc<Self>) {
        woken.0.notify_one();
    }
}

impl<'a> CountedTry<'a> {
    pub(super) async fn begin(
        durability: &'a Durability,
        cell: &'a Cell,
        number: u64,
        before: Tries,
    ) -> Result<Self> {
        let counted = Self { durability, cell, number, before };
        counted.write(before.and_one()).wait().await.map(|()| counted)
    }

    fn write(&self, tries: Tries) -> CommitFuture {
        let batch = self.durability.batch(Some(&self.cell.id));
        self.durability.write_ahead(batch.with(Change::SetTries(self.number, tries.stored())))
    }

    /// For a try that has ended without a crash, and whose message stays in the store.
    pub(super) fn take_back(self) {
        self.write(self.before);
    }

    pub(super) async fn run<T>(&self, handler: impl Future<Output = T>) -> T {
        let (mut handler, woken) = (pin!(handler), Arc::<Woken>::default());
        let waker = waker(woken.clone());
        let is_woken_within = async |time| {
            tokio::select! {
                biased;
                () = woken.0.notified() => true,
                () = host::sleep(time) => false,
            }
        };
        loop {
            if let Poll::Ready(output) =
                handler.as_mut().poll(&mut task::Context::from_waker(&waker))
            {
                return output;
            }
            yield_once().await;
            if is_woken_within(PAUSE).await {
                continue;
            }
            self.write(self.before.and_a_tenth());
            if !is_woken_within(AFTERMATH).await {
                self.write(self.before);
                woken.0.notified().await;
            }
            // If the store fails, so will the handler's commit.
            let _ = self.write(self.before.and_one()).wait().await;
        }
    }
}

impl Drop for CountedTry<'_> {
    fn drop(&mut self) {
        if self.cell.kind.shared.lifecycle.is(Mode::Closed) {
            self.write(self.before);
        }
    }
}

/// A handler that has woken itself wants others to run.
async fn yield_once() {
    let mut is_first = true;
    poll_fn(|cx| {
        if std::mem::take(&mut is_first) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(())
    })
    .await;
}
