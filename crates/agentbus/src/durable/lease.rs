//! The time for which some agents of a shared store live in this runtime.

use tokio_util::sync::CancellationToken;

use crate::sync::AtomicU8;
use crate::sync::Ordering::SeqCst;

const HELD: u8 = 0;
const LEAVING: u8 = 1;
const ENDED: u8 = 2;

#[derive(Debug)]
pub(crate) struct Lease(AtomicU8, CancellationToken);

impl Lease {
    pub(crate) fn new() -> Self {
        Self(AtomicU8::new(HELD), CancellationToken::new())
    }

    /// From now on, stored mail is for the next owner to begin.
    pub(crate) fn leave(&self) {
        self.0.fetch_max(LEAVING, SeqCst);
        self.1.cancel();
    }

    /// From now on, nothing may be committed. Returns false if it had ended already.
    pub(crate) fn end(&self) -> bool {
        let before = self.0.swap(ENDED, SeqCst);
        self.1.cancel();
        before != ENDED
    }

    /// Waits until it [is leaving](Self::is_leaving).
    pub(super) async fn leaving(&self) {
        self.1.cancelled().await;
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.0.load(SeqCst) >= LEAVING
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.0.load(SeqCst) == ENDED
    }
}
