//! Finds the handler for a message with one probe, if no predicate has a say.

use std::any::TypeId;
use std::hash::{Hash, Hasher};

use super::handlers::{Exclusive, Handlers, Only};
use crate::payload::TypeInfo;

const SLOTS: usize = 32;

/// A hash table of an agent type's message types. Those that collide are in a list.
pub(super) struct Index {
    slots: [Option<IndexEntry>; SLOTS],
    /// Which bits of a type's id choose its slot. They are chosen so that few types collide.
    shift: u32,
    collided: Vec<IndexEntry>,
}

pub(super) struct IndexEntry {
    message: TypeId,
    /// Its place among the type's handler groups.
    pub(super) group: usize,
    /// The exclusive handlers that get every such one-way message, and every such request.
    one_way: Option<Exclusive>,
    request: Option<Exclusive>,
}

impl Index {
    pub(super) fn of(handlers: &Handlers) -> Self {
        let ids = || handlers.groups().map(|group| group.message.id());
        let used = |shift| ids().fold(0u32, |all, id| all | 1 << slot(id, shift)).count_ones();
        let shift = (0..60).max_by_key(|&shift| used(shift)).unwrap_or(0);
        let mut index = Self { slots: Default::default(), shift, collided: Vec::new() };
        for (place, group) in handlers.groups().enumerate() {
            let entry = IndexEntry {
                message: group.message.id(),
                group: place,
                one_way: group.unconditional(Only::Events).cloned(),
                request: group.unconditional(Only::Requests).cloned(),
            };
            match &mut index.slots[slot(entry.message, shift)] {
                Some(_) => index.collided.push(entry),
                free => *free = Some(entry),
            }
        }
        index
    }

    #[inline(always)]
    pub(super) fn get(&self, message: &TypeInfo) -> Option<&IndexEntry> {
        let likely = self.slots[slot(message.id(), self.shift)].as_ref();
        likely.filter(|entry| entry.message == message.id()).or_else(|| self.search(message))
    }

    #[inline(never)]
    fn search(&self, message: &TypeInfo) -> Option<&IndexEntry> {
        self.collided.iter().find(|entry| entry.message == message.id())
    }
}

impl IndexEntry {
    #[inline(always)]
    pub(super) fn handler(&self, is_request: bool) -> Option<&Exclusive> {
        if is_request { self.request.as_ref() } else { self.one_way.as_ref() }
    }
}

/// A few bits of a type's id, which is a hash already.
#[inline(always)]
fn slot(id: TypeId, shift: u32) -> usize {
    struct Bits(u64);
    impl Hasher for Bits {
        fn write(&mut self, bytes: &[u8]) {
            self.0 = bytes.first_chunk().copied().map_or(0, u64::from_ne_bytes);
        }
        fn finish(&self) -> u64 {
            self.0
        }
    }
    let mut bits = Bits(0);
    id.hash(&mut bits);
    bits.finish().wrapping_shr(shift) as usize % SLOTS
}
