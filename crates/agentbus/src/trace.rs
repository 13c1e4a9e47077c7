//! Carries the sender's span to the handler, and opens the `deliver` span.
//!
//! Nothing here asks whether a span would be enabled. With per-layer filters, that question leaves
//! an answer behind which hides the next event from some layers (tokio-rs/tracing#2519).

use std::sync::Arc;

use tracing::level_filters::{LevelFilter, STATIC_MAX_LEVEL};
use tracing::{Level, Span};

use crate::delivery::Delivery;
use crate::id::{AgentId, TopicId};
use crate::payload::TypeInfo;

/// A span keeps its parent open. So a chain of one-way messages whose handlers open spans of their
/// own goes back to its first span after this many, or it would never let go of any.
const MAX_DEPTH: u8 = 16;

/// Links a delivery to its cause.
pub(crate) struct Trace {
    /// The span in which the message was sent and, once it is being handled, its own.
    pub(crate) span: Span,
    /// The trace in whose span the whole cascade began, unless that is this one.
    root: Option<Arc<Trace>>,
    /// How many senders' spans lie between the two.
    depth: u8,
}

impl Trace {
    /// Whether any subscriber wants any span.
    #[inline(always)]
    pub(crate) fn is_on() -> bool {
        STATIC_MAX_LEVEL != LevelFilter::OFF && LevelFilter::current() != LevelFilter::OFF
    }

    /// Whether any subscriber may want `deliver` spans.
    #[inline(always)]
    pub(crate) fn may_open_spans() -> bool {
        Level::DEBUG <= STATIC_MAX_LEVEL && Level::DEBUG <= LevelFilter::current()
    }

    /// The trace of a message that is sent now, from outside or by a handler whose message has
    /// `inherited`. It is `None` if that one will do.
    pub(crate) fn capture(inherited: Option<&Arc<Self>>, is_request: bool) -> Option<Arc<Self>> {
        if let Some(id) = inherited.and_then(|trace| trace.span.id())
            && tracing::dispatcher::get_default(|it| it.current_span().id() == Some(&id))
        {
            return None;
        }
        let span = Some(Span::current()).filter(|span| !span.is_none())?;
        let root = inherited.map(|trace| trace.root().clone());
        let depth = inherited.map_or(0, |trace| trace.depth + u8::from(!is_request));
        if depth > MAX_DEPTH { root } else { Some(Arc::new(Self { span, root, depth })) }
    }

    /// For a message whose sender's span is not in this process.
    pub(crate) fn root_of(span: Span) -> Option<Arc<Self>> {
        (!span.is_none()).then(|| Arc::new(Self { span, root: None, depth: 0 }))
    }

    fn root(self: &Arc<Self>) -> &Arc<Self> {
        self.root.as_ref().unwrap_or(self)
    }

    /// Opens the `deliver` span of a message that was sent with `cause`, if anybody wants it.
    pub(crate) fn deliver(
        cause: Option<&Arc<Self>>,
        message: &TypeInfo,
        delivery: &Delivery,
    ) -> Option<Arc<Self>> {
        // A caller stays open anyway, but a chain of one-way messages has no end, so those hang
        // from the root and only point to their cause.
        let root = cause.map(Self::root);
        let parent = if delivery.is_request { cause } else { root };
        let [parent, cause] = [parent, cause].map(|trace| trace.and_then(|it| it.span.id()));
        let span = tracing::debug_span!(
            target: "agentbus",
            parent: parent.clone(),
            "deliver",
            agent = delivery.recipient().map(AgentId::as_str),
            message_type = %message,
            message_id = delivery.message_id().as_str(),
            sender = delivery.sender().map(AgentId::as_str),
            topic = delivery.topic().map(TopicId::as_str),
            request = delivery.is_request,
            error = tracing::field::Empty,
        );
        if parent != cause {
            span.follows_from(cause);
        }
        (!span.is_disabled()).then(|| Arc::new(Self { span, root: root.cloned(), depth: 0 }))
    }

    /// Notes a handler's failure in its `deliver` span, but never in a span of the user's.
    pub(crate) fn record_error(&self, error: &dyn std::fmt::Display) {
        if self.span.metadata().is_some_and(|it| it.target() == "agentbus") {
            self.span.record("error", tracing::field::display(error));
        }
    }
}
