//! What scopes and cells know of their runtime.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::failures::FailureLog;
use crate::host::Stopwatch;
use crate::lifecycle::Lifecycle;
use crate::recorder::Recorder;
use crate::request_log::RequestLogs;
use crate::wait_reasons::WaitReasons;

pub(crate) struct Shared {
    pub(crate) lifecycle: Lifecycle,
    pub(crate) failures: FailureLog,
    pub(crate) recorder: Option<Recorder>,
    /// Sets this runtime's message ids apart from those of others.
    pub(crate) nonce: u64,
    pub(crate) uptime: Stopwatch,
    pub(crate) has_metrics: AtomicBool,
    pub(crate) requests: RequestLogs,
    pub(crate) wait_reasons: Arc<WaitReasons>,
}
