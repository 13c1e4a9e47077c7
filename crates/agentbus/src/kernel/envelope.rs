//! A message on its way.

use std::sync::Arc;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::core::Core;
use super::durable::Run;
use super::observe::Trace;
use super::remote::Tether;
use super::scope::{ScopeState, Ticket};
use crate::delivery::Delivery;
use crate::id::{AgentId, MessageId, TopicId};
use crate::payload::Payload;
use crate::reply::Responder;

pub(crate) struct Envelope {
    pub(crate) payload: Payload,
    pub(crate) header: Header,
    /// Present for a request.
    pub(crate) reply: Option<Responder>,
}

impl Envelope {
    /// An envelope that owns nothing, and so needs no dropping.
    #[inline(always)]
    pub(super) fn blank() -> Self {
        Self { payload: Payload::new(()), header: Header::default(), reply: None }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Header {
    pub(crate) sender: Option<AgentId>,
    pub(crate) serial: u64,
    pub(crate) extras: Option<Arc<Extras>>,
}

/// What most messages do without. A cascade of messages often shares one.
#[derive(Clone, Default)]
pub(crate) struct Extras {
    pub(crate) topic: Option<TopicId>,
    pub(crate) id: Option<MessageId>,
    pub(crate) trace: Option<Trace>,
    pub(crate) token: Option<CancellationToken>,
    /// Keeps the scope from being idle for as long as any message refers to this.
    pub(crate) ticket: Option<Ticket>,
    /// Tells a periodic timer that its last message is still about.
    pub(crate) tick: Option<Arc<()>>,
    /// Present while a durable agent is handling the message.
    pub(crate) run: Option<Arc<Run>>,
    /// The message whose durable handler sent this one ahead of its commit.
    pub(crate) holder: Option<MessageId>,
    /// The rest is for a runtime with a transport. This says that it came through that.
    pub(crate) has_arrived: bool,
    /// Present if the token stands in for one in another runtime.
    pub(crate) tether: Option<Arc<Tether>>,
    pub(crate) deadline: Option<Instant>,
    /// The agents that wait for this request, and how many of those are beyond the wait graph.
    pub(crate) waiters: Vec<AgentId>,
    pub(crate) waiters_afar: usize,
}

impl Header {
    #[inline]
    pub(crate) fn topic(&self) -> Option<&TopicId> {
        self.extras.as_ref()?.topic.as_ref()
    }

    #[inline]
    pub(crate) fn token(&self) -> Option<&CancellationToken> {
        self.extras.as_ref()?.token.as_ref()
    }

    #[inline]
    pub(crate) fn scope(&self) -> Option<&Arc<ScopeState>> {
        self.extras.as_ref()?.ticket.as_ref().map(Ticket::scope)
    }

    /// Whether its scope has ended in a way that durable work outlasts. Only the message limit
    /// still holds, or it could not stop a loop.
    pub(crate) fn has_outlived_scope(&self) -> bool {
        let ending = self.scope().and_then(|scope| scope.check_live().err());
        ending.is_some_and(|ending| ending.kind() != crate::error::ErrorKind::LimitExceeded)
    }

    /// The scope that what its handler sends belongs to.
    pub(crate) fn inherited_scope(&self) -> Option<&Arc<ScopeState>> {
        self.scope().filter(|_| self.run().is_none() || !self.has_outlived_scope())
    }

    #[inline]
    pub(crate) fn span(&self) -> Option<&Span> {
        self.extras.as_ref()?.trace.as_ref().map(|trace| &trace.span)
    }

    #[inline]
    pub(crate) fn run(&self) -> Option<&Arc<Run>> {
        self.extras.as_ref()?.run.as_ref()
    }

    pub(super) fn extras_mut(&mut self) -> &mut Extras {
        Arc::make_mut(self.extras.get_or_insert_default())
    }

    /// Whether a token, a scope or a commit has a say in what its handler sends.
    #[inline(always)]
    pub(super) fn has_heritage(&self) -> bool {
        (self.extras.as_ref())
            .is_some_and(|it| it.token.is_some() || it.ticket.is_some() || it.run.is_some())
    }

    /// Whether its handler may begin with no span to open, nothing to record and no scope ended.
    #[inline(always)]
    pub(super) fn is_plain(&self) -> bool {
        self.extras.as_ref().is_none_or(|it| {
            it.trace.is_none() && it.ticket.as_ref().is_none_or(|it| it.scope().is_plain())
        })
    }

    pub(crate) fn id(&self, core: &Core) -> MessageId {
        let given = self.extras.as_ref().and_then(|extras| extras.id.clone());
        given.unwrap_or_else(|| MessageId::generated(core.nonce, self.serial))
    }

    pub(crate) fn delivery(
        &self,
        core: &Core,
        recipient: Option<&AgentId>,
        is_request: bool,
    ) -> Delivery {
        Delivery {
            id: self.id(core),
            sender: self.sender.clone(),
            recipient: recipient.cloned(),
            topic: self.topic().cloned(),
            is_request,
        }
    }
}
