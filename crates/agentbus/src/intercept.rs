//! Passes messages and replies through the interventions.
//!
//! The hooks are polled at once, on the sender's stack. Only if one waits does its sender get a
//! queue, which one task works through in order. So a hook that waits holds back that sender alone.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{self, Poll, Waker};

use futures_util::future::BoxFuture;

use crate::backpressure::{Full, Load, Room, Senders, WhenFull};
use crate::cell::Cell;
use crate::context::CURRENT;
use crate::delivery::Delivery;
use crate::envelope::{Envelope, Header};
use crate::erased::{pin_pooled, recycle};
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::id::AgentId;
use crate::intervention::{Intervention, Verdict};
use crate::payload::{Payload, TypeInfo};
use crate::router::{self, Check, Filter, Filtered, Outgoing, Router};
use crate::scheduler::{Scheduler, TaskKind};
use crate::sharded::{LocalArc, Sharded};
use crate::shared::Shared;
use crate::sync::Ordering::SeqCst;
use crate::sync::{AtomicUsize, DashMap, scoped_thread_local};
use crate::unwind::{catch_panic, discard};

type Hooks = [Box<dyn Intervention>];

scoped_thread_local! {
    /// The hooks that this thread is polling, and the context that was current when it began to.
    static POLLING: (usize, usize)
}

pub(crate) struct Interventions {
    hooks: Sharded<LocalArc<Hooks>>,
    shared: Arc<Shared>,
    scheduler: Arc<Scheduler<Cell>>,
    queues: Arc<Queues>,
    pub(crate) router: OnceLock<Weak<Router>>,
}

/// A sender has a queue only while it has something in it, or is being worked on.
#[derive(Default)]
struct Queues {
    by_sender: DashMap<Sender, Queue>,
    count: AtomicUsize,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Examination>,
    senders: Senders,
}

/// Examines a message or a reply and passes it on. Dropping it accounts for that.
/// The mutex only makes it `Sync`, and is never locked.
struct Examination(std::sync::Mutex<BoxFuture<'static, ()>>);

/// Outside callers count as one sender, except that each scope is one of its own.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Sender {
    Agent(AgentId),
    Outside(Option<u64>),
}

#[derive(Clone, Copy)]
enum Hook {
    Send,
    Publish,
    Response,
}

impl Sender {
    fn of(header: &Header) -> Self {
        let outside = || Self::Outside(header.scope().map(|scope| scope.key));
        header.sender.clone().map_or_else(outside, Self::Agent)
    }
}

impl Interventions {
    pub(crate) fn count(&self) -> usize {
        self.hooks.local().len()
    }

    pub(crate) fn new(
        hooks: Vec<Box<dyn Intervention>>,
        shared: &Arc<Shared>,
        scheduler: &Arc<Scheduler<Cell>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            hooks: Sharded::arcs(&hooks.into()),
            shared: shared.clone(),
            scheduler: scheduler.clone(),
            queues: Arc::default(),
            router: OnceLock::new(),
        })
    }

    /// Passes a message through the hooks, whatever its sender has queued.
    pub(crate) async fn examine(&self, message: &mut Outgoing) -> Result<()> {
        let Outgoing { envelope, to, .. } = message;
        let (hook, delivery) =
            of_message(&self.shared, envelope, to.agent(), envelope.reply.is_some());
        run_hooks(self.hooks.local(), hook, &mut envelope.payload, &delivery).await
    }

    /// Whether the hooks may be polled here and now for this sender.
    #[inline]
    fn may_poll(&self, sender: impl FnOnce() -> Sender) -> bool {
        let Queues { by_sender, count } = &*self.queues;
        (count.load(SeqCst) == 0 || !by_sender.contains_key(&sender()))
            && (CURRENT.is_set() || self.scheduler.pool.is_on_host())
    }

    #[inline]
    fn poll(&self, hook: Hook, payload: &mut Payload, delivery: Delivery) -> Filtered {
        let (hooks, payload_type) = (self.hooks.local().clone(), payload.info());
        let mut taken = payload.take_out();
        let mut verdict = pin_pooled(|| async move {
            let verdict = run_hooks(&hooks, hook, &mut taken, &delivery).await;
            (taken, verdict)
        });
        // If it waits, its queue's task polls it again with a waker that works.
        match verdict.as_mut().poll(&mut task::Context::from_waker(Waker::noop())) {
            Poll::Ready((edited, result)) => {
                *payload = edited;
                recycle(verdict);
                Filtered::Ready(result)
            }
            Poll::Pending => Filtered::Pending(Some(Check { payload_type, verdict })),
        }
    }

    fn queue(&self, sender: Sender, job: impl Future<Output = ()> + Send + 'static) {
        let (queues, activity) = (&self.queues, self.scheduler.activity());
        // Counted first, as the queue's task may not have been spawned when this call returns.
        activity.begin();
        let mut is_new = false;
        let open = || {
            is_new = true;
            queues.count.fetch_add(1, SeqCst);
            Queue::default()
        };
        let job = Examination(std::sync::Mutex::new(Box::pin(job)));
        queues.by_sender.entry(sender.clone()).or_insert_with(open).jobs.push_back(job);
        if is_new {
            let capacity = self.router().map_or(0, |router| router.bounds.capacity);
            let mut guard = QueueGuard { queues: queues.clone(), sender: Some(sender), capacity };
            let _ = self.scheduler.spawn(TaskKind::Work, async move {
                while let Some(job) = guard.next() {
                    job.await;
                    tokio::task::consume_budget().await;
                }
            });
        }
        activity.end();
    }

    fn router(&self) -> Option<Arc<Router>> {
        self.router.get()?.upgrade()
    }
}

