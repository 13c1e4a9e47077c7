//! The arguments of the tools that persons and other agents share. Their doc comments are for the model.

use std::path::PathBuf;

use agentbus_llm::Tool;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::script::{Runner, ScriptOutput};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Named {
    /// The skill's name or id.
    pub(crate) skill_name: String,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ReadFile {
    /// The skill's name or id.
    pub(crate) skill_name: String,
    /// Relative to the skill's folder.
    pub(crate) path: String,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Execute {
    /// The skill's name or id.
    pub(crate) skill_name: String,
    /// Relative to the skill's folder. Leave it out for the skill's main script.
    pub(crate) script_path: Option<String>,
    /// The arguments, one in each element. No shell reads them.
    pub(crate) argv: Option<Vec<String>>,
    /// For a skill of the environment: whether you only want to look.
    pub(crate) readonly: Option<bool>,
    #[schemars(range(min = 0, max = 600))]
    pub(crate) timeout_sec: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Code {
    /// The extension that a file with this code would have.
    language: String,
    /// A whole program. Print what you want to see.
    #[schemars(length(max = 1_000_000))]
    code: String,
    #[schemars(range(min = 0, max = 600))]
    timeout_sec: Option<f64>,
}

impl Code {
    pub(crate) async fn run(self, runner: &Runner, work_dir: PathBuf) -> ScriptOutput {
        runner.run_code(self.language, self.code, work_dir, self.timeout_sec).await
    }
}

/// Has `make` build the tool from its name and description, and lists the languages in its schema.
pub(crate) fn code_tool<S>(runner: &Runner, make: impl FnOnce(&str, &str) -> Tool<S>) -> Tool<S> {
    let tool = make("run_code", "Runs a program in your folder, where its files stay for later.");
    let mut schema = tool.spec().parameters().clone();
    schema["properties"]["language"]["enum"] = runner.languages().into();
    tool.parameters(schema)
}
