//! Finds the skills that a person can have.

use std::fs;
use std::path::{Path, PathBuf};

use agentbus_files::did_you_mean;

use super::manifest::{FILE, Skill};
use crate::disk::if_exists;
use crate::error::{InFile, Result, invalid, not_found, too_much};
use crate::script::Runner;

const MAX_SKILLS: usize = 1000;
const MAX_WARNINGS_OF_SKILL: usize = 10;

/// A folder whose subfolders are skills.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    namespace: String,
    dir: PathBuf,
    /// Whether somebody has named it, so that it is a mistake if there is no skill there.
    is_named: bool,
}

impl Source {
    pub(crate) fn named(namespace: impl Into<String>, dir: PathBuf) -> Self {
        Self { namespace: namespace.into(), dir, is_named: true }
    }

    /// One of the places that are always searched.
    pub(crate) fn usual(dir: PathBuf) -> Self {
        Self { namespace: "custom".into(), dir, is_named: false }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Catalog {
    /// In the order of their discovery, each with the folder in which it was found.
    pub(crate) skills: Vec<(Skill, PathBuf)>,
    /// Every folder that was searched.
    pub(crate) sources: Vec<PathBuf>,
    /// What the user should know of skills that are not here, and of keys that have no effect.
    pub(crate) warnings: Vec<String>,
    /// How many skills have been looked at.
    found: usize,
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

    fn scan(
        &mut self,
        Source { namespace, dir, is_named }: &Source,
        runner: &Runner,
    ) -> Result<()> {
        if *is_named && !dir.try_exists().in_file(dir)? {
            return Err(not_found(format!("there is no such folder{}", nearest_beside(dir))))
                .in_file(dir);
        }
        if dir.join(FILE).is_file() {
            let text = "is itself a skill, and only the folders in it are searched";
            self.warnings.push(format!("{} {text}", dir.display()));
        }
        let mut names = Vec::new();
        for entry in if_exists(fs::read_dir(dir)).in_file(dir)?.into_iter().flatten() {
            let name = entry.in_file(dir)?.file_name();
            if !matches!(name.as_encoded_bytes(), [b'.' | b'_', ..]) {
                names.push(name);
            }
        }
        names.sort();
        for folder in names.iter().map(|name| dir.join(name)).filter(|it| it.join(FILE).is_file()) {
            self.found += 1;
            if self.found > MAX_SKILLS {
                return Err(too_much(format!("a person may have {MAX_SKILLS} skills")))
                    .in_file(dir);
            }
            match Skill::read(&folder, namespace, runner) {
                Ok((skill, warnings)) => self.add(skill, dir, warnings),
                Err(error) => self.warnings.push(format!("a skill was skipped: {error}")),
            }
        }
        Ok(())
    }

    fn add(&mut self, skill: Skill, source: &Path, warnings: Vec<String>) {
        let first = self.iter().find(|first| first.id == skill.id).map(|first| first.dir.clone());
        match first {
            Some(first) if first == skill.dir => {}
            Some(first) => {
                let (id, dir, first) = (&skill.id, skill.dir.display(), first.display());
                self.warnings.push(format!("{dir} was skipped, as {first} has the id `{id}` too"));
            }
            None => {
                self.skills.push((skill, source.to_owned()));
                self.warnings.extend(warnings.into_iter().take(MAX_WARNINGS_OF_SKILL));
            }
        }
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

/// Suggests a name for the first part of a path that does not exist.
fn nearest_beside(path: &Path) -> String {
    let missing =
        path.ancestors().take_while(|it| !it.as_os_str().is_empty() && !it.exists()).last();
    let Some((parent, name)) = missing.and_then(|it| it.parent().zip(it.file_name())) else {
        return String::new();
    };
    let entries = fs::read_dir(Path::new(".").join(parent)).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.take(MAX_SKILLS).filter_map(|it| it.file_name().into_string().ok()).collect();
    names.sort();
    did_you_mean(&name.to_string_lossy(), names.iter().map(String::as_str))
}
