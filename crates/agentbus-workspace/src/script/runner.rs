//! Runs a skill's script or a model's code, as a subprocess or as a Rust function.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use agentbus::BoxError;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::process::Command;

use super::interpreter::Interpreters;
use super::outcome::{Fault, ScriptOutput};
use super::process::{self, Launch};
use super::sandbox::Sandbox;
use crate::disk;
use crate::error::{InFile, Result};
use crate::folder::Confined;

/// All that a script gets of this process's environment.
const INHERITED: [&str; 5] = ["PATH", "LANG", "LC_ALL", "TZ", "SYSTEMROOT"];

type Function = dyn Fn(ScriptCall) -> BoxFuture<'static, Result<String, BoxError>> + Send + Sync;

/// What a [Rust function](crate::Setup::function) gets in place of a script's arguments and
/// environment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ScriptCall {
    /// The arguments.
    pub argv: Vec<String>,
    /// The skill's id.
    pub skill_id: String,
    /// The skill's name.
    pub skill_name: String,
    /// The skill's folder.
    pub skill_dir: PathBuf,
    /// The person's workspace.
    pub work_dir: PathBuf,
}

/// How scripts are run.
#[derive(Clone)]
pub(crate) struct Runner {
    pub(crate) interpreters: Interpreters,
    /// By the skill's id and the script's name.
    pub(crate) functions: BTreeMap<(String, String), Arc<Function>>,
    pub(crate) timeout: Duration,
    pub(crate) sandbox: Sandbox,
}

enum Program {
    Script(PathBuf, ScriptCall),
    Code { extension: String, code: String },
}

impl Default for Runner {
    fn default() -> Self {
        let (interpreters, functions, sandbox) = Default::default();
        Self { interpreters, functions, timeout: Duration::from_secs(30), sandbox }
    }
}

impl Runner {
    pub(crate) fn has_function(&self, skill: &str, script: &str) -> bool {
        self.functions.contains_key(&(skill.to_owned(), script.to_owned()))
    }

    /// The extensions of the languages that code can be in.
    pub(crate) fn languages(&self) -> Vec<String> {
        self.interpreters.extensions()
    }

    /// Runs the script with this path within the call's skill. `seconds` is the time that a model has set.
    pub(crate) async fn run(
        &self,
        script: &str,
        call: ScriptCall,
        seconds: Option<f64>,
    ) -> ScriptOutput {
        if let Some(function) = self.functions.get(&(call.skill_id.clone(), script.to_owned())) {
            return call_function(&**function, call, self.timeout(seconds)).await;
        }
        let (dir, script, work_dir) =
            (call.skill_dir.clone(), script.to_owned(), call.work_dir.clone());
        match disk::run(move || Confined::open(&dir)?.locate(&script)).await {
            Ok(script) => self.start(Program::Script(script, call), work_dir, seconds).await,
            Err(error) => ScriptOutput::refused(error),
        }
    }

    /// Runs code as a script with this extension, which is one of the [`languages`](Self::languages).
    pub(crate) async fn run_code(
        &self,
        extension: String,
        code: String,
        work_dir: PathBuf,
        seconds: Option<f64>,
    ) -> ScriptOutput {
        if !self.languages().contains(&extension) {
            return ScriptOutput::refused(format!("the languages are {:?}", self.languages()));
        }
        self.start(Program::Code { extension, code }, work_dir, seconds).await
    }

    async fn start(
        &self,
        program: Program,
        work_dir: PathBuf,
        seconds: Option<f64>,
    ) -> ScriptOutput {
        let (this, timeout) = (self.clone(), self.timeout(seconds));
        match process::run(move || this.prepare(program, &work_dir), timeout).await {
            Ok(ended) => ScriptOutput::of(ended, timeout),
            Err(error) => ScriptOutput::failure(Fault::Runtime, error),
        }
    }

    fn timeout(&self, seconds: Option<f64>) -> Duration {
        let given =
            seconds.filter(|it| *it > 0.0).and_then(|it| Duration::try_from_secs_f64(it).ok());
        given.unwrap_or(self.timeout)
    }

    fn prepare(&self, program: Program, work_dir: &Path) -> Result<Launch> {
        let scratch = tempfile::tempdir().in_file(std::env::temp_dir())?;
        let (script, call) = match program {
            Program::Script(script, call) => (script, Some(call)),
            Program::Code { extension, code } => {
                let script = scratch.path().join("code_to_run").with_extension(extension);
                std::fs::write(&script, code).in_file(&script)?;
                (script, None)
            }
        };
        let mut words = self.interpreters.command(&script);
        words.push(script.into());
        words.extend(call.iter().flat_map(|call| &call.argv).map(OsString::from));
        let skill_dir = call.as_ref().map(|call| &*call.skill_dir);
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .current_dir(work_dir)
            .env_clear()
            .envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
            .envs([("PYTHONUTF8", "1"), ("PYTHONDONTWRITEBYTECODE", "1")])
            // A script in `scripts/` may import from the top of its skill.
            .env("PYTHONPATH", skill_dir.unwrap_or(work_dir))
            .envs([("AGENT_WORK_DIR", work_dir), ("TMPDIR", scratch.path())]);
        if let Some(ScriptCall { skill_id, skill_name, skill_dir, .. }) = &call {
            command
                .envs([("SKILL_ID", skill_id), ("SKILL_NAME", skill_name)])
                .env("SKILL_DIR", skill_dir);
        }
        let own = [work_dir, scratch.path()];
        let permissions = self.sandbox.permissions(&self.interpreters.folders(), skill_dir, own);
        Ok(Launch { command, mode: self.sandbox.mode, permissions, scratch })
    }
}

async fn call_function(function: &Function, call: ScriptCall, timeout: Duration) -> ScriptOutput {
    let running = AssertUnwindSafe(async { function(call).await }).catch_unwind();
    match tokio::time::timeout(timeout, running).await {
        Ok(Ok(Ok(output))) => ScriptOutput::success(process::decode(output.as_bytes())),
        Ok(Ok(Err(error))) => ScriptOutput::failure(Fault::Runtime, error),
        Ok(Err(_)) => ScriptOutput::failure(Fault::Runtime, "the function panicked"),
        Err(_) => {
            ScriptOutput::failure(Fault::Timeout, format!("it was stopped after {timeout:?}"))
        }
    }
}
