//! Reads people from JSON and JSON Lines.

use serde_json::value::RawValue;
use serde_json::{Deserializer, Map, Value};

use super::ids::id_rank;
use super::loader::Loader;
use super::names::keys;
use crate::error::{Error, InFile, Result};
use crate::files::check_unique_keys;
use crate::profile::Origin;
use crate::values::brief;

/// In a file that `is_lines`, a lone object is always one person.
pub(super) fn read(text: &str, is_lines: bool, loader: &mut Loader<'_>) -> Result<()> {
    // Values stay text until their turn, so a large file is never a tree in memory.
    let values: Result<Vec<&RawValue>, _> = Deserializer::from_str(text).into_iter().collect();
    let values = values.map_err(|error| explain(error, text)).in_file(loader.path)?;
    check_unique_keys(text).in_file(loader.path)?;
    let list = match values[..] {
        [only] if !is_lines || only.get().starts_with('[') => {
            list_within(only).in_file(loader.path)?
        }
        _ => None,
    };
    let (mut line, mut counted) = (1, 0);
    for person in list.unwrap_or(values) {
        let start = person.get().as_ptr().addr() - text.as_ptr().addr();
        line += text[counted..start].matches('\n').count() as u64;
        counted = start;
        add(person, loader.origin("line", line), loader)?;
    }
    Ok(())
}

/// Python writes `NaN` and `Infinity` into JSON, and the parser says only that it expected a value.
fn explain(error: serde_json::Error, text: &str) -> Error {
    let (line, column) = (error.line(), error.column());
    let rest = || text.lines().nth(line.checked_sub(1)?)?.get(column.checked_sub(1)?..);
    let is_here = |word: &&str| rest().is_some_and(|rest| rest.starts_with(word));
    match ["NaN", "Infinity"].into_iter().find(is_here) {
        Some(word) => Error::invalid(format!(
            "line {line} column {column}: JSON has no `{word}`; write a finite number, or `null` \
             for a missing value"
        )),
        None => error.into(),
    }
}

/// The people in a file's only value, unless that is one person.
fn list_within(value: &RawValue) -> Result<Option<Vec<&RawValue>>> {
    if value.get().starts_with('[') {
        return Ok(Some(serde_json::from_str(value.get())?));
    }
    let fields: std::collections::BTreeMap<String, &RawValue> = serde_json::from_str(value.get())?;
    let ambiguous = |what: &str| {
        Err(Error::invalid(format!(
            "{what}; write the people as a list: [{{\"id\": 1, …}}, …], as pandas does with `orient=\"records\"`"
        )))
    };
    if !fields.is_empty() && fields.values().all(|it| it.get().starts_with('{')) {
        return ambiguous("the object could be one person, or hold one under each key");
    }
    let has_id = fields.keys().any(|key| id_rank(key).is_some());
    let of_objects = |list: &str| list.trim_start().starts_with('{');
    let mut lists =
        fields.iter().filter(|(_, it)| it.get().strip_prefix('[').is_some_and(of_objects));
    match (lists.next(), lists.next()) {
        (Some((key, _)), _) if has_id => {
            ambiguous(&format!("the object could be one person, or hold the people in `{key}`"))
        }
        (Some((first, _)), Some((second, _))) => Err(Error::invalid(format!(
            "either `{first}` or `{second}` could hold the people; keep only one such list"
        ))),
        (Some((_, list)), None) => Ok(Some(serde_json::from_str(list.get())?)),
        // An object that holds only an empty list is an empty population, not a person.
        (None, _) if fields.values().all(|it| it.get() == "[]") => Ok(Some(Vec::new())),
        (None, _) if fields.values().all(|it| it.get().starts_with('[')) => {
            ambiguous("the object could be one person, or hold a table as lists")
        }
        (None, _) => Ok(None),
    }
}

fn add(person: &RawValue, origin: Origin, loader: &mut Loader<'_>) -> Result<()> {
    let person = serde_json::from_str(person.get()).map_err(|it| Error::from(it).at(&origin))?;
    let fields: Map<String, Value> = match person {
        Value::Object(fields) => fields,
        other => {
            let found = brief(&other);
            return Err(Error::invalid(format!("{origin}: a person is an object, not {found}")));
        }
    };
    let keys = keys(fields.keys().map(String::as_str), &origin)?;
    loader.add(origin, keys.into_iter().zip(fields.into_values()).collect())
}
