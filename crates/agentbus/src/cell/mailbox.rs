//! One agent's queued messages.

use std::mem;

use crate::envelope::{Envelope, Header};
use crate::payload::TypeInfo;

/// A ring that needs no allocation while it holds one message, as it mostly does.
///
/// Free slots hold blank envelopes, so none is ever uninitialised.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Mailbox {
    head: u32,
    len: u32,
    /// The most slots that have been used, which fades with each trim.
    peak: u32,
    /// Requests that work under way waits for, and commands.
    urgent: u32,
    commands: u32,
    /// The messages that a worker has taken in a batch, and may yet put back.
    batched: u32,
    slots: Slots,
}

enum Slots {
    One(Envelope),
    /// A power of two of them.
    Many(Box<[Envelope]>),
}

impl Default for Slots {
    fn default() -> Self {
        Self::One(Envelope::blank())
    }
}

/// A ring this small is kept however little it is used.
const ALWAYS_KEPT: usize = 16;

impl Mailbox {
    /// The indices are 32 bits wide.
    pub(crate) const MAX_LEN: usize = 1 << 30;

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn has_urgent(&self) -> bool {
        self.urgent > 0
    }

    /// The messages that count towards the capacity.
    #[inline]
    pub(crate) fn load(&self) -> usize {
        (self.len + self.batched) as usize
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, envelope: &mut Envelope) {
        self.count(envelope, 1);
        self.make_room();
        self.slot(self.len).fill(envelope.take());
        self.len += 1;
    }

    pub(crate) fn push_front(&mut self, envelope: Envelope) {
        self.count(&envelope, 1);
        self.make_room();
        (self.head, self.len) = (self.head.wrapping_sub(1), self.len + 1);
        *self.slot(0) = envelope;
    }

    /// Moves the oldest message, which must exist, into a blank envelope.
    #[inline(always)]
    pub(crate) fn pop_into(&mut self, blank: &mut Envelope) {
        self.peak = self.peak.max(self.len);
        let oldest = self.slot(0);
        mem::swap(&mut blank.payload, &mut oldest.payload);
        mem::swap(&mut blank.header, &mut oldest.header);
        mem::swap(&mut blank.reply, &mut oldest.reply);
        (self.head, self.len) = (self.head.wrapping_add(1), self.len - 1);
        self.count(blank, -1);
    }

    pub(crate) fn pop(&mut self) -> Option<Envelope> {
        let mut envelope = (!self.is_empty()).then(Envelope::blank)?;
        self.pop_into(&mut envelope);
        Some(envelope)
    }

    /// Fills blank envelopes with the oldest messages, while those are one-way ones of this type.
    /// Returns how many.
    #[inline]
    pub(crate) fn pop_batch(&mut self, message: &TypeInfo, blanks: &mut [Envelope]) -> usize {
        let Slots::Many(slots) = &mut self.slots else { return 0 };
        let (head, mut count) = (self.head as usize & (slots.len() - 1), 0);
        // A batch ends where the ring wraps.
        for (oldest, blank) in slots[head..].iter_mut().take(self.len as usize).zip(blanks) {
            if oldest.reply.is_some() || !std::ptr::eq(oldest.payload.info(), message) {
                break;
            }
            mem::swap(&mut blank.payload, &mut oldest.payload);
            mem::swap(&mut blank.header, &mut oldest.header);
            count += 1;
        }
        (self.head, self.len, self.batched) =
            (self.head.wrapping_add(count), self.len - count, count);
        count as usize
    }

    /// Puts back the messages of the batch that have not begun.
    #[inline]
    pub(crate) fn end_batch(&mut self, left: &mut [Envelope]) {
        self.batched = 0;
        left.iter_mut().rev().for_each(|envelope| self.push_front(envelope.take()));
    }

    pub(crate) fn take_command(&mut self) -> Option<Envelope> {
        (self.commands > 0).then(|| self.take_first(Envelope::is_command))?
    }

    /// Takes the oldest message of whoever sent the one at `index`.
    pub(crate) fn take_oldest_like(&mut self, index: usize) -> Option<Envelope> {
        let sender = self.iter().nth(index)?.header.sender.clone();
        self.take_first(|envelope| envelope.header.sender == sender)
    }

    fn take_first(&mut self, wanted: impl FnMut(&Envelope) -> bool) -> Option<Envelope> {
        let index = self.iter().position(wanted)? as u32;
        let mut carried = mem::replace(self.slot(0), Envelope::blank());
        (1..=index).for_each(|later| mem::swap(&mut carried, self.slot(later)));
        *self.slot(0) = carried;
        self.pop()
    }

    /// Takes the headers of the requests that have been withdrawn, so that those no longer keep their
    /// scopes busy.
    pub(crate) fn release_withdrawn(&mut self) -> Vec<Header> {
        let mut headers = Vec::new();
        for offset in 0..self.len {
            let envelope = self.slot(offset);
            if envelope.is_withdrawn() && envelope.header.scope().is_some() {
                headers.push(mem::take(&mut envelope.header));
            }
        }
        headers
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Envelope> {
        let slots = match &self.slots {
            Slots::One(slot) => std::slice::from_ref(slot),
            Slots::Many(slots) => slots,
        };
        let (wrapped, first) = slots.split_at(self.head as usize % slots.len());
        first.iter().chain(wrapped).take(self.len())
    }

    /// Frees the ring of an empty mailbox, if recent bursts have needed little of it.
    #[inline(always)]
    pub(crate) fn trim(&mut self) {
        // Starting over keeps short bursts in the same cache lines.
        self.head = 0;
        if let Slots::Many(slots) = &self.slots
            && slots.len() > ALWAYS_KEPT
        {
            // Slowly, as a reader that keeps catching up with its writer would regrow it each time.
            self.peak = self.peak.saturating_sub(self.peak / 256 + 1);
            if self.peak as usize * 8 + ALWAYS_KEPT < slots.len() {
                self.shrink();
            }
        }
    }

    #[cold]
    fn shrink(&mut self) {
        self.slots = Slots::default();
    }

    /// The slot at this distance from the head.
    #[inline(always)]
    fn slot(&mut self, offset: u32) -> &mut Envelope {
        match &mut self.slots {
            Slots::One(slot) => slot,
            Slots::Many(slots) => {
                &mut slots[self.head.wrapping_add(offset) as usize & (slots.len() - 1)]
            }
        }
    }

    #[inline(always)]
    fn make_room(&mut self) {
        match &mut self.slots {
            Slots::One(_) if self.len == 0 => {}
            Slots::Many(slots) if (self.len as usize) < slots.len() => {}
            _ => self.grow(),
        }
    }

    /// Counts urgent requests that are kept elsewhere, and come after all that is here.
    pub(crate) fn add_urgent(&mut self, change: i32) {
        self.urgent = self.urgent.wrapping_add_signed(change);
    }

    #[cold]
    fn grow(&mut self) {
        let (len, size) = (self.len, (2 * self.len).max(4));
        let mut take = |offset| mem::replace(self.slot(offset), Envelope::blank());
        let slots =
            (0..size).map(|index| if index < len { take(index) } else { Envelope::blank() });
        (self.slots, self.head, self.peak) = (Slots::Many(slots.collect()), 0, len + 1);
    }

    #[inline(always)]
    fn count(&mut self, envelope: &Envelope, change: i32) {
        if envelope.reply.as_ref().is_some_and(|reply| reply.is_urgent()) {
            self.urgent = self.urgent.wrapping_add_signed(change);
            if envelope.is_command() {
                self.commands = self.commands.wrapping_add_signed(change);
            }
        }
    }
}
