//! Starts, finds and cancels runs.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use agentbus::__private::{to_json, widen_idempotency_window};
use agentbus::prelude::*;
use agentbus::{MessageId, Scope};
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::id::{RunId, prefix_of};
use super::live::{Cancel, Discard, Live};
use super::log::EventId;
use super::quota::{Count, Counted, Quota, TICKS_COUNTED, TooManyRuns, Uncount};
use super::reader::Run;
use super::record::{Blobs, Record, Start};
use super::settings::{Settings, TICK};

const HOUR: Duration = Duration::from_secs(3600);
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// How many runs stay in memory while nothing happens in them. One that is under way stays in any case.
const MAX_RESIDENT: usize = 1024;

/// Requests `M` that have ids, go on when their callers leave, and keep their events `E` in order.
///
/// They are kept in the runtime's store, or in memory if it has none. Cloning is cheap.
///
/// ```
/// # use agentbus::prelude::*;
/// use agentbus_serve::{EventId, RunEvent, RunId, Runs};
/// # use serde::{Deserialize, Serialize};
/// # #[derive(Message, Serialize, Deserialize)]
/// # #[message(wire = "Spell", reply = usize)]
/// # struct Spell(String);
/// # #[derive(Message, Serialize, Deserialize)]
/// # #[message(wire = "Letter")]
/// # struct Letter(char);
/// # struct Speller;
/// # #[agent]
/// # impl Speller {
/// #     #[handler]
/// #     async fn spell(&mut self, Spell(word): Spell, ctx: &Context) -> Result<usize> {
/// #         for letter in word.chars() { ctx.emit(Letter(letter)).await?; }
/// #         Ok(word.len())
/// #     }
/// # }
/// # #[tokio::main] async fn main() -> Result<()> {
/// # let runtime = Runtime::single_threaded();
/// # runtime.register("speller", |_| Speller).await?;
/// let runs = Runs::<Spell, Letter>::builder("spelling").register(&runtime).await?;
/// runtime.start().await?;
///
/// let id = RunId::new("ann", "speller/a", "first")?;
/// runs.start(&runtime.scope().open(), &id, Spell("cat".into())).await?;
///
/// let mut run = runs.attach(&id, EventId::default()).await?.expect("it was just started");
/// let mut word = String::new();
/// while let Some(event) = run.next().await? {
///     match event {
///         RunEvent::Item(_, Letter(letter)) => word.push(letter),
///         RunEvent::Reset => word.clear(),
///         RunEvent::End(length) => assert_eq!(length?, word.len()),
///     }
/// }
/// # Ok(()) }
/// ```
pub struct Runs<M, E> {
    runtime: Runtime,
    settings: Arc<Settings>,
    types: PhantomData<fn(M) -> E>,
}

/// Settings for [`Runs`].
#[must_use = "finish with `register`"]
pub struct RunsBuilder<M, E>(Settings, PhantomData<fn(M) -> E>);

