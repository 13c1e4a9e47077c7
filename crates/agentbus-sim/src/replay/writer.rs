//! Appends rows to the tables, and takes them back to where a checkpoint left them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use agentbus_files::LineFile;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::schema::{Column, Schema, check_name, parse_part, part_path};
use crate::error::{Error, InFile, Result};
use crate::values::{brief, storable};

const PART_SIZE: u64 = 64 << 20;
const MAX_PARTS: usize = 256;
const BUFFER_SIZE: usize = 1 << 20;
const MAX_TABLES: usize = 256;
const MAX_COLUMNS: usize = 1024;
const STAMP: [(&str, &str); 3] = [("step", "number"), ("t", "string"), ("agent_id", "number")];

/// A row that has yet to be stamped.
pub(crate) struct Record {
    table: String,
    fields: Map<String, Value>,
}

impl Record {
    pub(crate) fn of_user(table: &str, row: impl Serialize) -> Result<Self> {
        check_name(table)?;
        if table.starts_with("core_") {
            return Err(Error::invalid("table names that start with `core_` are reserved"));
        }
        let record = Self::new(table, storable(row, 0)?)?;
        match STAMP.iter().find(|(name, _)| record.fields.contains_key(*name)) {
            Some((name, _)) => Err(Error::invalid(format!("the column `{name}` is reserved"))),
            None => Ok(record),
        }
    }

    /// Puts a column before the others, unless the row has one of that name.
    pub(crate) fn prepend(&mut self, name: &str, value: Option<&str>) {
        if let Some(value) = value.filter(|_| !self.fields.contains_key(name)) {
            let first = [(name.to_owned(), value.into())];
            self.fields = first.into_iter().chain(std::mem::take(&mut self.fields)).collect();
        }
    }

    pub(crate) fn new(table: &str, row: Value) -> Result<Self> {
        match row {
            Value::Object(fields) => Ok(Self { table: table.to_owned(), fields }),
            other => Err(Error::invalid(format!("a row is an object, not {}", brief(&other)))),
        }
    }
}

/// When a row was made, and by whom.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Stamp<'a> {
    pub(crate) step: u64,
    pub(crate) t: &'a str,
    pub(crate) agent_id: Option<u64>,
}

/// How far the tables had come at a checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Extent {
    schema: Schema,
    parts: BTreeMap<String, Vec<Part>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Part {
    length: u64,
    crc32: u32,
}

impl Part {
    fn add(&mut self, bytes: &[u8]) {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.crc32);
        hasher.update(bytes);
        *self = Self { length: self.length + bytes.len() as u64, crc32: hasher.finalize() };
    }

    /// Of the file's first `length` bytes.
    fn read(path: &Path, length: u64) -> std::io::Result<Self> {
        let (mut part, mut file) =
            (Self::default(), BufReader::new(File::open(path)?.take(length)));
        while let bytes @ [_, ..] = file.fill_buf()? {
            part.add(bytes);
            let read = bytes.len();
            file.consume(read);
        }
        Ok(part)
    }
}

pub(crate) struct Writer {
    folder: PathBuf,
    extent: Extent,
    schema_changed: bool,
    /// Each table's lines that are not in its file yet. No file stays open.
    buffers: BTreeMap<String, Vec<u8>>,
}

impl Writer {
    /// Starts with no tables, and removes any that are there.
    pub(crate) fn create(folder: PathBuf) -> Result<Self> {
        Self::reopen(folder, &Extent { schema: Schema::new(), parts: BTreeMap::new() })
    }

    /// Removes what was written after `extent`, once it is sure that the rest is as it was then.
    pub(crate) fn reopen(folder: PathBuf, extent: &Extent) -> Result<Self> {
        for (table, parts) in &extent.parts {
            check_name(table)?;
            for (at, part) in parts.iter().enumerate() {
                let path = part_path(&folder, table, at);
                if Part::read(&path, part.length).in_file(&path)? != *part {
                    let text = "it does not hold the rows that it had at the checkpoint";
                    return Err(Error::invalid(text)).in_file(&path);
                }
            }
        }
        std::fs::create_dir_all(&folder).in_file(&folder)?;
        for entry in std::fs::read_dir(&folder).in_file(&folder)? {
            let path = entry.in_file(&folder)?.path();
            let name = path.file_name().and_then(|name| name.to_str());
            let Some((table, at)) = name.and_then(parse_part) else { continue };
            match extent.parts.get(table).and_then(|parts| parts.get(at)) {
                Some(part) => {
                    File::options().write(true).open(&path).and_then(|it| it.set_len(part.length))
                }
                None => std::fs::remove_file(&path),
            }
            .in_file(&path)?;
        }
        extent.schema.write(&folder)?;
        Ok(Self { folder, extent: extent.clone(), schema_changed: false, buffers: BTreeMap::new() })
    }

    pub(crate) fn push(
        &mut self,
        stamp: Stamp<'_>,
        Record { table, fields }: Record,
    ) -> Result<()> {
        #[derive(Serialize)]
        struct Line<'a> {
            #[serde(flatten)]
            stamp: Stamp<'a>,
            #[serde(flatten)]
            fields: &'a Map<String, Value>,
        }

        self.describe(&table, &fields)?;
        let buffer = self.buffers.entry(table).or_default();
        LineFile::encode(&Line { stamp, fields: &fields }, buffer)?;
        if buffer.len() >= BUFFER_SIZE { self.flush() } else { Ok(()) }
    }

    fn describe(&mut self, table: &str, fields: &Map<String, Value>) -> Result<()> {
        let tables = &mut self.extent.schema.tables;
        if !tables.contains_key(table) {
            if tables.len() == MAX_TABLES {
                return Err(Error::limit(format!("there may be {MAX_TABLES} replay tables")));
            }
            tables.insert(table.into(), STAMP.map(|(name, kind)| Column::new(name, kind)).into());
            self.schema_changed = true;
        }
        let Some(columns) = tables.get_mut(table) else { return Ok(()) };
        for (name, value) in fields {
            let at = columns.iter().position(|column| column.name == *name);
            if at.is_none() {
                if columns.len() == MAX_COLUMNS {
                    return Err(Error::limit(format!("`{table}` may have {MAX_COLUMNS} columns")));
                }
                columns.push(Column::new(name, "null"));
            }
            let last = columns.len() - 1;
            self.schema_changed |= columns[at.unwrap_or(last)].widen(value) || at.is_none();
        }
        Ok(())
    }

    /// Hands all rows to the operating system.
    pub(crate) fn flush(&mut self) -> Result<()> {
        // The schema goes first, so that a reader never meets a column that it lacks.
        if std::mem::take(&mut self.schema_changed) {
            self.extent.schema.write(&self.folder)?;
        }
        for (table, lines) in std::mem::take(&mut self.buffers) {
            let parts = self.extent.parts.entry(table.clone()).or_default();
            if parts.last().is_none_or(|last| last.length >= PART_SIZE) && parts.len() < MAX_PARTS {
                parts.push(Part::default());
            }
            let at = parts.len() - 1;
            LineFile::open(part_path(&self.folder, &table, at))?.append(&lines)?;
            parts[at].add(&lines);
        }
        Ok(())
    }

    /// Waits until all rows are on disk, and says how far they go.
    pub(crate) fn sync(&mut self) -> Result<Extent> {
        self.flush()?;
        for (table, parts) in &self.extent.parts {
            for at in 0..parts.len() {
                LineFile::open(part_path(&self.folder, table, at))?.sync()?;
            }
        }
        Ok(self.extent.clone())
    }
}