impl Filter for Interventions {
    fn is_sending(&self) -> bool {
        POLLING.is_set() && POLLING.with(|polling| *polling == mark(self.hooks.local()))
    }

    fn check_room(&self, header: &Header, when_full: WhenFull) -> Result<(), Full> {
        if self.queues.count.load(SeqCst) == 0 {
            return Ok(());
        }
        let Some(bounds) = self.router().map(|router| router.bounds) else { return Ok(()) };
        let mut load = Ok(Load::Normal);
        self.queues.by_sender.remove_if_mut(&Sender::of(header), |_, queue| {
            load = queue.senders.check(queue.jobs.len(), bounds, when_full);
            false
        });
        let room = match load {
            Ok(Load::Normal | Load::High) => return Ok(()),
            Ok(Load::Overloaded) => None,
            Err(room) => room,
        };
        Err(Full::queue("the sender's queue for the interventions", room))
    }

    fn message(&self, envelope: &mut Envelope, to: Option<&AgentId>, is_request: bool) -> Filtered {
        if let Err(ended) = envelope.header.check_scope() {
            return Filtered::Ready(Err(ended));
        }
        if !self.may_poll(|| Sender::of(&envelope.header)) {
            return Filtered::Pending(None);
        }
        let (hook, delivery) = of_message(&self.shared, envelope, to, is_request);
        self.poll(hook, &mut envelope.payload, delivery)
    }

    fn reply(&self, envelope: &mut Envelope, from: &AgentId) -> Filtered {
        if !self.may_poll(|| Sender::Agent(from.clone())) {
            return Filtered::Pending(None);
        }
        let delivery = of_reply(&self.shared, &envelope.header, from);
        self.poll(Hook::Response, &mut envelope.payload, delivery)
    }

    fn queue_message(&self, message: Outgoing, check: Option<Check>) {
        let Some(router) = self.router() else {
            return message.lose(&self.shared, Error::closed());
        };
        let (sender, hooks) = (Sender::of(&message.envelope.header), self.hooks.local().clone());
        let taken = check.as_ref().map(|check| check.payload_type);
        let mut guard = MessageGuard { router, message: Some(message), taken };
        self.queue(sender, async move {
            let MessageGuard { router, message: slot, taken } = &mut guard;
            let Some(Outgoing { envelope, to, .. }) = slot else { return };
            let verdict = if let Some(check) = check {
                let (payload, verdict) = check.verdict.await;
                (envelope.payload, *taken) = (payload, None);
                verdict
            } else if let Err(ended) = envelope.header.check_scope() {
                Err(ended)
            } else {
                let is_request = envelope.reply.is_some();
                let (hook, delivery) = of_message(&router.shared, envelope, to.agent(), is_request);
                run_hooks(&hooks, hook, &mut envelope.payload, &delivery).await
            };
            let Some(message) = slot.take() else { return };
            match verdict {
                Ok(()) => router.forward(message, false),
                Err(reason) => message.lose(&router.shared, reason),
            }
        });
    }

