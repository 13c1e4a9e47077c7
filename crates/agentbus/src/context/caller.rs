//! Who is sending, and what their message inherits from that.

use std::borrow::Cow;
use std::sync::Arc;
use std::task;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{CURRENT, Context, Outbox};
use crate::backpressure::WhenFull;
use crate::envelope::{Extras, Header, Own, Token};
use crate::error::{Error, ErrorKind, Result};
use crate::id::{AgentId, MessageId};
use crate::router::{Awaited, BreakableWait, Router, SendPolicy, Target, Waiter};
use crate::scheduler::{next_serial, spend_budget, spend_handler_budget};
use crate::scope::{Hop, ScopeState, Ticket};
use crate::sharded::LocalArc;
use crate::trace::Trace;

/// The handle through which a call is made.
#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    Handler(&'a Context),
    Runtime(&'a Arc<Router>),
    Scope(&'a ScopeHandle),
}

/// A scope, with the router that its messages go through.
#[derive(Clone)]
pub(crate) struct ScopeHandle {
    pub(crate) router: LocalArc<Router>,
    pub(crate) state: Arc<ScopeState>,
}

impl ScopeHandle {
    /// Whether the handler that is making this call is itself part of the scope.
    pub(crate) fn covers_caller(&self) -> bool {
        Origin::Scope(self).call(|caller| {
            let own = caller.handler.and_then(|ctx| ctx.header.scope());
            own.is_some_and(|own| own.lineage().any(|scope| scope.key == self.state.key))
        })
    }

    /// Tells the wait graph that the handler which is making this call, if one is, waits for the
    /// scope's work.
    pub(crate) fn add_wait(&self) -> Option<BreakableWait> {
        let waiter = Origin::Scope(self).call(|caller| caller.waiter())?;
        Some(self.router.waits.add_breakable(waiter, Awaited::Scope(self.state.clone())))
    }
}

/// What a sender asked for beyond the defaults.
#[derive(Default)]
pub(crate) struct Options {
    pub(crate) token: Option<CancellationToken>,
    pub(crate) id: Option<MessageId>,
    pub(crate) sender: Option<AgentId>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) is_unscoped: bool,
    pub(crate) fails_when_full: bool,
    /// What was wrong with an option, for the await to report.
    pub(crate) invalid: Option<Error>,
}

#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    pub(crate) router: &'a Arc<Router>,
    /// The handler of this runtime that is making the call, through whichever handle.
    pub(crate) handler: Option<&'a Context>,
    /// The scope through whose handle the call is made.
    pub(super) scope: Option<&'a Arc<ScopeState>>,
    /// Whether the call is made through the handler's context, and so in its agent's name.
    is_signed: bool,
    /// Whether a handler of any runtime is making the call.
    is_in_handler: bool,
    /// Whether the filter is making the call itself, not through a handler that it has asked.
    is_filter: bool,
}

impl<'a> Origin<'a> {
    #[inline(always)]
    pub(crate) fn router(self) -> &'a Arc<Router> {
        match self {
            Self::Handler(ctx) => &ctx.router,
            Self::Runtime(router) => router,
            Self::Scope(scope) => &scope.router,
        }
    }

    #[inline(always)]
    pub(crate) fn call<T>(self, act: impl FnOnce(&Caller) -> T) -> T {
        let router = self.router();
        let scope = if let Self::Scope(scope) = self { Some(&scope.state) } else { None };
        let handler = if let Self::Handler(ctx) = self { Some(ctx) } else { None };
        let is_signed = handler.is_some();
        let is_filter = !is_signed && router.filter.as_ref().is_some_and(|it| it.is_sending());
        let caller =
            Caller { router, handler, scope, is_signed, is_in_handler: is_signed, is_filter };
        if !is_signed && !is_filter && CURRENT.is_set() {
            return caller.call_in_handler(act);
        }
        act(&caller)
    }

    /// As [`Caller::must_yield`], for a send that has failed before it had a recipient.
    #[cold]
    pub(crate) fn must_yield(self, cx: &mut task::Context<'_>) -> bool {
        self.call(|caller| caller.must_yield(cx, None))
    }
}

