//! The one tool type.

use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use agentbus::{AgentId, Context, SendFn};
use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::attached::{Attached, CHOICE};
use super::error::ToolError;
use crate::chat::{Attachment, ToolSpec};
use crate::error::Error;
use crate::schema::Checker;

type Running<'a> = BoxFuture<'a, Result<Value, ToolError>>;
type Stateless = dyn for<'a> Fn(Value, ToolContext<'a>) -> Running<'a> + Send + Sync;
type Stateful<S> = dyn for<'a> Fn(&'a mut S, Value, ToolContext<'a>) -> Running<'a> + Send + Sync;

/// An async function that a model or a message can call by name. `S` is the state of the agent
/// that has it. Cloning is cheap.
///
/// Arguments are checked against the schema before it runs. It may return anything serializable, and the
/// model also sees each [`Attachment`](crate::Attachment) in that.
///
/// ```
/// # use agentbus_llm::Tool;
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Pay {
///     /// The amount in cents.
///     cents: u64,
/// }
///
/// let quote: Tool<u64> = Tool::new("quote", "Adds tax", async |Pay { cents }| Ok(cents * 6 / 5));
/// let pay = Tool::with_state("pay", "Pays", async |purse: &mut u64, Pay { cents }, _| {
///     *purse = purse.checked_sub(cents).ok_or("not enough money")?;
///     Ok(*purse)
/// });
/// ```
pub struct Tool<S = ()> {
    spec: ToolSpec,
    checker: Arc<OnceLock<Result<Checker, Error>>>,
    /// It may be called even if its schema cannot be compiled.
    checks_itself: bool,
    body: Body<S>,
    finality: Option<Finality>,
    callee: Option<Arc<dyn Callee>>,
}

/// The agent that a tool asks, if it does nothing else.
#[async_trait]
pub(crate) trait Callee: Send + Sync {
    fn address(&self) -> &str;

    /// Takes back the question with this id, whose answer is pending.
    async fn withdraw(&self, id: &str, ctx: &Context);
}

/// What becomes of the other calls of a turn that calls a final tool.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Finality {
    Last,
    Alone,
}

enum Body<S> {
    Stateless(Arc<Stateless>),
    Stateful(Arc<Stateful<S>>),
}

/// What a tool knows about its call.
#[derive(Clone, Copy, Debug)]
pub struct ToolContext<'a> {
    pub(super) ctx: Option<&'a Context>,
    pub(super) key: Option<&'a str>,
    pub(crate) state: &'a CallState,
}

/// What the loop, the approver and the tool tell each other about one call.
#[derive(Debug, Default)]
pub(crate) struct CallState {
    /// Whether the agent can go on with the call in a later handler.
    pub(crate) may_suspend: bool,
    /// How many calls ask the same agent at once, with this one.
    pub(crate) overlapping: usize,
    pub(crate) attached: Attached,
    /// An approver may ask several people in turn. These are the places of those who have approved it.
    pub(super) granted: Vec<usize>,
    /// How many of them it has come to.
    pub(super) asked: AtomicUsize,
    pub(super) spec: Option<ToolSpec>,
    /// The id of its approval, once a person is being asked.
    pub(super) approval: Mutex<Option<String>>,
    /// The arguments that a person has given it, and that person's place.
    pub(super) edited: OnceLock<(Value, usize)>,
}

impl CallState {
    pub(crate) fn suspendable() -> Self {
        Self { may_suspend: true, ..Self::default() }
    }
}

impl<'a> ToolContext<'a> {
    /// The context of the handler that runs the tool. It fails outside the runtime.
    pub fn handler(&self) -> Result<&'a Context, ToolError> {
        self.ctx.ok_or_else(|| ToolError::fatal("it can only run within an agent's handler"))
    }

    /// The agent whose message is being handled, as the runtime knows it.
    pub fn sender(&self) -> Option<&'a AgentId> {
        self.ctx?.sender()
    }

    /// The images and files of the question that is being answered, and of the results that have followed it.
    pub fn attachments(&self) -> &'a [Attachment] {
        self.state.attached.of_turn()
    }

    /// A key to give an outside service. If a durable agent is interrupted within this call, it
    /// makes the call again with the same key. A tool with state, or outside a handler, has none.
    ///
    /// For an [`Approver`](crate::Approver) it is the id of the approval. No other call has it,
    /// whatever id the model or the sender gave that.
    pub fn idempotency_key(&self) -> Option<&'a str> {
        self.key
    }
}

