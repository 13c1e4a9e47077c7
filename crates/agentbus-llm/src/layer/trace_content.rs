//! Puts what is said into the spans of model calls.

use async_trait::async_trait;
use serde_json::{Value, json};
use tracing::field::display;

use crate::chat::{ChatMessage, ChatResponse, Part};
use crate::client::{Call, ModelClient};
use crate::error::Result;
use crate::model::Model;
use crate::telemetry::finish_reason;

struct Traced(Model);

impl Model {
    /// Adds each request's messages and its answer to the call's span, as `gen_ai.input.messages` and
    /// `gen_ai.output.messages`. They have tools' arguments and results, and only a mention of each attachment.
    #[must_use]
    pub fn trace_content(self) -> Self {
        Self::new(Traced(self))
    }
}

/// In the form of OpenTelemetry's GenAI conventions.
fn describe(message: &ChatMessage) -> Value {
    let parts = message.parts().iter().map(|part| match (part, message.tool_call_id()) {
        (Part::Text(text), Some(id)) => {
            json!({ "type": "tool_call_response", "id": id, "response": text })
        }
        (Part::Text(text), None) => json!({ "type": "text", "content": text }),
        (Part::Image(_), _) => json!({ "type": "text", "content": "[an image]" }),
        (Part::Attachment(it), _) => json!({ "type": "text", "content": it.mention("") }),
    });
    let calls = message.tool_calls().iter().map(|call| {
        json!({ "type": "tool_call", "id": call.id(), "name": call.name(), "arguments": call.arguments_object() })
    });
    json!({ "role": message.role(), "parts": Vec::from_iter(parts.chain(calls)) })
}

#[async_trait]
impl ModelClient for Traced {
    fn name(&self) -> &str {
        self.0.name()
    }

    async fn complete(&self, call: Call<'_>) -> Result<ChatResponse> {
        let result = ModelClient::complete(&self.0, call).await;
        if let Some(span) = call.span.filter(|it| !it.is_disabled()) {
            let input = Value::from_iter(call.request().messages.iter().map(describe));
            span.record("gen_ai.input.messages", display(input));
            if let Ok(response) = &result {
                let mut output = describe(&response.message);
                output["finish_reason"] = finish_reason(response).into();
                span.record("gen_ai.output.messages", display(json!([output])));
            }
        }
        result
    }
}
