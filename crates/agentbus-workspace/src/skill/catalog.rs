//! Finds the skills that a person can have.

use std::fs;
use std::path::PathBuf;

use super::manifest::{FILE, Skill};
use super::script::Runner;
use crate::disk::if_exists;
use crate::error::{InFile, Result, invalid, not_found, too_much};

const MOST_SKILLS: usize = 1000;

/// A folder whose subfolders are skills.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    pub(crate) namespace: String,
    pub(crate) dir: PathBuf,
}

#[derive(Debug, Default)]
pub(crate) struct Catalog {
    /// In the order of their discovery, each with the folder in which it was found.
    pub(crate) skills: Vec<(Skill, PathBuf)>,
    /// Every folder that was searched.
    pub(crate) sources: Vec<PathBuf>,
    /// What the user should know of skills that are not here.
    pub(crate) warnings: Vec<String>,
}

impl Catalog {
    pub(crate) fn discover(sources: Vec<Source>, runner: &Runner) -> Self {
        let mut catalog = Self::default();
        for source in sources {
            if let Err(error) = catalog.scan(&source, runner) {
                catalog.warnings.push(format!("skills were skipped: {error}"));
            }
            catalog.sources.push(std::path::absolute(&source.dir).unwrap_or(source.dir));
        }
        catalog
    }

    fn scan(&mut self, Source { namespace, dir }: &Source, runner: &Runner) -> Result<()> {
        let mut names = Vec::new();
        for entry in if_exists(fs::read_dir(dir)).in_file(dir)?.into_iter().flatten() {
            let name = entry.in_file(dir)?.file_name();
            if !matches!(name.as_encoded_bytes(), [b'.' | b'_', ..]) {
                names.push(name);
            }
        }
        names.sort();
        for folder in names.iter().map(|name| dir.join(name)).filter(|it| it.join(FILE).is_file()) {
            if self.skills.len() + self.warnings.len() >= MOST_SKILLS {
                return Err(too_much(format!("a person may have {MOST_SKILLS} skills")))
                    .in_file(dir);
            }
            match Skill::read(&folder, namespace, |id, script| runner.has_function(id, script)) {
                Ok(skill) if self.iter().any(|first| first.id == skill.id) => {}
                Ok(skill) => self.skills.push((skill, dir.clone())),
                Err(error) => self.warnings.push(format!("a skill was skipped: {error}")),
            }
        }
        Ok(())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Skill> {
        self.skills.iter().map(|(skill, _)| skill)
    }

    /// The skill with this id, or the only one with this name, among those that are `visible`.
    pub(crate) fn find(&self, name: &str, visible: impl Fn(&Skill) -> bool) -> Result<&Skill> {
        let (name, skills) = (name.trim(), || self.iter().filter(|skill| visible(skill)));
        if let Some(skill) = skills().find(|skill| skill.id == name) {
            return Ok(skill);
        }
        let named: Vec<_> = skills().filter(|skill| skill.name == name).collect();
        let ids = |skills: Vec<&Skill>| skills.iter().map(|it| it.id.clone()).collect::<Vec<_>>();
        match named[..] {
            [skill] => Ok(skill),
            [] => Err(not_found(format!(
                "there is no skill `{name}`; the skills are {:?}",
                ids(skills().collect())
            ))),
            _ => Err(invalid(format!("`{name}` is ambiguous; give one of {:?}", ids(named)))),
        }
    }
}
