//! What a scope is opened with.

use std::time::Duration;

use crate::recorder::Recorder;
use crate::values::ScopeValue;

pub(crate) struct ScopeSettings {
    pub(crate) timeout: Option<Duration>,
    pub(crate) message_limit: u64,
    pub(crate) event_capacity: usize,
    /// A later one hides an earlier one of its type.
    pub(crate) values: Vec<ScopeValue>,
    /// It takes nothing from the handler that opens it.
    pub(crate) stands_alone: bool,
    pub(crate) recorder: Option<Recorder>,
    /// The key of the scope in another runtime whose work this one covers here.
    pub(crate) proxy_for: Option<(u64, u64)>,
}

impl Default for ScopeSettings {
    #[inline]
    fn default() -> Self {
        let (timeout, values, stands_alone, recorder, proxy_for) = Default::default();
        Self {
            timeout,
            message_limit: u64::MAX,
            event_capacity: 1024,
            values,
            stands_alone,
            recorder,
            proxy_for,
        }
    }
}
