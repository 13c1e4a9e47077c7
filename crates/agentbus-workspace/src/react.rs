//! The loop in which the model reasons and acts.

use agentbus::Context;
use agentbus_files::truncate;
use agentbus_llm::{ChatRequest, Ending, LoopOutcome, Model, Observation, ToolLoop, Toolset};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::Result;
use crate::memory::NewEpisode;
use crate::trace::traced;

const CORRECTION: &str = "That was no tool call. Call a tool, or `finish` if you are done.";

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Recollection {
    /// What is worth remembering of this step, the main thing first.
    #[schemars(length(min = 1, max = 8))]
    pub(crate) memories: Vec<NewEpisode>,
}

pub(crate) async fn run<S: Send>(
    model: &Model,
    turns: usize,
    tools: &Toolset<S>,
    request: &mut ChatRequest,
    state: &mut S,
    ctx: Option<&Context>,
) -> Result<LoopOutcome> {
    let settings =
        ToolLoop::new().max_turns(turns).max_concurrent(1).require_tool(CORRECTION).render(
            |Observation { turn, call, result, .. }| {
                observation(*turn, call.name(), result).to_string()
            },
        );
    let running = async { Ok(settings.run(model, tools, request, state, ctx).await?) };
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

/// What the model wants remembered of a step. If it never said, that is made from what was `seen`
/// before the loop and done in it.
pub(crate) fn episodes(
    outcome: &LoopOutcome,
    seen: &[Value],
    step: u64,
) -> Result<Vec<NewEpisode>> {
    if let Some(Recollection { memories }) = finished(outcome)? {
        return Ok(memories);
    }
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let seen = seen.iter().map(|it| (text(&it["action"]), text(&it["observation"])));
    let done = outcome.observations.iter().map(|it| (it.call.name().to_owned(), it.text()));
    let parts = seen.chain(done).filter(|(_, text)| !matches!(text.trim(), "" | "{}"));
    let parts =
        parts.take(5).map(|(action, text)| format!("{action}: {}", truncate(&text, 160, "")));
    let story = Some(parts.collect::<Vec<_>>().join("; ")).filter(|story| !story.is_empty());
    let story = story.as_deref().unwrap_or("Nothing was seen or done.");
    Ok(vec![NewEpisode::fallback(&format!("Step {step} ran out of turns. {story}"))])
}
