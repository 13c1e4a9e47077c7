//! The tool that reaches the environment's modules.

use std::sync::LazyLock;

use agentbus_llm::{Tool, ToolContext, ToolError, Toolset};
use agentbus_sim::{EnvRequest, Values};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::transaction::Transaction;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Request {
    /// What you want to know or do, in plain words. Each {name} is filled from the variables.
    pub(super) instruction: String,
    #[serde(default)]
    pub(super) variables: Map<String, Value>,
    /// Whether you only want to look.
    pub(super) readonly: Option<bool>,
    /// Further context for the environment's tools.
    pub(super) ctx: Option<Map<String, Value>>,
}

// Made once, as that derives and compiles their schemas.
pub(super) static ALL: LazyLock<Vec<Tool<Transaction>>> = LazyLock::new(all);

/// `ask_env`, which reaches the environment's modules.
pub fn environment() -> Toolset<Transaction> {
    ALL.iter().cloned().collect()
}

fn all() -> Vec<Tool<Transaction>> {
    let run = async |work: &mut Transaction, request, tool: ToolContext<'_>| {
        ask(work, request, tool).await
    };
    vec![Tool::with_state("ask_env", "Looks at the world around you, or acts in it.", run)]
}

pub(super) async fn ask(
    work: &Transaction,
    Request { instruction, variables, readonly, ctx }: Request,
    tool: ToolContext<'_>,
) -> Result<String, ToolError> {
    let request = match readonly.unwrap_or(work.readonly) {
        true => EnvRequest::readonly(instruction),
        false => work.check_writable().map(|()| EnvRequest::mutating(instruction))?,
    };
    let mut context = Values::of(ctx)?;
    context.set("variables", variables)?;
    let request = request.context(context).template_mode(true);
    Ok(work.home.toolbox.ask_env(request, tool.handler().ok()).await?.answer)
}
