//! Reaches the record of a span that is open.

use serde::Serialize;
use tracing::Span;
use tracing_subscriber::Registry;
use tracing_subscriber::registry::LookupSpan;

use super::record::Record;

/// What a [`TraceLayer`](crate::TraceLayer) adds to a span that it writes, such as one from
/// [`Toolbox::trace_span`](agentbus_sim::Toolbox::trace_span).
pub trait SpanExt {
    /// Its trace's id and its own, unless no layer writes it. Give them to
    /// [`trace_span_in`](agentbus_sim::Toolbox::trace_span_in) or
    /// [`EnvRequest::trace`](agentbus_sim::EnvRequest::trace).
    fn ids(&self) -> Option<(String, String)>;

    /// Sets an attribute, at any time before it closes. A span keeps 128, and 1,000 characters of each.
    fn set_attribute(&self, key: &str, value: impl Serialize) -> &Self;
}

impl SpanExt for Span {
    fn ids(&self) -> Option<(String, String)> {
        with_record(self, |record| record.lineage.ids())
    }

    fn set_attribute(&self, key: &str, value: impl Serialize) -> &Self {
        let value = serde_json::to_value(value).unwrap_or_else(|error| error.to_string().into());
        with_record(self, |record| record.fields.add(key, value));
        self
    }
}

fn with_record<T>(span: &Span, with: impl FnOnce(&mut Record) -> T) -> Option<T> {
    span.with_subscriber(|(id, subscriber)| {
        let span = subscriber.downcast_ref::<Registry>()?.span(id)?;
        span.extensions_mut().get_mut::<Record>().map(with)
    })?
}
