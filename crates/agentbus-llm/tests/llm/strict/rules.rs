//! What the mocks of the providers have in common.

use std::hash::{DefaultHasher, Hash, Hasher};

use agentbus_llm::Model;
use serde_json::{Value, json};

use crate::mock::Reply;

/// A status and a body.
pub(super) type Checked = Result<(), (u16, Value)>;

#[derive(Clone, Copy)]
pub(super) struct Provider {
    pub(super) name: &'static str,
    pub(super) client: fn(&str) -> Model,
    pub(super) check: fn(&Value) -> Checked,
    pub(super) answer: fn(&Value, Intent) -> Reply,
}

/// What the model wants to do.
pub(super) enum Intent {
    Say(String),
    Call(Vec<(String, Value)>),
}

impl Intent {
    pub(super) fn calling<'a>(calls: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        Self::Call(
            calls.into_iter().map(|(name, arguments)| (name.to_owned(), arguments)).collect(),
        )
    }
}

pub(super) fn require(holds: bool, message: impl ToString) -> Checked {
    if holds { Ok(()) } else { Err((400, json!({"error": {"message": message.to_string()}}))) }
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Whether it matches `^[a-zA-Z0-9_-]{1,64}$`.
pub(super) fn is_plain(name: &Value) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    (1..=64).contains(&text(name).len()) && text(name).chars().all(is_allowed)
}

pub(super) fn is_one_object(schema: &Value) -> bool {
    schema["type"] == "object"
        && ["oneOf", "anyOf", "allOf", "enum", "not"].iter().all(|it| schema.get(it).is_none())
}

/// Stands for a signature of these parts.
pub(super) fn sign(parts: &[&Value]) -> String {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
