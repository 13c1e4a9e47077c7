//! The agent that talks to one customer.

use agentbus::prelude::*;
use agentbus_llm::{Approvals, Conversation, Conversational, Model, Tool, ToolContext, ToolLoop};
use serde::Deserialize;
use serde_json::{Value, json};

const INSTRUCTION: &str =
    "You work at a shop's support desk. Be brief. You can cancel orders and give refunds.";
const MAX_RESIDENT: usize = 10_000;

#[derive(Deserialize, schemars::JsonSchema)]
struct Refund {
    /// The amount in cents.
    cents: u32,
}

#[derive(Deserialize, schemars::JsonSchema)]
struct Cancel {
    /// The order's number.
    order: u32,
}

/// Every call waits for an approval: a refund for a supervisor's, and a cancellation for the customer's.
pub(crate) async fn register(runtime: &Runtime, model: Model) -> Result<()> {
    let refund = async |refunded: &mut u64, Refund { cents }, _: ToolContext<'_>| {
        *refunded += u64::from(cents);
        Ok(json!({ "refunded_in_all": refunded }))
    };
    Conversational::with_state("clerk", INSTRUCTION, model, |_| 0)
        .tool(Tool::with_state("refund", "Pays money back to the customer", refund))
        .tool(Tool::new("cancel_order", "Cancels an order", async |Cancel { order }| {
            Ok(json!({ "cancelled": order }))
        }))
        .tool_loop(ToolLoop::new().stream(true).approver(Approvals::new()))
        .register(runtime)
        .durable()
        .max_resident(MAX_RESIDENT)
        .await
}

pub(crate) fn opening_hours() -> Tool {
    Tool::new("opening_hours", "Says when the shop is open", async |()| {
        Ok("Monday to Saturday, 9 to 18")
    })
}

/// The part of a clerk's state that its customer may see.
pub(crate) async fn refunded(runtime: Runtime, clerk: AgentId) -> Result<Value> {
    let state = runtime.operations().agent(clerk).await?.and_then(|it| it.state);
    let state = state.and_then(|it| serde_json::from_str::<Conversation<u64>>(it.get()).ok());
    Ok(json!({ "refunded": state.map(|it| it.own) }))
}
