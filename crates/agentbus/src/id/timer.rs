use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Names a message that will be sent later, for `cancel_timer`. Dropping this does not cancel it.
///
/// It can be part of an agent's state, and still names its timer after a restart or a restore.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TimerId(pub(crate) Uuid);

impl TimerId {
    /// For a timer in memory. One in the store has a name-based UUID.
    pub(crate) fn volatile(runtime: u64, serial: u64) -> Self {
        Self(super::message::serial_uuid(runtime, serial))
    }

    /// The serial number of a timer in memory that this runtime has set.
    pub(crate) fn serial_in(self, runtime: u64) -> Option<u64> {
        let [a, b, c, d, e, f, .., g, h] = self.0.into_bytes();
        let serial = u64::from_be_bytes([a, b, c, d, e, f, g, h]);
        (self == Self::volatile(runtime, serial)).then_some(serial)
    }

    pub(crate) fn is_stored(self) -> bool {
        self.0.get_version() == Some(uuid::Version::Sha1)
    }
}

impl std::fmt::Display for TimerId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}
