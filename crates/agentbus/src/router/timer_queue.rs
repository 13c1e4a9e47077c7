//! The timers in memory. Each is an entry here and no task, so it takes about 200 bytes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use ahash::{HashMap, HashSet};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::envelope::Envelope;
use crate::host;
use crate::id::{AgentId, TimerId};
use crate::payload::Copier;
use crate::scope::{EndWatch, ScopeState};
use crate::sync::Mutex;

pub(crate) struct Timer {
    pub(crate) envelope: Envelope,
    pub(crate) to: Recipient,
    /// In nanoseconds since the queue was made.
    pub(crate) due: u64,
    pub(crate) is_filtered: bool,
    pub(crate) periodic: Option<Box<Periodic>>,
}

/// An agent is kept by its id, as its cell may be a new one that nothing else holds.
#[derive(Clone)]
pub(crate) enum Recipient {
    Agent(AgentId),
    Topic(Copier),
}

pub(crate) struct Periodic {
    pub(crate) period: Duration,
    pub(super) copy: Copier,
    /// The timer holds no ticket, so that this can be idle.
    pub(super) scope: Option<Arc<ScopeState>>,
    /// Alive while the last message has yet to be handled.
    pub(super) last: std::sync::Weak<()>,
    /// Setting the timer has counted as its first message.
    pub(super) is_counted: bool,
}

pub(crate) struct TimerQueue {
    origin: Instant,
    nonce: u64,
    state: Mutex<State>,
    pub(super) signal: Arc<Signal>,
    /// Held while a timer turns into its message, and so is neither.
    pub(crate) firing: tokio::sync::Mutex<()>,
}

/// What wakes the driver.
#[derive(Default)]
pub(super) struct Signal {
    pub(super) changed: Notify,
    /// The keys of the scopes that have ended, and have timers.
    ended_scopes: Mutex<Vec<u64>>,
}

#[derive(Default)]
struct State {
    /// By their numbers, which rise in the order in which they were set. The one that is firing has
    /// been taken out of its entry.
    timers: HashMap<u64, Option<Box<Timer>>>,
    /// The times and numbers of those that are not yet due.
    order: BTreeSet<(u64, u64)>,
    last_number: u64,
    by_scope: HashMap<u64, (EndWatch, HashSet<u64>)>,
    /// Those that came from a snapshot keep the ids that another runtime gave them.
    restored: HashMap<TimerId, u64>,
    /// Timers for one agent share the text of its id.
    last_agent: Option<AgentId>,
}

struct ScopeEnded(u64, Arc<Signal>);

impl Wake for ScopeEnded {
    fn wake(self: Arc<Self>) {
        self.1.ended_scopes.lock().push(self.0);
        self.1.changed.notify_one();
    }
}

impl Timer {
    fn scope(&self) -> Option<&Arc<ScopeState>> {
        self.periodic.as_ref().map_or(self.envelope.header.scope(), |it| it.scope.as_ref())
    }

    pub(crate) fn agent(&self) -> Option<&AgentId> {
        if let Recipient::Agent(agent) = &self.to { Some(agent) } else { None }
    }
}

impl TimerQueue {
    pub(super) fn new(nonce: u64) -> Self {
        let (state, signal, firing) = Default::default();
        Self { origin: Instant::now(), nonce, state, signal, firing }
    }

    pub(crate) fn nanos(&self, instant: Instant) -> u64 {
        instant.saturating_duration_since(self.origin).as_nanos() as u64
    }

    pub(super) fn instant(&self, nanos: u64) -> Instant {
        self.origin + Duration::from_nanos(nanos)
    }

    pub(super) fn after(&self, delay: Duration) -> u64 {
        self.nanos(host::after(delay))
    }

    /// Gives the timer's id, and whether it is the first that has ever been set.
    pub(super) fn insert(&self, mut timer: Box<Timer>, id: Option<TimerId>) -> (TimerId, bool) {
        let state = &mut *self.state.lock();
        state.last_number += 1;
        let number = state.last_number;
        state.restored.extend(id.map(|id| (id, number)));
        if let Recipient::Agent(agent) = &mut timer.to {
            state.last_agent.take_if(|last| last != agent);
            *agent = state.last_agent.get_or_insert_with(|| agent.clone()).clone();
        }
        self.place(state, number, timer, true);
        (id.unwrap_or_else(|| TimerId::volatile(self.nonce, number)), number == 1)
    }

