//! Lets requests take turns, in the order in which they came.

use std::collections::VecDeque;

use agentbus::__private::LockWaits;
use agentbus::{Context, Result};
use tokio::sync::watch;

#[derive(Default)]
pub(super) struct Line {
    waiting: watch::Sender<VecDeque<u64>>,
    issued: u64,
    waits: LockWaits,
}

/// A place in the line, which is given up when this is dropped.
pub(super) struct Ticket {
    waiting: watch::Sender<VecDeque<u64>>,
    number: u64,
    waits: LockWaits,
}

impl Line {
    /// How many requests are waiting or being served.
    pub(super) fn len(&self) -> usize {
        self.waiting.borrow().len()
    }

    pub(super) fn join(&mut self) -> Ticket {
        self.issued += 1;
        self.waiting.send_if_modified(|waiting| {
            waiting.push_back(self.issued);
            false
        });
        Ticket { waiting: self.waiting.clone(), number: self.issued, waits: self.waits.clone() }
    }
}

impl Ticket {
    /// It fails with `Deadlock` if the request that is being served waits for this one.
    pub(super) async fn turn(&self, ctx: &Context) -> Result<()> {
        let mut waiting = self.waiting.subscribe();
        // It cannot fail, as this holds a sender.
        let is_first =
            async { drop(waiting.wait_for(|it| it.front() == Some(&self.number)).await) };
        ctx.cancellable(self.waits.acquire(ctx, is_first)).await?
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.waiting.send_modify(|waiting| {
            if waiting.front() == Some(&self.number) {
                self.waits.release();
            }
            waiting.retain(|&number| number != self.number);
        });
    }
}
