//! The seam between the tool loop and whatever allows its calls.

use async_trait::async_trait;

use super::error::ToolError;
use super::function::ToolContext;
use crate::chat::ToolCall;

/// Decides whether a call may run. A plain function of the call is one, and
/// [`Approvals`](crate::Approvals) asks a person.
#[async_trait]
pub trait Approver: Send + Sync + 'static {
    /// Sees each call whose arguments are valid. A recoverable error goes back to the model in
    /// place of the result, and a fatal one ends the loop. The future is dropped on a cancel,
    /// and when another call ends the loop.
    ///
    /// The id of the approval is [`tool.idempotency_key()`](ToolContext::idempotency_key), and not
    /// that of the call, which may come again. One that asks an [`Approvals`](crate::Approvals) in turn
    /// must pass its error on, and sees the call again once a person has approved or edited it. It may ask
    /// several, and an edit then goes to the others again.
    async fn approve(&self, call: &ToolCall, tool: ToolContext<'_>) -> Result<(), ToolError>;
}

#[async_trait]
impl<F: Fn(&ToolCall) -> Result<(), ToolError> + Send + Sync + 'static> Approver for F {
    async fn approve(&self, call: &ToolCall, _: ToolContext<'_>) -> Result<(), ToolError> {
        self(call)
    }
}
