//! One trace spans the workers.

use agentbus::Runtime;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use tracing::Instrument;
use tracing_subscriber::layer::SubscriberExt;

use crate::fixtures::*;

/// Exports this thread's spans for as long as the second is kept.
pub(crate) fn export_spans() -> (InMemorySpanExporter, impl Sized) {
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("tests"));
    let subscriber = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    // With one subscriber, a span that another test's thread meets first would stay off.
    (exporter, (subscriber, provider, tracing::Dispatch::new(tracing_subscriber::registry())))
}

/// The names of the agent's span and of all above it.
fn ancestors(exporter: &InMemorySpanExporter, agent: &str) -> Vec<String> {
    let spans = exporter.get_finished_spans().unwrap();
    let parent =
        |span: &&SpanData| spans.iter().find(|it| it.span_context.span_id() == span.parent_span_id);
    let is_last = |span: &&SpanData| span.attributes.iter().any(|it| it.value.as_str() == agent);
    std::iter::successors(spans.iter().find(is_last), parent)
        .map(|it| it.name.to_string())
        .collect()
}

#[test]
fn deliveries_on_other_workers_descend_from_the_senders_span() {
    on(Setup(Flavor::Multi, Host::OneThread), async |cluster| {
        let (exporter, _subscribers) = export_spans();
        let _hosts =
            (cluster.worker("one", &["a"]).await?, cluster.worker("two", &["durable"]).await?);
        let client = cluster.worker("client", &[]).await?;
        let request =
            async { client.send(act([Step::Ask(see(1), "durable/x".into())]), "a/x").await };
        request.instrument(tracing::info_span!("checkout")).await?;
        client.idle().await?;

        let line = ancestors(&exporter, "durable/x");
        let count = |name| line.iter().filter(|span| *span == name).count();
        assert_eq!((count("receive"), count("checkout")), (2, 1), "{line:?}");
        Ok(())
    });
}

#[test]
fn stored_mail_continues_its_trace_after_a_restart() {
    on(Setup(Flavor::Multi, Host::OneThread), async |cluster| {
        let (exporter, _subscribers) = export_spans();
        let store = agentbus::MemoryStore::default();
        let open = async || {
            let runtime = Runtime::builder().store(store.clone()).single_threaded();
            cluster.register(&runtime, "one", "durable").durable().await.map(|()| runtime)
        };
        let runtime = open().await?;
        let telling = async { runtime.tell(see(1), "durable/x").await };
        telling.instrument(tracing::info_span!("checkout")).await?;
        drop(runtime);
        let runtime = open().await?;
        runtime.start().await?;
        runtime.stop_when_idle().await?;
        assert_eq!(ancestors(&exporter, "durable/x"), ["deliver", "receive", "checkout"]);
        Ok(())
    });
}
