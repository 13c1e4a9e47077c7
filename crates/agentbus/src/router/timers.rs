//! Sets timers, and runs the one task that turns them into messages.

use std::collections::VecDeque;
use std::future::{pending, poll_fn};
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::time::Duration;

use ahash::HashMap;
use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::Instant;

use super::Router;
use super::outgoing::{Destination, Outgoing, RejectReason, Rejected, SendPolicy};
use super::timer_queue::{Periodic, Recipient, Timer};
use crate::backpressure::{Full, Room, WhenFull};
use crate::envelope::Envelope;
use crate::error::{Error, Result};
use crate::host;
use crate::id::{AgentId, TimerId, TopicId};
use crate::lifecycle::Mode;
use crate::payload::Copier;
use crate::report::undeliverable;
use crate::scheduler::{QUANTUM, TaskKind, next_serial};
use crate::scope::{Hop, Ticket};
use crate::unwind::discard;

/// Sets a timer in memory, which is first due after `delay`. A periodic one has its period and a way
/// to copy its message. One from a snapshot has its `id` already.
pub(crate) fn set(
    router: &Arc<Router>,
    Outgoing { mut envelope, to, .. }: Outgoing,
    delay: Duration,
    repeat: Option<(Duration, Copier)>,
    is_filtered: bool,
    id: Option<TimerId>,
) -> Result<TimerId> {
    let (scheduler, timers) = (&router.scheduler, &router.timers);
    scheduler.start()?;
    scheduler.permits.take()?;
    let periodic = repeat.map(|(period, copy)| {
        // It holds no span, so that the request which set it can end.
        let extras = envelope.header.extras_mut();
        let scope = extras.ticket.take().map(|ticket| ticket.scope().clone());
        (extras.trace, extras.log) = (None, None);
        // Each tick is a message of its own, and no repeat of one from before a restart.
        extras.cause = None;
        extras.own.iter_mut().for_each(|own| own.id = None);
        Box::new(Periodic { period, copy, scope, last: Weak::new(), is_counted: true })
    });
    if repeat.is_none() {
        scheduler.activity().begin_timer();
    }
    let to = match to {
        Destination::Agent(cell) => Recipient::Agent(cell.id.clone()),
        Destination::Topic(_, copy) => Recipient::Topic(copy),
    };
    let due = timers.after(delay);
    let timer = Box::new(Timer { envelope, to, due, is_filtered, periodic });
    let (id, is_first) = timers.insert(timer, id);
    if is_first {
        let driver = Driver { router: router.clone(), blocked: HashMap::default() };
        let _ = scheduler.spawn(TaskKind::Daemon, driver.run());
    }
    // Checked after adding it, so that either this or the runtime's end sees the other.
    if router.shared.lifecycle.mode().is_ending()
        && let Some(number) = timers.number_of(id)
        && let Some(timer) = timers.take(number)
    {
        let is_too_late = is_too_late(router, &timer);
        requeue(router, number, timer, true);
        is_too_late.then(|| give_up(router, number));
    }
    router.shared.lifecycle.check_open().map(|()| id)
}

pub(crate) fn cancel(router: &Router, id: TimerId) {
    if let Some(timer) = router.timers.number_of(id).and_then(|it| router.timers.remove(it)) {
        end(router, timer);
    }
}

/// Cancels those that were set by or for the agent.
pub(crate) async fn cancel_those_of(router: &Router, agent: &AgentId) {
    let _no_timer_fires = router.timers.firing.lock().await;
    let numbers =
        router.timers.select(|it| it.agent() == Some(agent) || it.envelope.header.is_from(agent));
    numbers
        .into_iter()
        .filter_map(|number| router.timers.remove(number))
        .for_each(|timer| end(router, timer));
}

/// Ends the timers that an ending runtime will not wait for.
pub(crate) fn give_up_late_ones(router: &Router) {
    let late = router.timers.select(|timer| is_too_late(router, timer));
    late.into_iter().for_each(|number| give_up(router, number));
}

