//! Spans as OpenTelemetry exports them, and logs.

use std::io;
use std::sync::{Arc, LazyLock};

use agentbus::prelude::*;
use opentelemetry::trace::{SpanId, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use serde::{Deserialize, Serialize};
use tracing::subscriber::{DefaultGuard, NoSubscriber};
use tracing::{Dispatch, Instrument, info_span};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::layer::SubscriberExt;

use crate::fixtures::*;

/// Collects the spans and the logs of this thread, which runs everything on a paused host.
struct Telemetry {
    exporter: InMemorySpanExporter,
    logs: Log,
    _installed: DefaultGuard,
}

/// While there is only one subscriber, a test that has none could switch a callsite off for all.
static BYSTANDER: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(NoSubscriber::new()));

impl Telemetry {
    fn install() -> Self {
        LazyLock::force(&BYSTANDER);
        let (exporter, logs) = (InMemorySpanExporter::default(), Log::default());
        let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
        let writer = Arc::new(LogWriter(logs.clone()));
        let subscriber = tracing_subscriber::registry()
            .with(tracing_opentelemetry::layer().with_tracer(provider.tracer("tests")))
            .with(
                tracing_subscriber::fmt::layer()
                    .with_span_events(FmtSpan::FULL)
                    .with_writer(writer),
            );
        Self { exporter, logs, _installed: tracing::subscriber::set_default(subscriber) }
    }

    /// The spans that have closed.
    fn spans(&self) -> Vec<SpanData> {
        self.exporter.get_finished_spans().unwrap()
    }

    /// Each span's agent or name, then that of its parent and those that it links to; sorted.
    fn causes(&self) -> Vec<String> {
        let spans = self.spans();
        let name = |id: SpanId| match spans.iter().find(|span| span.span_context.span_id() == id) {
            Some(span) => attribute(span, "agent").unwrap_or(span.name.to_string()),
            None => "nothing".to_owned(),
        };
        let mut causes = Vec::from_iter(spans.iter().map(|span| {
            let own =
                format!("{} in {}", name(span.span_context.span_id()), name(span.parent_span_id));
            let links = span.links.iter().map(|link| name(link.span_context.span_id()));
            links.fold(own, |text, link| format!("{text} after {link}"))
        }));
        causes.sort();
        causes
    }
}

struct LogWriter(Log);