impl<M, E> Runs<M, E>
where
    M: Message<Reply: Serialize + DeserializeOwned> + Serialize + DeserializeOwned,
    E: Message + DeserializeOwned,
{
    /// The runs are the agent types `run.NAME`, `run.NAME.live` and `run.NAME.quota`.
    pub fn builder(name: impl Into<String>) -> RunsBuilder<M, E> {
        let settings = Settings {
            name: name.into(),
            timeout: 2 * HOUR,
            keep: 24 * HOUR,
            max_running: 1000,
            message_limit: u64::MAX,
            event_name: E::WIRE.map_or("", |it| it.name()),
            send: send_json::<M>,
        };
        RunsBuilder(settings, PhantomData)
    }

    /// Starts the run unless it exists. It takes the scope's identity and values, and does not end with that.
    ///
    /// It fails with `Conflict` if the run has another message, and with `Overloaded` if its caller has too many under
    /// way. If the future is dropped, the run may have started.
    pub async fn start(&self, scope: &Scope, id: &RunId, message: M) -> Result<()> {
        self.start_with(scope, id, message, Blobs::Kept).await
    }

    pub(crate) async fn start_with(
        &self,
        scope: &Scope,
        id: &RunId,
        message: M,
        blobs: Blobs,
    ) -> Result<()> {
        let Self { runtime, settings, .. } = self;
        let message = encode(&message)?;
        if message.len() > MAX_MESSAGE_BYTES {
            let text = format!("a run's message takes more than {} MiB", MAX_MESSAGE_BYTES >> 20);
            return Err(Error::new(ErrorKind::LimitExceeded, text));
        }
        let (record, quota, limit) =
            (settings.record(&id.key)?, settings.quota(&id.caller)?, settings.max_running);
        let counted = scope.send(Count { key: id.key.clone(), limit: Some(limit) }, &quota).await?;
        if counted == Counted::Not && self.attach(id, EventId::default()).await?.is_none() {
            let reason = TooManyRuns(limit);
            return Err(Error::new(ErrorKind::Overloaded, reason.to_string()).with_source(reason));
        }
        let start = Start {
            caller: id.caller.clone(),
            agent: id.agent.clone(),
            message: message.into(),
            blobs,
        };
        let is_running = scope.send(start, record).await;
        // A start that has failed must not take the count from a run that was under way before.
        if is_running.as_ref().map_or(counted == Counted::Now, |it| !it) {
            // If this fails, the run stops counting by itself.
            let _ = runtime.tell(Uncount(id.key.clone()), quota).unscoped().await;
        }
        is_running.map(drop)
    }

    /// Reads the run from after this event, if there is such a run. Dropping the future changes nothing.
    pub async fn attach(&self, id: &RunId, after: EventId) -> Result<Option<Run<E, M::Reply>>> {
        Run::open(&self.runtime, self.settings.live(&id.key)?, after).await
    }

    /// Cancels the run's scope, waits until its end is recorded, and says whether there is such a run. One that has
    /// ended stays as it is. If the future is dropped, the run may be cancelled or not.
    pub async fn cancel(&self, id: &RunId) -> Result<bool> {
        let live = self.settings.live(&id.key)?;
        // A worker that is lost takes the cancel with it, so this asks until the run has ended.
        while self.runtime.send(Cancel, &live).unscoped().await? {
            let Some(mut run) = self.attach(id, EventId::default()).await? else { break };
            let ended = async {
                while run.next().await?.is_some() {}
                Ok(true)
            };
            if let Ok(ended) = tokio::time::timeout(Duration::from_secs(1), ended).await {
                return ended;
            }
        }
        Ok(false)
    }
}

impl<M, E> Runs<M, E> {
    /// Keeps the first value that is given for a key with a run that exists, and gives that.
    #[cfg(feature = "a2a")]
    pub(crate) async fn note(
        &self,
        id: &RunId,
        key: uuid::Uuid,
        value: Option<String>,
    ) -> Result<Option<String>> {
        self.runtime
            .send(super::record::Note(key, value), self.settings.record(&id.key)?)
            .unscoped()
            .await
    }

    /// The runtime.
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }
}

