//! The events that wait for a scope's reader.

use crate::feed::Feed;
use crate::payload::{Payload, TypeInfo};
use crate::wire::Coder;

pub(super) struct EventQueue {
    pub(super) reader: Reader,
    pub(super) feed: Feed<Payload>,
}

/// Whom a scope keeps events for.
pub(crate) enum Reader {
    Local(&'static TypeInfo, Option<Coder>),
    /// Those with these wire names are kept encoded, for a scope in another runtime.
    Remote(Vec<String>),
}

impl Reader {
    /// A type that has none goes by its own name, so that emitting it in another runtime can fail.
    pub(super) fn wire_names(&self) -> impl Iterator<Item = &str> {
        let (own, relayed) = match self {
            Self::Local(event, coder) => (Some(coder.map_or(event.name(), |it| it.name)), &[][..]),
            Self::Remote(names) => (None, &names[..]),
        };
        own.into_iter().chain(relayed.iter().map(String::as_str))
    }
}
