//! Declares what a kind of agent keeps in its status.

use std::fmt;

use serde_json::Value;

use crate::error::{Error, Result};
use crate::template::{Filling, fill};
use crate::values::{brief, plain, simplest};

/// The type of a status attribute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ValueType {
    /// A string.
    Text,
    /// A whole number.
    Integer,
    /// Any number.
    Number,
    /// True or false.
    Boolean,
    /// An array.
    List,
    /// An object.
    Map,
    /// Anything.
    Any,
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Text => "text",
            Self::Integer => "a whole number",
            Self::Number => "a number",
            Self::Boolean => "true or false",
            Self::List => "a list",
            Self::Map => "a map",
            Self::Any => "anything",
        })
    }
}

/// A declared key of [`StatusMemory`](crate::StatusMemory), with its type and its default.
///
/// ```
/// # use agentbus_sim::{Attribute, ValueType};
/// let mood = Attribute::new("mood", ValueType::Text, "calm")
///     .with_description("How the agent feels")
///     .embedded_as("I feel {value}");
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Attribute {
    name: String,
    value_type: ValueType,
    default: Value,
    description: String,
    /// How it is worded for a search, if it can be found by one.
    template: Option<String>,
}

/// Its name, type, default and description, on one line.
impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`: {}", self.name, self.value_type)?;
        self.default().map_or(Ok(()), |default| write!(f, ", by default {default}"))?;
        write!(f, "{}{}", if self.description.is_empty() { "" } else { ". " }, self.description)
    }
}

impl Attribute {
    /// An attribute that searches do not cover. A default of `null` means that it starts unset.
    pub fn new(name: impl Into<String>, value_type: ValueType, default: impl Into<Value>) -> Self {
        let (name, default) = (name.into(), default.into());
        Self { name, value_type, default, description: String::new(), template: None }
    }

    /// Says what it means.
    pub fn with_description(self, description: impl Into<String>) -> Self {
        Self { description: description.into(), ..self }
    }

    /// Lets searches find it, as `My <key> is <value>`.
    pub fn embedded(self) -> Self {
        self.embedded_as("My {key} is {value}")
    }

    /// Lets searches find it as this text, in which `{key}` and `{value}` are filled in.
    pub fn embedded_as(self, template: impl Into<String>) -> Self {
        Self { template: Some(template.into()), ..self }
    }

    /// Its key.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it means.
    pub fn description(&self) -> &str {
        &self.description
    }

    pub(super) fn default(&self) -> Option<&Value> {
        Some(&self.default).filter(|default| !default.is_null())
    }

    pub(super) fn check(&self, value: &Value) -> Result<()> {
        let fits = match self.value_type {
            ValueType::Text => value.is_string(),
            ValueType::Integer => value.is_i64() || value.is_u64(),
            ValueType::Number => value.is_number(),
            ValueType::Boolean => value.is_boolean(),
            ValueType::List => value.is_array(),
            ValueType::Map => value.is_object(),
            ValueType::Any => true,
        };
        let fault = || format!("`{}` must be {}, not {}", self.name, self.value_type, brief(value));
        fits.then_some(()).ok_or_else(|| Error::invalid(fault()))
    }

    /// A file cannot say that a cell of digits is text, or that `"36"` was meant as a number.
    pub(super) fn convert(&self, value: &Value) -> Option<Value> {
        let converted = match (self.value_type, value) {
            (ValueType::Text, Value::Number(_) | Value::Bool(_)) => plain(value).into(),
            // pandas writes a column of whole numbers with fractions once one is missing.
            (ValueType::Integer, Value::Number(number)) => simplest(number.clone()).into(),
            (_, Value::String(text)) => serde_json::from_str(text).ok()?,
            _ => return None,
        };
        self.check(&converted).is_ok().then_some(converted)
    }

    pub(super) fn wording(&self, value: &Value) -> Option<String> {
        let (template, key) = (self.template.as_ref()?, self.name.as_str().into());
        Some(fill(template, "{", |name| match name {
            "key" => Filling::Value(&key),
            "value" | "" => Filling::Value(value),
            _ => Filling::Literal,
        }))
    }
}
