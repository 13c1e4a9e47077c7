//! Scripts that run before and after each step.

use agentbus_files::truncate;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::manifest::Skill;
use crate::guard::Guard;
use crate::memory::Moment;
use crate::script::{Runner, ScriptOutput};
use crate::time;

const MAX_CHARS: usize = 1000;

/// When a hook runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Hook {
    /// Before the model is asked. What it prints enters the prompt, if it succeeds.
    PreStep,
    /// After the model has finished.
    PostStep,
}

/// What came of one hook.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HookResult {
    /// The skill that has the hook.
    pub skill_id: String,
    /// Which hook it is.
    pub hook_type: Hook,
    /// Whether it succeeded.
    pub ok: bool,
    /// Its exit code, if it ran and was not killed.
    pub exit_code: Option<i32>,
    /// The first 1,000 characters of its output.
    pub stdout: String,
    /// The first 1,000 characters of its errors, or why it could not run.
    pub stderr: String,
}

impl Hook {
    /// Runs this hook of each skill that has it, one after another.
    pub(crate) async fn run(
        self,
        skills: Vec<&Skill>,
        runner: &Runner,
        guard: &Guard,
        agent: u64,
        now: Moment,
    ) -> Vec<HookResult> {
        let arguments = json!({
            "hook_type": self,
            "tick": now.tick,
            "time": time::format(now.time),
            "agent_id": agent,
            "step_count": now.step,
        });
        let mut results = Vec::new();
        for skill in skills {
            let script = match self {
                Self::PreStep => skill.pre_step.as_deref(),
                Self::PostStep => skill.post_step.as_deref(),
            };
            if script.is_none() {
                continue;
            }
            let argv = vec!["--args-json".to_owned(), arguments.to_string()];
            let ScriptOutput { ok, exit_code, stdout, stderr, .. } =
                guard.around(skill.run(runner, script, argv, guard.folder.root(), None)).await;
            let [stdout, stderr] = [stdout, stderr].map(|text| truncate(&text, MAX_CHARS, ""));
            if !ok {
                tracing::warn!(skill = skill.id, hook = ?self, stderr, "a hook failed");
            }
            let skill_id = skill.id.clone();
            results.push(HookResult { skill_id, hook_type: self, ok, exit_code, stdout, stderr });
        }
        results
    }
}
