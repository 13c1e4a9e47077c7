//! Who is sending, and what their message inherits from that.

use std::borrow::Cow;
use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::task::{self, Poll};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::publication::Publication;
use super::{CURRENT, Context, Outbox};
use crate::backpressure::WhenFull;
use crate::cause::{Cause, Repeat};
use crate::cell::Route;
use crate::envelope::{Envelope, Extras, Header, Own, Token};
use crate::error::{Error, ErrorKind, Result};
use crate::id::{AgentId, MessageId, Topic};
use crate::inheritance::Inheritance;
use crate::router::{Awaited, BreakableWait, Router, SendPolicy, Target, Until, Waiter};
use crate::scheduler::{next_serial, spend_budget, spend_handler_budget};
use crate::scope::{Hop, ScopeState, Ticket};
use crate::sharded::LocalArc;
use crate::trace::Trace;
use crate::wire;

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

    /// The serial number of the message whose handler is making this call.
    pub(crate) fn calling_handler(&self) -> Option<u64> {
        Origin::Scope(self).call(|caller| Some(caller.handler?.header.serial))
    }

    /// Tells the wait graph that the handler which is making this call, if one is, waits for the
    /// scope's work.
    pub(crate) fn add_wait(&self, until: Until) -> Option<BreakableWait> {
        let waiter = Origin::Scope(self).call(|caller| caller.waiter())?;
        Some(self.router.waits.add_breakable(waiter, Awaited::Scope(self.state.clone(), until)))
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
    pub(crate) inheritance: Option<Inheritance>,
    pub(crate) fails_when_full: bool,
    /// What was wrong with an option, for the await to report.
    pub(crate) invalid: Option<Error>,
}

/// What the options change about what a message inherits.
#[derive(Default)]
struct Given {
    token: Option<CancellationToken>,
    id: Option<MessageId>,
    is_unscoped: bool,
}

type MaybeExtras = Result<Option<Arc<Extras>>>;

#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    pub(crate) router: &'a Arc<Router>,
    /// The handler of this runtime that is making the call, through whichever handle.
    pub(crate) handler: Option<&'a Context>,
    /// The scope through whose handle the call is made.
    pub(super) scope: Option<&'a Arc<ScopeState>>,
    via: Via,
}

