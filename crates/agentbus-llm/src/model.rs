//! The handle through which a model is called.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use agentbus::Context;
use async_trait::async_trait;
use futures_util::future::Either;
use tracing::Instrument;

use crate::budget::TokenBudget;
use crate::chat::{ChatMessage, ChatRequest, ChatResponse};
use crate::client::{Call, Delta, Deltas, ModelClient};
use crate::context_limit::ContextLimit;
use crate::error::{Error, ErrorKind, Result};
use crate::telemetry::ChatSpan;
use crate::window::Layout;
use crate::{effect, refused_attachments};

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
pub struct Model {
    client: Arc<dyn ModelClient>,
    context: Arc<ContextLimit>,
}

/// A call, with what the tool loop adds to one.
#[derive(Clone, Copy)]
pub(crate) struct Asking<'a> {
    pub(crate) request: &'a ChatRequest,
    pub(crate) ctx: Option<&'a Context>,
    /// The name of its effect.
    pub(crate) effect: &'a str,
    /// With this, the request is shortened to fit.
    pub(crate) layout: Option<Layout>,
}

impl<'a> Asking<'a> {
    fn plain(request: &'a ChatRequest, ctx: Option<&'a Context>) -> Self {
        Self { request, ctx, effect: "model", layout: None }
    }
}

impl Model {
    /// Wraps a client.
    pub fn new(client: impl ModelClient) -> Self {
        Self { client: Arc::new(client), context: Arc::default() }
    }

    /// The model's name.
    pub fn name(&self) -> &str {
        self.client.name()
    }

    /// Makes one call, without streaming. Dropping the future abandons it.
    pub async fn complete(
        &self,
        request: &ChatRequest,
        ctx: impl Into<Option<&Context>>,
    ) -> Result<ChatResponse> {
        self.call(Asking::plain(request, ctx.into()), None).await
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
        on_delta: impl FnMut(Delta) -> F,
    ) -> Result<ChatResponse> {
        self.call_streaming(Asking::plain(request, ctx.into()), on_delta).await
    }

    pub(crate) async fn call_streaming<F: Future<Output = Result<()>>>(
        &self,
        asking: Asking<'_>,
        mut on_delta: impl FnMut(Delta) -> F,
    ) -> Result<ChatResponse> {
        let ((deltas, mut unread), request) = (Deltas::channel(), asking.request);
        let call = async move {
            let result = self.call(asking, Some(&deltas)).await;
            // A durable handler that runs again gets the stored answer, which was not streamed.
            let call = Call {
                request,
                caller: None,
                label: None,
                deltas: Some(&deltas),
                budget: None,
                span: None,
            };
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

    /// All attempts are one effect, so a durable handler that runs again need not repeat their failures.
    pub(crate) async fn call(
        &self,
        asking: Asking<'_>,
        deltas: Option<&Deltas>,
    ) -> Result<ChatResponse> {
        let Asking { request, ctx, effect, layout } = asking;
        let (budget, caller) = (ctx.and_then(Context::value::<TokenBudget>), ctx.map(Context::id));
        // Within the effect, so that a stored answer is not counted again.
        let attempts = move || async move {
            let mut chat = ChatSpan::new(self.name(), request, deltas.is_some());
            let call =
                Call { request, caller, label: None, deltas, budget, span: Some(&chat.span) };
            let result = self.fitted(call, layout).instrument(chat.span.clone()).await;
            chat.finish(&result, caller);
            result
        };
        let work = |_| match budget.zip(ctx) {
            Some((budget, ctx)) => Either::Left(Box::pin(budget.shared(ctx, attempts()))),
            None => Either::Right(attempts()),
        };
        let asked = effect::once(ctx, effect, work);
        match ctx {
            Some(ctx) => {
                ctx.waiting_for(&format!("the model {}", self.name()), Box::pin(asked)).await
            }
            None => asked.await,
        }
    }

    /// With a layout, it sends as much of the request as the window and the server take.
    async fn fitted(&self, call: Call<'_>, layout: Option<Layout>) -> Result<ChatResponse> {
        let Some(layout) = layout else {
            return self.until_valid(call, Cow::Borrowed(call.request)).await;
        };
        let (request, layout) = layout.within_window(call.request);
        let (question, can_repeat) = (request.messages.get(layout.question), || !call.has_sent());
        let send = |request| Box::pin(self.until_valid(call, request));
        let ask = |request| refused_attachments::ask(request, question, send, can_repeat);
        self.context.ask(&request, layout, ask, can_repeat).await
    }

    /// Some servers check the model's calls themselves, and refuse its answer. It then gets another try.
    async fn until_valid(
        &self,
        call: Call<'_>,
        mut request: Cow<'_, ChatRequest>,
    ) -> Result<ChatResponse> {
        let mut retries = request.output_retries;
        loop {
            let call = call.with_request(&request);
            let answer = within(request.timeout, self.client.complete(call));
            let result = match call.budget {
                Some(budget) => budget.spend(&request, answer, || call.has_sent()).await,
                None => answer.await,
            };
            match result {
                Err(error) if error.kind() == ErrorKind::InvalidOutput && retries > 0 => {
                    let correction = format!("Your answer was not valid: {error}\nTry again.");
                    request.to_mut().messages.push(ChatMessage::user(correction));
                    retries -= 1;
                }
                result => return result,
            }
        }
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
        self.client.name()
    }

    async fn complete(&self, call: Call<'_>) -> Result<ChatResponse> {
        self.client.complete(call).await
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Model").field(&self.name()).finish()
    }
}
