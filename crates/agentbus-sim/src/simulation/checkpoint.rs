//! A simulation between two steps, as a value and as a file.

use std::path::Path;

use agentbus::__private::check_finite;
use agentbus_files::{JsonLines, LineFile, Version, write_atomically_with};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::chat::Chat;
use crate::economy::{Books, Household};
use crate::environment::SavedEnvironment;
use crate::error::{Error, InFile, Result};
use crate::folders::SavedFolders;
use crate::replay::Extent;
use crate::space::Position;
use crate::town::{SavedRoads, Traveller};

const FORMAT: &str = "agentbus-sim checkpoint";

/// All that has changed in a simulation since it began: the clock, facts, positions, modules,
/// accounts, chat and trips on their way, and each agent's state, memory and [folder](crate::Folders).
///
/// It holds no behaviour, profile, model or key. [Resume](crate::SimulationBuilder::resume) it
/// with a builder that has the same agents, as often as you like.
#[derive(Clone)]
pub struct Checkpoint {
    pub(super) head: Head,
    pub(super) positions: Vec<(u64, Position)>,
    pub(super) households: Vec<Household>,
    pub(super) chats: Vec<Chat>,
    /// By place.
    pub(super) agents: Vec<Box<RawValue>>,
    pub(super) travellers: Vec<(u64, Traveller)>,
    /// Version 1 says nothing of folders.
    pub(super) folders: Option<SavedFolders>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Head {
    pub(super) seed: u64,
    pub(super) fingerprint: u32,
    pub(super) count: Count,
    pub(super) environment: SavedEnvironment,
    pub(super) books: Option<Books>,
    pub(super) tables: Option<Extent>,
    pub(super) arm: Option<String>,
    pub(super) roads: Option<SavedRoads>,
}

/// What a simulation counts, beside its steps.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Count {
    /// The interventions, interviews and surveys since the last step.
    pub(super) asides: u64,
    /// The simulated seconds since the last period ended.
    pub(super) since_period: u64,
}

/// The first line. The head is the second, and each list then has a line for each item.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Label {
    format: String,
    version: Version<2>,
    positions: usize,
    households: usize,
    chats: usize,
    agents: usize,
    travellers: usize,
    folders: Option<usize>,
}

impl Checkpoint {
    /// The number of steps that had been completed.
    pub fn step(&self) -> u64 {
        self.head.environment.step()
    }

    /// Writes it as JSON lines, [atomically](crate::files::write_atomically). It blocks.
    ///
    /// The contents of any folders go to a second file, whose name is this one's with `.pack` added.
    /// Keep the two together. Saving to the same path again adds only what has changed.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        fn lines<T: Serialize>(file: &mut dyn std::io::Write, items: &[T]) -> Result<()> {
            let mut line = Vec::new();
            items.iter().try_for_each(|item| {
                line.clear();
                check_finite(item).map_err(|cause| Error::invalid(cause.to_string()))?;
                LineFile::encode(item, &mut line)?;
                Ok(file.write_all(&line)?)
            })
        }
        let (path, folders) = (path.as_ref(), self.folders.as_ref().map(SavedFolders::lines));
        let label = Label {
            format: FORMAT.to_owned(),
            version: Version,
            positions: self.positions.len(),
            households: self.households.len(),
            chats: self.chats.len(),
            agents: self.agents.len(),
            travellers: self.travellers.len(),
            folders: folders.as_ref().map(Vec::len),
        };
        let all = |file: &mut dyn std::io::Write| {
            lines(file, &[label])?;
            lines(file, &[&self.head])?;
            lines(file, &self.positions)?;
            lines(file, &self.households)?;
            lines(file, &self.chats)?;
            lines(file, &self.agents)?;
            lines(file, &self.travellers)?;
            lines(file, folders.as_deref().unwrap_or_default())
        };
        let write = || write_atomically_with(path, |file| all(file).in_file(path));
        match &self.folders {
            Some(folders) => folders.save(path, write),
            None => write(),
        }
    }

    /// Reads a file that [`save`](Self::save) wrote. It blocks.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut file = JsonLines::open(path)?;
        let label: Label = file.next_value()?.unwrap_or_default();
        if label.format != FORMAT {
            return Err(Error::invalid("it is not a checkpoint")).in_file(path);
        }
        Ok(Self {
            head: read(&mut file, 1, path)?.remove(0),
            positions: read(&mut file, label.positions, path)?,
            households: read(&mut file, label.households, path)?,
            chats: read(&mut file, label.chats, path)?,
            agents: read(&mut file, label.agents, path)?,
            travellers: read(&mut file, label.travellers, path)?,
            folders: match label.folders {
                Some(count) => Some(SavedFolders::load(read(&mut file, count, path)?, path)?),
                None => None,
            },
        })
    }
}

/// Exactly `count` lines.
fn read<T: DeserializeOwned>(file: &mut JsonLines, count: usize, path: &Path) -> Result<Vec<T>> {
    let cut_short = || Error::invalid("the checkpoint is cut short");
    (0..count).map(|_| file.next_value()?.ok_or_else(cut_short).in_file(path)).collect()
}

impl std::fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Checkpoint").field("step", &self.step()).finish_non_exhaustive()
    }
}
