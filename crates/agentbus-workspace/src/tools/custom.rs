//! Chooses the tools for a piece of work.

use std::sync::LazyLock;

use agentbus_llm::{Tool, ToolContext, Toolset};
use agentbus_sim::Values;
use serde_json::Value;

use super::finish::Purpose;
use super::{environment, files, memory, skills, todos};
use crate::work::Work;

type Condition = fn(&Work) -> bool;

/// Made once, as that derives and compiles their schemas.
static STANDARD: LazyLock<[(Vec<Tool<Work>>, Condition); 7]> = LazyLock::new(|| {
    [
        (files::reading(), |_| true),
        (files::writing(), |work| !work.readonly),
        (skills::all(), |_| true),
        (environment::all(), |_| true),
        (memory::all(), |work| work.mind.memories.is_some()),
        (todos::reading(), |work| work.mind.todos.is_some()),
        (todos::writing(), |work| work.mind.todos.is_some() && !work.readonly),
    ]
});

pub(crate) fn offered(work: &Work, purpose: Purpose) -> Toolset<Work> {
    let standard = STANDARD.iter().filter(|(_, is_offered)| is_offered(work));
    let custom = work.home.setup.0.tools.iter().filter(|_| !work.readonly).map(on_context);
    standard.flat_map(|(tools, _)| tools.clone()).chain(custom).chain([purpose.finish()]).collect()
}

/// Gives one of the program's tools the person's context as its state.
fn on_context(tool: &Tool<Values>) -> Tool<Work> {
    let (spec, name) = (tool.spec(), tool.spec().name().to_owned());
    let call = async move |work: &mut Work, arguments: Value, tool: ToolContext<'_>| {
        let (tools, context) = (&work.home.setup.0.tools, &mut work.mind.extras.context);
        tools.call(&name, arguments, context, tool.handler().ok()).await
    };
    Tool::with_state(spec.name(), spec.description(), call).parameters(spec.parameters().clone())
}
