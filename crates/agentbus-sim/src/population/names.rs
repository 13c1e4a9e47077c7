//! Turns the names of columns into keys.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::profile::Origin;

const MAX_COLUMNS: usize = 4096;

/// The keys for these column names. Two names that differ only in case or spacing are an error.
pub(super) fn keys<'a>(
    names: impl Iterator<Item = &'a str>,
    origin: &Origin,
) -> Result<Vec<Arc<str>>> {
    let keys: Vec<Arc<str>> = names.take(MAX_COLUMNS + 1).map(|name| key(name).into()).collect();
    if keys.len() > MAX_COLUMNS {
        return Err(Error::limit(format!("{origin}: there may be {MAX_COLUMNS} columns")));
    }
    let mut sorted: Vec<_> = keys.iter().filter(|key| !key.is_empty()).collect();
    sorted.sort();
    match sorted.array_windows().find(|[a, b]| a == b) {
        Some([key, _]) => Err(Error::invalid(format!("{origin}: two columns are named `{key}`"))),
        None => Ok(keys),
    }
}

pub(super) fn key(name: &str) -> String {
    name.split_whitespace().collect::<Vec<_>>().join("_").to_lowercase()
}

/// What `Agent ID`, `agentId` and R's `Agent.ID` have in common.
pub(super) fn letters(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
