//! What a thread remembers between messages. None of it is shared between runtimes.

use std::cell::Cell;
use std::task;

use tokio::task::coop;

use crate::host;
use crate::sync::thread_local;

/// How many requests may run on their callers' stack, and how much of it those callers may have used. A
/// level takes about a kilobyte, unless its handler has a large future.
const MAX_DEPTH: u8 = 16;
const MAX_STACK_BYTES: usize = 256 << 10;

/// How many messages a handler sends in one poll before it yields.
const MAX_SENDS: u32 = 128;

/// How many one-way messages from outside cost one unit of tokio's budget. They only fill mailboxes,
/// so this lets a loop of them run for about as long as a worker's slice.
const ONE_WAY_SENDS_PER_UNIT: u32 = 64;

#[derive(Clone, Copy)]
struct Worker {
    /// The address of its scheduler's activity count, or zero if this thread is no worker now.
    scheduler: usize,
    index: usize,
    /// Where the stack stood when it began.
    stack: usize,
}

struct Local {
    worker: Cell<Worker>,
    credit: Cell<u64>,
    depth: Cell<u8>,
    /// Where the stack stood at the outermost request.
    stack: Cell<usize>,
    /// What the handler that is being polled, and those that it polls in turn, have sent.
    sends: Cell<u32>,
    /// The one-way messages from outside that have not been paid for.
    unpaid: Cell<u32>,
    dealt: Cell<usize>,
    /// Random, and zero until first used.
    thread: Cell<u64>,
    serial: Cell<u64>,
}

thread_local! {
    static LOCAL: Local = const {
        Local {
            worker: Cell::new(Worker { scheduler: 0, index: 0, stack: 0 }),
            credit: Cell::new(0),
            depth: Cell::new(0),
            stack: Cell::new(0),
            sends: Cell::new(0),
            unpaid: Cell::new(0),
            dealt: Cell::new(0),
            thread: Cell::new(0),
            serial: Cell::new(0),
        }
    };
}

/// Marks this thread as a worker, and gives its credit to `settle` at the end.
pub(super) struct Working<F: Fn(u64)> {
    settle: F,
    outer: (Worker, u64),
}

impl<F: Fn(u64)> Working<F> {
    pub(super) fn enter(scheduler: usize, index: usize, settle: F) -> Self {
        let worker = Worker { scheduler, index, stack: stack_position() };
        take_sends();
        let outer = LOCAL.with(|local| (local.worker.replace(worker), local.credit.take()));
        Self { settle, outer }
    }
}

impl<F: Fn(u64)> Drop for Working<F> {
    fn drop(&mut self) {
        let credit = LOCAL.with(|local| {
            local.worker.set(self.outer.0);
            local.credit.replace(self.outer.1)
        });
        if credit > 0 {
            (self.settle)(credit);
        }
    }
}

#[inline]
pub(super) fn worker_of(scheduler: usize) -> Option<usize> {
    let worker = LOCAL.with(|local| local.worker.get());
    (worker.scheduler == scheduler).then_some(worker.index)
}

#[inline]
pub(super) fn spend_credit(scheduler: usize) -> bool {
    let has_credit = worker_of(scheduler).is_some() && LOCAL.with(|local| local.credit.get() > 0);
    if has_credit {
        LOCAL.with(|local| local.credit.update(|credit| credit - 1));
    }
    has_credit
}

#[inline]
pub(super) fn earn_credit(scheduler: usize) -> bool {
    let is_worker = worker_of(scheduler).is_some();
    if is_worker {
        LOCAL.with(|local| local.credit.update(|credit| credit + 1));
    }
    is_worker
}

/// The next of `workers` queues, in turn.
#[inline]
pub(super) fn deal(workers: usize) -> usize {
    LOCAL.with(|local| {
        local.dealt.update(|last| if last + 1 < workers { last + 1 } else { 0 });
        local.dealt.get()
    })
}

/// Tells this thread from the others. It is never zero.
#[inline(never)]
pub(super) fn thread() -> u64 {
    #[cold]
    fn draw(local: &Local) -> u64 {
        local.thread.set(host::random() | 1);
        local.thread.get()
    }
    LOCAL.with(|local| if local.thread.get() == 0 { draw(local) } else { local.thread.get() })
}

/// A number for a new message. Each thread counts up from its own random 64-bit start.
#[inline(always)]
pub(crate) fn next_serial() -> u64 {
    let last = LOCAL.with(|local| local.serial.get());
    let serial = if last == 0 { thread() } else { last.wrapping_add(1) };
    LOCAL.with(|local| local.serial.set(serial));
    serial
}

/// The stack grows toward zero.
#[inline(always)]
fn stack_position() -> usize {
    let marker = std::mem::MaybeUninit::<u8>::uninit();
    marker.as_ptr().addr()
}

/// One level of requests that run on their caller's stack.
pub(crate) struct Nesting(());

impl Nesting {
    #[inline]
    pub(crate) fn enter() -> Option<Self> {
        LOCAL.with(|local| {
            let (depth, here) = (local.depth.get(), stack_position());
            if depth == 0 {
                local.stack.set(here.max(local.worker.get().stack));
            }
            (depth < MAX_DEPTH && local.stack.get().abs_diff(here) < MAX_STACK_BYTES).then(|| {
                local.depth.update(|depth| depth + 1);
                Self(())
            })
        })
    }
}

impl Drop for Nesting {
    #[inline]
    fn drop(&mut self) {
        LOCAL.with(|local| local.depth.update(|depth| depth - 1));
    }
}

#[inline(always)]
pub(super) fn sends() -> u32 {
    LOCAL.with(|local| local.sends.get())
}

#[inline(always)]
pub(super) fn take_sends() -> u32 {
    LOCAL.with(|local| local.sends.take())
}

/// Counts the messages of a handler's send. If this returns true, the handler must yield.
///
/// Tokio refills its budget by the clock. So a handler goes by a count of its own, which keeps the
/// order of delivery repeatable, and its worker's slice ends the sooner for it.
#[inline(always)]
pub(crate) fn spend_handler_budget(messages: u32) -> bool {
    LOCAL.with(|local| {
        local.sends.update(|sends| sends.saturating_add(messages));
        local.sends.get() >= MAX_SENDS
    })
}

/// Spends tokio's budget on a send from outside: a request, or else this many one-way messages. If
/// this returns true, the caller must be `Pending` once, and will be woken.
#[inline(always)]
pub(crate) fn spend_budget(cx: &mut task::Context<'_>, one_way: Option<u32>) -> bool {
    let Some(messages) = one_way else {
        // These are the sends of a handler that has run on the caller's stack.
        take_sends();
        return spend_unit(cx);
    };
    let unpaid = LOCAL.with(|local| {
        local.unpaid.update(|unpaid| unpaid + messages);
        local.unpaid.get()
    });
    unpaid >= ONE_WAY_SENDS_PER_UNIT && pay(unpaid, cx)
}

#[inline(never)]
fn pay(unpaid: u32, cx: &mut task::Context<'_>) -> bool {
    LOCAL.with(|local| local.unpaid.set(unpaid % ONE_WAY_SENDS_PER_UNIT));
    (0..unpaid / ONE_WAY_SENDS_PER_UNIT).any(|_| spend_unit(cx))
}

#[inline(always)]
fn spend_unit(cx: &mut task::Context<'_>) -> bool {
    coop::poll_proceed(cx).map(|it| it.made_progress()).is_pending()
}
