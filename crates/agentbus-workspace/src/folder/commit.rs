//! Changes several files as one.
//!
//! All changes go to a journal first, in one atomic write. They are then made one by one, in a way
//! that can be repeated, and the journal is removed. Whoever finds a journal makes them again.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;

use agentbus_files::{LineFile, Version};
use agentbus_sim::files::write_atomically;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::layout::{LARGEST_FILE, ManagedFile};
use crate::disk::if_exists;
use crate::error::{InFile, Result, occupied, too_much};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Commit {
    schema_version: Version<1>,
    appends: Vec<Append>,
    replacements: Vec<Replacement>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Append {
    file: ManagedFile,
    /// The file's length before.
    from: u64,
    lines: Vec<Value>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Replacement {
    file: ManagedFile,
    /// Of the text that was read, if the file existed.
    checksum: Option<u32>,
    text: String,
}

fn checksum(text: Option<&str>) -> Option<u32> {
    text.map(|text| crc32fast::hash(text.as_bytes()))
}

impl Commit {
    pub(crate) fn append(&mut self, file: ManagedFile, lines: Vec<Value>) {
        self.appends.extend((!lines.is_empty()).then_some(Append { file, from: 0, lines }));
    }

    /// Replaces a file that held `before` when it was read.
    pub(crate) fn replace(
        &mut self,
        file: ManagedFile,
        before: Option<&str>,
        text: String,
    ) -> Result<()> {
        if text.len() as u64 > LARGEST_FILE {
            return Err(too_much("it would be larger than 64 MiB")).in_file(file.name());
        }
        self.replacements.push(Replacement { file, checksum: checksum(before), text });
        Ok(())
    }

    /// Makes the changes, or none if a file that it would replace has been edited meanwhile.
    pub(crate) fn store(mut self, root: &Path) -> Result<()> {
        if self.appends.is_empty() && self.replacements.is_empty() {
            return Ok(());
        }
        for Replacement { file, checksum: expected, .. } in &self.replacements {
            if checksum(file.read(root)?.as_deref()) != *expected {
                let fault = "it was edited while the person was at work, by hand or by a script, so nothing was stored";
                return Err(occupied(fault)).in_file(file.path(root));
            }
        }
        for Append { file, from, .. } in &mut self.appends {
            let path = file.path(root);
            *from = if_exists(path.metadata()).in_file(path)?.map_or(0, |found| found.len());
        }
        write(&ManagedFile::Journal.path(root), &serde_json::to_string(&self)?)?;
        self.apply(root)
    }

    /// Finishes a commit that was interrupted, and says whether there was one.
    pub(super) fn recover(root: &Path) -> Result<bool> {
        let Some(text) = ManagedFile::Journal.read(root)? else { return Ok(false) };
        serde_json::from_str::<Self>(&text)
            .in_file(ManagedFile::Journal.path(root))?
            .apply(root)?;
        Ok(true)
    }

    fn apply(&self, root: &Path) -> Result<()> {
        for append in &self.appends {
            let path = append.file.path(root);
            let missing = append.missing(&path).in_file(&path)?;
            make_parent(&path)?;
            let log = LineFile::open(path)?;
            log.append_json(missing)?;
            log.sync()?;
        }
        for Replacement { file, checksum: before, text } in &self.replacements {
            match file.read(root)? {
                now if checksum(now.as_deref()) == *before => write(&file.path(root), text)?,
                now if now.as_ref() == Some(text) => {}
                _ => {
                    tracing::warn!(file = file.name(), "an edit is kept over an interrupted save")
                }
            }
        }
        let journal = ManagedFile::Journal.path(root);
        fs::remove_file(&journal).in_file(journal)
    }
}

impl Append {
    /// The lines that an earlier attempt did not get to.
    fn missing(&self, path: &Path) -> Result<Vec<&Value>> {
        let mut missing: Vec<_> = self.lines.iter().collect();
        if let Some(mut file) = if_exists(File::open(path))? {
            file.seek(SeekFrom::Start(self.from))?;
            for line in BufReader::new(file).split(b'\n') {
                let line: Option<Value> = serde_json::from_slice(&line?).ok();
                missing.retain(|wanted| line.as_ref() != Some(wanted));
            }
        }
        Ok(missing)
    }
}

fn write(path: &Path, text: &str) -> Result<()> {
    make_parent(path)?;
    write_atomically(path, text)
}

fn make_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |parent| fs::create_dir_all(parent).in_file(parent))
}