impl<S> Tool<S> {
    /// A tool from a function of its arguments, whose schema is [that of `A`](ToolSpec::of).
    pub fn new<A, O, F>(name: impl Into<String>, description: impl Into<String>, run: F) -> Self
    where
        A: DeserializeOwned + JsonSchema + 'static,
        O: Serialize + 'static,
        F: AsyncFn(A) -> Result<O, ToolError> + SendFn<(A,), Result<O, ToolError>>,
        F: Clone + Send + Sync + 'static,
    {
        let body = Body::Stateless(Arc::new(move |arguments, _| {
            let run = run.clone();
            Box::pin(async move { finish(decode(arguments).map(|it| run.invoke((it,)))?.await) })
        }));
        Self::from_body(ToolSpec::of::<A>(name, description), body)
    }

    /// As [`new`](Self::new), for a function that needs the sender or the handler's context.
    pub fn with_context<A, O, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        run: F,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + 'static,
        O: Serialize + 'static,
        F: AsyncFn(A, ToolContext<'_>) -> Result<O, ToolError> + Clone + Send + Sync + 'static,
        F: for<'a> SendFn<(A, ToolContext<'a>), Result<O, ToolError>>,
    {
        let body = Body::Stateless(Arc::new(move |arguments, tool| {
            let run = run.clone();
            Box::pin(
                async move { finish(decode(arguments).map(|it| run.invoke((it, tool)))?.await) },
            )
        }));
        Self::from_body(ToolSpec::of::<A>(name, description), body)
    }

