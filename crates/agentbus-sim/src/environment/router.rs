//! Takes a request to the modules' tools.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use agentbus::Context;
use agentbus_llm::{ChatRequest, Ending, Model, Tool, ToolContext, ToolError, ToolLoop, Toolset};
use serde_json::{Map, Value, json};

use super::module::{Access, AnyModule, Caller};
use crate::error::{Error, ErrorKind, Result};
use crate::template::{Filling, fill};
use crate::values::Values;

const ACCEPTED: &str = "Accepted. It is carried out when this step ends, and may still fail then. \
                        The result will be in the next observation.";

/// A request to the environment, for [`Turn::ask_env`](crate::Turn::ask_env).
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct EnvRequest {
    message: String,
    readonly: bool,
    template_mode: bool,
    context: Values,
    pub(crate) trace: Option<(String, String)>,
}

impl EnvRequest {
    /// A request in plain words that can only look.
    pub fn readonly(message: impl Into<String>) -> Self {
        let (message, context) = (message.into(), Values::new());
        Self { message, readonly: true, template_mode: false, context, trace: None }
    }

    /// A request in plain words that may change the environment.
    pub fn mutating(message: impl Into<String>) -> Self {
        Self { readonly: false, ..Self::readonly(message) }
    }

    /// The request `<observe>`, which runs every observer and needs no model.
    pub fn observe() -> Self {
        Self::readonly("<observe>")
    }

    /// Gives the tools this context. Its `id`, `agent_id` and `person_id` become the caller's id.
    pub fn context(self, context: Values) -> Self {
        Self { context, ..self }
    }

    /// Whether each `{name}` in the message is filled from `variables` in the context.
    pub fn template_mode(self, template_mode: bool) -> Self {
        Self { template_mode, ..self }
    }

    /// Puts these ids on the request's `env.ask` span.
    pub fn trace(self, trace_id: impl Into<String>, parent_span_id: impl Into<String>) -> Self {
        Self { trace: Some((trace_id.into(), parent_span_id.into())), ..self }
    }

    pub(crate) fn open(mut self, agent: u64) -> Result<Asking> {
        for key in ["id", "agent_id", "person_id"] {
            self.context.set(key, agent)?;
        }
        if self.template_mode {
            // Other braces, such as those of JSON, stay as they are.
            self.message = fill(&self.message, "{", |name| {
                let value = self.context.get(&format!("variables.{name}"));
                value.map_or(Filling::Literal, Filling::Value)
            });
        }
        let Self { message, readonly, context, .. } = self;
        Ok(Asking { message, readonly, caller: Caller { id: agent, context }, actions: Vec::new() })
    }
}

/// The environment's answer to an [`EnvRequest`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct EnvResponse {
    /// The request's context, with the caller's id in it.
    pub context: Values,
    /// What the environment says.
    pub answer: String,
}

/// A request under way.
pub(crate) struct Asking {
    message: String,
    readonly: bool,
    caller: Caller,
    actions: Vec<Action>,
}

impl Asking {
    pub(crate) fn is_observation(&self) -> bool {
        self.message.trim().eq_ignore_ascii_case("<observe>")
    }

    pub(super) fn agent(&self) -> u64 {
        self.caller.id
    }

    pub(crate) fn finish(self) -> (Values, Vec<Action>) {
        (self.caller.context, self.actions)
    }
}

/// A call of a mutating tool, which waits for the end of the agents' turns.
pub(crate) struct Action {
    module: Arc<dyn AnyModule>,
    tool: String,
    arguments: Value,
    caller: Caller,
}

impl Action {
    /// Runs it, and says what came of it. A fatal failure, a panic or a missed deadline is an
    /// error, as the module's state may be half changed.
    pub(super) async fn run(self, deadline: Duration) -> Result<Value> {
        let Self { module, tool, arguments, caller } = self;
        let agent = caller.id;
        let written =
            tokio::time::timeout(deadline, module.write(&tool, arguments.clone(), caller));
        let late = |_| {
            let text = format!("the tool `{tool}`, called by agent {agent}, ran past its deadline");
            Error::new(ErrorKind::Timeout, text)
        };
        Ok(match written.await.map_err(late)? {
            Ok(result) => json!({"tool": tool, "arguments": arguments, "result": result}),
            Err(error) => {
                json!({"tool": tool, "arguments": arguments, "error": tell(error, &tool)?})
            }
        })
    }
}

