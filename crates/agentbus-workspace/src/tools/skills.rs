//! Tools for using skills.

use std::sync::LazyLock;

use agentbus_llm::{Tool, ToolContext, ToolError, Toolset};
use serde_json::Map;

use super::environment::{self, Request};
use crate::arguments::{Execute, Named, ReadFile};
use crate::script::ScriptOutput;
use crate::transaction::Transaction;

// Made once, as that derives and compiles their schemas.
pub(super) static ALL: LazyLock<Vec<Tool<Transaction>>> = LazyLock::new(all);

/// `activate_skill`, `deactivate_skill`, `read_skill_file` and `execute_skill_script`.
pub fn skills() -> Toolset<Transaction> {
    ALL.iter().cloned().collect()
}

fn all() -> Vec<Tool<Transaction>> {
    let activate = async |work: &mut Transaction, Named { skill_name }, _: ToolContext<'_>| {
        Ok(work.activate_skill(&skill_name)?)
    };
    let deactivate = async |work: &mut Transaction, Named { skill_name }, _: ToolContext<'_>| {
        let definition = &mut work.changing().definition;
        let id = definition.skill(&skill_name)?.id.clone();
        definition.identity.skills.activated.remove(&id);
        Ok(format!("{id} is not active now"))
    };
    let read = async |work: &mut Transaction, ReadFile { skill_name, path }, _: ToolContext<'_>| {
        Ok(work.contents.definition.skill(&skill_name)?.read_file(path).await?)
    };
    let run =
        async |work: &mut Transaction, call, tool: ToolContext<'_>| execute(work, call, tool).await;
    vec![
        Tool::with_state(
            "activate_skill",
            "Takes up a skill, and gives its instructions.",
            activate,
        ),
        Tool::with_state("deactivate_skill", "Puts a skill aside.", deactivate),
        Tool::with_state("read_skill_file", "Reads one of a skill's files.", read),
        Tool::with_state("execute_skill_script", "Runs one of a skill's scripts.", run),
    ]
}

async fn execute(
    work: &Transaction,
    call: Execute,
    tool: ToolContext<'_>,
) -> Result<ScriptOutput, ToolError> {
    let Execute { skill_name, script_path, argv, readonly, timeout_sec } = call;
    let argv = argv.unwrap_or_default();
    if let Ok(skill) = work.contents.definition.skill(&skill_name)
        && skill.is_of_environment()
    {
        let (name, description, words) = (&skill.name, &skill.description, argv.join(" "));
        let instruction = format!("Use the skill {name} ({description}): {words}");
        let request = Request { instruction, variables: Map::new(), readonly, ctx: None };
        return environment::ask(work, request, tool).await.map(ScriptOutput::success);
    }
    Ok(work.run_script_for(&skill_name, script_path.as_deref(), argv, timeout_sec).await)
}
