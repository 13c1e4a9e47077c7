//! Reads populations from files.

mod cells;
mod column;
mod ids;
mod json;
mod layout;
mod loader;
mod names;
mod rows;
mod table;

use std::path::Path;

use agentbus_files::LongIntegers;

use self::loader::Loader;
use crate::error::{Error, InFile, Result};
use crate::files::read_text;
use crate::memory::ValueType;
use crate::profile::Profile;

const MAX_FILE: u64 = 1 << 30;

/// Reads profiles from a CSV, JSON or JSON Lines file.
///
/// - **CSV** may be separated by commas, semicolons, tabs or bars, and have a title above its
///   header. Each column gets the one type that fits all of its cells: number, `true` or `false`,
///   list, JSON object, or else text. If two fit, the error names the column.
/// - **JSON** is a list of objects, or an object whose one list holds them.
/// - **JSON Lines** has an object on each line.
///
/// Column names are put in lower case, with `_` for spaces. An empty cell is an absent field.
/// The ids are in `id`, `agent_id` or the like, and without one, people are numbered from 1. Ids
/// that are no numbers become [labels](Profile::label). A file may have 1 GiB, ten million people,
/// 4,096 columns and 64 levels of nesting.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("people.csv");
/// std::fs::write(&path, "Sample people\n\nID;Name;Wage\n7;Ada;21,50\n")?;
/// let people = agentbus_sim::load_population(&path)?;
/// assert_eq!((people[0].id(), people[0].get_as("wage")?), (7, Some(21.5)));
/// # Ok::<(), agentbus_sim::Error>(())
/// ```
pub fn load_population(path: impl AsRef<Path>) -> Result<Vec<Profile>> {
    load_population_as(path, [])
}

/// As [`load_population`], with the types of some columns of a CSV file given. Items of a list may
/// be parted by `,`, `;` or `|`. A JSON file's values keep the types that they have.
pub fn load_population_as<'a>(
    path: impl AsRef<Path>,
    types: impl IntoIterator<Item = (&'a str, ValueType)>,
) -> Result<Vec<Profile>> {
    let path = path.as_ref();
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    if let "xlsx" | "xls" | "ods" | "sav" | "dta" | "rds" | "rdata" | "parquet" = &*extension {
        let fault = format!("a .{extension} file cannot be read; export it as CSV in UTF-8");
        return Err(Error::invalid(fault)).in_file(path);
    }
    let (text, mut loader) = (read_text(path, MAX_FILE)?, Loader::new(path));
    let is_lines = matches!(&*extension, "jsonl" | "ndjson");
    let is_json = match &*extension {
        "csv" | "tsv" => false,
        other => is_lines || other == "json" || text.trim_start().starts_with(['[', '{']),
    };
    if is_json {
        json::read(&LongIntegers::quote(&text).0, is_lines, &mut loader)?;
    } else {
        let types: Vec<_> = types.into_iter().map(|(name, it)| (names::key(name), it)).collect();
        table::read(&text, &types, &mut loader)?;
    }
    loader.finish()
}