    fn queue_reply(
        &self,
        mut envelope: Envelope,
        from: &AgentId,
        message: &'static TypeInfo,
        check: Option<Check>,
    ) {
        let (shared, hooks, from) = (self.shared.clone(), self.hooks.local().clone(), from.clone());
        self.queue(Sender::Agent(from.clone()), async move {
            let verdict = if let Some(check) = check {
                let (payload, verdict) = check.verdict.await;
                envelope.payload = payload;
                verdict
            } else {
                let delivery = of_reply(&shared, &envelope.header, &from);
                run_hooks(&hooks, Hook::Response, &mut envelope.payload, &delivery).await
            };
            router::answer(&shared, envelope, &from, message, verdict);
        });
    }
}

#[inline]
fn of_message(
    shared: &Shared,
    envelope: &Envelope,
    to: Option<&AgentId>,
    is_request: bool,
) -> (Hook, Delivery) {
    let hook = if to.is_some() { Hook::Send } else { Hook::Publish };
    (hook, envelope.header.delivery(shared, to, is_request))
}

#[inline]
fn of_reply(shared: &Shared, header: &Header, from: &AgentId) -> Delivery {
    let mut delivery = header.delivery(shared, Some(from), false);
    std::mem::swap(&mut delivery.sender, &mut delivery.recipient);
    delivery
}

/// Tells a call that a hook makes itself from one that a handler makes, which the hook has asked.
fn mark(hooks: &Hooks) -> (usize, usize) {
    let context =
        if CURRENT.is_set() { CURRENT.with(|it| std::ptr::from_ref(it).addr()) } else { 0 };
    (hooks.as_ptr().addr(), context)
}

async fn run_hooks(
    hooks: &Hooks,
    hook: Hook,
    payload: &mut Payload,
    delivery: &Delivery,
) -> Result<()> {
    let expected = payload.info();
    for (number, intervention) in (1..).zip(hooks) {
        let verdict = {
            let call = catch_panic(|| match hook {
                Hook::Send => intervention.on_send(payload, delivery),
                Hook::Publish => intervention.on_publish(payload, delivery),
                Hook::Response => intervention.on_response(payload, delivery),
            });
            match call {
                Err(panic) => Err(panic.into()),
                Ok(mut call) => {
                    poll_fn(|cx| {
                        let polled =
                            POLLING.set(&mark(hooks), || catch_panic(|| call.as_mut().poll(cx)));
                        polled.unwrap_or_else(|panic| Poll::Ready(Err(panic.into())))
                    })
                    .await
                }
            }
        };
        let objection: Option<BoxError> = match verdict {
            Ok(Verdict::Pass) if payload.info().id() == expected.id() => continue,
            Ok(Verdict::Pass) => Some(payload.is_not(expected).into()),
            Ok(Verdict::Drop) => None,
            Err(cause) => Some(cause),
        };
        let what = if let Hook::Response = hook { "reply" } else { "message" };
        let error = match objection {
            None => {
                let text = format!("intervention {number} dropped a `{expected}` {what}");
                Error::new(ErrorKind::Dropped, text)
            }
            Some(cause) => {
                let context = format_args!("intervention {number} failed on a `{expected}` {what}");
                Error::caused(ErrorKind::InterventionFailed, context, cause)
            }
        };
        return Err(delivery.recipient.iter().fold(error, Error::at));
    }
    Ok(())
}

/// Accounts for a queued message if its job is dropped.
struct MessageGuard {
    router: Arc<Router>,
    message: Option<Outgoing>,
    /// The type of its payload, while a hook has that.
    taken: Option<&'static TypeInfo>,
}

impl Drop for MessageGuard {
    fn drop(&mut self) {
        if let Some(message) = self.message.take() {
            message.lose_as(self.taken, &self.router.shared, Error::closed());
        }
    }
}

/// The right to work through a queue. If the task is aborted, this drops what is left in it.
struct QueueGuard {
    queues: Arc<Queues>,
    sender: Option<Sender>,
    capacity: usize,
}

impl QueueGuard {
    /// Takes the queue's next job, or removes the queue if it has none.
    fn next(&mut self) -> Option<BoxFuture<'static, ()>> {
        let (mut next, mut room) = (None, None);
        self.queues.by_sender.remove_if_mut(self.sender.as_ref()?, |_, queue| {
            next = queue.jobs.pop_front();
            room = queue.senders.advance(queue.jobs.len() <= self.capacity / 2);
            next.is_none()
        });
        room.into_iter().for_each(Room::open);
        if next.is_none() {
            self.sender = None;
            self.queues.count.fetch_sub(1, SeqCst);
        }
        next?.0.into_inner().ok()
    }
}

impl Drop for QueueGuard {
    fn drop(&mut self) {
        std::iter::from_fn(|| self.next()).for_each(discard);
    }
}
