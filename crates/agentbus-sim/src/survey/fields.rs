//! Reads an object of a survey so that none of its keys goes unnoticed.

use std::cell::RefCell;

use agentbus_files::unknown_key;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::keys::{IGNORED, REFUSED};
use crate::error::{Error, Result};
use crate::values::{brief, plain, typed};

const MAX_WARNINGS: usize = 100;

/// What all objects of one survey share.
#[derive(Default)]
pub(super) struct Source {
    pub(super) locale: Option<String>,
    pub(super) warnings: RefCell<Vec<String>>,
}

pub(super) struct Fields<'a> {
    fields: &'a Map<String, Value>,
    source: &'a Source,
    /// As in `page 1, element 2`.
    pub(super) place: String,
    /// The keys that have been looked for.
    known: Vec<&'static str>,
}

impl<'a> Fields<'a> {
    /// Has `read` take what it knows of an object. Any other key gives a warning or an error.
    pub(super) fn read<T>(
        value: &'a Value,
        source: &'a Source,
        place: String,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let Value::Object(fields) = value else {
            return Err(Error::invalid(format!("{place}: {} is not an object", brief(value))));
        };
        let mut this = Self { fields, source, place, known: Vec::new() };
        let result = read(&mut this)?;
        let unread = fields.iter().filter(|(key, it)| !this.known.contains(&&***key) && is_set(it));
        for (key, value) in unread {
            if REFUSED.split(' ').any(|refused| refused == key) {
                if *value == false && key != "defaultValue" {
                    continue;
                }
                return Err(this.fault(format!(
                    "`{key}` is not supported, and the question would not be the same without it"
                )));
            }
            let warnings = &mut *source.warnings.borrow_mut();
            if warnings.len() < MAX_WARNINGS && IGNORED.split(' ').all(|ignored| ignored != key) {
                let known = this.known.iter().copied().chain(REFUSED.split(' '));
                let warning = unknown_key(key, known.chain(IGNORED.split(' ')));
                warnings.push(format!("{}: {warning}", this.place));
            }
        }
        Ok(result)
    }

    pub(super) fn source(&self) -> &'a Source {
        self.source
    }

    pub(super) fn fault(&self, text: impl std::fmt::Display) -> Error {
        Error::invalid(format!("{}: {text}", self.place))
    }

    /// That a key is missing, with the one that may have been meant for it.
    pub(super) fn missing(&self, key: &str) -> Error {
        let unread = self.fields.keys().map(String::as_str).filter(|it| !self.known.contains(it));
        let hint = agentbus_files::nearest(key, unread).map(|it| format!("; is `{it}` mistyped?"));
        self.fault(format!("`{key}` is missing or empty{}", hint.unwrap_or_default()))
    }

    /// The value under a key or one of its other spellings, which `keys` parts by spaces.
    pub(super) fn value(&mut self, keys: &'static str) -> Result<Option<&'a Value>> {
        self.known.extend(keys.split(' '));
        let fields = self.fields;
        let given = |key| Some((key, fields.get(key).filter(|value| !value.is_null())?));
        let mut found = keys.split(' ').filter_map(given);
        let Some((first, value)) = found.next() else { return Ok(None) };
        match found.find(|(_, other)| *other != value) {
            Some((other, _)) => Err(self.fault(format!("`{first}` and `{other}` disagree"))),
            None => Ok(Some(value)),
        }
    }

    /// A value as a `T`, also if it is a number or `true` in quotation marks.
    pub(super) fn get<T: DeserializeOwned>(&mut self, keys: &'static str) -> Result<Option<T>> {
        let Some(value) = self.value(keys)? else { return Ok(None) };
        let key = keys.split(' ').find(|key| self.fields.contains_key(*key)).unwrap_or(keys);
        let unquoted = || serde_json::from_str(value.as_str()?).ok();
        let read = typed(value, key).or_else(|error| unquoted().ok_or(error));
        read.map(Some).map_err(|error| error.at(&self.place))
    }

    pub(super) fn flag(&mut self, keys: &'static str) -> Result<bool> {
        Ok(self.get(keys)?.unwrap_or(false))
    }

    pub(super) fn list(&mut self, keys: &'static str) -> Result<&'a [Value]> {
        match self.value(keys)? {
            None => Ok(&[]),
            Some(Value::Array(items)) => Ok(items),
            Some(other) => Err(self.fault(format!("{} is not a list", brief(other)))),
        }
    }

    /// Text, which may be given for each language. It is then that of the survey's `locale`.
    pub(super) fn text(&mut self, keys: &'static str) -> Result<Option<String>> {
        let Some(value) = self.value(keys)? else { return Ok(None) };
        let only = value.as_object().filter(|all| all.len() == 1).and_then(|it| it.values().next());
        let languages = self.source.locale.as_deref().into_iter().chain(["default", "en"]);
        match languages.filter_map(|it| value.get(it)).next().or(only).unwrap_or(value) {
            Value::Array(_) | Value::Object(_) => {
                Err(self
                    .fault(format!("{} is not text, or has none for the `locale`", brief(value))))
            }
            text => Ok(Some(plain(text).into_owned()).filter(|text| !text.trim().is_empty())),
        }
    }

    /// A word such as a type, in small letters.
    pub(super) fn word(&mut self, keys: &'static str) -> Result<Option<String>> {
        Ok(self.get::<String>(keys)?.map(|word| word.trim().to_lowercase()))
    }
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => true,
    }
}
