//! What `_schema.json` holds, and how the tables' files are named.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use agentbus_files::Version;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Error, InFile, Result};
use crate::files::{read_text, write_atomically};

const FILE: &str = "_schema.json";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Schema {
    version: Version<1>,
    pub(super) tables: BTreeMap<String, Vec<Column>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Column {
    pub(super) name: String,
    /// The JSON type of its values other than `null`, or `any` if they differ.
    #[serde(rename = "type")]
    pub(super) kind: String,
}

impl Column {
    pub(super) fn new(name: &str, kind: &str) -> Self {
        Self { name: name.to_owned(), kind: kind.to_owned() }
    }

    /// Makes the type cover this value, and says whether that changed it.
    pub(super) fn widen(&mut self, value: &Value) -> bool {
        let kind = match value {
            Value::Null => return false,
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        };
        let changes = self.kind != kind && self.kind != "any";
        if changes {
            self.kind = if self.kind == "null" { kind } else { "any" }.to_owned();
        }
        changes
    }
}

impl Schema {
    pub(super) fn new() -> Self {
        Self { version: Version, tables: BTreeMap::new() }
    }

    pub(super) fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let schema: Self = serde_json::from_str(&read_text(&path, 256 << 20)?).in_file(&path)?;
        schema.tables.keys().try_for_each(|name| check_name(name)).in_file(&path)?;
        Ok(schema)
    }

    pub(super) fn write(&self, folder: &Path) -> Result<()> {
        write_atomically(folder.join(FILE), serde_json::to_vec_pretty(self)?)
    }
}

/// A table's name becomes part of a file's.
pub(super) fn check_name(table: &str) -> Result<()> {
    let allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
    match (1..=64).contains(&table.len()) && table.bytes().all(allowed) {
        true => Ok(()),
        false => Err(Error::invalid(format!(
            "the table name `{table}` must have 1 to 64 small letters, digits and `_`"
        ))),
    }
}

/// A table's rows are in its parts, in order.
pub(super) fn part_path(folder: &Path, table: &str, part: usize) -> PathBuf {
    folder.join(format!("{table}.{part:02x}.jsonl"))
}

/// The table and the part that a file's name stands for.
pub(super) fn parse_part(file_name: &str) -> Option<(&str, usize)> {
    let (table, part) = file_name.strip_suffix(".jsonl")?.split_once('.')?;
    let part = usize::from_str_radix(part, 16).ok().filter(|_| part.len() == 2)?;
    check_name(table).ok().map(|()| (table, part))
}
