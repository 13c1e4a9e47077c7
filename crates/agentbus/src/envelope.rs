//! A message on its way.

use std::any::Any;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tracing::Span;

use crate::cause::Cause;
use crate::delivery::Delivery;
use crate::error::Result;
use crate::id::{AgentId, LazyId, MessageId, TopicId};
use crate::measures::Sample;
use crate::payload::Payload;
use crate::reply::Responder;
use crate::request_log::RequestLog;
use crate::scope::{ScopeState, Ticket};
use crate::shared::Shared;
use crate::trace::Trace;
use crate::values::{Received, ScopeValue};

/// It takes 64 bytes. Functions borrow it and take out what they keep, as moving it costs more than
/// most handlers do.
pub(crate) struct Envelope {
    pub(crate) payload: Payload,
    pub(crate) header: Header,
    /// Present for a request, unless its caller is polling the handler itself.
    pub(crate) reply: Option<Responder>,
}

#[derive(Clone, Default)]
pub(crate) struct Header {
    pub(crate) sender: Option<AgentId>,
    pub(crate) serial: u64,
    pub(crate) extras: Option<Arc<Extras>>,
}

/// What a plain message does without. The messages of a cascade mostly share one.
#[derive(Clone, Default)]
pub(crate) struct Extras {
    pub(crate) topic: Option<TopicId>,
    pub(crate) trace: Option<Arc<Trace>>,
    pub(crate) token: Option<Arc<Token>>,
    /// Keeps the scope from being idle for as long as any message refers to this.
    pub(crate) ticket: Option<Ticket>,
    /// The values that came from a store or another runtime, in place of a scope's.
    pub(crate) values: Option<Arc<Received>>,
    pub(crate) cause: Option<Arc<Cause>>,
    pub(crate) log: Option<Arc<RequestLog>>,
    pub(crate) own: Option<Box<Own>>,
}

pub(crate) struct Token {
    pub(crate) token: CancellationToken,
    /// What a layer keeps for as long as any message has the token.
    pub(crate) guard: Option<Box<dyn Any + Send + Sync>>,
}

/// What belongs to one message, and is not inherited.
#[derive(Clone, Default)]
pub(crate) struct Own {
    /// The id that its sender chose.
    pub(crate) id: Option<MessageId>,
    /// Tells a periodic timer that its last message is still about.
    pub(crate) tick: Option<Arc<dyn Any + Send + Sync>>,
    /// It is durable work, or was sent by some, and so goes on when its scope ends.
    pub(crate) outlasts_scope: bool,
    /// Its token is that of its durable sender's message, and so does not end the sender's wait.
    pub(crate) outlasts_token: bool,
    /// Present if it is being timed.
    pub(crate) sample: Option<Arc<Sample>>,
    /// What a layer notes about it.
    pub(crate) layer: Option<Arc<dyn Any + Send + Sync>>,
}

impl Extras {
    #[inline]
    pub(crate) fn is_token_cancelled(&self) -> bool {
        self.token.as_ref().is_some_and(|it| it.token.is_cancelled())
    }
}

impl Envelope {
    #[inline(always)]
    pub(crate) fn new(payload: Payload, header: Header) -> Self {
        Self { payload, header, reply: None }
    }

    /// An envelope that owns nothing, and so needs no dropping.
    #[inline(always)]
    pub(crate) fn blank() -> Self {
        Self::new(Payload::new(()), Header::default())
    }

    #[inline(always)]
    pub(crate) fn take(&mut self) -> Self {
        std::mem::replace(self, Self::blank())
    }

    /// Moves `other` into this one, which must be blank.
    #[inline(always)]
    pub(crate) fn fill(&mut self, other: Self) {
        std::mem::forget(std::mem::replace(self, other));
    }

    /// Calls `act` with the envelope in another place. Only that place needs an address, so on the
    /// paths that do not come here the compiler can keep a new envelope in registers.
    #[inline(always)]
    pub(crate) fn spill<T>(&mut self, act: impl FnOnce(&mut Self) -> T) -> T {
        let mut moved = self.take();
        let result = act(&mut moved);
        self.fill(moved);
        result
    }

    /// Whether it is from the runtime itself, and not a message.
    #[inline]
    pub(crate) fn is_command(&self) -> bool {
        self.reply.as_ref().is_some_and(Responder::is_command)
    }

    pub(crate) fn is_withdrawn(&self) -> bool {
        self.reply.as_ref().is_some_and(Responder::is_withdrawn)
    }
}

impl Header {
    #[inline(always)]
    pub(crate) fn is_from(&self, agent: &AgentId) -> bool {
        self.sender.as_ref().is_some_and(|sender| sender == agent)
    }

    /// Drops what it owns.
    #[inline(always)]
    pub(crate) fn clear(&mut self) {
        drop(self.sender.take());
        drop(self.extras.take());
    }

    #[inline]
    pub(crate) fn topic(&self) -> Option<&TopicId> {
        self.extras.as_ref()?.topic.as_ref()
    }

