//! What a handler can do with its context.

use std::any::Any;
use std::convert::Infallible;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use super::continuation::Continuation;
use super::deferred::{Deferred, work_of};
use super::runtime::Runtime;
use super::sending::sending;
use super::stored_replier::StoredReplier;
use crate::context::{Context, Origin, Watch, outcome};
use crate::delivery::Delivery;
use crate::durable;
use crate::error::{Error, Result};
use crate::event_copies::EventCopies;
use crate::id::{AgentId, MessageId, TopicId};
use crate::inheritance::Inheritance;
use crate::message::Message;
use crate::payload::Payload;
use crate::retry::RetryPolicy;
use crate::runtime::Core;
use crate::scope::events;
use crate::send_fn::SendFn;
use crate::text::excerpt;
use crate::wait_reasons::{MAX_SHOWN_BYTES, WaitReason};
use crate::wire::Coder;

impl Context {
    #[inline(always)]
    fn origin(&self) -> Origin<'_> {
        Origin::Handler(self)
    }

    sending!();

    /// This agent's id.
    pub fn id(&self) -> &AgentId {
        &self.cell.id
    }

    /// The sending agent, or `None` for a message from outside.
    pub fn sender(&self) -> Option<&AgentId> {
        self.header.sender.as_ref()
    }

    /// The topic, if the message was published.
    pub fn topic(&self) -> Option<&TopicId> {
        self.header.topic()
    }

    /// Whether the sender waits for a reply.
    pub fn is_request(&self) -> bool {
        self.is_request
    }

    /// The message's id.
    pub fn message_id(&self) -> MessageId {
        self.header.id(&self.router.shared)
    }

    /// All of the above, as a value that can be kept.
    pub fn delivery(&self) -> Delivery {
        self.header.delivery(&self.router.shared, Some(self.id()), self.is_request)
    }

    /// The message's token. If it has none, this is one that is cancelled when its scope ends.
    ///
    /// [`cancelled`](Self::cancelled) watches both the token and the scope.
    pub fn cancellation_token(&self) -> CancellationToken {
        let of_scope = || self.header.scope().map(|scope| scope.child_token());
        self.header.token().cloned().or_else(of_scope).unwrap_or_default()
    }

    /// Whether the message's token is cancelled, or its scope has ended.
    pub fn is_cancelled(&self) -> bool {
        self.header.is_cancelled()
    }

    /// Waits until [`is_cancelled`](Self::is_cancelled) holds, and gives the error to return.
    /// Dropping the future changes nothing.
    pub async fn cancelled(&self) -> Error {
        let Err(reason) = self.cancellable(std::future::pending::<Infallible>()).await;
        reason
    }

    /// Awaits `work`, or drops it and fails once [`is_cancelled`](Self::is_cancelled) holds.
    /// Dropping the future drops `work`.
    pub async fn cancellable<F: IntoFuture>(&self, work: F) -> Result<F::Output> {
        Watch::of_handler(&self.header).over(&self.router, async { Ok(work.await) }).await
    }

    /// The value of this type that the message's scope was opened with. One that has a wire name is here
    /// too after a restart, in a reminder or a requeued dead letter, and on another worker.
    pub fn value<T: Any>(&self) -> Option<&T> {
        self.header.value()
    }

    /// Adds an event to the scope's [stream](crate::Scope::events) of that type. If there is none,
    /// the event is discarded.
    ///
    /// It waits while the stream is full. If nothing is read for 30 seconds, the scope ends with
    /// [`Overloaded`](crate::ErrorKind::Overloaded). Dropping the future drops the event.
    pub async fn emit<E: Message>(&self, event: E) -> Result<()> {
        self.origin().spend_budget().await;
        if let Some(to) = self.value::<EventCopies>()
            && let Some(json) = to.encode(&event)?
        {
            Box::pin(durable::events::copy(self, to, json)).await?;
        }
        let Some(scope) = self.header.scope() else { return Ok(()) };
        let emitted = tokio::select! {
            biased;
            emitted = events::emit(scope, Payload::new(event), Coder::of::<E>()) => emitted,
            reason = self.cancelled() => Err(reason),
        };
        // Durable work goes on when its reader has left.
        if self.outbox().is_some() && scope.is_outlasted() { Ok(()) } else { emitted }
    }

    /// Runs `work` beside the agent, which goes on with its next message.
    ///
    /// The work keeps the runtime and the scope from being idle, and the agent from being released.
    /// Its failure is reported like that of a told message. It is dropped if the scope ends.
    /// A durable handler's begins after its commit, and does not outlast the process.
    ///
    /// ```
    /// # use agentbus::prelude::*;
    /// # #[derive(Message)]
    /// # struct Loaded(String);
    /// # fn handler(ctx: &Context) -> Result<()> {
    /// ctx.spawn(async move |ctx| {
    ///     let text = String::from("something slow");
    ///     ctx.tell(Loaded(text), ctx.id()).await
    /// })
    /// # }
    /// ```
    pub fn spawn<F>(&self, work: F) -> Result<()>
    where
        F: AsyncFnOnce(&Context) -> Result<()> + Send + 'static,
        F: for<'a> SendFn<(&'a Context,), Result<()>>,
    {
        outcome::spawn(self, work_of(work))
    }

    /// Does something outside the runtime, such as a payment or a call of a model, so that a
    /// [durable](crate::Registration::durable) handler that runs again does not repeat it.
    ///
    /// The result is written to the store before it is returned, and a later run gets that in place
    /// of calling `act`. If the process dies first, or the future is dropped, the next run calls
    /// `act` with the same key: pass it on as an idempotency key. Each call has a key of its own,
    /// from its name and its place among the handler's effects of that name, so retry within `act`
    /// or with [`effect_with_retry`](Self::effect_with_retry).
    /// Concurrent branches may get here in another order next time, so give each its own name, such
    /// as `format!("charge/{item}")`. An error is repeated too, until the message has failed for good.
    /// The same agent and message id give the same keys in a store and in what is restored from it.
    ///
    /// In any other handler, this just calls `act`, with a new key.
    ///
    /// ```
    /// # use agentbus::prelude::*;
    /// # async fn charge(key: &str, cents: u64) -> std::io::Result<String> { Ok(String::new()) }
    /// # async fn handler(ctx: &Context) -> Result<()> {
    /// let receipt = ctx.effect("charge", |key| async move { Ok(charge(&key, 250).await?) }).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn effect<T, F>(&self, name: &str, act: impl FnOnce(String) -> F) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T>>,
    {
        let mut act = Some(act);
        let once = move |key| {
            let acting = act.take().map(|act| act(key));
            async { acting.ok_or_else(Error::closed)?.await }
        };
        durable::effect(self, name, RetryPolicy::new(1), once).await
    }

    /// As [`effect`](Self::effect), but while `act` fails it is called again with the same key, as the
    /// policy says. Only its last error is kept.
    pub async fn effect_with_retry<T, F>(
        &self,
        name: &str,
        policy: RetryPolicy,
        act: impl FnMut(String) -> F,
    ) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T>>,
    {
        durable::effect(self, name, policy, act).await
    }

    /// Awaits `work`. Meanwhile [operators](crate::ops) are shown that the agent waits for `name`, such as
    /// `"the warehouse"`. Dropping the future drops `work`.
    pub async fn waiting_for<F: IntoFuture>(&self, name: &str, work: F) -> F::Output {
        let _reason = self.explain_wait(WaitReason::Named { name: excerpt(name, MAX_SHOWN_BYTES) });
        work.await
    }

    /// Puts off the reply to the request. Return the [`Deferred`], keep the
    /// [`StoredReplier`] in the state, and use it in a later handler of this agent, also after a restart.
    /// A caller who repeats the message id waits for that same reply.
    ///
    /// ```
    /// # use agentbus::{Deferred, StoredReplier, prelude::*};
    /// # #[derive(Message, serde::Serialize, serde::Deserialize)]
    /// # #[message(wire = "Ask", reply = bool)]
    /// # struct Ask;
    /// # #[derive(Message, serde::Serialize, serde::Deserialize)]
    /// # #[message(wire = "Decide")]
    /// # struct Decide(bool);
    /// #[derive(serde::Serialize, serde::Deserialize)]
    /// struct Approval(Vec<StoredReplier<bool>>);
    ///
    /// #[agent(state)]
    /// impl Approval {
    ///     #[handler]
    ///     async fn ask(&mut self, _: Ask, ctx: &Context) -> Result<Deferred<bool>> {
    ///         let (replier, deferred) = ctx.defer()?;
    ///         self.0.push(replier);
    ///         Ok(deferred)
    ///     }
    ///
    ///     #[handler]
    ///     async fn decide(&mut self, Decide(verdict): Decide, ctx: &Context) -> Result<()> {
    ///         self.0.drain(..).try_for_each(|replier| replier.reply(ctx, verdict))
    ///     }
    /// }
    /// ```
    pub fn defer<R>(&self) -> Result<(StoredReplier<R>, Deferred<R>)>
    where
        R: Serialize + DeserializeOwned + Send + 'static,
    {
        StoredReplier::new(self)
    }

    /// Keeps the message's sender, scope and values, for a later handler to go on with.
    pub fn continuation(&self) -> Continuation {
        Continuation(Inheritance::of(&self.header))
    }

    /// Whether this is a [durable](crate::Registration::durable) handler, which is rolled back if it
    /// fails.
    pub fn is_durable(&self) -> bool {
        self.outbox().is_some()
    }

    /// A handle to the runtime. It does not keep the runtime alive, so an agent may store it.
    pub fn runtime(&self) -> Runtime {
        Runtime::borrowing(Core::of(&self.router))
    }
}
