//! What scopes and cells know of their runtime.

use crate::failures::FailureLog;
use crate::lifecycle::Lifecycle;
use crate::recorder::Recorder;

pub(crate) struct Shared {
    pub(crate) lifecycle: Lifecycle,
    pub(crate) failures: FailureLog,
    pub(crate) recorder: Option<Recorder>,
    /// Sets this runtime's message ids apart from those of others.
    pub(crate) nonce: u64,
}
