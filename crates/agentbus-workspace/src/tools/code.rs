//! The tool that runs a model's code in the workspace.

use agentbus_llm::{Tool, ToolContext};

use crate::arguments::{Code, code_tool};
use crate::setup::Setup;
use crate::transaction::Transaction;

/// `run_code`, which runs what the model has written as a script, in the workspace and its
/// [`Sandbox`](crate::Sandbox). It is not among the [`standard`](super::standard) tools.
pub fn code(setup: &Setup) -> Tool<Transaction> {
    let run = async |work: &mut Transaction, call: Code, _: ToolContext<'_>| {
        work.check_writable()?;
        let code = call.run(&work.home.setup.0.runner, work.path().to_owned());
        Ok(work.guard().around(code).await)
    };
    code_tool(&setup.0.runner, |name, description| Tool::with_state(name, description, run))
}
