//! The id of an AG-UI event.

use std::collections::BTreeSet;
use std::fmt;

use crate::runs::EventId;

/// One event of a run may give several of AG-UI.
#[derive(Clone, Default)]
pub(super) struct Cursor {
    pub(super) event: EventId,
    /// How many AG-UI events have followed from that.
    pub(super) index: usize,
    /// The messages that have begun and not ended. A client that comes back with void ones must be sent their ends.
    pub(super) open: BTreeSet<usize>,
}

impl Cursor {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split('.');
        let (event, index) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        Some(Self { event, index, open: parts.map(|it| it.parse().ok()).collect::<Option<_>>()? })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.event, self.index)?;
        self.open.iter().try_for_each(|message| write!(f, ".{message}"))
    }
}
