//! Runs a skill's script, as a subprocess or as a Rust function.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use agentbus::BoxError;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use tokio::process::Command;

use super::manifest::Skill;
use super::process::{self, Ended};
use crate::disk;
use crate::folder::Confined;

/// All that a script gets of this process's environment.
const INHERITED: [&str; 6] = ["PATH", "LANG", "LC_ALL", "TZ", "TMPDIR", "SYSTEMROOT"];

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

#[derive(Debug, Serialize)]
pub(crate) struct Outcome {
    pub(super) ok: bool,
    pub(super) exit_code: Option<i32>,
    pub(super) stdout: String,
    pub(super) stderr: String,
    error_type: Fault,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
enum Fault {
    None,
    Validation,
    Timeout,
    Runtime,
}

impl Outcome {
    pub(crate) fn success(stdout: String) -> Self {
        let (exit_code, stderr) = (Some(0), String::new());
        Self { ok: true, exit_code, stdout, stderr, error_type: Fault::None }
    }

    pub(crate) fn refused(why: impl ToString) -> Self {
        Self::failure(Fault::Validation, why)
    }

    fn failure(error_type: Fault, why: impl ToString) -> Self {
        let (stdout, stderr) = (String::new(), process::decode(why.to_string().as_bytes()));
        Self { ok: false, exit_code: None, stdout, stderr, error_type }
    }

    fn of(Ended { status, stdout, mut stderr }: Ended, timeout: Duration) -> Self {
        let error_type = match status {
            Some(status) if status.success() => Fault::None,
            Some(_) => Fault::Runtime,
            None => {
                stderr.insert_str(0, &format!("the script was stopped after {timeout:?}\n"));
                Fault::Timeout
            }
        };
        let (ok, exit_code) = (matches!(error_type, Fault::None), status.and_then(|it| it.code()));
        Self { ok, exit_code, stdout, stderr, error_type }
    }
}

/// How scripts are run.
#[derive(Clone)]
pub(crate) struct Runner {
    /// By extension.
    pub(crate) interpreters: BTreeMap<String, PathBuf>,
    /// By the skill's id and the script's name.
    pub(crate) functions: BTreeMap<(String, String), Arc<Function>>,
    pub(crate) timeout: Duration,
}

impl Default for Runner {
    fn default() -> Self {
        let interpreters = [("py", "python3"), ("sh", "sh"), ("js", "node")];
        let interpreters = interpreters.map(|(ending, program)| (ending.into(), program.into()));
        let timeout = Duration::from_secs(30);
        Self { interpreters: interpreters.into(), functions: BTreeMap::new(), timeout }
    }
}

impl Runner {
    pub(super) fn has_function(&self, skill: &str, script: &str) -> bool {
        self.functions.contains_key(&(skill.to_owned(), script.to_owned()))
    }

    /// Runs `script`, or else the skill's default one.
    pub(crate) async fn run(
        &self,
        skill: &Skill,
        script: Option<&str>,
        argv: Vec<String>,
        work_dir: &Path,
        timeout: Duration,
    ) -> Outcome {
        let Some(script) = script.or(skill.script.as_deref()).map(str::to_owned) else {
            return Outcome::refused(format!("the skill `{}` has no default script", skill.id));
        };
        let call = ScriptCall {
            argv,
            skill_id: skill.id.clone(),
            skill_name: skill.name.clone(),
            skill_dir: skill.dir.clone(),
            work_dir: work_dir.to_owned(),
        };
        if let Some(function) = self.functions.get(&(skill.id.clone(), script.clone())) {
            return call_function(&**function, call, timeout).await;
        }
        let dir = skill.dir.clone();
        match disk::run(move || Confined::open(&dir)?.locate(&script)).await {
            Ok(script) => match process::run(self.command(&script, call), timeout).await {
                Ok(ended) => Outcome::of(ended, timeout),
                Err(error) => Outcome::failure(Fault::Runtime, error),
            },
            Err(error) => Outcome::refused(error),
        }
    }

    fn command(&self, script: &Path, call: ScriptCall) -> Command {
        let ending = script.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let interpreter = self.interpreters.get(&ending);
        let mut command = Command::new(interpreter.map_or(script, PathBuf::as_path));
        command
            .args(interpreter.map(|_| script))
            .args(call.argv)
            .current_dir(&call.work_dir)
            .env_clear()
            .envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
            .envs([("PYTHONUTF8", "1"), ("PYTHONDONTWRITEBYTECODE", "1")])
            .envs([("SKILL_ID", call.skill_id), ("SKILL_NAME", call.skill_name)])
            .envs([("SKILL_DIR", call.skill_dir), ("AGENT_WORK_DIR", call.work_dir)]);
        command
    }
}

async fn call_function(function: &Function, call: ScriptCall, timeout: Duration) -> Outcome {
    let running = AssertUnwindSafe(async { function(call).await }).catch_unwind();
    match tokio::time::timeout(timeout, running).await {
        Ok(Ok(Ok(output))) => Outcome::success(process::decode(output.as_bytes())),
        Ok(Ok(Err(error))) => Outcome::failure(Fault::Runtime, error),
        Ok(Err(_)) => Outcome::failure(Fault::Runtime, "the function panicked"),
        Err(_) => Outcome::failure(Fault::Timeout, format!("it was stopped after {timeout:?}")),
    }
}
