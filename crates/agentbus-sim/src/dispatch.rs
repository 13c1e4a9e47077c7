//! Lets a model choose among blocks.

use std::fmt;
use std::sync::Arc;

use agentbus_llm::{ChatRequest, ChatResponse, ToolChoice, ToolSpec};
use futures_util::future::BoxFuture;
use serde_json::json;

use crate::block::Block;
use crate::error::{Error, ErrorKind, Result};
use crate::turn::Turn;
use crate::values::Values;

const TOOL: &str = "select_block";
const NONE: &str = "no_suitable_block";
const TEMPLATE: &str =
    "Choose the block that best serves this intention: ${context.current_intention}";

type Forward<O> =
    dyn for<'a> Fn(&'a Values, &'a mut Turn<'_>) -> BoxFuture<'a, Result<O>> + Send + Sync;

/// A block that a [`Dispatcher`] chose, whose output converts into `O`.
pub struct Dispatched<O> {
    name: String,
    description: String,
    forward: Box<Forward<O>>,
}

impl<O> Dispatched<O> {
    /// The block's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs the block, as [`Block::call`] does. If the future is dropped, the block's context stays
    /// as it was.
    pub async fn call(&self, agent_context: &Values, turn: &mut Turn<'_>) -> Result<O> {
        (self.forward)(agent_context, turn).await
    }
}

/// Asks the default model which block suits the agent's intention. `O` is the output that all of
/// its blocks' outputs convert into.
///
/// ```
/// # use agentbus_sim::*;
/// # use agentbus_llm::{Model, Scripted};
/// struct Sleep;
///
/// impl Block for Sleep {
///     type Context = ();
///     type Output = u32; // hours
///
///     fn name(&self) -> &str { "sleep" }
///     fn description(&self) -> &str { "Rests for the night" }
///
///     async fn forward(&self, (): &mut (), _: &Values, _: &mut Turn<'_>) -> Result<u32> {
///         Ok(8)
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Result<()> {
/// # let script = Scripted::new().call("select_block", json!({"block_name": "sleep", "reason": ""}));
/// # let toolbox = Toolbox::new(World::new().model(Model::new(script)), 1)?;
/// # let mut memory = Memory::new(Profile::new(1), [])?;
/// # let mut turn = Turn::new(&toolbox, &mut memory);
/// let mut dispatcher = Dispatcher::<u32>::new();
/// dispatcher.add(Blocks::new().add(Sleep)?)?;
///
/// let context = Values::of(json!({"current_intention": "Go to bed"}))?;
/// let block = dispatcher.dispatch(&context, &turn).await.unwrap();
/// assert_eq!(block.call(&context, &mut turn).await?, 8);
/// # Ok(()) }
/// ```
pub struct Dispatcher<O> {
    template: String,
    blocks: Vec<Dispatched<O>>,
}

impl<O> Default for Dispatcher<O> {
    fn default() -> Self {
        Self::new()
    }
}

impl<O> Dispatcher<O> {
    /// A dispatcher with no blocks, whose prompt presents `${context.current_intention}`.
    pub fn new() -> Self {
        Self { template: TEMPLATE.to_owned(), blocks: Vec::new() }
    }

    /// Replaces the prompt, which is [rendered](crate::Memory::render) for each choice.
    #[must_use]
    pub fn template(self, template: impl Into<String>) -> Self {
        Self { template: template.into(), ..self }
    }

    /// Adds a block, as [`Blocks::add`](crate::Blocks::add) gives it. A name that is taken, or
    /// `no_suitable_block`, is an error.
    pub fn add<B: Block<Output: Into<O>>>(&mut self, block: Arc<B>) -> Result<()> {
        let (name, description) = (block.name().to_owned(), block.description().to_owned());
        if name == NONE || self.blocks.iter().any(|other| other.name == name) {
            return Err(Error::invalid(format!("the dispatcher already has a choice `{name}`")));
        }
        let forward: Box<Forward<O>> = Box::new(move |context, turn| {
            let block = block.clone();
            Box::pin(async move { block.call(context, turn).await.map(Into::into) })
        });
        self.blocks.push(Dispatched { name, description, forward });
        Ok(())
    }

    /// Makes one model call, and gives the chosen block without running it. If none suits or the
    /// model answers badly, the reason is logged and there is no block. If the call fails, there is none
    /// either, and in a simulation the agent's turn fails with that error.
    ///
    /// Dropping the future abandons the call.
    pub async fn dispatch(
        &self,
        agent_context: &Values,
        turn: &Turn<'_>,
    ) -> Option<&Dispatched<O>> {
        let request = ChatRequest::new()
            .user(turn.memory().render(&self.template, agent_context))
            .tool(self.tool())
            .tool_choice(ToolChoice::Named(TOOL.to_owned()));
        match turn.complete(&request).await.map(|response| self.choice(&response)) {
            Ok(Ok(block)) => return Some(block),
            Ok(Err(reason)) if reason.kind() == ErrorKind::NotFound => {
                tracing::info!(agent.id = turn.id(), %reason, "no block");
            }
            Ok(Err(reason)) => tracing::warn!(agent.id = turn.id(), %reason, "no block"),
            Err(error) => {
                tracing::error!(agent.id = turn.id(), %error, "the dispatcher's model has failed");
                let _ = turn.failure.set(error);
            }
        }
        None
    }

    fn choice(&self, response: &ChatResponse) -> Result<&Dispatched<O>> {
        let call = response.tool_calls().iter().find(|call| call.name() == TOOL);
        let call = call.ok_or_else(|| Error::invalid("the model did not call `select_block`"))?;
        let arguments = call.parse_arguments().map_err(Error::other)?;
        let (name, reason) = (&arguments["block_name"], &arguments["reason"]);
        self.blocks.iter().find(|block| *name == block.name).ok_or_else(|| match name == NONE {
            true => Error::not_found(format!("the model found no suitable block: {reason}")),
            false => Error::not_found(format!("the model chose {name}, which is no block")),
        })
    }

    fn tool(&self) -> ToolSpec {
        let blocks = self.blocks.iter().map(|block| (&*block.name, &*block.description));
        let (names, lines): (Vec<_>, Vec<_>) = blocks
            .chain([(NONE, "None of the others suits")])
            .map(|(name, description)| (name, format!("{name}: {description}")))
            .unzip();
        let parameters = json!({
            "type": "object",
            "properties": {
                "block_name": {"type": "string", "enum": names, "description": lines.join("\n")},
                "reason": {"type": "string", "description": "Why, in a sentence"},
            },
            "required": ["block_name", "reason"],
        });
        ToolSpec::new(TOOL, "Selects the block to run", parameters)
    }
}

impl<O> fmt::Debug for Dispatched<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

impl<O> fmt::Debug for Dispatcher<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Dispatcher").field(&self.blocks).finish()
    }
}
