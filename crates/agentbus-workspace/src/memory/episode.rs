//! One thing that a person remembers.

use agentbus_files::truncate;
use chrono::NaiveDateTime;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::time;

const MAX_TEXT_CHARS: usize = 1000;

/// When a step takes place.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    pub(crate) step: u64,
    pub(crate) tick: u64,
    pub(crate) time: NaiveDateTime,
}

/// What an episode is about, which decides whether it reaches `MEMORY.md`.
///
/// | Kind | Is a candidate from the importance | Has the file rewritten at once |
/// |---|---|---|
/// | `preference`, `relationship`, `conflict`, `resolution` | 0 | Yes |
/// | `commitment`, `goal` | 0.6 | Yes |
/// | `identity` | 0 | From the high-importance threshold |
/// | `observation` | 0.85 | From the high-importance threshold |
/// | `routine` | Never | |
///
/// Other candidates wait until `memory_consolidation_pending_threshold` episodes or
/// `memory_consolidation_interval_steps` steps have passed since the last rewrite, or the file is too
/// large.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(description = "")]
#[non_exhaustive]
pub enum EpisodeKind {
    /// Something promised.
    Commitment,
    /// Who someone is to the agent.
    Relationship,
    /// What it likes or dislikes.
    Preference,
    /// What it wants to reach.
    Goal,
    /// A quarrel.
    Conflict,
    /// The end of one.
    Resolution,
    /// Who it is.
    Identity,
    /// Something seen.
    Observation,
    /// Something usual.
    Routine,
}

/// A plain list of the kinds, where the derived schema would have a branch for each comment.
fn kinds(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
    let derived = EpisodeKind::json_schema(generator);
    let branches = derived.get("oneOf").and_then(Value::as_array).into_iter().flatten();
    let all: Vec<_> = branches.map(|branch| &branch["const"]).collect();
    schemars::json_schema!({"type": "string", "enum": all})
}

/// Something to remember.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct NewEpisode {
    /// One fact, in a sentence that can stand alone.
    #[schemars(length(min = 1, max = MAX_TEXT_CHARS))]
    text: String,
    #[serde(rename = "type")]
    #[schemars(schema_with = "kinds")]
    kind: EpisodeKind,
    /// From 0 for trivial to 1 for life-changing.
    #[schemars(range(min = 0, max = 1))]
    importance: f64,
    #[serde(default)]
    #[schemars(length(max = 12), inner(length(max = 200)))]
    keywords: Vec<String>,
    /// The ids of related episodes.
    #[serde(default)]
    #[schemars(length(max = 8), inner(length(max = 200)))]
    refs: Vec<String>,
    #[serde(default = "step_result")]
    #[schemars(length(max = 80))]
    source: String,
}

fn step_result() -> String {
    "step_result".into()
}

impl NewEpisode {
    /// An episode with the first 1,000 characters of `text`, and an importance from 0 to 1.
    pub fn new(kind: EpisodeKind, importance: f64, text: &str) -> Self {
        Self {
            text: truncate(text, MAX_TEXT_CHARS, ""),
            kind,
            importance: if importance.is_nan() { 0.0 } else { importance.clamp(0.0, 1.0) },
            keywords: Vec::new(),
            refs: Vec::new(),
            source: step_result(),
        }
    }

    /// What happened.
    pub fn text(&self) -> &str {
        self.text.trim()
    }

    /// What is remembered of a step that ran out of turns.
    pub(crate) fn fallback(text: &str) -> Self {
        Self {
            source: "step_result_fallback".into(),
            ..Self::new(EpisodeKind::Observation, 0.4, text)
        }
    }

    pub(super) fn stamp(self, agent: u64, counter: u64, now: Moment) -> Episode {
        let fields = [
            ("id", json!(format!("m_{:08}_{counter:06}", now.tick))),
            ("agent_id", json!(agent)),
            ("time", json!(time::format(now.time))),
            ("tick", json!(now.tick)),
            ("tick_duration_sec", json!(now.tick)),
            ("step_count", json!(now.step)),
            ("step_index", json!(now.step)),
            ("type", json!(self.kind)),
            ("importance", json!(self.importance)),
            ("text", json!(self.text.trim())),
            ("keywords", json!(self.keywords)),
            ("refs", json!(self.refs)),
            ("source", json!(self.source)),
        ];
        Episode(fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
    }
}

/// A line of the log. People and other programs write these too, so any field may be missing.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Episode(Map<String, Value>);

impl Episode {
    pub(crate) fn id(&self) -> Option<&str> {
        self.0.get("id")?.as_str()
    }

    pub(crate) fn step(&self) -> Option<u64> {
        self.0.get("step_index").or_else(|| self.0.get("step_count"))?.as_u64()
    }

    pub(crate) fn tick(&self) -> Option<u64> {
        self.0.get("tick_duration_sec").or_else(|| self.0.get("tick"))?.as_u64()
    }

    pub(crate) fn time(&self) -> Option<NaiveDateTime> {
        time::parse(self.0.get("time")?.as_str()?).ok()
    }

    /// Whether the record has this text, which is in small letters.
    pub(crate) fn mentions(&self, query: &str) -> bool {
        let has = |text: &str| text.to_lowercase().contains(query);
        // In the record's JSON, the text's quotation marks and line breaks are escaped.
        self.0.get("text").and_then(Value::as_str).is_some_and(has) || has(&json!(self).to_string())
    }

    /// The fields that a prompt needs.
    pub(crate) fn brief(&self) -> Value {
        let fields = ["id", "time", "type", "importance", "text"].into_iter();
        fields.filter_map(|key| Some((key, self.0.get(key)?.clone()))).collect()
    }

    pub(super) fn counter(&self) -> Option<u64> {
        self.id()?.strip_prefix("m_")?.rsplit('_').next()?.parse().ok()
    }

    /// Whether it belongs in the summary.
    pub(super) fn is_candidate(&self) -> bool {
        match self.kind() {
            Some(EpisodeKind::Commitment | EpisodeKind::Goal) => self.importance() >= 0.6,
            Some(EpisodeKind::Observation) => self.importance() >= 0.85,
            Some(EpisodeKind::Routine) | None => false,
            Some(_) => true,
        }
    }

    /// Whether the summary should have it at once.
    pub(super) fn is_urgent(&self, high_importance: f64) -> bool {
        let can_wait =
            matches!(self.kind(), Some(EpisodeKind::Identity | EpisodeKind::Observation));
        self.is_candidate() && (!can_wait || self.importance() >= high_importance)
    }

    fn kind(&self) -> Option<EpisodeKind> {
        EpisodeKind::deserialize(self.0.get("type")?).ok()
    }

    fn importance(&self) -> f64 {
        self.0.get("importance").and_then(Value::as_f64).unwrap_or(0.5)
    }
}
