//! How a queue makes its senders slow down, wait or fail.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::error::{Error, ErrorKind};
use crate::host;
use crate::id::AgentId;
use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::{AtomicBool, AtomicU64, Mutex};
use crate::wait_list::WaitList;

/// A queue at its overload limit that takes nothing for this long refuses handlers.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);

/// What a sender does about a queue that is past its capacity.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WhenFull {
    /// An outside caller waits for room.
    Wait,
    /// The `try_` forms fail.
    Fail,
    /// A handler yields. At the overload limit it waits, for as long as the queue moves.
    Yield,
    /// A timer goes on, and at the overload limit it waits.
    Delay,
    /// A handler that must not wait goes on, and is refused at the overload limit.
    Proceed,
}

#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub(crate) capacity: usize,
    pub(crate) overload_limit: usize,
}

/// How full the queues are that a message may enter now.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Load {
    Normal,
    /// Past the capacity, so the sender yields.
    High,
    /// One may be at its overload limit, and the sender does not wait. That one refuses the message.
    Overloaded,
}

/// Whether a queue that is at its overload limit refuses a message.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Limit {
    Overload,
    /// Its sender has found room, or has waited for it.
    None,
}

impl Load {
    #[inline]
    pub(crate) fn limit(self) -> Limit {
        if self == Self::Overloaded { Limit::Overload } else { Limit::None }
    }
}

/// A queue that a message may not enter yet.
pub(crate) struct Full {
    /// Whose mailbox it is, if it is one.
    pub(crate) agent: Option<AgentId>,
    /// What the queue is called otherwise.
    name: Cow<'static, str>,
    /// Present unless the sender fails.
    pub(crate) room: Option<Arc<Room>>,
}

/// What the senders who wait for one queue share. It opens once.
#[derive(Default)]
pub(crate) struct Room {
    is_open: AtomicBool,
    waiters: WaitList,
    /// Counts what the queue's reader has taken.
    progress: AtomicU64,
    /// Whether an outside caller has waited for it.
    has_callers: AtomicBool,
    /// One more than the progress at which a sender last gave up waiting.
    stalled_at: AtomicU64,
    /// Those who wait for [one step](Self::advanced) each, in order.
    steps: Mutex<VecDeque<oneshot::Sender<()>>>,
    has_steps: AtomicBool,
}

/// The part of a queue that knows whether senders wait for it.
#[derive(Default)]
pub(crate) struct Senders(Option<Arc<Room>>);

impl Senders {
    /// Says whether a message may join the `len` that are queued, or else what to wait for.
    pub(crate) fn check(
        &mut self,
        len: usize,
        bounds: Bounds,
        when_full: WhenFull,
    ) -> Result<Load, Option<Arc<Room>>> {
        // Newcomers queue up behind those who wait, or they could starve them.
        if len < bounds.capacity && self.0.is_none() {
            return Ok(Load::Normal);
        }
        let is_below_limit = len < bounds.overload_limit;
        match when_full {
            WhenFull::Fail => Err(None),
            WhenFull::Wait => {
                let room = self.0.get_or_insert_default();
                room.has_callers.store(true, Relaxed);
                Err(Some(room.clone()))
            }
            // Handlers go past callers only for a while, or a flood of theirs would keep them out.
            WhenFull::Yield if self.0.as_ref().is_some_and(|it| it.is_overdue(bounds)) => {
                Err(self.0.clone())
            }
            WhenFull::Yield | WhenFull::Delay | WhenFull::Proceed if is_below_limit => {
                Ok(Load::High)
            }
            WhenFull::Proceed => Ok(Load::Overloaded),
            WhenFull::Yield if self.0.as_ref().is_some_and(|it| it.is_stalled()) => {
                Ok(Load::Overloaded)
            }
            _ => Err(Some(self.0.get_or_insert_default().clone())),
        }
    }

    /// Notes that the reader has taken something. If that leaves `has_room`, it gives the room to
    /// open once the queue is unlocked.
    #[inline]
    pub(crate) fn advance(&mut self, has_room: bool) -> Option<Arc<Room>> {
        let Room { progress, steps, has_steps, .. } = &**self.0.as_ref()?;
        if has_steps.load(Relaxed) {
            steps.lock().pop_front();
        }
        progress.store(progress.load(Relaxed) + 1, Relaxed);
        self.0.take_if(|_| has_room)
    }
}

impl Room {
    pub(crate) fn open(self: Arc<Self>) {
        self.is_open.store(true, SeqCst);
        self.waiters.wake_all();
    }

    pub(crate) async fn opened(&self) {
        self.waiters.until(|| self.is_open.load(SeqCst).then_some(())).await;
    }

    /// For a message that is in the queue already, beyond its capacity. Each thing that the reader takes lets
    /// one such go.
    pub(crate) fn advanced(self: Arc<Self>) -> impl Future<Output = ()> {
        let (step, taken) = oneshot::channel();
        self.steps.lock().push_back(step);
        self.has_steps.store(true, Relaxed);
        async move {
            tokio::select! {
                _ = taken => {}
                () = self.opened() => {}
            }
        }
    }

    /// For a sender at the overload limit. It returns when another look is worth while: the queue
    /// has drained, or has had time to move or to stall.
    pub(crate) async fn opened_or_timed_out(&self) {
        let progress = self.progress.load(Relaxed);
        tokio::select! {
            biased;
            () = self.opened() => {}
            () = host::sleep(STALL_TIMEOUT) => drop(self.stalled_at.fetch_max(progress + 1, Relaxed)),
        }
        // Their tasks have been woken too, and would find the room taken by the time that they ran.
        if self.has_callers.load(Relaxed) {
            host::yield_now().await;
        }
    }

    fn is_overdue(&self, bounds: Bounds) -> bool {
        self.has_callers.load(Relaxed)
            && self.progress.load(Relaxed) > bounds.capacity as u64
            && !self.is_stalled()
    }

    fn is_stalled(&self) -> bool {
        self.stalled_at.load(Relaxed) == self.progress.load(Relaxed) + 1
    }
}

impl Full {
    pub(crate) fn mailbox(agent: &AgentId, room: Option<Arc<Room>>) -> Self {
        Self { agent: Some(agent.clone()), name: Cow::default(), room }
    }

    pub(crate) fn queue(name: impl Into<Cow<'static, str>>, room: Option<Arc<Room>>) -> Self {
        Self { agent: None, name: name.into(), room }
    }

    pub(crate) fn error(&self) -> Error {
        self.agent.as_ref().map_or_else(|| overloaded(&self.name), mailbox_overloaded)
    }
}

#[cold]
pub(crate) fn overloaded(queue: impl Display) -> Error {
    Error::new(ErrorKind::Overloaded, format!("{queue} is full"))
}

#[cold]
pub(crate) fn mailbox_overloaded(agent: &AgentId) -> Error {
    overloaded(format_args!("the mailbox of `{agent}`")).at(agent)
}
