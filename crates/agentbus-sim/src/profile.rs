//! Who an agent is at the start.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::values::{brief, plain, storable};

pub(crate) const LABEL: &str = "agent_label";

/// An agent's id and the facts that it starts with. Cloning is cheap.
///
/// A few fields have a meaning: `name`, `background_story`, the position `x` and `y` in metres,
/// and with an economy `balance`, `wage` and `employer`. Each field is also the starting value of
/// the [status](crate::StatusMemory) of the same name.
///
/// ```
/// # use agentbus_sim::{Profile, json};
/// let profile = Profile::with_fields(7, json!({"name": "Ada", "age": 36}))?;
/// assert_eq!(profile.name(), "Ada");
/// assert_eq!(profile.get_as::<u32>("age")?, Some(36));
/// assert_eq!(Profile::new(8).name(), "Agent_8");
/// # Ok::<(), agentbus_sim::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Profile {
    id: u64,
    /// Sorted by key. A map would take several times the memory.
    fields: Arc<[(Arc<str>, Value)]>,
    origin: Option<Origin>,
}

/// Where in a file a profile was read.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    /// As in `people.csv, row`.
    pub(crate) file_and_unit: Arc<str>,
    pub(crate) number: u64,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.file_and_unit, self.number)
    }
}

impl Profile {
    /// A profile with only an id.
    pub fn new(id: u64) -> Self {
        Self { id, fields: Arc::default(), origin: None }
    }

    /// A profile with the fields of a struct, a map or a JSON object.
    pub fn with_fields(id: u64, fields: impl Serialize) -> Result<Self> {
        match storable(fields, 0)? {
            Value::Object(fields) => {
                Ok(Self::of(id, fields.into_iter().map(|(key, value)| (key.into(), value)), None))
            }
            other => Err(Error::invalid(format!("a profile is an object, not {}", brief(&other)))),
        }
    }

    pub(crate) fn of(
        id: u64,
        fields: impl IntoIterator<Item = (Arc<str>, Value)>,
        origin: Option<Origin>,
    ) -> Self {
        let mut fields: Vec<_> = fields.into_iter().filter(|(_, value)| !value.is_null()).collect();
        fields.sort_by(|(a, _), (b, _)| a.cmp(b));
        Self { id, fields: fields.into(), origin }
    }

    /// The agent's id, which is its key on the runtime.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The id that the agent has in its population file, if that is no number. It is the field
    /// `agent_label`, which is also a column of each of the agent's rows in the replay tables.
    pub fn label(&self) -> Option<&str> {
        self.get(LABEL)?.as_str()
    }

    /// The field `name`, or else `Agent_` and the id.
    pub fn name(&self) -> String {
        let name = self.get("name").map(|name| plain(name).into_owned());
        name.unwrap_or_else(|| format!("Agent_{}", self.id))
    }

    /// One field. Letter case in the key matters only if there are several that match.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.field(key).map(|(_, value)| value)
    }

    /// As [`get`](Self::get), with the key as the profile spells it.
    pub(crate) fn field(&self, key: &str) -> Option<(&str, &Value)> {
        let exact = || self.fields.iter().find(|(name, _)| **name == *key);
        let loose = || self.fields.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
        exact().or_else(loose).map(|(name, value)| (&**name, value))
    }

    /// One field as a `T`. If it is no `T`, the error says where the profile came from.
    pub fn get_as<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.get(key).map(T::deserialize).transpose();
        value.map_err(|cause| self.fault(key, cause))
    }

    /// One field as a number, also if a JSON file has it in quotation marks.
    pub(crate) fn number(&self, key: &str) -> Result<Option<f64>> {
        let number = |value: &Value| {
            let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
            let fault = || self.fault(key, format_args!("{} is not a plain number", brief(value)));
            number.filter(|number| number.is_finite()).ok_or_else(fault)
        };
        self.get(key).map(number).transpose()
    }

    /// All fields, in the order of their keys.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.fields.iter().map(|(key, value)| (&**key, value))
    }

    /// An error about one field, which names the row and column if the profile is from a file.
    pub fn fault(&self, key: &str, cause: impl fmt::Display) -> Error {
        Error::invalid(match &self.origin {
            Some(origin) => format!("{origin}, column `{key}`: {cause}"),
            None => format!("the profile of agent {}, field `{key}`: {cause}", self.id),
        })
    }
}

impl PartialEq for Profile {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id && self.fields == other.fields
    }
}