    #[inline]
    pub(crate) fn token(&self) -> Option<&CancellationToken> {
        Some(&self.extras.as_ref()?.token.as_ref()?.token)
    }

    #[inline]
    pub(crate) fn scope(&self) -> Option<&Arc<ScopeState>> {
        self.extras.as_ref()?.ticket.as_ref().map(Ticket::scope)
    }

    pub(crate) fn cause(&self) -> Option<&Arc<Cause>> {
        self.extras.as_ref()?.cause.as_ref()
    }

    pub(crate) fn received_values(&self) -> Option<&Received> {
        self.extras.as_ref()?.values.as_deref()
    }

    /// Fails if a value that has been asked for could not be decoded.
    pub(crate) fn check_values(&self) -> Result<()> {
        self.received_values().map_or(Ok(()), Received::check)
    }

    pub(crate) fn scope_values(&self) -> impl Iterator<Item = &ScopeValue> {
        self.scope().into_iter().flat_map(|scope| scope.values())
    }

    pub(crate) fn value<T: Any>(&self) -> Option<&T> {
        self.scope_values().find_map(ScopeValue::get).or_else(|| self.received_values()?.get())
    }

    #[inline]
    pub(crate) fn trace(&self) -> Option<&Arc<Trace>> {
        self.extras.as_ref()?.trace.as_ref()
    }

    #[inline]
    pub(crate) fn span(&self) -> Option<&Span> {
        self.trace().map(|trace| &trace.span)
    }

    #[inline]
    pub(crate) fn own(&self) -> Option<&Own> {
        self.extras.as_ref()?.own.as_deref()
    }

    #[inline]
    pub(crate) fn sample(&self) -> Option<&Sample> {
        self.own()?.sample.as_deref()
    }

    #[inline]
    pub(crate) fn log(&self) -> Option<&RequestLog> {
        self.extras.as_ref()?.log.as_deref()
    }

    /// For a message that is about to be handled. One that is being timed may begin a log, unless a handler of this
    /// process has sent it. A log that is full is passed on no further.
    pub(crate) fn prepare_log(&mut self, shared: &Shared) {
        let is_first = self.sender.is_none() || self.given_id().is_some();
        match self.log() {
            Some(log) if log.is_full() => self.extras_mut().log = None,
            None if is_first && self.sample().is_some() => {
                self.extras_mut().log = shared.requests.begin()
            }
            _ => {}
        }
    }

    pub(crate) fn extras_mut(&mut self) -> &mut Extras {
        Arc::make_mut(self.extras.get_or_insert_default())
    }

    pub(crate) fn own_mut(&mut self) -> &mut Own {
        self.extras_mut().own.get_or_insert_default()
    }

    #[inline]
    pub(crate) fn outlasts_scope(&self) -> bool {
        self.own().is_some_and(|own| own.outlasts_scope)
    }

    /// Whether the message has no scope that has ended.
    #[inline]
    pub(crate) fn is_live(&self) -> bool {
        self.scope().is_none_or(|scope| !scope.has_ended())
    }

    /// Fails if the message's scope has ended, unless the message outlasts it.
    #[inline]
    pub(crate) fn check_scope(&mut self) -> Result<()> {
        if self.is_live() { Ok(()) } else { self.check_ended_scope() }
    }

    #[cold]
    fn check_ended_scope(&mut self) -> Result<()> {
        if self.outlasts_scope() {
            self.leave_ended_scope();
        }
        self.scope().map_or(Ok(()), |scope| scope.check_live())
    }

    /// Moves durable work to the successor of its scope, if it has outlasted that. Returns whether
    /// it has.
    #[cold]
    pub(crate) fn leave_ended_scope(&mut self) -> bool {
        let Some(scope) = self.scope().filter(|scope| scope.is_outlasted()) else { return false };
        self.extras_mut().ticket = scope.successor().as_ref().map(Ticket::new);
        true
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.token().is_some_and(CancellationToken::is_cancelled)
            || self.scope().is_some_and(|scope| scope.has_ended())
    }

    #[inline]
    pub(crate) fn given_id(&self) -> Option<&MessageId> {
        self.own()?.id.as_ref()
    }

    #[inline]
    fn lazy_id(&self, shared: &Shared) -> LazyId {
        let given = self.given_id().cloned();
        given.map_or_else(|| LazyId::generated(shared.nonce, self.serial), LazyId::from)
    }

    pub(crate) fn id(&self, shared: &Shared) -> MessageId {
        self.lazy_id(shared).get().clone()
    }

    #[inline]
    pub(crate) fn delivery(
        &self,
        shared: &Shared,
        recipient: Option<&AgentId>,
        is_request: bool,
    ) -> Delivery {
        Delivery {
            id: self.lazy_id(shared),
            sender: self.sender.clone(),
            recipient: recipient.cloned(),
            topic: self.topic().cloned(),
            is_request,
        }
    }
}
