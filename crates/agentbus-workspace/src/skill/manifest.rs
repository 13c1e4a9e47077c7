//! Reads `SKILL.md`.

use std::path::{Path, PathBuf};

use agentbus_files::did_you_mean;
use agentbus_sim::files::read_text;

use super::front_matter::{self, FrontMatter, Hooks};
use crate::disk;
use crate::error::{InFile, Result};
use crate::folder::Confined;
use crate::script::{Runner, ScriptCall, ScriptOutput};

pub(super) const FILE: &str = "SKILL.md";
const LARGEST_FILE: u64 = 256 << 10;
const FILES_LISTED: usize = 200;

#[derive(Clone, Debug)]
pub(crate) struct Skill {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) instructions: String,
    pub(crate) dir: PathBuf,
    pub(super) script: Option<String>,
    pub(super) pre_step: Option<String>,
    pub(super) post_step: Option<String>,
}

impl Skill {
    /// Also gives warnings of what in the file has no effect.
    pub(super) fn read(
        dir: &Path,
        namespace: &str,
        runner: &Runner,
    ) -> Result<(Self, Vec<String>)> {
        let path = dir.join(FILE);
        let text = read_text(&path, LARGEST_FILE)?.replace("\r\n", "\n").replace('\r', "\n");
        let (front, instructions, mut warnings) = front_matter::read(&text).in_file(&path)?;
        let FrontMatter { name, description, script, hooks } = front;
        let name = match name.as_deref().map(str::trim) {
            None | Some("") => dir.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            Some(name) => name.to_owned(),
        };
        let (id, dir) = (format!("{namespace}@{name}"), dir.canonicalize().in_file(dir)?);
        let files = Confined::open(&dir)?;
        let Hooks { pre_step, post_step } = hooks.unwrap_or_default();
        let [script, pre_step, post_step] = [script, pre_step, post_step].map(|script| {
            let script = script?.trim().replace('\\', "/");
            if runner.has_function(&id, &script) || files.locate(&script).is_ok() {
                return Some(script);
            }
            let all = files.list(".").map(|listing| listing.files).unwrap_or_default();
            let hint = did_you_mean(&script, all.iter().map(String::as_str));
            warnings.push(format!("the script `{script}` is no file in the skill's folder{hint}"));
            None
        });
        let description = description.unwrap_or_default().trim().to_owned();
        let instructions = instructions.trim().to_owned();
        let warnings = warnings.iter().map(|it| format!("{}: {it}", path.display())).collect();
        Ok((
            Self { id, name, description, instructions, dir, script, pre_step, post_step },
            warnings,
        ))
    }

    /// Whether an environment module offers it.
    pub(crate) fn is_of_environment(&self) -> bool {
        self.id.starts_with("env:")
    }

    /// Its instructions, and a list of its files.
    pub(crate) async fn in_full(&self) -> String {
        let this = self.clone();
        let files = disk::run(move || this.files()).await;
        let files = files.map_or_else(|error| format!("unknown ({error})"), |it| it.join(", "));
        format!("{}\n\nFiles: {files}", self.instructions)
    }

    pub(crate) async fn read_file(&self, path: String) -> Result<String> {
        let dir = self.dir.clone();
        disk::run(move || Confined::open(&dir)?.read(&path)).await
    }

    /// Runs `script`, or else its default one. `seconds` is the time that a model has set.
    pub(crate) async fn run(
        &self,
        runner: &Runner,
        script: Option<&str>,
        argv: Vec<String>,
        work_dir: &Path,
        seconds: Option<f64>,
    ) -> ScriptOutput {
        let Some(script) = script.filter(|path| !path.is_empty()).or(self.script.as_deref()) else {
            return ScriptOutput::refused(format!("the skill `{}` has no default script", self.id));
        };
        let call = ScriptCall {
            argv,
            skill_id: self.id.clone(),
            skill_name: self.name.clone(),
            skill_dir: self.dir.clone(),
            work_dir: work_dir.to_owned(),
        };
        runner.run(script, call, seconds).await
    }

    /// The first 200 of its files, but for hidden ones.
    fn files(&self) -> Result<Vec<String>> {
        let is_hidden = |part: &str| part.starts_with('.') || part == "__pycache__";
        let files = Confined::open(&self.dir)?.list(".")?.files.into_iter();
        Ok(files.filter(|file| !file.split('/').any(is_hidden)).take(FILES_LISTED).collect())
    }
}