impl<M, E> RunsBuilder<M, E> {
    /// How long a run may take, restarts included. The default is 2 hours. The runtime's `idempotency_window` is made
    /// at least as long.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.timeout = timeout.min(CENTURY);
        self
    }

    /// How long a run is kept after its end. The default is 24 hours.
    pub fn keep(mut self, time: Duration) -> Self {
        self.0.keep = time.clamp(Duration::from_secs(1), CENTURY);
        self
    }

    /// How many runs one caller may have under way. The default is 1,000.
    pub fn max_running(mut self, runs: usize) -> Self {
        self.0.max_running = runs;
        self
    }

    /// The [message limit](agentbus::ScopeBuilder::message_limit) of each run's scope. By default there is none.
    pub fn message_limit(mut self, messages: u64) -> Self {
        self.0.message_limit = messages;
        self
    }

    /// Registers the agent types. Do so on each worker of a cluster. An agent that is erased then loses its runs.
    pub async fn register(self, runtime: &Runtime) -> Result<Runs<M, E>> {
        let settings = Arc::new(self.0);
        if settings.event_name.is_empty() {
            let text = format!(
                "a run's events are stored, so give `{}` a `#[message(wire = \"..\")]`",
                std::any::type_name::<E>()
            );
            return Err(Error::new(ErrorKind::InvalidOption, text));
        }
        // After a restart, a run sends its request again.
        widen_idempotency_window(runtime, settings.timeout);
        let (for_record, for_live, for_hook) =
            (settings.clone(), settings.clone(), settings.clone());
        let record =
            runtime.register(settings.record_type(), move |_| Record::new(for_record.clone()));
        let record =
            if runtime.has_store() { record.durable().max_resident(MAX_RESIDENT) } else { record };
        record.await?;
        let live = runtime.register(settings.live_type(), move |_| Live::new(for_live.clone()));
        live.releasable().release_after(TICK * 2).max_resident(MAX_RESIDENT).await?;
        let quota = runtime.register(settings.quota_type(), |_| Quota::default());
        quota.releasable().release_after(TICK * TICKS_COUNTED).await?;
        runtime
            .operations()
            .on_erase(move |runtime, agent| erase(for_hook.clone(), runtime, agent));
        Ok(Runs { runtime: runtime.clone(), settings, types: PhantomData })
    }
}

/// Erases the runs that have asked this agent, or drops what is in memory of the run that it is.
async fn erase(settings: Arc<Settings>, runtime: Runtime, agent: AgentId) -> Result<()> {
    if agent.agent_type() == settings.record_type() {
        let live = settings.live(agent.key())?;
        // Only a durable record can be read during this hook, and the live agent may be waiting to.
        return if runtime.has_store() {
            runtime.send(Discard, live).await
        } else {
            runtime.tell(Discard, live).await
        };
    }
    // No run has a key that is too long for an id.
    let Ok(prefix) = settings.record(&prefix_of(&agent)) else { return Ok(()) };
    let (operations, mut runs, mut next) =
        (runtime.operations(), Vec::new(), Some(Default::default()));
    while let Some(after) = next {
        let page = operations.agents(prefix.as_str(), &after, usize::MAX).await?;
        runs.extend(page.items.into_iter().map(|it| it.id));
        next = page.next;
    }
    if !runs.is_empty() {
        Box::pin(operations.erase(runs)).await?;
    }
    Ok(())
}

fn encode<T: Serialize + DeserializeOwned>(value: &T) -> Result<String> {
    to_json(value).map_err(|cause| {
        let text = format!("a run cannot keep this `{}`: {cause}", std::any::type_name::<T>());
        Error::new(ErrorKind::Codec, text)
    })
}

fn send_json<'a, M: Message<Reply: Serialize + DeserializeOwned> + DeserializeOwned>(
    scope: &'a Scope,
    json: &'a str,
    to: &'a AgentId,
    id: &'a MessageId,
) -> BoxFuture<'a, Result<String>> {
    Box::pin(async move {
        let message = serde_json::from_str::<M>(json).map_err(|cause| {
            Error::new(ErrorKind::Codec, format!("a run's message cannot be read: {cause}"))
        })?;
        // The scope has the deadline, which may be later than the runtime's `remote_timeout`.
        encode(&scope.send(message, to).message_id(id.as_str()).timeout(CENTURY).await?)
    })
}

impl<M, E> Clone for Runs<M, E> {
    fn clone(&self) -> Self {
        Self { runtime: self.runtime.clone(), settings: self.settings.clone(), types: PhantomData }
    }
}

impl<M, E> std::fmt::Debug for Runs<M, E> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Runs").field(&self.settings.name).finish()
    }
}

impl<M, E> std::fmt::Debug for RunsBuilder<M, E> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("RunsBuilder").field(&self.0.name).finish()
    }
}
