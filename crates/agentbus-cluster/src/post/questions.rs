//! Asks other workers something, behind all else that has been sent to them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::frame::{Frame, Question, Reply};
use super::outbox::Outbox;
use crate::wire::WorkerId;

type Asker = oneshot::Sender<Option<Reply>>;

pub(crate) struct Questions {
    outbox: Arc<Outbox>,
    asked: AtomicU64,
    open: Mutex<HashMap<u64, (WorkerId, Asker)>>,
}

impl Questions {
    pub(crate) fn new(outbox: &Arc<Outbox>) -> Self {
        Self { outbox: outbox.clone(), asked: AtomicU64::new(0), open: Mutex::default() }
    }

    /// A worker that does not answer `within` that time has no answer.
    pub(crate) async fn ask(
        &self,
        workers: &[WorkerId],
        question: Question,
        within: Duration,
    ) -> Vec<Option<Reply>> {
        self.open.lock().retain(|_, (_, asker)| !asker.is_closed());
        let ask = async |worker: &WorkerId| {
            let (number, (asker, answer)) = (self.asked.fetch_add(1, Relaxed), oneshot::channel());
            self.open.lock().insert(number, (*worker, asker));
            self.outbox.send(*worker, &Frame::Ask(number, question.clone()));
            timeout(within, answer).await.ok()?.ok()?
        };
        join_all(workers.iter().map(ask)).await
    }

    pub(crate) fn answer(&self, number: u64, answer: Option<Reply>) {
        self.open.lock().remove(&number).map(|(_, asker)| asker.send(answer));
    }

    /// A worker that has gone has no answer.
    pub(crate) fn forget(&self, worker: WorkerId) {
        self.open.lock().retain(|_, (asked, _)| *asked != worker);
    }
}