fn tell(error: ToolError, tool: &str) -> Result<String> {
    match error.is_fatal() {
        true => Err(Error::other(format!("the tool `{tool}` failed: {error}"))),
        false => Ok(error.to_string()),
    }
}

pub(super) struct Router {
    pub(super) modules: Vec<Arc<dyn AnyModule>>,
    readonly: Toolset<Asking>,
    all: Toolset<Asking>,
}

impl Router {
    pub(super) fn new(modules: Vec<Arc<dyn AnyModule>>) -> Result<Self> {
        let (mut readonly, mut all, mut names) = (Toolset::new(), Toolset::new(), BTreeSet::new());
        for module in &modules {
            if !names.insert(module.name()) {
                return Err(Error::invalid(format!("two modules are named `{}`", module.name())));
            }
            for (spec, access) in module.specs() {
                if all.get(spec.name()).is_some() {
                    return Err(Error::invalid(format!("two tools are named `{}`", spec.name())));
                }
                let route =
                    Route { module: module.clone(), tool: spec.name().into(), access: *access };
                let call = async move |asking: &mut Asking, arguments, tool: ToolContext<'_>| {
                    route.call(asking, arguments, tool.handler().ok()).await
                };
                let tool = Tool::with_state(spec.name(), spec.description(), call)
                    .parameters(spec.parameters().clone());
                readonly.extend((*access != Access::Mutating).then(|| tool.clone()));
                all.insert(tool);
            }
        }
        Ok(Self { modules, readonly, all })
    }

    pub(super) fn description(&self) -> String {
        let lines = self.modules.iter().map(|it| format!("{}: {}", it.name(), it.description()));
        lines.collect::<Vec<_>>().join("\n")
    }

    /// Each observer's value, by its name.
    pub(super) async fn observe(
        &self,
        asking: &Asking,
        handler: Option<&Context>,
    ) -> Result<Map<String, Value>> {
        let mut seen = Map::new();
        for module in &self.modules {
            for (spec, access) in module.specs() {
                if *access == Access::Observer {
                    let (name, caller) = (spec.name(), asking.caller.clone());
                    let value = match module.read(name, json!({}), caller, handler).await {
                        Ok(value) => value,
                        Err(error) => json!({"error": tell(error, name)?}),
                    };
                    seen.insert(name.to_owned(), value);
                }
            }
        }
        Ok(seen)
    }

    pub(super) async fn resolve(
        &self,
        asking: &mut Asking,
        model: &Model,
        handler: Option<&Context>,
    ) -> Result<String> {
        let (world, context) = (self.description(), Value::from(asking.caller.context.clone()));
        let mut request = ChatRequest::new()
            .system(format!(
                "You are the environment of a simulation. Carry out an agent's request with your \
                 tools, and then tell it briefly what they gave. Make up nothing.\n{world}\n\
                 The agent's context: {context}"
            ))
            .user(&asking.message);
        let tools = if asking.readonly { &self.readonly } else { &self.all };
        let outcome = ToolLoop::new().run(model, tools, &mut request, asking, handler).await?;
        Ok(match outcome.ending {
            Ending::Answer(_) if !outcome.text.is_empty() => outcome.text,
            // With no word from the model, the tools' own results are the answer.
            _ => outcome.observations.iter().map(|it| it.text()).collect::<Vec<_>>().join("\n"),
        })
    }
}

/// The way to one tool of one module.
#[derive(Clone)]
struct Route {
    module: Arc<dyn AnyModule>,
    tool: Arc<str>,
    access: Access,
}

impl Route {
    async fn call(
        &self,
        asking: &mut Asking,
        arguments: Value,
        handler: Option<&Context>,
    ) -> Result<Value, ToolError> {
        let caller = asking.caller.clone();
        if self.access != Access::Mutating {
            return self.module.read(&self.tool, arguments, caller, handler).await;
        }
        let (module, tool) = (self.module.clone(), self.tool.to_string());
        let arguments = crate::values::storable(arguments, 0)?;
        asking.actions.push(Action { module, tool, arguments, caller });
        Ok(ACCEPTED.into())
    }
}