fn is_too_late(router: &Router, timer: &Timer) -> bool {
    let lifecycle = &router.shared.lifecycle;
    let deadline = lifecycle.drain_deadline.get().filter(|_| lifecycle.is(Mode::Draining));
    timer.periodic.is_some() || deadline.is_none_or(|&it| timer.due > router.timers.nanos(it))
}

fn give_up(router: &Router, number: u64) {
    router.timers.remove(number).into_iter().for_each(|it| lose(router, it, Error::closed()));
}

/// Ends a timer. A one-shot one is a dead letter.
fn lose(router: &Router, mut timer: Box<Timer>, reason: Error) {
    if timer.periodic.is_none() {
        undeliverable(&router.shared, timer.envelope.take(), timer.agent(), reason);
    }
    end(router, timer);
}

/// Stops counting a timer that is out of the queue.
fn end(router: &Router, timer: Box<Timer>) {
    let is_one_shot = timer.periodic.is_none();
    discard(timer);
    router.scheduler.permits.release();
    if is_one_shot {
        router.scheduler.activity().end_timer();
    }
}

fn requeue(router: &Router, number: u64, timer: Box<Timer>, is_ordered: bool) {
    if let Some(cancelled) = router.timers.put_back(number, timer, is_ordered) {
        end(router, cancelled);
    } else if router.shared.lifecycle.is_closed() {
        give_up(router, number);
    }
}

/// The agent or the topic that timers wait for.
type Target = (Option<AgentId>, Option<TopicId>);

struct Driver {
    router: Arc<Router>,
    /// The due timers that wait for room, in their order.
    blocked: HashMap<Target, VecDeque<u64>>,
}

