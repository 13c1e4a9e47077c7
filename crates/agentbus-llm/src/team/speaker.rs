//! Has a model choose who speaks next.

use agentbus::{Context, Result};
use serde_json::{Value, json};

use super::minutes::{Minutes, transcript};
use crate::agent::resolve;
use crate::chat::{ChatRequest, OutputFormat};
use crate::error::ErrorKind;
use crate::model::Model;

/// How many utterances the model reads.
const SHOWN: usize = 20;

/// The place of the participant whom the model names, if it names one.
pub(super) async fn select(
    names: &[String],
    minutes: &Minutes,
    model: &Model,
    ctx: &Context,
) -> Result<Option<usize>> {
    let runtime = ctx.runtime();
    let mut prompt = "Choose who speaks next in a group chat. The participants are:\n".to_owned();
    for name in names {
        let described = runtime.metadata(resolve(name, ctx.id().key())?).await?;
        prompt += &format!("- {name}: {}\n", described.description);
    }
    let schema = json!({
        "type": "object",
        "properties": { "speaker": { "type": "string", "enum": names } },
        "required": ["speaker"],
    });
    let request = ChatRequest::new()
        .system(prompt + r#"Answer with JSON of the form {"speaker": NAME}."#)
        .user(transcript(minutes.last(SHOWN)))
        .format(OutputFormat::JsonSchema(schema));
    match model.structured::<Value>(&request, ctx).await {
        Ok(choice) => Ok(names.iter().position(|name| choice["speaker"] == *name)),
        Err(error) if error.kind() == ErrorKind::InvalidOutput => {
            tracing::warn!(chat = %ctx.id(), %error, "the next in order speaks");
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}
