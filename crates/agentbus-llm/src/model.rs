//! The handle through which a model is called.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use agentbus::Context;
use async_trait::async_trait;
use tracing::Instrument;

use crate::budget::TokenBudget;
use crate::chat::{ChatRequest, ChatResponse};
use crate::client::{Call, Delta, Deltas, ModelClient};
use crate::effect;
use crate::error::{Error, ErrorKind, Result};

/// A client with its layers. This is a cheap handle: clone it into your agents.
///
/// Each call takes the handler's context, or `None` outside the runtime. With a context, the call
/// ends when the message is cancelled, counts against the scope's [`TokenBudget`], and is not
/// repeated by a durable agent once it has finished.
///
/// ```
/// # use agentbus_llm::{Model, Scripted};
/// # #[tokio::main] async fn main() -> Result<(), agentbus_llm::Error> {
/// let model = Model::new(Scripted::new().say("Rayleigh scattering."));
/// let answer = model.complete(&"Why is the sky blue?".into(), None).await?;
/// assert_eq!(answer.text(), "Rayleigh scattering.");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Model(Arc<dyn ModelClient>);

impl Model {
    /// Wraps a client.
    pub fn new(client: impl ModelClient) -> Self {
        Self(Arc::new(client))
    }

    /// The model's name.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// Makes one call, without streaming. Dropping the future abandons it.
    pub async fn complete(
        &self,
        request: &ChatRequest,
        ctx: impl Into<Option<&Context>>,
    ) -> Result<ChatResponse> {
        self.call(request, None, ctx.into()).await
    }

    /// Makes one call, and awaits `on_delta` with each piece of the answer as it comes. An error
    /// from that ends the call. Dropping the future abandons it, and closes the connection.
    ///
    /// ```
    /// # use agentbus_llm::{Delta, Model, Scripted};
    /// # #[tokio::main] async fn main() -> Result<(), agentbus_llm::Error> {
    /// # let model = Model::new(Scripted::new().say("Once upon a time"));
    /// let print = async |delta| {
    ///     if let Delta::Text(text) = delta {
    ///         print!("{text}");
    ///     }
    ///     Ok(())
    /// };
    /// let whole = model.stream(&"Tell a story".into(), None, print).await?;
    /// # Ok(()) }
    /// ```
    pub async fn stream<F: Future<Output = Result<()>>>(
        &self,
        request: &ChatRequest,
        ctx: impl Into<Option<&Context>>,
        mut on_delta: impl FnMut(Delta) -> F,
    ) -> Result<ChatResponse> {
        let ((deltas, mut unread), ctx) = (Deltas::channel(), ctx.into());
        let call = async move {
            let result = self.call(request, Some(&deltas), ctx).await;
            // A durable handler that runs again gets the stored answer, which was not streamed.
            let call =
                Call { request, caller: None, label: None, deltas: Some(&deltas), budget: None };
            Ok::<_, Error>(match result {
                Ok(response) if !call.has_sent() => call.answer(response).await,
                result => result,
            })
        };
        let read = async {
            while let Some(delta) = unread.recv().await {
                on_delta(delta).await?;
            }
            Ok(())
        };
        // What came before a failure is still read.
        tokio::try_join!(biased; call, read)?.0
    }

    async fn call(
        &self,
        request: &ChatRequest,
        deltas: Option<&Deltas>,
        ctx: Option<&Context>,
    ) -> Result<ChatResponse> {
        let budget = ctx.and_then(Context::value::<TokenBudget>);
        let call = Call { request, caller: ctx.map(Context::id), label: None, deltas, budget };
        let work = |_| async {
            let answer = within(request.timeout, self.0.complete(call));
            match budget {
                Some(budget) => budget.spend(request, answer, || call.has_sent()).await,
                None => answer.await,
            }
        };
        let span = tracing::debug_span!(
            "llm.completion",
            model = self.name(),
            error = tracing::field::Empty
        );
        let result = effect::once(ctx, "model", work).instrument(span.clone()).await;
        result.inspect_err(|error| {
            span.record("error", tracing::field::display(error));
        })
    }
}

/// Fails a call that takes longer than `limit`.
pub(crate) async fn within<T>(
    limit: Option<Duration>,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    let Some(limit) = limit else { return call.await };
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| {
        let text = format!("the model did not answer within {limit:?}");
        Err(Error::new(ErrorKind::Timeout, text))
    })
}

/// A layer holds a `Model`, and passes calls on with `ModelClient::complete(&model, call)`.
#[async_trait]
impl ModelClient for Model {
    fn name(&self) -> &str {
        self.0.name()
    }

    async fn complete(&self, call: Call<'_>) -> Result<ChatResponse> {
        self.0.complete(call).await
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Model").field(&self.name()).finish()
    }
}
