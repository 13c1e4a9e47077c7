//! Outside messages that wait for the runtime to start. They are routed when their time comes, by the
//! subscriptions of then.

use std::collections::VecDeque;

use super::outgoing::{Outgoing, RejectReason, Rejected};
use crate::backpressure::{Bounds, Full, Room, Senders, WhenFull};
use crate::error::Result;
use crate::id::AgentId;
use crate::lifecycle::{Lifecycle, Mode};
use crate::reply::Responder;
use crate::sync::Mutex;

#[derive(Default)]
pub(crate) struct Backlog {
    queue: Mutex<Queue>,
    /// Held while messages move from here to their mailboxes, to keep their order.
    pub(crate) routing: Mutex<()>,
}

#[derive(Default)]
struct Queue {
    messages: VecDeque<Outgoing>,
    senders: Senders,
}

impl Backlog {
    /// Adds a message, or gives it back if the runtime is running by now.
    pub(super) fn offer(
        &self,
        message: Outgoing,
        lifecycle: &Lifecycle,
        limit: usize,
        when_full: WhenFull,
    ) -> Result<Option<Outgoing>, Box<Rejected>> {
        let mut queue = self.queue.lock();
        match lifecycle.settled_mode() {
            Mode::Running => return Ok(Some(message)),
            mode if mode.is_ending() => {
                return Err(message.rejected(RejectReason::Failed(mode.ending_error())));
            }
            _ => {}
        }
        let (len, bounds) =
            (queue.messages.len(), Bounds { capacity: limit, overload_limit: limit });
        let when_full = if when_full == WhenFull::Wait { when_full } else { WhenFull::Fail };
        if let Err(room) = queue.senders.check(len, bounds, when_full) {
            let full = Full::queue("the queue of messages that wait for `start`", room);
            return Err(message.rejected(RejectReason::Full(full)));
        }
        let request = message.envelope.reply.as_ref().map(Responder::slot).cloned();
        queue.messages.push_back(message);
        drop(queue);
        request.inspect(|request| request.hold());
        Ok(None)
    }

    /// Takes the oldest messages, up to `count`.
    pub(crate) fn take(&self, count: usize) -> Vec<Outgoing> {
        let mut queue = self.queue.lock();
        let count = count.min(queue.messages.len());
        let (taken, room) = (queue.messages.drain(..count).collect(), queue.senders.advance(true));
        if queue.messages.is_empty() {
            queue.messages.shrink_to_fit();
        }
        drop(queue);
        room.into_iter().for_each(Room::open);
        taken
    }

    /// Calls `act` if the backlog is empty, and keeps it so meanwhile.
    pub(crate) fn if_empty<T>(&self, act: impl FnOnce() -> T) -> Option<T> {
        let queue = self.queue.lock();
        queue.messages.is_empty().then(act)
    }

    pub(crate) fn len(&self) -> usize {
        self.queue.lock().messages.len()
    }

    pub(crate) fn take_for(&self, agent: &AgentId) -> Vec<Outgoing> {
        let mut queue = self.queue.lock();
        let all = std::mem::take(&mut queue.messages).into_iter();
        let taken: VecDeque<_>;
        (taken, queue.messages) = all.partition(|it| it.to.agent() == Some(agent));
        taken.into()
    }

    pub(crate) fn each(&self, visit: impl FnMut(&Outgoing) -> Result<()>) -> Result<()> {
        self.queue.lock().messages.iter().try_for_each(visit)
    }

    pub(crate) fn extend(&self, messages: Vec<Outgoing>) {
        self.queue.lock().messages.extend(messages);
    }
}
