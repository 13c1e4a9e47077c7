//! One agent's queued messages.

use std::collections::VecDeque;

use super::command::Command;
use super::envelope::Envelope;

/// A queue that needs no allocation while it holds one message, as it mostly does.
#[derive(Default)]
pub(super) struct Mailbox {
    /// If present, it is older than all of `rest`.
    first: Option<Envelope>,
    rest: Option<Box<Overflow>>,
    /// Requests that work under way waits for, and commands.
    urgent: u32,
    commands: u32,
}

#[derive(Default)]
struct Overflow {
    queue: VecDeque<Envelope>,
    /// The longest that the queue has been since it was last trimmed.
    peak: usize,
}

impl Mailbox {
    #[inline]
    pub(super) fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.as_ref().map_or(0, |rest| rest.queue.len())
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn has_urgent(&self) -> bool {
        self.urgent > 0
    }

    #[inline(always)]
    pub(super) fn push(&mut self, envelope: Envelope) {
        self.count(&envelope, 1);
        if self.is_empty() {
            self.first = Some(envelope);
        } else {
            let rest = self.rest.get_or_insert_default();
            rest.queue.push_back(envelope);
            rest.peak = rest.peak.max(rest.queue.len());
        }
    }

    pub(super) fn push_front(&mut self, envelope: Envelope) {
        self.count(&envelope, 1);
        if let Some(second) = self.first.replace(envelope) {
            self.rest.get_or_insert_default().queue.push_front(second);
        }
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<Envelope> {
        let envelope = self.first.take().or_else(|| self.rest.as_mut()?.queue.pop_front())?;
        self.count(&envelope, -1);
        Some(envelope)
    }

    pub(super) fn take_command(&mut self) -> Option<Envelope> {
        if self.commands == 0 {
            return None;
        }
        self.take_first(Command::is_in)
    }

    /// Takes the oldest message of whoever sent the one at `index`.
    pub(super) fn take_oldest_like(&mut self, index: usize) -> Option<Envelope> {
        let sender = self.iter().nth(index)?.header.sender.clone();
        self.take_first(|envelope| envelope.header.sender == sender)
    }

    fn take_first(&mut self, wanted: impl Fn(&Envelope) -> bool) -> Option<Envelope> {
        let envelope = self.first.take_if(|first| wanted(first)).or_else(|| {
            let queue = &mut self.rest.as_mut()?.queue;
            queue.remove(queue.iter().position(wanted)?)
        })?;
        self.count(&envelope, -1);
        Some(envelope)
    }

    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = &Envelope> {
        self.first.iter().chain(self.rest.iter().flat_map(|rest| &rest.queue))
    }

    /// Frees the buffer of an empty mailbox, if the last burst needed little of it.
    #[inline]
    pub(super) fn trim(&mut self) {
        if let Some(rest) = &mut self.rest
            && std::mem::take(&mut rest.peak) * 8 < rest.queue.capacity().saturating_sub(16)
        {
            self.rest = None;
        }
    }

    #[inline(always)]
    fn count(&mut self, envelope: &Envelope, change: i32) {
        if envelope.reply.as_ref().is_some_and(|reply| reply.is_urgent()) {
            self.urgent = self.urgent.wrapping_add_signed(change);
            if Command::is_in(envelope) {
                self.commands = self.commands.wrapping_add_signed(change);
            }
        }
    }
}
