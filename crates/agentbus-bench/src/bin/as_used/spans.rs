//! The tracing subscribers, and the span that hand-written code opens for a message.

use std::sync::atomic::{AtomicU64, Ordering};

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use tracing::{Level, Span, field};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

static EXPORTED: AtomicU64 = AtomicU64::new(0);

/// Counts the `deliver` spans, and keeps nothing.
#[derive(Debug)]
struct Discard;

impl SpanExporter for Discard {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let count = batch.iter().filter(|span| span.name == "deliver").count();
        EXPORTED.fetch_add(count as u64, Ordering::Relaxed);
        Ok(())
    }
}

pub(crate) fn log_at_info() {
    tracing_subscriber::fmt().with_max_level(Level::INFO).with_writer(std::io::sink).init();
}

pub(crate) fn export() {
    // The batch processor would add a thread, and would drop spans when that fell behind.
    let provider = SdkTracerProvider::builder().with_simple_exporter(Discard).build();
    tracing_subscriber::registry()
        .with(Targets::new().with_default(Level::INFO).with_target("agentbus", Level::DEBUG))
        .with(tracing_opentelemetry::layer().with_tracer(provider.tracer("as_used")))
        .init();
}

/// How many `deliver` spans have been exported.
pub(crate) fn exported() -> u64 {
    EXPORTED.load(Ordering::Relaxed)
}

/// A message, as its span describes it.
pub(crate) struct Delivery<'a> {
    pub(crate) agent_type: &'a str,
    pub(crate) key: &'a str,
    pub(crate) message_type: &'a str,
    pub(crate) sender_type: Option<&'a str>,
    pub(crate) is_published: bool,
}

impl Delivery<'_> {
    /// A span with the fields that agentbus gives its own.
    pub(crate) fn span(&self, parent: &Span) -> Span {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let name = |agent_type: &str| [agent_type, "/", self.key].concat();
        tracing::debug_span!(
            target: "agentbus",
            parent: parent,
            "deliver",
            agent = name(self.agent_type),
            message_type = self.message_type,
            message_id = %NEXT_ID.fetch_add(1, Ordering::Relaxed),
            sender = self.sender_type.map(name),
            topic = self.is_published.then(|| name(self.agent_type)),
            request = !self.is_published,
            error = field::Empty,
        )
    }
}
