//! The seam between agents and model providers.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use agentbus::AgentId;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::budget::TokenBudget;
use crate::chat::{ChatRequest, ChatResponse};
use crate::error::Result;

/// How many unread deltas make a client wait.
const UNREAD_DELTAS: usize = 64;

/// A provider, or a layer around one. Callers use it through a [`Model`](crate::Model).
///
/// ```
/// use agentbus_llm::{Call, ChatResponse, Delta, Error, ModelClient};
///
/// struct Parrot;
///
/// #[agentbus::async_trait]
/// impl ModelClient for Parrot {
///     fn name(&self) -> &str {
///         "parrot"
///     }
///
///     async fn complete(&self, call: Call<'_>) -> Result<ChatResponse, Error> {
///         let text = call.request().messages.last().map(|it| it.text()).unwrap_or_default();
///         call.send(Delta::Text(text.to_string())).await;
///         Ok(text.as_ref().into())
///     }
/// }
/// ```
#[async_trait]
pub trait ModelClient: Send + Sync + 'static {
    /// The model's name.
    fn name(&self) -> &str;

    /// Gives the whole answer. If the call [is streaming](Call::is_streaming), it also sends the
    /// pieces as they come. Dropping the future must abandon the call.
    async fn complete(&self, call: Call<'_>) -> Result<ChatResponse>;
}

/// A piece of an answer that is being streamed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Delta {
    /// More of the answer's text.
    Text(String),
    /// More of the model's reasoning, where the provider shows it.
    Reasoning(String),
}

/// One call of a [`ModelClient`].
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub(crate) request: &'a ChatRequest,
    pub(crate) caller: Option<&'a AgentId>,
    pub(crate) label: Option<&'a str>,
    pub(crate) deltas: Option<&'a Deltas>,
    pub(crate) budget: Option<&'a TokenBudget>,
    pub(crate) span: Option<&'a tracing::Span>,
}

/// Carries a call's deltas to their reader.
#[derive(Debug)]
pub(crate) struct Deltas {
    sender: mpsc::Sender<Delta>,
    has_sent: AtomicBool,
}

impl Deltas {
    pub(crate) fn channel() -> (Self, mpsc::Receiver<Delta>) {
        let (sender, receiver) = mpsc::channel(UNREAD_DELTAS);
        (Self { sender, has_sent: AtomicBool::new(false) }, receiver)
    }
}

impl<'a> Call<'a> {
    /// What the model is asked.
    pub fn request(&self) -> &'a ChatRequest {
        self.request
    }

    /// The same call with another request, for a layer that edits requests.
    #[must_use]
    pub fn with_request(self, request: &'a ChatRequest) -> Self {
        Self { request, ..self }
    }

    /// The same call as part of a named piece of work, such as one turn in a simulation. A
    /// [replay](crate::Model::replay) answers it only with what was recorded under that label.
    #[must_use]
    pub fn with_label(self, label: &'a str) -> Self {
        Self { label: Some(label), ..self }
    }

    /// The agent that asks, if the call comes from a handler.
    pub fn caller(&self) -> Option<&'a AgentId> {
        self.caller
    }

    /// Whether the caller wants the answer in pieces.
    pub fn is_streaming(&self) -> bool {
        self.deltas.is_some()
    }

    /// Passes on a piece of the answer, if the call is streaming. It waits while 64 are unread.
    /// Dropping the future drops the piece.
    pub async fn send(&self, delta: Delta) {
        let (Delta::Text(text) | Delta::Reasoning(text)) = &delta;
        if let Some(deltas) = self.deltas.filter(|_| !text.is_empty()) {
            deltas.has_sent.store(true, Relaxed);
            // A reader that has gone is about to drop this call.
            let _ = deltas.sender.send(delta).await;
        }
    }

    /// Says in the call's span who answers it, by the names of OpenTelemetry's conventions.
    pub(crate) fn record_provider(&self, provider: &str, host: &str) {
        self.span
            .map(|it| it.record("gen_ai.provider.name", provider).record("server.address", host));
    }

    /// For a call that has waited, as others may have used the tokens up meanwhile.
    pub(crate) fn check_budget(&self) -> Result<()> {
        self.budget.map_or(Ok(()), TokenBudget::check)
    }

    /// Whether the caller has seen part of an answer, so that the call cannot begin again.
    pub(crate) fn has_sent(&self) -> bool {
        self.deltas.is_some_and(|deltas| deltas.has_sent.load(Relaxed))
    }

    /// Answers with a response that is already whole.
    pub(crate) async fn answer(&self, response: ChatResponse) -> Result<ChatResponse> {
        if self.is_streaming() {
            self.send(Delta::Text(response.text().into_owned())).await;
        }
        Ok(response)
    }
}
