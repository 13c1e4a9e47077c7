//! Carries a span's place in its trace to another worker, or into a store.

use serde::{Deserialize, Serialize};
use tracing::Span;

/// The fields of W3C Trace Context. Without the feature `opentelemetry`, no span has any.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TraceContext {
    trace_id: [u8; 16],
    span_id: [u8; 8],
    flags: u8,
    state: String,
}

#[cfg(feature = "opentelemetry")]
impl TraceContext {
    /// That of a span which is being exported.
    pub fn of(span: &Span) -> Option<Self> {
        use opentelemetry::trace::TraceContextExt;
        use tracing_opentelemetry::OpenTelemetrySpanExt;

        let context = span.context().span().span_context().clone();
        context.is_valid().then(|| Self {
            trace_id: context.trace_id().to_bytes(),
            span_id: context.span_id().to_bytes(),
            flags: context.trace_flags().to_u8(),
            state: context.trace_state().header(),
        })
    }

    /// A new span that continues the trace.
    pub fn span(&self) -> Span {
        use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId};
        use tracing_opentelemetry::OpenTelemetrySpanExt;

        let parent = SpanContext::new(
            TraceId::from_bytes(self.trace_id),
            SpanId::from_bytes(self.span_id),
            TraceFlags::new(self.flags),
            true,
            self.state.parse().unwrap_or_default(),
        );
        let span = tracing::info_span!(target: "agentbus", parent: None, "receive");
        // It fails only if nothing records the span.
        let _ = span.set_parent(opentelemetry::Context::new().with_remote_span_context(parent));
        span
    }
}

#[cfg(not(feature = "opentelemetry"))]
impl TraceContext {
    /// That of a span which is being exported.
    pub fn of(_: &Span) -> Option<Self> {
        None
    }

    /// A new span that continues the trace.
    pub fn span(&self) -> Span {
        Span::none()
    }
}
