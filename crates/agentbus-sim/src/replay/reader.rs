//! Reads the tables back.

use std::ops::{Bound, RangeBounds};
use std::path::{Path, PathBuf};

use agentbus_files::JsonLines;

use super::schema::{Schema, part_path};
use super::spreadsheet;
use crate::error::{Error, Result};
use crate::values::Values;

pub(crate) const FOLDER: &str = "replay";

/// The tables that a simulation recorded in its output folder. Reading them blocks.
///
/// ```no_run
/// # use agentbus_sim::Replay;
/// let replay = Replay::open("out")?;
/// for row in replay.table("core_chat")?.steps(10..20).agent(7).rows() {
///     println!("{:?}", row?.get("content"));
/// }
/// replay.table("core_survey")?.write_csv("out/survey.csv")?;
/// # Ok::<(), agentbus_sim::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Replay {
    folder: PathBuf,
    schema: Schema,
}

impl Replay {
    /// Opens the tables under `replay/` in an output folder.
    pub fn open(output: impl AsRef<Path>) -> Result<Self> {
        let folder = output.as_ref().join(FOLDER);
        Ok(Self { schema: Schema::read(&folder)?, folder })
    }

    /// The tables' names. A table exists once it has a row.
    pub fn tables(&self) -> impl Iterator<Item = &str> {
        self.schema.tables.keys().map(String::as_str)
    }

    /// All rows of a table, which can be narrowed.
    pub fn table(&self, name: &str) -> Result<Table<'_>> {
        let (name, columns) = self.schema.tables.get_key_value(name).ok_or_else(|| {
            let known = self.tables().collect::<Vec<_>>().join(", ");
            Error::not_found(format!("there is no replay table `{name}`; there are: {known}"))
        })?;
        let columns = columns.iter().map(|column| column.name.as_str()).collect();
        let steps = (Bound::Unbounded, Bound::Unbounded);
        Ok(Table { folder: &self.folder, name, columns, steps, agent: None })
    }
}

/// Some or all rows of one table of a [`Replay`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Table<'a> {
    folder: &'a Path,
    name: &'a str,
    columns: Vec<&'a str>,
    steps: (Bound<u64>, Bound<u64>),
    agent: Option<u64>,
}

impl Table<'_> {
    /// Only rows from these steps.
    pub fn steps(self, steps: impl RangeBounds<u64>) -> Self {
        Self { steps: (steps.start_bound().cloned(), steps.end_bound().cloned()), ..self }
    }

    /// Only rows of this agent.
    pub fn agent(self, id: u64) -> Self {
        Self { agent: Some(id), ..self }
    }

    /// The columns' names.
    pub fn columns(&self) -> &[&str] {
        &self.columns
    }

    /// Reads the rows one by one, in the order in which they were recorded. A damaged line gives an
    /// error, and reading can go on after it.
    pub fn rows(&self) -> impl Iterator<Item = Result<Values>> + use<> {
        let (folder, name) = (self.folder.to_owned(), self.name.to_owned());
        let (steps, agent) = (self.steps, self.agent);
        let wanted = move |row: &Values| {
            let number = |key| row.get(key).and_then(|value| value.as_u64());
            number("step").is_some_and(|step| steps.contains(&step))
                && (agent.is_none() || number("agent_id") == agent)
        };
        (0..=255)
            .map(move |part| part_path(&folder, &name, part))
            .take_while(|path| path.exists())
            .flat_map(|path| {
                let (rows, failure) = match JsonLines::open(path) {
                    Ok(rows) => (Some(rows.values::<Values>()), None),
                    Err(error) => (None, Some(Err(error))),
                };
                rows.into_iter().flatten().chain(failure).map(|row| Ok(row?))
            })
            .filter(move |row| row.as_ref().map_or(true, &wanted))
    }

    /// Writes the rows as CSV for a spreadsheet, in place of any file at `path`.
    ///
    /// The file starts with a byte-order mark. Text is in quotation marks, and text that could be
    /// taken for a formula has a `'` in front, also after a `;`, tab or line break within a cell.
    /// Lists and objects are written as JSON.
    pub fn write_csv(&self, path: impl AsRef<Path>) -> Result<()> {
        spreadsheet::write(path.as_ref(), &self.columns, self.rows())
    }
}