impl Driver {
    async fn run(mut self) {
        let router = self.router.clone();
        let timers = &router.timers;
        let mut rooms = FuturesUnordered::<BoxFuture<'static, Target>>::new();
        let mut unblocked = VecDeque::new();
        loop {
            let firing = tokio::task::unconstrained(timers.firing.lock()).await;
            timers.of_ended_scopes().into_iter().for_each(|number| self.end_with_scope(number));
            let now = timers.nanos(Instant::now());
            let mut fired = 0;
            while fired < QUANTUM {
                let waits = if let Some(target) = unblocked.front() {
                    let (waits, has_more) = self.fire_blocked(target);
                    (!has_more || waits.is_some()).then(|| unblocked.pop_front());
                    waits
                } else if let Some((_, number)) = timers.first().filter(|&(due, _)| due <= now) {
                    self.fire_due(number, now)
                } else {
                    break;
                };
                rooms.extend(waits.map(|(target, room)| -> BoxFuture<'static, Target> {
                    Box::pin(async move { (room.opened_or_timed_out().await, target).1 })
                }));
                fired += 1;
            }
            drop(firing);
            if fired == QUANTUM {
                yield_to_agents().await;
                continue;
            }
            let next = timers.first().map(|(due, _)| {
                router.scheduler.deadlines.insert(timers.instant(due), Waker::noop().clone())
            });
            let next_is_due = async {
                let Some(next) = &next else { return pending().await };
                poll_fn(|cx| next.poll(cx)).await;
            };
            tokio::select! {
                biased;
                Some(target) = rooms.next() => unblocked.push_back(target),
                () = timers.signal.changed.notified() => {}
                () = next_is_due => {}
            }
        }
    }

    fn end_with_scope(&self, number: u64) {
        let router = &*self.router;
        let Some(mut timer) = router.timers.take(number) else { return };
        let ending = match &timer.periodic {
            Some(periodic) => periodic.scope.as_ref().map_or(Ok(()), |scope| scope.check_live()),
            None => timer.envelope.header.check_scope(),
        };
        match ending {
            Ok(()) => requeue(router, number, timer, true),
            Err(reason) => {
                router.timers.remove(number);
                lose(router, timer, reason);
            }
        }
    }

    /// Gives what to wait for, if this is the first timer that has to wait for its target.
    fn fire_due(&mut self, number: u64, now: u64) -> Option<(Target, Arc<Room>)> {
        let timer = self.router.timers.take(number)?;
        if timer.periodic.is_some() {
            self.tick(number, timer, now);
            return None;
        }
        let target = (timer.agent().cloned(), timer.envelope.header.topic().cloned());
        if let Some(earlier) = self.blocked.get_mut(&target) {
            earlier.push_back(number);
            requeue(&self.router, number, timer, false);
            return None;
        }
        let room = self.fire(number, timer)?;
        self.blocked.insert(target.clone(), VecDeque::from([number]));
        Some((target, room))
    }

    /// Tries the first timer that waits for `target`. Also says whether any is left.
    fn fire_blocked(&mut self, target: &Target) -> (Option<(Target, Arc<Room>)>, bool) {
        let first = self.blocked.get(target).and_then(|numbers| numbers.front().copied());
        let timer = first.and_then(|number| Some((number, self.router.timers.take(number)?)));
        if let Some(room) = timer.and_then(|(number, timer)| self.fire(number, timer)) {
            return (Some((target.clone(), room)), true);
        }
        let has_more = self.blocked.get_mut(target).is_some_and(|numbers| {
            numbers.pop_front();
            !numbers.is_empty()
        });
        (!has_more).then(|| self.blocked.remove(target));
        (None, has_more)
    }

    /// Sends a one-shot timer's message, or puts the timer back and gives what it must wait for.
    fn fire(&self, number: u64, mut timer: Box<Timer>) -> Option<Arc<Room>> {
        let envelope = timer.envelope.take();
        if let Some((envelope, room)) = self.send(&timer, envelope) {
            timer.envelope = envelope;
            requeue(&self.router, number, timer, false);
            return Some(room);
        }
        self.router.timers.remove(number);
        end(&self.router, timer);
        None
    }

    /// Gives the message back if there is no room for it.
    fn send(&self, timer: &Timer, envelope: Envelope) -> Option<(Envelope, Arc<Room>)> {
        let router = &*self.router;
        let to = match (&timer.to, envelope.header.topic()) {
            (Recipient::Agent(id), _) => router.cell(id.clone()).map(Destination::Agent),
            (Recipient::Topic(copy), topic) => Ok(Destination::Topic(topic?.clone(), *copy)),
        };
        let message = match to {
            Ok(to) => Outgoing::new(envelope, to),
            Err(reason) => {
                undeliverable(&router.shared, envelope, timer.agent(), reason);
                return None;
            }
        };
        let is_filtered = timer.is_filtered;
        let policy = SendPolicy { is_inside: true, is_filtered, when_full: WhenFull::Delay };
        let Rejected { message, reason } = *router.send(message, policy).err()?;
        if let RejectReason::Full(Full { room: Some(room), .. }) = reason {
            return Some((message.envelope, room));
        }
        message.lose(&router.shared, reason.into());
        None
    }

    /// Sends a copy of a periodic timer's message, unless the last one has yet to be handled.
    fn tick(&self, number: u64, mut timer: Box<Timer>, now: u64) {
        let router = &*self.router;
        let agent = timer.agent().cloned();
        let Some(periodic) = timer.periodic.as_deref_mut() else { return };
        let period = periodic.period.min(host::MAX_DELAY).as_nanos().max(1) as u64;
        timer.due = now - (now - timer.due) % period + period;
        if periodic.last.strong_count() == 0 && router.shared.lifecycle.delivers() {
            let (tick, mut header) = (Arc::new(()), timer.envelope.header.clone());
            periodic.last = Arc::downgrade(&tick);
            (header.serial, header.own_mut().tick) = (next_serial(), Some(tick as _));
            header.extras_mut().ticket = periodic.scope.as_ref().map(Ticket::new);

            let hop = Hop {
                sender: header.sender.as_ref(),
                recipient: agent.as_ref(),
                topic: header.topic(),
            };
            let scope = header.scope().filter(|_| !std::mem::take(&mut periodic.is_counted));
            if scope.is_none_or(|scope| scope.admit(&hop).is_ok()) {
                let payload = &timer.envelope.payload;
                let copy = router.copy(payload, &header, periodic.copy, agent.as_ref());
                // A tick that finds no room is skipped.
                discard(copy.and_then(|envelope| self.send(&timer, envelope)));
            }
        }
        requeue(router, number, timer, true);
    }
}

/// Goes behind the worker's other jobs.
async fn yield_to_agents() {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
