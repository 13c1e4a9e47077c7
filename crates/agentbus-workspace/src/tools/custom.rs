//! The program's own tools.

use agentbus_llm::{Tool, ToolContext};
use agentbus_sim::Values;
use serde_json::Value;

use crate::transaction::Transaction;

/// Gives one of them the person's context as its state.
pub(super) fn on_context(tool: &Tool<Values>) -> Tool<Transaction> {
    let (spec, name) = (tool.spec(), tool.spec().name().to_owned());
    let call = async move |work: &mut Transaction, arguments: Value, tool: ToolContext<'_>| {
        let tools = work.home.setup.0.tools.clone();
        tools.call(&name, arguments, &mut work.extras_mut().context, tool.handler().ok()).await
    };
    Tool::with_state(spec.name(), spec.description(), call).parameters(spec.parameters().clone())
}
