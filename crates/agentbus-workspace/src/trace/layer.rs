//! Gathers agents' spans from `tracing`.

use std::path::Path;

use tracing::span::{Attributes, Id};
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use super::record::{AGENT_ID, Fields, Record};
use super::writer::Writer;
use crate::error::Result;

/// A `tracing-subscriber` layer that writes spans to `<run>/trace/trace_<two hex digits>.jsonl`.
/// Clones share one writing thread. A subscriber should have only one such layer.
///
/// It takes each span that has the field `agent.id`, as those of persons and of
/// [`Toolbox::trace_span`](agentbus_sim::Toolbox::trace_span) do, and all spans within these. They
/// are at `DEBUG` level. Fields become attributes, also if they are recorded later, except:
///
/// | Field | Meaning |
/// |---|---|
/// | `otel.name` | Replaces the name, unless the span has `gen_ai.operation.name` |
/// | `trace_id`, `parent_span_id` | Given when the span is made, they replace its parent |
/// | `error` | Makes the status `error`, as do `ok = false`, an `ERROR` event and a panic |
///
/// A span keeps 32 events, and 1,000 characters of each value. Up to 65,536 spans wait for the
/// disk. More are dropped, and [`flush`](Self::flush) says how many.
///
/// ```
/// # use agentbus_workspace::{Result, TraceLayer};
/// use tracing_subscriber::layer::SubscriberExt;
///
/// # #[tokio::main] async fn main() -> Result<()> {
/// # let run = tempfile::tempdir()?;
/// let layer = TraceLayer::new(run.path())?;
/// let _guard = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer.clone()));
/// drop(tracing::debug_span!("errand", agent.id = 7));
///
/// layer.flush().await?;
/// assert_eq!(std::fs::read_dir(run.path().join("trace"))?.count(), 1);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct TraceLayer(Writer);

impl TraceLayer {
    /// Starts the thread. The folder is made with the first span.
    pub fn new(run: impl AsRef<Path>) -> Result<Self> {
        Writer::start(run.as_ref().join("trace")).map(Self)
    }

    /// Waits until the spans that have closed are written, and fails if any since the last call
    /// could not be. Call it before the program ends. Dropping the future only ends the wait.
    pub async fn flush(&self) -> Result<()> {
        self.0.flush().await
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for TraceLayer {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, ctx: Context<'_, S>) {
        let Some(span) = ctx.span(id) else { return };
        let parent = span
            .parent()
            .and_then(|parent| Some(parent.extensions().get::<Record>()?.lineage.clone()));
        if parent.is_some() || attributes.fields().field(AGENT_ID).is_some() {
            let mut fields = Fields::default();
            attributes.record(&mut fields);
            span.extensions_mut().replace(Record::open(attributes.metadata(), fields, parent));
        }
    }

    fn on_record(&self, id: &Id, values: &tracing::span::Record<'_>, ctx: Context<'_, S>) {
        if let Some(span) = ctx.span(id)
            && let Some(record) = span.extensions_mut().get_mut::<Record>()
        {
            values.record(&mut record.fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, ctx: Context<'_, S>) {
        if let Some(span) = ctx.event_span(event)
            && let Some(record) = span.extensions_mut().get_mut::<Record>()
        {
            record.add_event(event);
        }
    }

    fn on_close(&self, id: Id, ctx: Context<'_, S>) {
        if let Some(record) = ctx.span(&id).and_then(|it| it.extensions_mut().remove::<Record>()) {
            let (shard, line) = record.close();
            self.0.add(shard, line);
        }
    }
}
