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
/// # Tables
///
/// The text must be UTF-8, or UTF-16 with a byte-order mark. CRLF, empty rows and decimal commas are
/// accepted. So are the row numbers of R and pandas, Qualtrics' rows of labels, and the replay table
/// `core_agent_profile`. [`load_population_as`] settles a column whose type is ambiguous.
///
/// | Cells | Are read as |
/// |---|---|
/// | `02139` and `10115`, or `30` and `unsure` | Text, in every row |
/// | `2,3` and `1,3,4`, or `[2, 3]` | Lists |
/// | `2;3`, `2 3` or `c(2, 3)`, in a column with a name like `friends` or `peer_ids` | Lists |
/// | Only cells like `2,3`, in `wage`, `balance`, `x` or `y` | Numbers |
/// | Only cells like `2,3`, in a file separated by commas | Lists if other numbers have a decimal point, and otherwise an error |
/// | Only cells like `2,3`, with another separator | Lists if only text is in quotation marks. An error if all the parts could be ids, or the column has a name like `friends`. Otherwise decimals. |
/// | A number like `1.250` | By the decimal sign of its column. Failing that, by the sign in `wage`, `balance`, `x` and `y`, or by the point in a file separated by commas. An error if neither applies, or they disagree. |
/// | `NA`, `NaN`, `#N/A`, `NULL` or `.` among numbers | Missing |
/// | `Inf` among numbers | An error |
/// | `NA` among text | Text if it is in quotation marks. Otherwise missing or text, as the rest of the file shows, or else an error. |
/// | An integer of more than 64 bits | Text, with all of its digits |
///
/// A table is refused if its last row begins with `Total`, or if spaces separate its columns. It is
/// also refused if its header has a number and no column of known meaning, as that may be a person.
///
/// # JSON
///
/// A repeated key, `NaN` and `Infinity` are errors. A lone object is refused if its values are all
/// objects or all lists, or if it has an `id` and a list of objects. In a `.jsonl` file, such an
/// object is one person.
///
/// # Ids
///
/// The ids are in the first of `id`, `agent_id`, `person_id`, `participant_id`, `respondent_id`,
/// `response_id` and `subject_id` that the file has. Ids like `P007` become their numbers, and other
/// text becomes the person's place in the file. A column that holds only such ids, such as
/// `friends`, gets the same numbers.
///
/// A file with no id column is refused if its `friends` count from 0, or point at a column like
/// `user_id`. An id that a spreadsheet has rounded, such as `1.23457E+11`, is refused too.
///
/// # Example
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
