//! The loop in which the model reasons and acts.

use agentbus::Context;
use agentbus_llm::{Ending, LoopOutcome, Observation, ToolLoop};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error::Result;
use crate::prompt::{self, Occasion};
use crate::tools::{Purpose, offered};
use crate::trace::traced;
use crate::work::Work;

const CORRECTION: &str = "That was no tool call. Call a tool, or `finish` if you are done.";

pub(crate) async fn run(
    work: &mut Work,
    purpose: Purpose,
    occasion: Occasion,
    ctx: Option<&Context>,
) -> Result<LoopOutcome> {
    let (model, tools) = (work.home.toolbox.model()?, offered(work, purpose));
    let mut request = prompt::open(work, occasion).await?;
    let settings = ToolLoop::new()
        .max_turns(work.mind.character.config.turns())
        .max_concurrent(1)
        .require_tool(CORRECTION)
        .render(|Observation { turn, call, result, .. }| {
            observation(*turn, call.name(), result).to_string()
        });
    let running = async { Ok(settings.run(&model, &tools, &mut request, work, ctx).await?) };
    traced(tracing::debug_span!("react.loop"), running).await
}

/// What the model gave to `finish`, unless it ran out of turns.
pub(crate) fn finished<T: DeserializeOwned>(outcome: &LoopOutcome) -> Result<Option<T>> {
    match &outcome.ending {
        Ending::Tool(Observation { result: Ok(value), .. }) => Ok(Some(T::deserialize(value)?)),
        _ => Ok(None),
    }
}

/// What the model is shown of an action.
pub(crate) fn observation(turn: usize, action: &str, result: &Result<Value, String>) -> Value {
    let nothing = json!({});
    let (ok, text, data) = match result {
        Ok(Value::String(text)) => (true, &**text, &nothing),
        Ok(data) if data["ok"] == false => (false, "failed; see data", data),
        Ok(data) => (true, "see data", data),
        Err(error) => (false, &**error, &nothing),
    };
    json!({"turn": turn, "action": action, "ok": ok, "observation": text, "data": data})
}
