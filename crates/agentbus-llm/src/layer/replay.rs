//! Answers from a recording, with no provider.

use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};

use agentbus::__private::excerpt;
use agentbus::BoxError;
use agentbus_files::Lines;
use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;

use super::record::{RecordedCall, RecordedResult};
use crate::chat::ChatResponse;
use crate::client::{Call, ModelClient};
use crate::error::{Error, ErrorKind, Result};
use crate::model::Model;

struct Replayed {
    name: String,
    path: PathBuf,
    tape: Mutex<Tape>,
}

#[derive(Default)]
struct Tape {
    /// The unused entries for each caller and label.
    unused: HashMap<(Option<String>, Option<String>), Track>,
    first_difference: Option<String>,
}

#[derive(Default)]
struct Track {
    attempt: Option<String>,
    by_request: HashMap<String, VecDeque<Take>>,
}

struct Take {
    line: u64,
    outcome: RecordedResult,
}

impl Model {
    /// A model that answers from a file that [`record`](Self::record) wrote, which it reads whole.
    ///
    /// A call gets the next unused answer to an equal request from the same agent with the same
    /// [label](Call::with_label), so agents may overlap differently than they did. Others fail with
    /// [`Unexpected`](ErrorKind::Unexpected), which says where the first such request differed.
    ///
    /// A line that was cut short, as by a kill or a full disk, is skipped with a warning in the log.
    /// Any other damage is an error that names its line.
    pub fn replay(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let (name, tape) = read(&path)
            .map_err(|cause| Error::config(format!("cannot read the recording {cause}")))?;
        Ok(Self::new(Replayed { name, path, tape: Mutex::new(tape) }))
    }
}

fn read(path: &Path) -> Result<(String, Tape), BoxError> {
    let (mut lines, mut name, mut tape) = (Lines::open(path)?, None, Tape::default());
    while let Some((line, json)) = lines.next_line()? {
        let entry = match serde_json::from_slice(json) {
            Err(error) if error.is_eof() && json.starts_with(b"{") => {
                tracing::warn!(path = %path.display(), line, "skipped a line that is cut short");
                continue;
            }
            entry => entry.map_err(|error| format!("{}: line {line}: {error}", path.display()))?,
        };
        let RecordedCall { model, caller, label, attempt, mut request, outcome, .. } = entry;
        name.get_or_insert(model);
        sort_keys(&mut request);
        let track = tape.unused.entry((caller, label)).or_default();
        if track.attempt != attempt {
            *track = Track { attempt, ..Track::default() };
        }
        track.by_request.entry(request.to_string()).or_default().push_back(Take { line, outcome });
    }
    Ok((name.unwrap_or_else(|| "replay".into()), tape))
}

/// The order of keys counts for nothing, also in the JSON that a line of text holds, such as a tool's result.
fn sort_keys(value: &mut Value) {
    let sorted = |line: &str| {
        let mut json: Value = serde_json::from_str(line).ok()?;
        json.sort_all_objects();
        Some(json.to_string())
    };
    match value {
        Value::String(text) if text.contains('{') => {
            let lines =
                text.split('\n').map(|line| sorted(line).unwrap_or_else(|| line.to_owned()));
            *text = Vec::from_iter(lines).join("\n");
        }
        Value::Array(items) => items.iter_mut().for_each(sort_keys),
        Value::Object(fields) => {
            fields.sort_keys();
            fields.values_mut().for_each(sort_keys);
        }
        _ => {}
    }
}

impl Replayed {
    fn next(&self, call: Call<'_>) -> Result<RecordedResult> {
        let (caller, mut request) =
            (call.caller().map(ToString::to_string), call.request().canonical());
        sort_keys(&mut request);
        let key = request.to_string();
        let tape = &mut *self.tape.lock();
        let whose = (caller, call.label.map(str::to_owned));
        let mut own = tape.unused.get_mut(&whose).map(|track| &mut track.by_request);
        if let Some(take) = own.as_mut().and_then(|own| own.get_mut(&key)?.pop_front()) {
            return Ok(take.outcome);
        }
        let is_first = tape.first_difference.is_none();
        let first = tape.first_difference.get_or_insert_with(|| {
            let unused = own.iter().flat_map(|own| own.iter());
            let expected = unused.filter_map(|(key, takes)| Some((takes.front()?.line, key))).min();
            let of = whose.0.map(|id| format!(" of `{id}`")).unwrap_or_default();
            let within = whose.1.map(|label| format!(" ({label})")).unwrap_or_default();
            let who = format!("a request{of}{within}");
            let Some((line, expected)) = expected else {
                return format!("{who} comes after the last that was recorded");
            };
            let expected = serde_json::from_str(expected).unwrap_or_default();
            format!("{who} differs from line {line} at {}", difference("", &expected, &request))
        });
        let earlier = if is_first { "" } else { "it has no such request; earlier, " };
        let text = format!("cannot replay {}: {earlier}{first}", self.path.display());
        Err(Error::new(ErrorKind::Unexpected, text))
    }
}

/// The first place at which two unequal values differ, with what each has there.
fn difference(path: &str, recorded: &Value, asked: &Value) -> String {
    let inner = match (recorded, asked) {
        (Value::Array(left), Value::Array(right)) => (0..left.len().max(right.len()))
            .find(|&n| recorded[n] != asked[n])
            .map(|n| (n.to_string(), &recorded[n], &asked[n])),
        (Value::Object(left), Value::Object(right)) => (left.keys().chain(right.keys()))
            .find(|&key| recorded[key] != asked[key])
            .map(|key| (key.clone(), &recorded[key], &asked[key])),
        _ => None,
    };
    if let Some((step, recorded, asked)) = inner {
        return difference(&format!("{path}/{step}"), recorded, asked);
    }
    let (recorded, asked) = (recorded.to_string(), asked.to_string());
    let shared = recorded.bytes().zip(asked.bytes()).take_while(|(a, b)| a == b).count();
    let from = recorded.floor_char_boundary(shared.saturating_sub(40));
    let [recorded, asked] = [recorded, asked].map(|text| excerpt(&text[from..], 160));
    format!("{path}: recorded {recorded}, but asked {asked}")
}

#[async_trait]
impl ModelClient for Replayed {
    fn name(&self) -> &str {
        &self.name
    }

    async fn complete(&self, call: Call<'_>) -> Result<ChatResponse> {
        match self.next(call)? {
            RecordedResult::Response(response) => call.answer(response).await,
            RecordedResult::Error(error) => Err(error),
        }
    }
}
