//! The agent that talks to one customer.

use agentbus::prelude::*;
use agentbus_llm::{
    Approvals, ChatMessage, ChatResponse, Conversational, Model, Role, Scripted, Tool, ToolLoop,
};
use serde::Deserialize;
use serde_json::json;

const INSTRUCTION: &str = "You work at a shop's support desk. Be brief. You can give refunds.";
const MAX_RESIDENT: usize = 10_000;

#[derive(Deserialize, schemars::JsonSchema)]
struct Refund {
    /// The amount in cents.
    cents: u32,
}

pub(crate) async fn register(runtime: &Runtime, model: Model) -> Result<()> {
    let refund = async |refunded: &mut u64, Refund { cents }, _: agentbus_llm::ToolContext<'_>| {
        *refunded += u64::from(cents);
        Ok(json!({ "refunded_in_all": refunded }))
    };
    Conversational::with_state("clerk", INSTRUCTION, model, |_| 0)
        .tool(Tool::with_state("refund", "Pays money back to the customer", refund))
        .tool_loop(ToolLoop::new().stream(true).approver(Approvals::new()))
        .register(runtime)
        .durable()
        .max_resident(MAX_RESIDENT)
        .await
}

/// Stands in for a model. It answers `refund CENTS` with a call of the tool.
pub(crate) fn script() -> Scripted {
    Scripted::from_fn(|request| {
        let Some(last) = request.messages.last() else { return Ok("Hello.".into()) };
        let (text, messages) = (last.text(), request.messages.iter());
        // The agent puts its own remarks in brackets.
        let is_customers =
            |it: &ChatMessage| it.role() == Role::User && !it.text().starts_with('(');
        Ok(match text.strip_prefix("refund ").and_then(|cents| cents.parse::<u32>().ok()) {
            _ if !is_customers(last) => {
                let result =
                    messages.rev().find(|it| it.role() == Role::Tool).map(ChatMessage::text);
                format!("The result is {}", result.unwrap_or_default()).into()
            }
            Some(cents) => ChatResponse::calling([("refund", json!({ "cents": cents }))]),
            None => {
                let count = messages.filter(|message| is_customers(message)).count();
                format!("That is message {count} from you.").into()
            }
        })
    })
}
