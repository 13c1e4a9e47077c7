//! Knows in whose conversation a handler is working.
//!
//! That is the key of the requester with whom the work began. It differs from the agent's own key where one
//! agent or team serves many.

use agentbus::{AgentId, Context};

tokio::task_local! {
    /// With the agent that it holds for, as one handler may run within the task of another.
    static CONVERSATION: (AgentId, String);
}

pub(crate) fn within<F: Future>(
    ctx: &Context,
    conversation: &str,
    work: F,
) -> impl Future<Output = F::Output> + use<F> {
    CONVERSATION.scope((ctx.id().clone(), conversation.to_owned()), work)
}

pub(crate) fn conversation_of(ctx: &Context) -> String {
    let given = CONVERSATION.try_with(|(agent, key)| (agent == ctx.id()).then(|| key.clone()));
    given.ok().flatten().unwrap_or_else(|| ctx.sender().unwrap_or(ctx.id()).key().to_owned())
}
