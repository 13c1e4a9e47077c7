//! Stops a worker's writes to the storage, while another copies that.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{RwLock, RwLockReadGuard, SetOnce};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub(crate) struct Pause {
    writes: RwLock<()>,
    current: Mutex<Option<Arc<Current>>>,
}

struct Current {
    until: Mutex<Instant>,
    has_begun: SetOnce<()>,
    ended: CancellationToken,
}

impl Pause {
    /// Is held during each write. No other may be awaited meanwhile.
    pub(crate) async fn admit(&self) -> RwLockReadGuard<'_, ()> {
        self.writes.read().await
    }

    /// As [`admit`](Self::admit), for a write that can as well be left out.
    pub(crate) fn try_admit(&self) -> Option<RwLockReadGuard<'_, ()>> {
        self.writes.try_read().ok()
    }

    /// Returns once the writes under way have ended, and `then` has run if the pause is new. The pause ends by itself
    /// after `time`, unless this is called again.
    pub(crate) async fn begin(
        self: &Arc<Self>,
        time: Duration,
        then: impl Future<Output = ()> + Send + 'static,
    ) {
        let new = || {
            let (until, has_begun, ended) =
                (Mutex::new(Instant::now() + time), SetOnce::new(), CancellationToken::new());
            let current = Arc::new(Current { until, has_begun, ended });
            tokio::spawn(self.clone().keep(current.clone(), then));
            current
        };
        let current = {
            let mut current = self.current.lock();
            current.take_if(|it| it.ended.is_cancelled());
            current.get_or_insert_with(new).clone()
        };
        *current.until.lock() = Instant::now() + time;
        current.ended.run_until_cancelled(current.has_begun.wait()).await;
    }

    pub(crate) fn end(&self) {
        self.current.lock().take().inspect(|it| it.ended.cancel());
    }

    async fn keep(self: Arc<Self>, current: Arc<Current>, then: impl Future<Output = ()>) {
        let _ended = current.ended.drop_guard_ref();
        let hold = async {
            let _no_writes = self.writes.write().await;
            then.await;
            let _ = current.has_begun.set(());
            std::future::pending().await
        };
        let until = || *current.until.lock();
        let runs_out = async {
            while Instant::now() < until() {
                sleep_until(until()).await;
            }
        };
        tokio::select! {
            () = hold => {}
            () = runs_out => {}
            () = current.ended.cancelled() => {}
        }
    }
}