    fn place(&self, state: &mut State, number: u64, timer: Box<Timer>, is_ordered: bool) {
        if let Some(scope) = timer.scope() {
            let watch = || {
                let mut watch = EndWatch::new(scope);
                let waker = Waker::from(Arc::new(ScopeEnded(scope.key, self.signal.clone())));
                watch.register(&waker);
                scope.has_ended().then(|| waker.wake());
                (watch, HashSet::default())
            };
            state.by_scope.entry(scope.key).or_insert_with(watch).1.insert(number);
        }
        if is_ordered {
            if state.order.first().is_none_or(|&(first, _)| timer.due < first) {
                self.signal.changed.notify_one();
            }
            state.order.insert((timer.due, number));
        }
        state.timers.insert(number, Some(timer));
    }

    pub(super) fn number_of(&self, id: TimerId) -> Option<u64> {
        id.serial_in(self.nonce).or_else(|| self.state.lock().restored.get(&id).copied())
    }

    /// Takes a timer out. It must be [put back](Self::put_back) or [removed](Self::remove).
    pub(super) fn take(&self, number: u64) -> Option<Box<Timer>> {
        let mut state = self.state.lock();
        let timer = state.timers.get_mut(&number)?.take()?;
        let watch = state.unlist(number, &timer);
        drop((state, watch));
        Some(timer)
    }

    /// Returns a timer to wait until it is due or, without `is_ordered`, until it is taken by its
    /// number. It gives the timer back if that has been cancelled meanwhile.
    pub(super) fn put_back(
        &self,
        number: u64,
        timer: Box<Timer>,
        is_ordered: bool,
    ) -> Option<Box<Timer>> {
        let state = &mut *self.state.lock();
        if !state.timers.contains_key(&number) {
            return Some(timer);
        }
        self.place(state, number, timer, is_ordered);
        None
    }

    /// Gives the timer, unless it is out.
    pub(super) fn remove(&self, number: u64) -> Option<Box<Timer>> {
        let mut state = self.state.lock();
        let timer = state.timers.remove(&number).flatten();
        let watch = timer.as_ref().and_then(|timer| state.unlist(number, timer));
        // A burst of timers leaves no big table behind.
        if state.timers.capacity() > 64 + 8 * state.timers.len() {
            state.timers.shrink_to_fit();
        }
        drop((state, watch));
        timer
    }

    /// The time and the number of the earliest.
    pub(super) fn first(&self) -> Option<(u64, u64)> {
        self.state.lock().order.first().copied()
    }

    /// The numbers of the timers whose scopes have ended since this was last asked.
    pub(super) fn of_ended_scopes(&self) -> Vec<u64> {
        let scopes = std::mem::take(&mut *self.signal.ended_scopes.lock());
        let state = self.state.lock();
        let timers = scopes.iter().filter_map(|key| state.by_scope.get(key));
        let mut numbers = Vec::from_iter(timers.flat_map(|(_, numbers)| numbers).copied());
        numbers.sort_unstable();
        numbers
    }

    /// The numbers of the timers that `test` picks, in the order in which they were set.
    pub(super) fn select(&self, test: impl Fn(&Timer) -> bool) -> Vec<u64> {
        let state = self.state.lock();
        let picked = state.timers.iter().filter(|(_, timer)| timer.as_deref().is_some_and(&test));
        let mut numbers = Vec::from_iter(picked.map(|(&number, _)| number));
        numbers.sort_unstable();
        numbers
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.state.lock().timers.is_empty()
    }

    /// Visits the timers in the order in which they were set.
    pub(crate) fn each<E>(
        &self,
        mut visit: impl FnMut(TimerId, &Timer) -> Result<(), E>,
    ) -> Result<(), E> {
        let numbers = self.select(|_| true);
        let state = self.state.lock();
        let restored = HashMap::from_iter(state.restored.iter().map(|(&id, &number)| (number, id)));
        numbers.into_iter().try_for_each(|number| {
            let Some(Some(timer)) = state.timers.get(&number) else { return Ok(()) };
            let own = || TimerId::volatile(self.nonce, number);
            visit(restored.get(&number).copied().unwrap_or_else(own), timer)
        })
    }
}

impl State {
    /// Gives the watch of the timer's scope if that was its last timer, to drop after the lock.
    fn unlist(&mut self, number: u64, timer: &Timer) -> Option<EndWatch> {
        self.order.remove(&(timer.due, number));
        let key = timer.scope()?.key;
        let (_, numbers) = self.by_scope.get_mut(&key)?;
        numbers.remove(&number);
        numbers.is_empty().then(|| self.by_scope.remove(&key))?.map(|(watch, _)| watch)
    }
}
