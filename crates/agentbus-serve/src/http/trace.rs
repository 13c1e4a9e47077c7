//! The span of a request.

use axum::http::request::Parts;
use tracing::Span;

pub(super) fn span_of(request: &Parts) -> Span {
    let method = request.method.as_str();
    let span = tracing::info_span!("request", otel.kind = "server", http.request.method = method);
    #[cfg(feature = "opentelemetry")]
    continue_trace(&span, &request.headers);
    span
}

#[cfg(feature = "opentelemetry")]
fn continue_trace(span: &Span, headers: &axum::http::HeaderMap) {
    use std::collections::HashMap;

    use opentelemetry::propagation::TextMapPropagator;
    use opentelemetry::trace::TraceContextExt;
    use opentelemetry_sdk::propagation::TraceContextPropagator;
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    if span.is_disabled() {
        return;
    }
    let field = |name: &str| Some((name.to_owned(), headers.get(name)?.to_str().ok()?.to_owned()));
    let fields: HashMap<_, _> =
        ["traceparent", "tracestate"].into_iter().filter_map(field).collect();
    let parent = TraceContextPropagator::new().extract(&fields);
    if parent.span().span_context().is_remote() {
        // It fails only if nothing records the span.
        let _ = span.set_parent(parent);
    }
}
