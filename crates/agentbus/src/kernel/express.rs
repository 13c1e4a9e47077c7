//! The short way, for a message that has no options, token, scope, span or interventions, in a
//! running runtime, to a handler that accepts every message of its type.
//!
//! Everything here may decline, and the general way then does the same work. It exists because
//! that way moves each message several times and asks many questions, which doubles its cost.

use std::mem;
use std::sync::Arc;

use super::agent_type::AgentType;
use super::audience::Audience;
use super::broadcast::not_cloned;
use super::caller::Origin;
use super::cell::{Cell, CellState, Limit, Phase, Rare};
use super::context::{BoxedInstance, CURRENT, Context};
use super::core::Core;
use super::envelope::{Envelope, Header};
use super::lifecycle::Mode;
use super::mailbox::Mailbox;
use super::observe::Trace;
use super::route::{Exclusive, Only};
use crate::counters::Count;
use crate::id::Topic;
use crate::payload::{Payload, TypeInfo};
use crate::scheduler::next_serial;
use crate::unwind::contain;

/// A sender whose messages may go the short way.
#[derive(Clone, Copy)]
pub(crate) struct Express<'a>(pub(super) Option<&'a Context>);

impl Core {
    #[inline(always)]
    pub(super) fn is_express(&self) -> bool {
        self.is_unobserved && self.lifecycle.is(Mode::Running)
    }
}

impl<'a> Origin<'a> {
    #[inline(always)]
    pub(crate) fn express(self) -> Option<Express<'a>> {
        let handler = match self {
            Self::Handler(ctx) if !ctx.header.has_heritage() => Some(ctx),
            Self::Runtime(_) if !CURRENT.is_set() => None,
            _ => return None,
        };
        (self.core().is_express() && !Trace::is_wanted()).then_some(Express(handler))
    }
}

impl Express<'_> {
    #[inline(always)]
    pub(super) fn header(self) -> Header {
        let sender = self.0.map(|ctx| ctx.cell.id.clone());
        Header { sender, serial: next_serial(), extras: None }
    }

    /// Gives the message back if the cell is durable, full or unlisted.
    #[inline(always)]
    pub(crate) fn tell<M: Send + 'static>(self, cell: &Arc<Cell>, message: M) -> Result<(), M> {
        if cell.kind.is_durable {
            return Err(message);
        }
        let limit = if self.0.is_some() { Limit::Overload } else { Limit::Capacity };
        cell.post_express(
            message,
            #[inline(always)]
            || self.header(),
            limit,
        )
    }

    /// Gives the message back if it has to wait, or anything is unusual about its subscribers.
    #[inline]
    pub(crate) fn publish<M: Clone + Send + 'static>(
        self,
        core: &Core,
        topic: &Topic,
        message: M,
    ) -> Result<(), M> {
        if core.listeners.any() {
            return Err(message);
        }
        let Some(ctx) = self.0 else {
            let Ok(topic) = topic.resolve(None) else { return Err(message) };
            let audience = core.audience(&topic);
            if audience.congestion(None, false).is_some() {
                return Err(message);
            }
            return self.fan_out(&audience, message, Limit::None);
        };
        let Ok(own) = ctx.take_audience(topic) else { return Err(message) };
        let outcome = self.fan_out(&own.audience, message, Limit::Overload);
        ctx.remember_audience(own);
        outcome
    }

    #[inline(always)]
    fn fan_out<M: Clone + Send + 'static>(
        self,
        audience: &Audience,
        message: M,
        limit: Limit,
    ) -> Result<(), M> {
        if !audience.missing.is_empty() || !audience.durable.is_empty() {
            return Err(message);
        }
        let (sender, serial) = (self.0.map(|ctx| &ctx.cell.id), next_serial());
        let header =
            || Header { sender: sender.cloned(), serial, extras: Some(audience.extras.clone()) };
        let post = |cell: &Arc<Cell>, message: M| {
            if let Err(message) = cell.post_express(message, header, limit) {
                let envelope =
                    Envelope { payload: Payload::new(message), header: header(), reply: None };
                cell.post_or_report(envelope, limit);
            }
        };
        let last = audience.recipients(sender).reduce(|cell, next| {
            match contain(|| message.clone()) {
                Ok(copy) => post(cell, copy),
                Err(panic) => cell.core().lose_copy(
                    Some(&cell.id),
                    TypeInfo::of::<M>(),
                    header(),
                    not_cloned(panic),
                ),
            }
            next
        });
        if let Some(last) = last {
            post(last, message);
        }
        Ok(())
    }
}

impl Cell {
    #[inline(always)]
    fn post_express<M: Send + 'static>(
        self: &Arc<Self>,
        message: M,
        header: impl FnOnce() -> Header,
        limit: Limit,
    ) -> Result<(), M> {
        let mut state = self.lock();
        if state.phase == Phase::Unlisted || self.is_full(&state, limit) {
            return Err(message);
        }
        state.mailbox.push_one_way(message, header);
        self.notice_mail(state, false);
        Ok(())
    }

    /// Moves the oldest message into `slot`, which holds a `()`, and gives what handles it.
    #[inline(always)]
    pub(super) fn next_express(
        &self,
        state: &mut CellState,
        slot: &mut Payload,
    ) -> Option<(&Exclusive, BoxedInstance)> {
        if !self.core().is_express() {
            return None;
        }
        let CellState { mailbox, instance, rare, .. } = state;
        let Envelope { payload, header, .. } = oldest_express(&self.kind, mailbox, rare)?;
        let message = payload.info();
        let handler = self.kind.routes.group(message)?.unconditional(Only::Events)?;
        let mut instance = instance.take()?;
        instance.ctx.open(mem::take(header), message, false);
        mem::forget(mem::replace(slot, payload.take_out()));
        mailbox.advance();
        instance.ctx.in_streak = !mailbox.is_empty();
        (state.handling, state.pass) = (Some(message), false);
        self.kind.counters.add(Count::Delivered);
        Some((handler, instance))
    }
}

#[inline(always)]
fn oldest_express<'a>(
    kind: &AgentType,
    mailbox: &'a mut Mailbox,
    rare: &Option<Box<Rare>>,
) -> Option<&'a mut Envelope> {
    let must_make_room = rare.as_ref().is_some_and(|rare| rare.room.is_some())
        && mailbox.len() <= kind.mailbox_capacity / 2 + 1;
    if must_make_room {
        return None;
    }
    mailbox.oldest().filter(|oldest| oldest.reply.is_none() && oldest.header.is_plain())
}

impl Context {
    /// Goes on from a message that came the short way and has been handled to the next, if that is
    /// another `M`. So a burst shares one turn.
    #[inline(always)]
    pub(crate) fn next_like<M: 'static>(&mut self) -> Option<M> {
        // Loads wait for a lock to be taken, so all that can be done without it comes first.
        let kind = &*self.cell.kind;
        if !self.in_streak || !kind.core.is_express() {
            return None;
        }
        drop((self.header.sender.take(), self.header.extras.take()));
        let mut state = self.cell.lock();
        let CellState { mailbox, rare, streak: streak @ 1.., .. } = &mut *state else {
            return None;
        };
        let Envelope { payload, header, .. } = oldest_express(kind, mailbox, rare)?;
        let message = payload.take_if_is::<M>()?;
        mem::forget(mem::replace(&mut self.header, mem::take(header)));
        mailbox.advance();
        *streak -= 1;
        self.in_streak = !mailbox.is_empty();
        drop(state);
        kind.counters.add(Count::Delivered);
        Some(message)
    }
}
