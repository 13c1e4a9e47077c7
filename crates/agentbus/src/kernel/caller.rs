//! Who is sending, and what their message inherits from that.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::accept::{Pressure, Rights};
use super::context::{CURRENT, Context};
use super::core::Core;
use super::durable::Run;
use super::envelope::{Extras, Header};
use super::gate::IN_HOOK;
use super::observe::Trace;
use super::scope::{ScopeState, Ticket};
use crate::error::{Error, ErrorKind, Result};
use crate::id::{AgentId, MessageId, TopicId};
use crate::scheduler::next_serial;

/// The handle through which a call is made.
#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    Handler(&'a Context),
    Runtime(&'a Arc<Core>),
    Scope(&'a Arc<ScopeState>),
}

/// What a sender asked for beyond the defaults.
#[derive(Default)]
pub(crate) struct Options {
    pub(crate) token: Option<CancellationToken>,
    pub(crate) id: Option<MessageId>,
    pub(crate) sender: Option<AgentId>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) unscoped: bool,
    pub(crate) no_wait: bool,
    /// What was wrong with an option, for the await to report.
    pub(crate) invalid: Option<Error>,
}

pub(crate) struct Caller<'a> {
    pub(crate) core: &'a Arc<Core>,
    /// The handler of this runtime that is making the call, through whichever handle.
    pub(crate) parent: Option<&'a Context>,
    /// Whether the call is made through that handler's context, and so in its agent's name.
    signed: bool,
    scope: Option<&'a Arc<ScopeState>>,
    /// Whether a handler of any runtime is making the call.
    in_handler: bool,
    pub(crate) options: Option<&'a Options>,
}

impl<'a> Origin<'a> {
    #[inline(always)]
    pub(crate) fn core(self) -> &'a Arc<Core> {
        match self {
            Self::Handler(ctx) => ctx.cell.core(),
            Self::Runtime(core) => core,
            Self::Scope(scope) => &scope.core,
        }
    }

    #[inline(always)]
    pub(crate) fn call<T>(self, options: Option<&Options>, act: impl FnOnce(&Caller) -> T) -> T {
        let core = self.core();
        let scope = if let Self::Scope(scope) = self { Some(scope) } else { None };
        let caller =
            Caller { core, parent: None, signed: false, scope, in_handler: false, options };
        match self {
            Self::Handler(ctx) => {
                act(&Caller { parent: Some(ctx), signed: true, in_handler: true, ..caller })
            }
            _ if !CURRENT.is_set() => act(&caller),
            _ => CURRENT.with(|ctx| {
                let parent = Arc::ptr_eq(ctx.cell.core(), core).then_some(ctx);
                act(&Caller { parent, in_handler: true, ..caller })
            }),
        }
    }
}

impl Caller<'_> {
    #[inline(always)]
    pub(super) fn rights(&self) -> Rights {
        let has_hooks = !self.core.config.interventions.is_empty();
        let in_hook = has_hooks && self.is_hook();
        let pressure = if self.options.is_some_and(|options| options.no_wait) {
            Pressure::Refuse
        } else if self.in_handler || in_hook {
            Pressure::Ignore
        } else {
            Pressure::Wait
        };
        let inside = self.parent.is_some() || in_hook;
        Rights { inside, intercepted: has_hooks && !in_hook, pressure }
    }

    /// Whether an intervention is making the call itself, not through a handler that it asked.
    fn is_hook(&self) -> bool {
        self.parent.is_none()
            && IN_HOOK.is_set()
            && IN_HOOK.with(|core| Arc::ptr_eq(core, self.core))
    }

    /// Refuses a call that waits for all handlers, as the caller may be one of them.
    pub(crate) fn check_outside(&self, call: &str) -> Result<()> {
        if self.parent.is_none() && !self.is_hook() {
            return Ok(());
        }
        let text = format!("`{call}` waits for all handlers and hooks, so they cannot await it");
        Err(Error::new(ErrorKind::Deadlock, text))
    }

    /// The run of the durable handler that is making the call.
    #[inline(always)]
    pub(crate) fn run(&self) -> Option<&Arc<Run>> {
        self.parent?.header.run()
    }

    pub(super) fn is_through_scope(&self) -> bool {
        self.scope.is_some()
    }

    pub(super) fn timeout(&self) -> Option<Duration> {
        self.options?.timeout
    }

    #[inline(always)]
    pub(crate) fn agent(&self) -> Option<&AgentId> {
        self.parent.filter(|_| self.signed).map(|ctx| &ctx.cell.id)
    }

    /// Whether a message would need nothing of its own in its [`Extras`].
    #[inline(always)]
    pub(super) fn is_plain(&self) -> bool {
        self.options.is_none() && self.scope.is_none() && !Trace::is_wanted()
    }

    /// Whether the parent's message has a token or a scope to pass on.
    #[inline(always)]
    pub(super) fn inherits(&self) -> bool {
        self.parent.is_some_and(|ctx| ctx.header.has_heritage())
    }

    /// The header of a new message to one agent. It counts towards its scope's limit.
    #[inline(always)]
    pub(super) fn header_to(&self, recipient: &AgentId) -> Result<Header> {
        if self.is_plain() && !self.inherits() {
            return Ok(Header {
                sender: self.agent().cloned(),
                serial: next_serial(),
                extras: None,
            });
        }
        let header = self.header(None)?;
        header.scope().map_or(Ok(()), |scope| scope.admit(&header, Some(recipient)))?;
        Ok(header)
    }

    /// The header of a new message, not yet counted by its scope.
    pub(super) fn header(&self, topic: Option<&TopicId>) -> Result<Header> {
        let (sender, serial) = (self.agent().cloned(), next_serial());
        let parent = self.parent.map(|ctx| &ctx.header);
        let inherited = parent.and_then(|header| header.extras.as_ref());
        if let Some(extras) = inherited.filter(|_| self.is_plain())
            && extras.topic.as_ref() == topic
            && self.core.remote.is_none()
            && matches!(**extras, Extras { id: None, trace: None, tick: None, run: None, .. })
        {
            return Ok(Header { sender, serial, extras: Some(extras.clone()) });
        }
        let none = Options::default();
        let options = self.options.unwrap_or(&none);
        if let Some(invalid) = &options.invalid {
            return Err(invalid.clone());
        }
        let token = parent.and_then(Header::token);
        let scope = self.scope.or_else(|| parent?.inherited_scope());
        let extras = Extras {
            topic: topic.cloned(),
            id: options.id.clone(),
            trace: Trace::is_wanted().then(|| Trace::capture(parent)),
            token: options.token.as_ref().or(token).cloned(),
            tether: inherited.filter(|_| options.token.is_none()).and_then(|it| it.tether.clone()),
            ticket: scope.filter(|_| !options.unscoped).map(Ticket::new),
            ..Extras::default()
        };
        let sender = options.sender.clone().or(sender);
        Ok(Header { sender, serial, extras: (!extras.is_empty()).then(|| Arc::new(extras)) })
    }
}

impl Extras {
    fn is_empty(&self) -> bool {
        matches!(self, Self { topic: None, id: None, trace: None, token: None, ticket: None, .. })
    }
}
