//! A JSON file that is written back only if its value has changed.

use std::ops::{Deref, DerefMut};
use std::path::Path;

use agentbus_files::LongIntegers;
use agentbus_sim::files::check_unique_keys;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use super::commit::Commit;
use super::layout::ManagedFile;
use crate::error::{InFile, Result, invalid, not_found};

#[derive(Debug)]
pub(crate) struct Stored<T> {
    file: ManagedFile,
    /// The file's text, if it exists.
    found: Option<String>,
    /// That text as we would write it.
    unchanged: String,
    value: T,
    long_integers: LongIntegers,
}

impl<T: Serialize + DeserializeOwned> Stored<T> {
    pub(crate) fn read(root: &Path, file: ManagedFile) -> Result<Self> {
        let missing = || Err(not_found("the file is missing, so this is no workspace"));
        Self::read_or(root, file, missing)
    }

    pub(crate) fn read_or_default(root: &Path, file: ManagedFile) -> Result<Self>
    where
        T: Default,
    {
        Self::read_or(root, file, || Ok(T::default()))
    }

    fn read_or(
        root: &Path,
        file: ManagedFile,
        missing: impl FnOnce() -> Result<T>,
    ) -> Result<Self> {
        let found = file.read(root)?;
        let (text, long_integers) = found.as_deref().map(LongIntegers::quote).unzip();
        let value = text.as_deref().map_or_else(missing, parse_json).in_file(file.path(root))?;
        let (unchanged, long_integers) =
            (serde_json::to_string_pretty(&value)?, long_integers.unwrap_or_default());
        Ok(Self { file, found, unchanged, value, long_integers })
    }

    pub(crate) fn stage(&self, commit: &mut Commit) -> Result<()> {
        let text = serde_json::to_string_pretty(&self.value)?;
        if text == self.unchanged {
            return Ok(());
        }
        let read_back = parse_json::<T>(&text);
        read_back
            .map_err(|error| error.at("it could not be read back"))
            .in_file(self.file.name())?;
        let text = format!("{}\n", self.long_integers.unquote(&text));
        commit.replace(self.file, self.found.as_deref(), text)
    }
}

impl<T> Deref for Stored<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Stored<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

/// Reads a JSON object. Serde alone would also take a list for a struct.
pub(crate) fn parse_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    match text.trim_start().starts_with('{') {
        true => check_unique_keys(text).and_then(|()| Ok(serde_json::from_str(text)?)),
        false => Err(invalid("expected a JSON object at line 1")),
    }
}

/// For `deserialize_with`: reads `null` as the type's default.
pub(crate) fn nullable<'de, T, D>(from: D) -> Result<T, D::Error>
where
    T: Default + Deserialize<'de>,
    D: Deserializer<'de>,
{
    Ok(Option::deserialize(from)?.unwrap_or_default())
}