/// Whose code makes a call, and through what.
#[derive(Clone, Copy, PartialEq)]
enum Via {
    /// A handler's, through its context, and so in its agent's name.
    Context,
    /// That of a handler of any runtime, through a runtime's or a scope's handle.
    Handle,
    /// The filter's own, and not that of a handler which it has asked.
    Filter,
    Outside,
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
    fn as_given(self) -> Caller<'a> {
        let (router, handler, scope, via) = match self {
            Self::Handler(ctx) => (&ctx.router, Some(ctx), None, Via::Context),
            Self::Runtime(router) => (router, None, None, Via::Outside),
            Self::Scope(scope) => (&**scope.router, None, Some(&scope.state), Via::Outside),
        };
        Caller { router, handler, scope, via }
    }

    #[inline(always)]
    pub(crate) fn call<T>(self, act: impl FnOnce(&Caller) -> T) -> T {
        let mut caller = self.as_given();
        if caller.via == Via::Outside {
            if caller.router.filter.as_ref().is_some_and(|it| it.is_sending()) {
                caller.via = Via::Filter;
            } else if CURRENT.is_set() {
                return caller.call_in_handler(act);
            }
        }
        act(&caller)
    }

    /// Counts a call that is no send and may never wait, so that a loop of them lets others run.
    pub(crate) async fn spend_budget(self) {
        let mut is_first = true;
        poll_fn(|cx| {
            let must_yield =
                std::mem::take(&mut is_first) && self.call(|caller| caller.must_yield(cx, Some(1)));
            if must_yield { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }

    /// As [`Caller::must_yield`], for a send that has failed before it had a recipient.
    #[cold]
    pub(crate) fn must_yield(self, cx: &mut task::Context<'_>) -> bool {
        self.call(|caller| caller.must_yield(cx, None))
    }
}

impl<'a> Caller<'a> {
    #[inline(always)]
    pub(super) fn of(ctx: &'a Context) -> Self {
        Origin::Handler(ctx).as_given()
    }

    /// The caller through a runtime's handle, if that is plainly no handler and no filter.
    #[inline(always)]
    pub(super) fn outside(router: &'a Arc<Router>) -> Option<Self> {
        (router.filter.is_none() && !CURRENT.is_set()).then(|| Origin::Runtime(router).as_given())
    }

    #[inline(never)]
    fn call_in_handler<T>(self, act: impl FnOnce(&Caller) -> T) -> T {
        CURRENT.with(|ctx| {
            let handler = Arc::ptr_eq(&ctx.router, self.router).then_some(ctx);
            act(&Caller { handler, via: Via::Handle, ..self })
        })
    }

    #[inline(always)]
    pub(super) fn publication(&self, topic: &Topic) -> Result<Box<Publication>> {
        match self.handler.and_then(|ctx| ctx.last_publish.take(self.router, topic)) {
            Some(remembered) => Ok(remembered),
            None => Publication::find(self.router, topic, self.handler.map(|ctx| &ctx.cell.id)),
        }
    }

    /// For a call that is not inlined. The original then needs no address, and can stay in registers.
    #[inline(always)]
    pub(super) fn copied(&self) -> Self {
        Self { ..*self }
    }

    /// Whether its messages must pass the interventions.
    #[inline(always)]
    pub(super) fn is_filtered(&self) -> bool {
        self.router.filter.is_some() && self.via != Via::Filter
    }

    #[inline]
    pub(super) fn policy(&self, options: Option<&Options>) -> SendPolicy {
        let when_full = if options.is_some_and(|options| options.fails_when_full) {
            WhenFull::Fail
        } else if self.via != Via::Outside {
            WhenFull::Yield
        } else {
            WhenFull::Wait
        };
        SendPolicy {
            is_inside: self.handler.is_some() || self.via == Via::Filter,
            is_filtered: self.is_filtered(),
            when_full,
        }
    }

    /// Counts a request, or else this many one-way messages, so that a loop of sends which never
    /// wait still lets others run. If this returns true, the caller must be `Pending` once, and
    /// will be woken.
    #[inline(always)]
    pub(super) fn must_yield(&self, cx: &mut task::Context<'_>, one_way: Option<u32>) -> bool {
        // A hook that a handler's send has called goes by that handler's count.
        if self.via == Via::Outside || (self.via == Via::Filter && !self.is_on_worker()) {
            return spend_budget(cx, one_way);
        }
        let must_yield = spend_handler_budget(one_way.unwrap_or(1));
        if must_yield {
            cx.waker().wake_by_ref();
        }
        must_yield
    }

    #[cold]
    fn is_on_worker(&self) -> bool {
        CURRENT.is_set() || self.router.scheduler.pool.is_worker()
    }

    /// Refuses a call that waits for all handlers, as the caller may be one of them.
    pub(crate) fn check_outside(&self, call: &str) -> Result<()> {
        if self.handler.is_none() && self.via != Via::Filter {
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
        let own = self.handler.filter(|_| self.via == Via::Context).map(|ctx| &ctx.cell.id);
        let inherited = self.handler.and_then(|ctx| ctx.header.extras.as_deref());
        let inherits = inherited.is_some_and(|it| {
            it.ticket.is_some()
                || it.token.is_some()
                || it.values.is_some()
                || it.cause.is_some()
                || it.log.is_some()
        });
        if let Some(options) = options {
            return self.copied().header_with(options, own, to, is_request);
        }
        let (sender, extras) = if self.scope.is_some() || inherits || Trace::is_on() {
            (own.cloned(), self.copied().extras(own, to.copied(), is_request)?)
        } else {
            (own.cloned(), to.extras().cloned())
        };
        Ok(Header { sender, serial: next_serial(), extras })
    }

    /// Sees a message before the interventions do. An outbox gives ids of its own.
    #[inline]
    pub(super) fn inherit_id(&self, envelope: &mut Envelope, to: Target) {
        let may_leave = || match to {
            Target::Agent(cell) => cell.route() != Route::Mailbox,
            Target::Topic(..) => to.is_stored(),
        };
        if envelope.header.extras.is_some() && self.outbox().is_none() && may_leave() {
            wire::inherit_id(self.router, envelope, to.agent());
        }
    }

    #[inline(never)]
    fn extras(self, sender: Option<&AgentId>, to: Target, is_request: bool) -> MaybeExtras {
        let scope = self.count_in_scope(sender, to)?;
        Ok(self.inherit(scope.as_deref(), Given::default(), to, is_request))
    }

    #[inline(never)]
    fn header_with(
        self,
        options: &mut Options,
        own: Option<&AgentId>,
        to: Target,
        is_request: bool,
    ) -> Result<Header> {
        options.invalid.take().map_or(Ok(()), Err)?;
        let sender = options.sender.take().or_else(|| own.cloned());
        let (token, id, is_unscoped) =
            (options.token.take(), options.id.take(), options.is_unscoped);
        let scope = if is_unscoped { None } else { self.count_in_scope(sender.as_ref(), to)? };
        let extras =
            self.inherit(scope.as_deref(), Given { token, id, is_unscoped }, to, is_request);
        let mut header = Header { sender, serial: next_serial(), extras };
        options.inheritance.iter().try_for_each(|it| it.pass_to(&mut header))?;
        Ok(header)
    }

    /// The extras of a message that has this scope and these options, and inherits the rest.
    #[inline(always)]
    fn inherit(
        &self,
        scope: Option<&Arc<ScopeState>>,
        Given { token, id, is_unscoped }: Given,
        to: Target,
        is_request: bool,
    ) -> Option<Arc<Extras>> {
        let topic = to.extras().and_then(|extras| extras.topic.as_ref());
        let outlasts_scope = scope.is_some() && self.scope.is_none() && self.outbox().is_some();
        let inherited = self.handler.and_then(|ctx| ctx.header.extras.as_ref());
        let inherited_token = inherited.and_then(|it| it.token.as_ref());
        let outlasts_token =
            inherited_token.is_some() && token.is_none() && self.outbox().is_some();
        let inherited_trace = inherited.and_then(|it| it.trace.as_ref());
        let trace = Trace::is_on().then(|| Trace::capture(inherited_trace, is_request)).flatten();
        // A scope that stands alone has only its own values.
        let keeps_values = !is_unscoped && self.scope.is_none_or(|it| !it.settings.stands_alone);
        let values = inherited.and_then(|it| it.values.as_ref()).filter(|_| keeps_values);
        if token.is_none() && id.is_none() && trace.is_none() && !(outlasts_scope || outlasts_token)
        {
            // Mostly, the extras are those of the handler's message, those of the topic, or none.
            let fits = |it: &&Arc<Extras>| {
                it.own.is_none()
                    && it.ticket.as_ref().map(|it| Arc::as_ptr(it.scope()))
                        == scope.map(Arc::as_ptr)
                    && it.topic.as_ref() == topic
                    && it.values.is_some() == values.is_some()
            };
            if let Some(inherited) = inherited.filter(fits) {
                return Some(inherited.clone());
            }
            if scope.is_none()
                && values.is_none()
                && inherited.is_none_or(|it| {
                    it.token.is_none()
                        && it.trace.is_none()
                        && it.cause.is_none()
                        && it.log.is_none()
                })
            {
                return to.extras().cloned();
            }
        }
        let has_own = id.is_some() || outlasts_scope || outlasts_token;
        let inherited_token =
            inherited_token.filter(|it| !(outlasts_token && it.token.is_cancelled()));
        Some(Arc::new(Extras {
            topic: topic.cloned(),
            trace: trace.or_else(|| inherited_trace.cloned()),
            token: token
                .map(|token| Arc::new(Token { token, guard: None }))
                .or_else(|| inherited_token.cloned()),
            ticket: scope.map(Ticket::new),
            values: values.cloned(),
            cause: match &id {
                Some(id) if self.router.mail_store.get().is_some() => {
                    Some(Cause::new(id, topic, to.agent(), Repeat::Anytime(Weak::new())))
                }
                _ => inherited.and_then(|it| it.cause.clone()),
            },
            log: inherited.and_then(|it| it.log.clone()),
            own: has_own
                .then(|| Box::new(Own { id, outlasts_scope, outlasts_token, ..Own::default() })),
        }))
    }

    /// Counts a message in the scope that it belongs to, and gives that.
    #[inline(always)]
    fn count_in_scope(
        &self,
        sender: Option<&AgentId>,
        to: Target,
    ) -> Result<Option<Cow<'_, Arc<ScopeState>>>> {
        let topic = to.extras().and_then(|extras| extras.topic.as_ref());
        let hop = &Hop { sender, recipient: to.agent(), topic };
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
