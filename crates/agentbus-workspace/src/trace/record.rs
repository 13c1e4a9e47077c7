//! One span, as it is gathered and as it is written.

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use agentbus_files::truncate;
use serde_json::{Map, Value, json};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata};

pub(super) const AGENT_ID: &str = "agent.id";
const SCHEMA_VERSION: u64 = 1;
const MAX_VALUE_CHARS: usize = 1000;
const MAX_ATTRIBUTES: usize = 128;
const MAX_EVENTS: usize = 32;

/// What a span hands down to its children.
#[derive(Clone)]
pub(super) struct SpanIds {
    trace_id: String,
    span_id: String,
    agent: Value,
}

impl SpanIds {
    pub(super) fn ids(&self) -> (String, String) {
        (self.trace_id.clone(), self.span_id.clone())
    }
}

pub(super) struct Record {
    pub(super) lineage: SpanIds,
    parent_span_id: Option<String>,
    metadata: &'static Metadata<'static>,
    start: u64,
    pub(super) fields: Fields,
    events: Vec<Value>,
    error: Option<Value>,
}

impl Record {
    pub(super) fn open(
        metadata: &'static Metadata<'static>,
        mut fields: Fields,
        parent: Option<SpanIds>,
    ) -> Self {
        let (trace_id, parent_span_id) = match (fields.take_id("trace_id", 32), &parent) {
            (Some(given), _) => (given, fields.take_id("parent_span_id", 16)),
            (None, Some(parent)) => (parent.trace_id.clone(), Some(parent.span_id.clone())),
            (None, None) => (format!("{:032x}", fastrand::u128(1..)), None),
        };
        let agent = fields.0.remove(AGENT_ID).or(parent.map(|it| it.agent)).unwrap_or_default();
        let lineage = SpanIds { trace_id, span_id: format!("{:016x}", fastrand::u64(1..)), agent };
        let (start, events) = (now(), Vec::new());
        Self { lineage, parent_span_id, metadata, start, fields, events, error: None }
    }

    pub(super) fn add_event(&mut self, event: &Event<'_>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let name = fields.0.remove("message").unwrap_or_else(|| event.metadata().name().into());
        if *event.metadata().level() == Level::ERROR {
            self.error = Some(name.clone());
        }
        if self.events.len() < MAX_EVENTS {
            self.events
                .push(json!({"name": name, "time_unix_nano": now(), "attributes": fields.0}));
        }
    }

    /// Gives the first two digits of the trace's id, and the line.
    pub(super) fn close(self) -> (String, Value) {
        let (SpanIds { trace_id, span_id, agent }, mut attributes) = (self.lineage, self.fields.0);
        // Readers of these files find calls of models and tools by names that hold no model or tool.
        let is_gen_ai = attributes.contains_key("gen_ai.operation.name");
        let name = attributes.remove("otel.name").filter(|_| !is_gen_ai);
        let name = name.unwrap_or_else(|| self.metadata.name().into());
        let has_failed = attributes.get("ok") == Some(&Value::Bool(false));
        let error = (attributes.remove("error").or(self.error))
            .or_else(|| has_failed.then(|| "it failed".into()))
            .or_else(|| std::thread::panicking().then(|| "it panicked".into()));
        let code = if error.is_some() { "error" } else { "ok" };
        let line = json!({
            "schema_version": SCHEMA_VERSION,
            "trace_id": trace_id,
            "span_id": span_id,
            "parent_span_id": self.parent_span_id,
            "name": name,
            "kind": "internal",
            "start_time_unix_nano": self.start,
            "end_time_unix_nano": now().max(self.start),
            "status": {"code": code, "message": error.unwrap_or_else(|| "".into())},
            "attributes": attributes,
            "events": self.events,
            "scope": {"name": self.metadata.target()},
            "resource": {"service.name": "agentbus", AGENT_ID: agent},
        });
        (trace_id[..2].to_owned(), line)
    }
}

fn now() -> u64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    since.as_nanos().try_into().unwrap_or(u64::MAX)
}

#[derive(Default)]
pub(super) struct Fields(Map<String, Value>);

impl Fields {
    /// An id that is not well formed stays among the attributes.
    fn take_id(&mut self, name: &str, digits: usize) -> Option<String> {
        let is_id = |id: &&str| id.len() == digits && id.bytes().all(|it| it.is_ascii_hexdigit());
        let id = self.0.get(name)?.as_str().filter(is_id)?.to_ascii_lowercase();
        self.0.remove(name);
        Some(id)
    }

    /// A value that is too long is kept as the start of its text.
    pub(super) fn add(&mut self, key: &str, value: Value) {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let short = truncate(&text, MAX_VALUE_CHARS, " [cut]");
        if self.0.len() < MAX_ATTRIBUTES || self.0.contains_key(key) {
            self.0.insert(
                truncate(key, MAX_VALUE_CHARS, " [cut]"),
                if short == text { value } else { short.into() },
            );
        }
    }

    fn set(&mut self, field: &Field, value: impl Into<Value>) {
        self.0.insert(field.name().into(), value.into());
    }
}

impl Visit for Fields {
    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field, value);
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field, truncate(value, MAX_VALUE_CHARS, " [cut]"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
