//! Stands in for a model.

use std::time::Duration;

use agentbus_llm::{Call, ChatMessage, ChatResponse, Delta, Error, ModelClient, Role, ToolCall};
use serde_json::json;

const PAUSE_AFTER_WORD: Duration = Duration::from_millis(20);
const MAX_COUNT: u32 = 10_000;

/// It answers `refund CENTS` and `cancel ORDER` with a call of the tool, and `count N` with a long answer.
pub(crate) struct Script;

#[agentbus::async_trait]
impl ModelClient for Script {
    fn name(&self) -> &str {
        "script"
    }

    async fn complete(&self, call: Call<'_>) -> Result<ChatResponse, Error> {
        let response = respond(&call.request().messages);
        for word in response.text().split_inclusive(' ') {
            call.send(Delta::Text(word.to_owned())).await;
            tokio::time::sleep(PAUSE_AFTER_WORD).await;
        }
        Ok(response)
    }
}

fn respond(messages: &[ChatMessage]) -> ChatResponse {
    // The agent puts its own remarks in brackets.
    let is_customers = |it: &&ChatMessage| it.role() == Role::User && !it.text().starts_with('(');
    let Some(text) = messages.last().filter(is_customers).map(ChatMessage::text) else {
        let result = messages.iter().rfind(|it| it.role() == Role::Tool).map(ChatMessage::text);
        return format!("The result is {}", result.unwrap_or_default()).into();
    };
    let call = |tool, arguments| {
        let call = ToolCall::new(format!("call_{}", messages.len()), tool, arguments);
        let mut response = ChatResponse::calling([(tool, json!({}))]);
        response.message = ChatMessage::assistant("").with_tool_call(call);
        response
    };
    match text.split_once(' ').and_then(|(word, number)| Some((word, number.parse::<u32>().ok()?)))
    {
        Some(("refund", cents)) => call("refund", json!({ "cents": cents })),
        Some(("cancel", order)) => call("cancel_order", json!({ "order": order })),
        Some(("count", to)) => {
            Vec::from_iter((1..=to.min(MAX_COUNT)).map(|n| n.to_string())).join(" ").into()
        }
        _ => format!("That is message {} from you.", messages.iter().filter(is_customers).count())
            .into(),
    }
}
