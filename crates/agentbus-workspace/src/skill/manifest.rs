//! Reads `SKILL.md`.

use std::path::{Path, PathBuf};

use agentbus_sim::files::read_text;
use serde::Deserialize;

use crate::error::{InFile, Result, invalid};
use crate::folder::Confined;

pub(super) const FILE: &str = "SKILL.md";
const LARGEST_FILE: u64 = 256 << 10;
const DEEPEST_YAML: usize = 16;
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

#[derive(Default, Deserialize)]
struct FrontMatter {
    name: Option<String>,
    description: Option<String>,
    script: Option<String>,
    hooks: Option<Hooks>,
}

#[derive(Default, Deserialize)]
struct Hooks {
    pre_step: Option<String>,
    post_step: Option<String>,
}

impl Skill {
    /// `is_function` says whether a skill's id and a script's name stand for a Rust function.
    pub(super) fn read(
        dir: &Path,
        namespace: &str,
        is_function: impl Fn(&str, &str) -> bool,
    ) -> Result<Self> {
        let path = dir.join(FILE);
        let text = read_text(&path, LARGEST_FILE)?.replace("\r\n", "\n").replace('\r', "\n");
        let (yaml, instructions) = split(&text).in_file(&path)?;
        let FrontMatter { name, description, script, hooks } = parse(yaml).in_file(&path)?;
        let name = match name.as_deref().map(str::trim) {
            None | Some("") => dir.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            Some(name) => name.to_owned(),
        };
        let (id, dir) = (format!("{namespace}@{name}"), dir.canonicalize().in_file(dir)?);
        let files = Confined::open(&dir)?;
        let Hooks { pre_step, post_step } = hooks.unwrap_or_default();
        let [script, pre_step, post_step] = [script, pre_step, post_step].map(|script| {
            let script = script?.trim().replace('\\', "/");
            (is_function(&id, &script) || files.locate(&script).is_ok()).then_some(script)
        });
        let description = description.unwrap_or_default().trim().to_owned();
        let instructions = instructions.trim().to_owned();
        Ok(Self { id, name, description, instructions, dir, script, pre_step, post_step })
    }

    /// Whether an environment module offers it.
    pub(crate) fn is_of_environment(&self) -> bool {
        self.id.starts_with("env:")
    }

    /// The first 200 of its files, but for hidden ones.
    pub(crate) fn files(&self) -> Result<Vec<String>> {
        let is_hidden = |part: &str| part.starts_with('.') || part == "__pycache__";
        let files = Confined::open(&self.dir)?.list(".")?.files.into_iter();
        Ok(files.filter(|file| !file.split('/').any(is_hidden)).take(FILES_LISTED).collect())
    }
}

/// The front matter keeps its first `---`, so that its lines have the file's numbers.
fn split(text: &str) -> Result<(&str, &str)> {
    let is_rule = |line: &str| line.trim_end() == "---";
    let (mut end, mut opened) = (0, None);
    for (number, line) in (1..).zip(text.split_inclusive('\n')) {
        let start = end;
        end += line.len();
        match opened {
            Some(_) if is_rule(line) => return Ok((&text[..start], &text[end..])),
            None if is_rule(line) => opened = Some(number),
            None if !line.trim().is_empty() => break,
            _ => {}
        }
    }
    match opened {
        Some(line) => {
            Err(invalid(format!("the front matter from line {line} has no closing `---`")))
        }
        None => Ok(("", text)),
    }
}

fn parse(yaml: &str) -> Result<FrontMatter> {
    if yaml.is_empty() {
        return Ok(FrontMatter::default());
    }
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_depth: DEEPEST_YAML },
        with_snippet: false,
    };
    let front: Result<Option<FrontMatter>, _> = serde_saphyr::from_str_with_options(yaml, options);
    front.map(Option::unwrap_or_default).map_err(|fault| invalid(fault.to_string()))
}
