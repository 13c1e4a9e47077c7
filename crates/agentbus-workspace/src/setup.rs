//! What a program gives its persons, beyond what their folders hold.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use agentbus::BoxError;
use agentbus_llm::{Tool, Toolset};
use agentbus_sim::Values;

use crate::config::Config;
use crate::folder::{SKILLS, run_of};
use crate::script::{Runner, Sandbox, ScriptCall};
use crate::skill::Source;

/// Skills, tools and prompts that come from the program. Cloning is cheap.
///
/// ```
/// # use agentbus_llm::Tool;
/// # use agentbus_workspace::Setup;
/// let setup = Setup::new()
///     .built_in_skills("skills")
///     .function("built-in@almanac", "forecast", async |_| Ok("Rain by noon".to_owned()))
///     .tool(Tool::new("ring", "Rings the shop's bell", async |()| Ok("ding")));
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Setup(pub(crate) Arc<Settings>);

#[derive(Clone, Default)]
pub(crate) struct Settings {
    built_in: Vec<PathBuf>,
    extra: Vec<PathBuf>,
    pub(crate) runner: Runner,
    pub(crate) tools: Toolset<Values>,
    pub(crate) instruction: Option<String>,
    pub(crate) situation: Option<String>,
    pub(crate) stream_capacity: Option<usize>,
}

impl Setup {
    /// No built-in skills, and the standard tools and prompt.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a folder of skills that come with the program. Their ids are `built-in@name`.
    pub fn built_in_skills(self, dir: impl Into<PathBuf>) -> Self {
        self.with(|settings| settings.built_in.push(dir.into()))
    }

    /// Adds a folder of skills, relative to each workspace, after those of its `config.json`.
    pub fn extra_skill_path(self, dir: impl Into<PathBuf>) -> Self {
        self.with(|settings| settings.extra.push(dir.into()))
    }

    /// Runs scripts with this extension through `program`. Others run through the program of their
    /// `#!` line, or else `python3` for `py`, `node` for `js`, `sh` or `bash`, or else must be executable.
    /// A `#!` line counts only if its program is installed. Python is told to use UTF-8, and can import
    /// from the script's folder and the skill's.
    pub fn interpreter(self, extension: &str, program: impl Into<PathBuf>) -> Self {
        let extension = extension.trim_start_matches('.').to_lowercase();
        self.with(|settings| drop(settings.runner.interpreters.0.insert(extension, program.into())))
    }

    /// Sets what scripts may reach. By default that is their skill and their workspace.
    pub fn sandbox(self, sandbox: Sandbox) -> Self {
        self.with(|settings| settings.runner.sandbox = sandbox)
    }

    /// How long a hook may run, and a script for which the model sets no time. The default is 30 s.
    pub fn script_timeout(self, timeout: Duration) -> Self {
        self.with(|settings| settings.runner.timeout = timeout)
    }

    /// How many entries a workspace's [stream](crate::Extras::memory) keeps. The default is 1,000.
    /// Only entries that a step has seen are forgotten: a save that would drop another one fails.
    pub fn stream_capacity(self, entries: usize) -> Self {
        self.with(|settings| settings.stream_capacity = Some(entries))
    }

    /// Makes a function stand for the script with this name in the skill with this id. No such file
    /// need exist. What it returns is the script's output, and a timeout drops its future.
    /// It is part of the program, and so is not confined.
    pub fn function<F>(
        self,
        skill_id: impl Into<String>,
        script: impl Into<String>,
        run: impl Fn(ScriptCall) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<String, BoxError>> + Send + 'static,
    {
        self.with(|settings| {
            let key = (skill_id.into(), script.into());
            settings.runner.functions.insert(key, Arc::new(move |call| Box::pin(run(call))));
        })
    }

    /// Offers the model a tool, in place of any standard one with its name other than `finish`. Its
    /// state is the person's [context](crate::Extras::context). Readonly questions do not have it.
    pub fn tool(self, tool: Tool<Values>) -> Self {
        self.with(|settings| settings.tools.insert(tool))
    }

    /// Replaces the [template](agentbus_sim::Memory::render) of the system message. Beside the
    /// profile, status and context, it can use `${context.prompt.X}`, where X is `name`, `world`,
    /// `profile`, `skills`, `memory`, `episodes`, `todos`, `hooks`, `observations`, `time` or `task`.
    pub fn instruction(self, template: impl Into<String>) -> Self {
        self.with(|settings| settings.instruction = Some(template.into()))
    }

    /// As [`instruction`](Self::instruction), for the user message that follows it.
    pub fn situation(self, template: impl Into<String>) -> Self {
        self.with(|settings| settings.situation = Some(template.into()))
    }

    /// Where a workspace's skills are looked for, in order, but for the environment's.
    pub(crate) fn sources(&self, root: &Path, config: &Config) -> Vec<Source> {
        let own = run_of(root).into_iter().chain([root]).map(|dir| Source::usual(dir.join(SKILLS)));
        let extra = config.extra_skill_paths.iter().chain(&self.0.extra);
        let extra = extra.map(|dir| Source::named("custom", root.join(dir)));
        let built_in = self.0.built_in.iter().map(|dir| Source::named("built-in", dir.clone()));
        built_in.chain(own).chain(extra).collect()
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl fmt::Debug for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Setup").field("tools", &self.0.tools).finish_non_exhaustive()
    }
}