impl Caller<'_> {
    #[inline(never)]
    fn call_in_handler<T>(self, act: impl FnOnce(&Caller) -> T) -> T {
        CURRENT.with(|ctx| {
            let handler = Arc::ptr_eq(&ctx.router, self.router).then_some(ctx);
            act(&Caller { handler, is_in_handler: true, ..self })
        })
    }

    #[inline(always)]
    pub(super) fn policy(&self, options: Option<&Options>) -> SendPolicy {
        let when_full = if options.is_some_and(|options| options.fails_when_full) {
            WhenFull::Fail
        } else if self.is_in_handler || self.is_filter {
            WhenFull::Yield
        } else {
            WhenFull::Wait
        };
        SendPolicy {
            is_inside: self.handler.is_some() || self.is_filter,
            is_filtered: self.router.filter.is_some() && !self.is_filter,
            when_full,
        }
    }

    /// Counts a request, or else this many one-way messages, so that a loop of sends which never
    /// wait still lets others run. If this returns true, the caller must be `Pending` once, and
    /// will be woken.
    #[inline(always)]
    pub(super) fn must_yield(&self, cx: &mut task::Context<'_>, one_way: Option<u32>) -> bool {
        if !self.is_in_handler {
            return spend_budget(cx, one_way);
        }
        let must_yield = spend_handler_budget(one_way.unwrap_or(1));
        if must_yield {
            cx.waker().wake_by_ref();
        }
        must_yield
    }

    /// Refuses a call that waits for all handlers, as the caller may be one of them.
    pub(crate) fn check_outside(&self, call: &str) -> Result<()> {
        if self.handler.is_none() && !self.is_filter {
            return Ok(());
        }
        let text = format!("`{call}` waits for all handlers and hooks, so they cannot await it");
        Err(Error::new(ErrorKind::Deadlock, text))
    }

    #[inline(always)]
    pub(crate) fn outbox(&self) -> Option<&Arc<dyn Outbox>> {
        self.handler?.outbox()
    }

    pub(crate) fn waiter(&self) -> Option<Waiter> {
        self.handler?.waiter()
    }

    /// The header of a new message. It counts towards its scope's limit.
    #[inline(always)]
    pub(super) fn header(
        &self,
        options: Option<&mut Options>,
        to: Target,
        is_request: bool,
    ) -> Result<Header> {
        let sender = self.handler.filter(|_| self.is_signed).map(|ctx| ctx.cell.id.clone());
        let mut header = Header { sender, serial: next_serial(), extras: None };
        let inherited = self.handler.and_then(|ctx| ctx.header.extras.as_deref());
        let inherits = inherited.is_some_and(|it| it.ticket.is_some() || it.token.is_some());
        if options.is_some() || self.scope.is_some() || inherits || Trace::is_on() {
            self.add_extras(&mut header, options, to, is_request)?;
        } else if let Target::Topic(subscribers, _) = to {
            header.extras = Some(subscribers.extras.clone());
        }
        Ok(header)
    }

    #[inline(never)]
    fn add_extras(
        &self,
        header: &mut Header,
        options: Option<&mut Options>,
        to: Target,
        is_request: bool,
    ) -> Result<()> {
        let (mut token, mut id, mut is_unscoped) = (None, None, false);
        if let Some(options) = options {
            options.invalid.take().map_or(Ok(()), Err)?;
            (token, id, is_unscoped) =
                (options.token.take(), options.id.take(), options.is_unscoped);
            header.sender = options.sender.take().or(header.sender.take());
        }
        let of_topic = if let Target::Topic(it, _) = to { Some(&it.extras) } else { None };
        let topic = of_topic.and_then(|extras| extras.topic.as_ref());
        let hop = Hop { sender: header.sender.as_ref(), recipient: to.agent(), topic };
        let scope = if is_unscoped { None } else { self.count_in_scope(&hop)? };
        let outlasts_scope = scope.is_some() && self.scope.is_none() && self.outbox().is_some();

        let inherited = self.handler.and_then(|ctx| ctx.header.extras.as_ref());
        let inherited_trace = inherited.and_then(|it| it.trace.as_ref());
        let trace = Trace::is_on().then(|| Trace::capture(inherited_trace, is_request)).flatten();
        if token.is_none() && id.is_none() && trace.is_none() && !outlasts_scope {
            // Mostly, the extras are those of the handler's message, those of the topic, or none.
            let key = scope.as_ref().map(|scope| scope.key);
            let fits = |it: &&Arc<Extras>| {
                it.own.is_none()
                    && it.ticket.as_ref().map(|ticket| ticket.scope().key) == key
                    && it.topic.as_ref() == topic
            };
            if let Some(inherited) = inherited.filter(fits) {
                header.extras = Some(inherited.clone());
                return Ok(());
            }
            if scope.is_none()
                && inherited.is_none_or(|it| it.token.is_none() && it.trace.is_none())
            {
                header.extras = of_topic.cloned();
                return Ok(());
            }
        }
        let token = token.map(|token| Arc::new(Token { token, guard: None }));
        let has_own = id.is_some() || outlasts_scope;
        header.extras = Some(Arc::new(Extras {
            topic: topic.cloned(),
            trace: trace.or_else(|| inherited_trace.cloned()),
            token: token.or_else(|| inherited?.token.clone()),
            ticket: scope.as_deref().map(Ticket::new),
            own: has_own.then(|| Box::new(Own { id, outlasts_scope, ..Own::default() })),
        }));
        Ok(())
    }

    /// Counts a message in the scope that it belongs to, and gives that.
    #[inline(always)]
    fn count_in_scope(&self, hop: &Hop) -> Result<Option<Cow<'_, Arc<ScopeState>>>> {
        loop {
            let own = self.scope.map(Cow::Borrowed);
            let Some(scope) = own.or_else(|| self.handler?.inherited_scope()) else {
                return Ok(None);
            };
            match scope.admit(hop) {
                Ok(()) => return Ok(Some(scope)),
                // It has ended this instant, and durable work goes on in its successor.
                Err(_)
                    if self.scope.is_none() && self.outbox().is_some() && scope.is_outlasted() => {}
                Err(reason) => return Err(reason),
            }
        }
    }
}
