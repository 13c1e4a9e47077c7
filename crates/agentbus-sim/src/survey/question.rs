//! One question, and what counts as an answer to it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::error::{Error, Result};
use crate::random::Random;

/// One element of a [`Survey`](crate::Survey).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Question {
    /// Its key among the answers.
    pub name: String,
    /// The question in words.
    pub title: String,
    /// What else the respondent is shown, a line for each: the texts of its page and panels, its
    /// own description, and the labels of its scale. It may be empty.
    pub description: String,
    /// Whether `null` is refused as an answer.
    pub required: bool,
    /// What an answer looks like. [`schema`](Self::schema) has any further bounds.
    pub kind: QuestionKind,
    pub(super) rules: Rules,
}

/// What narrows a question beyond its kind.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Rules {
    /// Keywords of JSON Schema.
    pub(super) bounds: Map<String, Value>,
    /// The choices that cannot be ticked together with another.
    pub(super) exclusive: Vec<String>,
    /// How many of the first choices or rows come in a random order.
    pub(super) shuffled: usize,
    /// It is asked only if the question before it got this answer.
    pub(super) follows: Option<String>,
}

/// A question's type.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum QuestionKind {
    /// Any text.
    Text,
    /// One of these choices.
    RadioGroup(Vec<String>),
    /// A list of some of these choices.
    Checkbox(Vec<String>),
    /// `Yes` or `No`.
    Boolean,
    /// A whole number in this range.
    Rating(std::ops::RangeInclusive<i64>),
    /// An object with one column for each row.
    #[non_exhaustive]
    Matrix {
        /// The things to judge.
        rows: Vec<String>,
        /// The choices for each.
        columns: Vec<String>,
    },
    /// One of these numbers, for a rating whose steps are not 1.
    Scale(Vec<serde_json::Number>),
    /// Any number.
    Number,
}

/// An agent's answer to one question.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answer {
    /// The question's name.
    pub name: String,
    /// The answer, or `null` if there is none.
    pub answer: Value,
    /// Why there is none, if one was wanted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Answer {
    /// An answer to this question, or the reason that there is none.
    pub fn new(question: &Question, answer: Result<Value>) -> Self {
        let (name, error) = (question.name.clone(), answer.as_ref().err().map(Error::to_string));
        Self { name, answer: answer.unwrap_or_default(), error }
    }
}

impl Question {
    /// The JSON Schema of a valid answer.
    pub fn schema(&self) -> Value {
        let one_of = |choices: &[String]| json!({"type": "string", "enum": choices});
        let Rules { bounds, exclusive, .. } = &self.rules;
        let mut given = match &self.kind {
            QuestionKind::Text => json!({"type": "string", "minLength": 1}),
            QuestionKind::RadioGroup(choices) => one_of(choices),
            QuestionKind::Checkbox(choices) => {
                let mut choices = choices.clone();
                choices.retain(|choice| !exclusive.contains(choice));
                json!({"type": "array", "items": one_of(&choices), "maxItems": choices.len()})
            }
            QuestionKind::Boolean => json!({"type": "string", "enum": ["Yes", "No"]}),
            QuestionKind::Rating(range) => {
                json!({"type": "integer", "minimum": range.start(), "maximum": range.end()})
            }
            QuestionKind::Matrix { rows, columns } => {
                object(rows.iter().map(|row| (row.clone(), one_of(columns))).collect())
            }
            QuestionKind::Scale(values) => json!({"type": "number", "enum": values}),
            QuestionKind::Number => json!({"type": "number"}),
        };
        bounds.iter().for_each(|(keyword, bound)| given[keyword] = bound.clone());
        let mut forms = vec![given];
        if !exclusive.is_empty() {
            let items = one_of(exclusive);
            forms.push(json!({"type": "array", "items": items, "minItems": 1, "maxItems": 1}));
        }
        forms.extend((!self.required).then(|| json!({"type": "null"})));
        if forms.len() == 1 { forms.remove(0) } else { json!({"anyOf": forms}) }
    }

    /// Whether it is asked, after this answer to the question before it.
    pub(crate) fn applies_after(&self, before: Option<&Answer>) -> bool {
        let given = before.map_or(&Value::Null, |before| &before.answer);
        let given = given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice);
        self.rules.follows.as_ref().is_none_or(|choice| given.iter().any(|it| it == choice))
    }

    /// The schema as one respondent sees it.
    pub(crate) fn shuffled_schema(&self, random: &mut Random) -> Value {
        let mut seen = self.clone();
        if let QuestionKind::RadioGroup(items)
        | QuestionKind::Checkbox(items)
        | QuestionKind::Matrix { rows: items, .. } = &mut seen.kind
        {
            for last in (1..self.rules.shuffled.min(items.len())).rev() {
                items.swap(last, random.below(last as u64 + 1) as usize);
            }
        }
        seen.schema()
    }

    /// Writes a valid answer so that equal answers are equal values.
    pub(crate) fn normalize(&self, answer: Value) -> Value {
        match (&self.kind, answer) {
            (QuestionKind::Checkbox(choices), Value::Array(ticked)) => {
                let is_ticked = |choice: &&String| ticked.iter().any(|it| it == *choice);
                choices.iter().filter(is_ticked).cloned().collect()
            }
            (QuestionKind::Matrix { rows, .. }, answer @ Value::Object(_)) => {
                rows.iter().map(|row| (row.clone(), answer[row].clone())).collect()
            }
            (_, Value::Number(number)) => crate::values::simplest(number).into(),
            (_, answer) => answer,
        }
    }
}

/// The schema of an object with exactly these fields.
pub(crate) fn object(properties: Map<String, Value>) -> Value {
    let required: Vec<_> = properties.keys().collect();
    json!({
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": false,
    })
}