    /// A tool that may change its agent's state, and so never overlaps with another.
    ///
    /// A durable handler that runs again starts from the earlier state, and runs such a tool again
    /// to rebuild it. So anything that it does outside belongs in the context's `effect`.
    pub fn with_state<A, O, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        run: F,
    ) -> Self
    where
        S: Send + 'static,
        A: DeserializeOwned + JsonSchema + 'static,
        O: Serialize + 'static,
        F: AsyncFn(&mut S, A, ToolContext<'_>) -> Result<O, ToolError>,
        F: for<'a> SendFn<(&'a mut S, A, ToolContext<'a>), Result<O, ToolError>>,
        F: Clone + Send + Sync + 'static,
    {
        let body = Body::Stateful(Arc::new(move |state, arguments, tool| {
            let run = run.clone();
            Box::pin(async move {
                finish(decode(arguments).map(|it| run.invoke((state, it, tool)))?.await)
            })
        }));
        Self::from_body(ToolSpec::of::<A>(name, description), body)
    }

    fn from_body(spec: ToolSpec, body: Body<S>) -> Self {
        Self {
            spec,
            checker: Arc::default(),
            checks_itself: false,
            body,
            finality: None,
            callee: None,
        }
    }

    /// Replaces the schema, for one that is known only at run time. The function can then take a
    /// [`Value`].
    #[must_use]
    pub fn parameters(self, schema: Value) -> Self {
        let spec = ToolSpec::new(self.spec.name(), self.spec.description(), schema);
        Self { spec, checker: Arc::default(), ..self }
    }

    /// Gives it another name.
    #[must_use]
    pub fn rename(self, name: impl Into<String>) -> Self {
        Self {
            spec: ToolSpec::new(name, self.spec.description(), self.spec.parameters().clone()),
            ..self
        }
    }

    /// Makes the tool end the loop when it succeeds. It runs after the other calls of its turn, and only
    /// if they all succeed.
    #[must_use]
    pub fn ends_loop(self) -> Self {
        Self { finality: Some(Finality::Last), ..self }
    }

    /// As [`ends_loop`](Self::ends_loop), but in a turn that calls it, no other call runs.
    #[must_use]
    pub fn ends_loop_alone(self) -> Self {
        Self { finality: Some(Finality::Alone), ..self }
    }

    #[cfg(feature = "mcp")]
    pub(crate) fn checking_itself(self) -> Self {
        Self { checks_itself: true, ..self }
    }

    pub(crate) fn asking(self, callee: Arc<dyn Callee>) -> Self {
        Self { callee: Some(callee), ..self }
    }

    /// The tool as the model sees it.
    pub fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    /// As [`spec`](Self::spec), without a choice among attachments if there are none.
    pub(super) fn offer(&self, has_attachments: bool) -> ToolSpec {
        if has_attachments || self.callee.is_none() {
            return self.spec.clone();
        }
        let mut schema = self.spec.parameters().clone();
        if let Some(Value::Object(properties)) = schema.get_mut("properties") {
            properties.shift_remove(CHOICE);
        }
        ToolSpec::new(self.spec.name(), self.spec.description(), schema)
    }

    pub(super) fn finality(&self) -> Option<Finality> {
        self.finality
    }

    pub(crate) fn is_final(&self) -> bool {
        self.finality.is_some()
    }

    pub(super) fn callee(&self) -> Option<&dyn Callee> {
        self.callee.as_deref()
    }

    pub(crate) fn needs_state(&self) -> bool {
        matches!(self.body, Body::Stateful(_))
    }

    /// Names each fault of the arguments, and what was expected. It removes nulls that stand for no value.
    pub(super) fn check(&self, arguments: &mut Value) -> Result<(), ToolError> {
        let (name, schema) = (self.spec.name(), self.spec.parameters());
        let checker = match self.checker.get_or_init(|| Checker::new(schema)) {
            Ok(checker) => checker,
            Err(_) if self.checks_itself => return Ok(()),
            Err(error) => return Err(ToolError::fatal(error.clone())),
        };
        let checked = checker.check(arguments).or_else(|faults| {
            checker.without_refused_nulls(arguments).map(|valid| *arguments = valid).ok_or(faults)
        });
        checked.map_err(|faults| {
            format!("invalid arguments for `{name}`: {faults}. Expected parameters: {schema}")
                .into()
        })
    }

    pub(super) fn start<'a>(
        &self,
        state: Option<&'a mut S>,
        arguments: Value,
        tool: ToolContext<'a>,
    ) -> Running<'a> {
        match (&self.body, state) {
            (Body::Stateless(run), _) => run(arguments, tool),
            (Body::Stateful(run), Some(state)) => run(state, arguments, tool),
            (Body::Stateful(_), None) => {
                std::future::ready(Err(ToolError::fatal("it needs its agent's state"))).boxed()
            }
        }
    }
}

fn decode<A: DeserializeOwned>(arguments: Value) -> Result<A, ToolError> {
    let is_empty = arguments.as_object().is_some_and(|fields| fields.is_empty());
    serde_json::from_value(arguments).or_else(|error| {
        // This is how `()` is read.
        let nothing = is_empty.then(|| serde_json::from_value(Value::Null).ok()).flatten();
        nothing.ok_or_else(|| format!("invalid arguments: {error}").into())
    })
}

fn finish(output: Result<impl Serialize, ToolError>) -> Result<Value, ToolError> {
    let output = output?;
    agentbus::__private::check_finite(&output)?;
    serde_json::to_value(output).map_err(ToolError::fatal)
}

impl<S> Clone for Tool<S> {
    fn clone(&self) -> Self {
        let body = match &self.body {
            Body::Stateless(run) => Body::Stateless(run.clone()),
            Body::Stateful(run) => Body::Stateful(run.clone()),
        };
        let (spec, checker, callee) =
            (self.spec.clone(), self.checker.clone(), self.callee.clone());
        Self { spec, checker, body, callee, ..*self }
    }
}

impl<S> fmt::Debug for Tool<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tool").field(&self.spec.name()).finish()
    }
}
