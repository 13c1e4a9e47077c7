//! Context values: nested JSON, reached by dotted paths.

use std::borrow::Cow;
use std::ops::{BitOr, BitOrAssign};

use agentbus::__private::{check_finite, to_json};
use agentbus::BoxError;
use agentbus_files::truncate;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Number, Value};

use crate::error::{Error, Result};

/// How deep a stored value may nest. A checkpoint adds a few levels, and JSON is read up to 128.
const DEEPEST: usize = 64;

/// A working context: a JSON object whose values are reached by paths like `user.name`.
///
/// `a | b` merges two, and `a |= b` merges into `a`. Objects merge key by key at every level, and
/// for anything else the right side wins.
///
/// ```
/// # use agentbus_sim::{Values, json};
/// let mut context = Values::of(json!({"user": {"name": "A"}}))?;
/// context.set("user.preferences.color", "green")?;
/// context |= Values::of(json!({"user": {"age": 25}}))?;
///
/// assert_eq!(context.get("user.name"), Some(&json!("A")));
/// assert_eq!(context.get_as::<u32>("user.age")?, Some(25));
/// assert_eq!(context.get("user.address.street"), None);
/// # Ok::<(), agentbus_sim::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Values(Map<String, Value>);

impl Values {
    /// An empty context.
    pub fn new() -> Self {
        Self::default()
    }

    /// The fields of a struct, a map or a JSON object.
    pub fn of(fields: impl Serialize) -> Result<Self> {
        match storable(fields, 0)? {
            Value::Object(fields) => Ok(Self(fields)),
            Value::Null => Ok(Self::new()),
            other => Err(Error::invalid(format!("expected an object, not {}", brief(&other)))),
        }
    }

    /// The value at a path, if there is one. A number in a path picks an element of a list.
    pub fn get(&self, path: &str) -> Option<&Value> {
        let (key, rest) = split(path);
        descend(self.0.get(key)?, rest)
    }

    /// The value at a path as a `T`. It fails if there is a value and it is no `T`.
    pub fn get_as<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        self.get(path).map(|value| typed(value, path)).transpose()
    }

    /// Writes a value, and creates the objects on the way to it. It fails, and changes nothing, if
    /// the path leads through something other than an object.
    pub fn set(&mut self, path: &str, value: impl Serialize) -> Result<()> {
        if path.split('.').any(str::is_empty) {
            return Err(Error::invalid(format!("the path `{path}` has an empty part")));
        }
        let value = storable(value, path.split('.').count())?;
        let (mut object, (mut key, mut rest)) = (&mut self.0, split(path));
        while let Some(further) = rest {
            object = match object.entry(key).or_insert_with(|| Map::new().into()) {
                Value::Object(inner) => inner,
                other => {
                    let found = brief(other);
                    let text = format!("cannot write `{path}`: `{key}` is {found}, not an object");
                    return Err(Error::invalid(text));
                }
            };
            (key, rest) = split(further);
        }
        object.insert(key.to_owned(), value);
        Ok(())
    }

    /// The top-level keys and their values.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }
}

impl From<Values> for Value {
    fn from(values: Values) -> Self {
        Self::Object(values.0)
    }
}

impl BitOrAssign for Values {
    fn bitor_assign(&mut self, right: Self) {
        merge(&mut self.0, right.0);
    }
}

impl BitOr for Values {
    type Output = Self;

    fn bitor(mut self, right: Self) -> Self {
        self |= right;
        self
    }
}

impl BitOr for &Values {
    type Output = Values;

    fn bitor(self, right: Self) -> Values {
        self.clone() | right.clone()
    }
}

fn merge(left: &mut Map<String, Value>, right: Map<String, Value>) {
    for (key, value) in right {
        match (left.get_mut(&key), value) {
            (Some(Value::Object(inner)), Value::Object(value)) => merge(inner, value),
            (_, value) => drop(left.insert(key, value)),
        }
    }
}

/// A path's first key, and the rest if there is more.
pub(crate) fn split(path: &str) -> (&str, Option<&str>) {
    path.split_once('.').map_or((path, None), |(key, rest)| (key, Some(rest)))
}

pub(crate) fn descend<'a>(from: &'a Value, path: Option<&str>) -> Option<&'a Value> {
    path.into_iter().flat_map(|path| path.split('.')).try_fold(from, |value, key| match value {
        Value::Array(items) => items.get(key.parse::<usize>().ok()?),
        other => other.get(key),
    })
}

/// Converts a value that is to be kept `depth` levels down, unless it could not be read back.
pub(crate) fn storable(value: impl Serialize, depth: usize) -> Result<Value> {
    fn fits(value: &Value, depth: usize) -> bool {
        depth <= DEEPEST
            && match value {
                Value::Array(items) => items.iter().all(|item| fits(item, depth + 1)),
                Value::Object(fields) => fields.values().all(|field| fits(field, depth + 1)),
                _ => true,
            }
    }
    check_finite(&value).map_err(|cause| Error::invalid(cause.to_string()))?;
    let value = serde_json::to_value(value)?;
    match fits(&value, depth) {
        true => Ok(value),
        false => Err(Error::limit(format!("a value may nest at most {DEEPEST} levels deep"))),
    }
}

/// Fails unless a state would load again as it is.
pub(crate) fn check_restorable<T: Serialize + DeserializeOwned>(state: &T) -> Result<()> {
    let unreadable = |cause: BoxError| Error::invalid(cause.to_string());
    to_json(state)
        .map(drop)
        .map_err(|cause| unreadable(cause).at("its state could not be read back"))
}

/// Converts a state that must load again as a `T`.
pub(crate) fn restorable<T: Serialize + DeserializeOwned>(state: &T) -> Result<Value> {
    check_restorable(state).and_then(|()| storable(state, 0))
}

pub(crate) fn typed<T: DeserializeOwned>(value: &Value, key: &str) -> Result<T> {
    T::deserialize(value).map_err(|cause| Error::from(cause).at(format_args!("`{key}`")))
}

/// A value as people read it: text without quotes, and anything else as JSON.
pub(crate) fn plain(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::Borrowed)
}

/// The start of a value's JSON, for an error message.
pub(crate) fn brief(value: &Value) -> String {
    truncate(&value.to_string(), 60, "…")
}

/// A whole number without its fraction, as spreadsheets and models may write 30 as `30.00`.
pub(crate) fn simplest(number: Number) -> Number {
    match number.as_f64() {
        Some(float) if number.is_f64() && float.fract() == 0.0 && float.abs() < 9e15 => {
            (float as i64).into()
        }
        _ => number,
    }
}
