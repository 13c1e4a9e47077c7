//! The streams of a namespace.

use std::hash::{BuildHasher, RandomState};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stream {
    Control,
    Mail,
    Agents,
    Notes,
    Reminders,
    Dead,
}

impl Stream {
    pub(crate) const ALL: [Self; 6] =
        [Self::Control, Self::Mail, Self::Agents, Self::Notes, Self::Reminders, Self::Dead];

    pub(crate) fn name(self, namespace: &str) -> String {
        format!("{namespace}_{}", self.word())
    }

    pub(crate) fn subject(self, namespace: &str, rest: impl std::fmt::Display) -> String {
        format!("{namespace}.{}.{rest}", self.word())
    }

    fn word(self) -> &'static str {
        match self {
            Self::Control => "control",
            Self::Mail => "mail",
            Self::Agents => "agents",
            Self::Notes => "notes",
            Self::Reminders => "reminders",
            Self::Dead => "dead",
        }
    }

    /// Whether it keeps only the last message of each subject, as a key-value bucket does.
    pub(crate) fn is_keyed(self) -> bool {
        !matches!(self, Self::Mail | Self::Notes)
    }
}

/// Keyed by the system's randomness, which no seed of the user's makes the same twice.
pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(())
}
