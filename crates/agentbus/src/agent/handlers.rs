//! An agent type's handlers and hooks, with their types erased.

use std::any::{Any, TypeId};
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::instance::Instance;
use crate::cell::{Outcome, Polled};
use crate::context::Context;
use crate::counters::Count;
use crate::envelope::Envelope;
use crate::erased::Inline;
use crate::error::Result;
use crate::host::Stopwatch;
use crate::message::Message;
use crate::payload::{Payload, TypeInfo};
use crate::recorder::Step;
use crate::report;
use crate::sync::AtomicBool;
use crate::sync::Ordering::Relaxed;
use crate::trace::Trace;
use crate::unwind::catch_panic;
use crate::wire::Coder;

const HINTS: usize = 32;

/// A handler that takes longer than this is worth the trip to another thread.
const QUICK: Duration = Duration::from_micros(50);

#[derive(Default)]
pub(crate) struct Handlers {
    groups: Vec<HandlerGroup>,
    /// For each hint, the first group that has it. That is nearly always the one looked for.
    first_with_hint: [u8; HINTS],
    pub(crate) unhandled: Option<Exclusive>,
    pub(crate) on_close: Option<CloseHook>,
    pub(crate) description: String,
}

/// The handlers for one message type, in the order in which they are tried.
pub(crate) struct HandlerGroup {
    id: TypeId,
    pub(crate) message: &'static TypeInfo,
    pub(crate) coder: Option<Coder>,
    pub(crate) handlers: Vec<Handler>,
    /// Whether the last request that was timed returned or waited quickly.
    quick: AtomicBool,
}

pub(crate) struct Handler {
    pub(crate) only: Option<Only>,
    pub(crate) when: Option<Predicate>,
    pub(crate) call: Call,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Only {
    Requests,
    Events,
}

pub(crate) enum Call {
    Exclusive(Exclusive),
    Concurrent(Concurrent, Share),
}

type Predicate = Box<dyn Fn(&Payload, &Context) -> bool + Send + Sync>;
/// Polls a handler once. It takes the message out of the envelope, and may leave the reply there.
pub(crate) type Exclusive =
    Box<dyn Fn(Box<Instance>, &mut Envelope, &Waker) -> Polled + Send + Sync>;
pub(super) type Concurrent = Arc<
    dyn for<'a> Fn(&'a (dyn Any + Sync), Payload, &'a Context) -> BoxFuture<'a, Outcome>
        + Send
        + Sync,
>;
/// Shows that the agent is `Sync`.
pub(super) type Share = fn(&Inline) -> Option<&(dyn Any + Sync)>;
type CloseHook = Box<dyn Fn(Box<Instance>) -> BoxFuture<'static, Result<()>> + Send + Sync>;

impl Handlers {
    #[inline(always)]
    pub(crate) fn group(&self, message: &TypeInfo) -> Option<&HandlerGroup> {
        let likely = self.groups.get(usize::from(self.first_with_hint[hint(message.id())]));
        likely
            .filter(|group| std::ptr::eq(group.message, message) || group.id == message.id())
            .or_else(|| self.search(message))
    }

    #[inline(never)]
    fn search(&self, message: &TypeInfo) -> Option<&HandlerGroup> {
        self.groups.iter().find(|group| group.id == message.id())
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = &HandlerGroup> {
        self.groups.iter()
    }

    pub(crate) fn coders(&self) -> impl Iterator<Item = Coder> {
        self.groups().filter_map(|group| group.coder)
    }

    pub(crate) fn has_concurrent(&self) -> bool {
        let mut all = self.groups().flat_map(|group| &group.handlers);
        all.any(|handler| matches!(handler.call, Call::Concurrent(..)))
    }

    pub(crate) fn group_for<M: Message>(&mut self) -> &mut HandlerGroup {
        let message = TypeInfo::of::<M>();
        let index = self.groups.iter().position(|group| group.id == message.id());
        let index = index.unwrap_or_else(|| {
            if self.groups.iter().all(|group| hint(group.id) != hint(message.id())) {
                self.first_with_hint[hint(message.id())] =
                    self.groups.len().try_into().unwrap_or(0);
            }
            self.groups.push(HandlerGroup {
                id: message.id(),
                message,
                coder: Coder::of::<M>(),
                handlers: Vec::new(),
                quick: AtomicBool::new(false),
            });
            self.groups.len() - 1
        });
        &mut self.groups[index]
    }
}

/// A few bits of a type's id, which is a hash already.
#[inline(always)]
fn hint(id: TypeId) -> usize {
    struct Bits(u64);
    impl Hasher for Bits {
        fn write(&mut self, bytes: &[u8]) {
            self.0 = bytes.first().copied().map_or(0, u64::from);
        }
        fn finish(&self) -> u64 {
            self.0
        }
    }
    let mut bits = Bits(0);
    id.hash(&mut bits);
    bits.finish() as usize % HINTS
}

impl HandlerGroup {
    /// Whether one exclusive handler gets every request, so that a caller may poll it.
    #[inline]
    pub(super) fn is_unconditional(&self) -> bool {
        let first = self.handlers.iter().find(|it| it.only != Some(Only::Events));
        matches!(first, Some(Handler { when: None, call: Call::Exclusive(_), .. }))
    }

    #[inline]
    pub(super) fn is_quick(&self) -> bool {
        self.quick.load(Relaxed)
    }

    /// Slow handlers are timed for each request, and quick ones for one in 64.
    #[inline]
    pub(super) fn should_time(&self, serial: u64) -> bool {
        serial.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 58 == 0 || !self.is_quick()
    }

    #[cold]
    pub(super) fn note_time(&self, clock: &Stopwatch) {
        let is_quick = clock.elapsed() < QUICK;
        if self.is_quick() != is_quick {
            self.quick.store(is_quick, Relaxed);
        }
    }

    /// The first handler that accepts the message. It fails if a predicate panics.
    #[inline(always)]
    pub(super) fn select(&self, payload: &Payload, ctx: &Context) -> Result<Option<&Call>> {
        let kind = if ctx.is_request { Only::Requests } else { Only::Events };
        for handler in &self.handlers {
            let accepts = handler.only.is_none_or(|only| only == kind)
                && handler
                    .when
                    .as_ref()
                    .map_or(Ok(true), |when| catch_panic(|| when(payload, ctx)))?;
            if accepts {
                return Ok(Some(&handler.call));
            }
        }
        Ok(None)
    }
}

/// Tells counters, recorders and subscribers of spans that the context's message begins.
#[inline(always)]
pub(super) fn observe(ctx: &mut Context, group: Option<&HandlerGroup>, payload: &Payload) {
    ctx.cell.kind.counters.add(Count::Delivered);
    if Trace::may_open_spans() || report::is_recorded(&ctx.router.shared, &ctx.header) {
        observe_closely(ctx, group, payload);
    }
}

#[cold]
fn observe_closely(ctx: &mut Context, group: Option<&HandlerGroup>, payload: &Payload) {
    let (shared, message) = (&ctx.router.shared, payload.info());
    let delivery = ctx.header.delivery(shared, Some(&ctx.cell.id), ctx.is_request);
    let step = match (ctx.is_request, ctx.header.topic()) {
        (true, _) => Step::Send,
        (false, None) => Step::Tell,
        (false, Some(_)) => Step::Publish,
    };
    let json = || group?.coder?.json(payload);
    report::record(shared, &ctx.header, step, message, &delivery, None, &json);
    if let Some(trace) = Trace::deliver(ctx.header.trace(), message, &delivery) {
        ctx.header.extras_mut().trace = Some(trace);
    }
}
