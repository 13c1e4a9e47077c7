//! An agent type's handlers and hooks, with their types erased.

use std::any::{Any, TypeId};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::instance::Instance;
use crate::cell::{Batch, HandlerResult, Polled};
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

/// A handler that takes longer than this is worth the trip to another thread.
const QUICK: Duration = Duration::from_micros(50);

#[derive(Default)]
pub(crate) struct Handlers {
    pub(super) groups: Vec<HandlerGroup>,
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
    pub(crate) is_query: bool,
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
/// Polls a handler once. It takes the message out of the envelope, and may leave the reply there. For
/// as long as the handler returns at once, it goes on with the batch.
pub(crate) type Exclusive = Arc<
    dyn for<'a> Fn(Box<Instance>, &'a mut Envelope, &mut Batch<'a>, &Waker) -> Polled + Send + Sync,
>;
pub(super) type Concurrent = Arc<
    dyn for<'a> Fn(&'a (dyn Any + Sync), Payload, &'a Context) -> BoxFuture<'a, HandlerResult>
        + Send
        + Sync,
>;
/// Shows that the agent is `Sync`.
pub(super) type Share = fn(&Inline) -> Option<&(dyn Any + Sync)>;
type CloseHook = Box<dyn Fn(Box<Instance>) -> BoxFuture<'static, Result<()>> + Send + Sync>;

impl Handlers {
    pub(crate) fn group(&self, message: &TypeInfo) -> Option<&HandlerGroup> {
        self.groups.iter().find(|group| group.id == message.id())
    }

    /// Whether a message of this type may find a handler.
    pub(crate) fn takes(&self, message: &TypeInfo) -> bool {
        self.unhandled.is_some() || self.group(message).is_some()
    }

    /// Whether every handler for this type only reads.
    pub(crate) fn is_query(&self, message: &TypeInfo) -> bool {
        self.group(message).is_some_and(|group| group.handlers.iter().all(|it| it.is_query))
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

impl Handler {
    fn takes(&self, kind: Only) -> bool {
        self.only.is_none_or(|only| only == kind)
    }
}

impl HandlerGroup {
    /// The exclusive handler that gets each such message, if one does.
    pub(super) fn unconditional(&self, kind: Only) -> Option<&Exclusive> {
        match self.handlers.iter().find(|it| it.takes(kind))? {
            Handler { when: None, call: Call::Exclusive(handler), .. } => Some(handler),
            _ => None,
        }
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
    pub(super) fn select(&self, payload: &Payload, ctx: &Context) -> Result<Option<&Call>> {
        let kind = if ctx.is_request { Only::Requests } else { Only::Events };
        for handler in &self.handlers {
            let accepts = handler.takes(kind)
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

/// Gives the context its message's header, and tells counters, recorders and spans that it begins.
#[inline(always)]
pub(super) fn begin(ctx: &mut Context, envelope: &mut Envelope, is_request: bool) {
    ctx.open(&mut envelope.header, envelope.payload.info(), is_request);
    observe(ctx, &envelope.payload);
}

#[inline(always)]
pub(super) fn observe(ctx: &mut Context, payload: &Payload) {
    ctx.cell.kind.counters.add(Count::Delivered);
    if Trace::may_open_spans()
        || report::is_recorded(&ctx.router.shared, &ctx.header)
        || ctx.header.sample().is_some()
    {
        record_and_trace(ctx, payload);
    }
}

#[cold]
fn record_and_trace(ctx: &mut Context, payload: &Payload) {
    let (shared, message) = (&ctx.router.shared, payload.info());
    ctx.header.sample().inspect(|sample| ctx.cell.kind.counters.measures.begin(sample));
    ctx.header.prepare_log(shared);
    let delivery = ctx.header.delivery(shared, Some(&ctx.cell.id), ctx.is_request);
    let step = match (ctx.is_request, ctx.header.topic()) {
        (true, _) => Step::Send,
        (false, None) => Step::Tell,
        (false, Some(_)) => Step::Publish,
    };
    let json = || ctx.router.coders.by_type(message)?.json(payload);
    report::record(shared, &ctx.header, step, message, &delivery, None, &json);
    if let Some(trace) = Trace::deliver(ctx.header.trace(), message, &delivery) {
        ctx.header.extras_mut().trace = Some(trace);
    }
}