impl io::Write for &LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.push(String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn attribute(span: &SpanData, key: &str) -> Option<String> {
    span.attributes.iter().find(|it| it.key.as_str() == key).map(|it| it.value.to_string())
}

#[test]
fn each_delivery_is_linked_to_its_cause_within_one_trace() {
    paused(async |setup| {
        for builder in [Runtime::builder(), intercepted()] {
            let telemetry = Telemetry::install();
            let (runtime, _) = setup.running_with(builder).await?;
            subscribe(&runtime, "news", &["b", "c"]).await?;
            let gate = Gate::default();
            let work = script()
                .send(script().send(Add(1), "c/nested"), "b/sent")
                .tell(script().tell(Add(1), "c/chained"), "b/told")
                .publish(Add(1), "news/published")
                .tell_after(SECOND, script(), "b/timed")
                .spawn_tell(&gate, script(), "b/spawned");
            runtime.send(work, "a/x").into_future().instrument(info_span!("request")).await?;
            gate.open();
            runtime.idle().await?;
            let expected = [
                "a/x in request",
                "b/published in request after a/x",
                "b/sent in a/x",
                "b/spawned in request after a/x",
                "b/timed in request after a/x",
                "b/told in request after a/x",
                "c/chained in request after b/told",
                "c/nested in b/sent",
                "c/published in request after a/x",
                "request in nothing",
            ];
            assert_eq!(telemetry.causes(), expected);
            let spans = telemetry.spans();
            let trace = spans[0].span_context.trace_id();
            assert!(spans.iter().all(|span| span.span_context.trace_id() == trace));
        }
        Ok(())
    });
}

#[test]
fn requests_that_share_an_agent_keep_their_own_traces() {
    paused(async |setup| {
        let telemetry = Telemetry::install();
        let (runtime, _) = setup.running().await?;
        let tell = |to| runtime.tell(script().tell(Add(1), to), "a/shared").into_future();
        tell("b/first").instrument(info_span!("first")).await?;
        tell("b/bare").await?;
        tell("b/second").instrument(info_span!("second")).await?;
        runtime.idle().await?;
        let expected = [
            "a/shared in first",
            "a/shared in nothing",
            "a/shared in second",
            "b/bare in a/shared",
            "b/first in first after a/shared",
            "b/second in second after a/shared",
            "first in nothing",
            "second in nothing",
        ];
        assert_eq!(telemetry.causes(), expected);
        Ok(())
    });
}

#[test]
fn handlers_own_spans_lie_within_its_delivery() {
    paused(async |setup| {
        let telemetry = Telemetry::install();
        let (runtime, _) = setup.running().await?;
        let work = script().sleep(SECOND).then(|ctx, _| {
            Box::pin(ctx.send(script(), "b/x").into_future().instrument(info_span!("own")))
        });
        runtime.send(work.clone(), "a/alone").await?;
        runtime.send(work.shared(), "a/shared").await?;
        runtime.idle().await?;
        let expected = ["b/x in own", "b/x in own", "own in a/alone", "own in a/shared"];
        assert_eq!(telemetry.causes()[2..], expected);
        Ok(())
    });
}

#[test]
fn span_describes_its_message_and_its_failure() {
    paused(async |setup| {
        let telemetry = Telemetry::install();
        let (runtime, _) = setup.running().await?;
        subscribe(&runtime, "news", &["a"]).await?;
        runtime.publish(script().fail("no"), "news/x").sender("b/y").message_id("7").await?;
        let error = runtime.idle().await.unwrap_err().to_string();
        let [span] = &telemetry.spans()[..] else { panic!("{:?}", telemetry.causes()) };
        let keys = ["agent", "message_type", "message_id", "sender", "topic", "request", "error"];
        let values = keys.map(|key| attribute(span, key).unwrap_or_default());
        assert_eq!(values, ["a/x", "Script", "7", "b/y", "news/x", "false", &error]);
        Ok(())
    });
}

#[test]
fn long_one_way_chain_does_not_keep_its_spans_open() {
    paused(async |setup| {
        let telemetry = Telemetry::install();
        let (runtime, _) = setup.running().await?;
        let gate = Gate::default();
        let last = gate.clone();
        let hop = async move |Count(n): Count, ctx: &Context| match n {
            0 => ctx.cancellable(last.wait()).await,
            n => ctx.tell(Count(n - 1), ctx.id()).await,
        };
        runtime.register_closure("hop", hop).await?;
        runtime.tell(Count(999), "hop/x").await?;
        settle().await;
        // All but the root and the one under way.
        assert_eq!(telemetry.spans().len(), 998);
        gate.open();
        runtime.idle().await?;
        assert_eq!(telemetry.spans().len(), 1_000);
        Ok(())
    });
}

#[test]
fn periodic_timer_does_not_keep_the_request_that_set_it_from_being_exported() {
    paused(async |setup| {
        let telemetry = Telemetry::install();
        let (runtime, _) = setup.running().await?;
        let heartbeat = script().then(|ctx, _| {
            Box::pin(async { ctx.tell(Add(1), "b/x").every(MINUTE).await.map(drop) })
        });
        runtime.send(heartbeat, "a/x").into_future().instrument(info_span!("request")).await?;
        settle().await;
        assert_eq!(telemetry.causes(), ["a/x in request", "request in nothing"]);
        Ok(())
    });
}

#[derive(Clone, Debug, Serialize, Deserialize, Message)]
#[message(wire = "Password", reply = String)]
struct Password(String);

#[test]
fn payloads_appear_in_no_log_span_or_dead_letter() {
    paused(async |setup| {
        let telemetry = Telemetry::install();
        let (runtime, _) = setup.running().await?;
        let vault = async |Password(word): Password, ctx: &Context| match ctx.id().key() {
            "fails" => Err(Error::other("no")),
            "panics" => panic_quietly("boom"),
            _ => Ok(word),
        };
        runtime.register_closure("vault", vault).await?;
        for agent in ["vault/echoes", "vault/fails", "vault/panics", "a/unhandled"] {
            runtime.tell(Password("hunter2".into()), agent).await?;
            let _ = runtime.send(Password("hunter2".into()), agent).await;
        }
        let failures = runtime.stop_when_idle().await.unwrap_err();
        let logs = telemetry.logs.take().concat();
        for expected in ["Password", "dead letter", "agent crashed"] {
            assert!(logs.contains(expected), "{expected:?} is missing from: {logs}");
        }
        let all = format!("{logs} {:?}", (telemetry.spans(), dead_letters(&runtime), failures));
        assert!(!all.contains("hunter2"), "{all}");
        Ok(())
    });
}
