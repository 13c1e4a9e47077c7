//! Reusable pieces of an agent's behaviour.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::turn::Turn;
use crate::values::{Values, restorable, typed};

/// One piece of behaviour, which any number of agents can share.
///
/// The block's own fields are its parameters. What it must keep for each agent goes in its
/// [`Context`](Self::Context), which lives in that agent's memory under the block's name. It sees
/// its caller's context but cannot change it.
///
/// Its futures are dropped where they wait if the agent's turn reaches its deadline, and the whole
/// turn is then [taken back](crate::SimAgent). They are also dropped with the runtime, or with the
/// future of [`call`](Self::call). What a block has done outside the simulation stays done.
///
/// ```
/// # use agentbus_sim::*;
/// struct Greeter {
///     greeting: &'static str,
/// }
///
/// impl Block for Greeter {
///     type Context = u32; // greetings so far
///     type Output = String;
///
///     fn name(&self) -> &str { "greeter" }
///     fn description(&self) -> &str { "Greets a visitor" }
///
///     async fn forward(&self, count: &mut u32, agent: &Values, turn: &mut Turn<'_>) -> Result<String> {
///         *count += 1;
///         let visitor = turn.memory().render("${context.visitor}", agent);
///         Ok(format!("{}, {visitor}! ({count})", self.greeting))
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Result<()> {
/// let (toolbox, mut memory) = (Toolbox::new(World::new(), 1)?, Memory::new(Profile::new(1), [])?);
/// let (greeter, mut turn) = (Greeter { greeting: "Hello" }, Turn::new(&toolbox, &mut memory));
/// let context = Values::of(json!({"visitor": "Ada"}))?;
/// assert_eq!(greeter.call(&context, &mut turn).await?, "Hello, Ada! (1)");
/// assert_eq!(greeter.call(&context, &mut turn).await?, "Hello, Ada! (2)");
/// # Ok(()) }
/// ```
pub trait Block: Send + Sync + Sized + 'static {
    /// What it keeps for each agent from step to step, starting from the default.
    type Context: Default + Serialize + DeserializeOwned + Send;

    /// What it gives its caller.
    type Output: Send;

    /// Its name, which no other block of the same agent may have.
    fn name(&self) -> &str;

    /// What it is for. A [`Dispatcher`](crate::Dispatcher) shows this to the model.
    fn description(&self) -> &str;

    /// Does its work. Run it with [`call`](Self::call).
    fn forward(
        &self,
        context: &mut Self::Context,
        agent_context: &Values,
        turn: &mut Turn<'_>,
    ) -> impl Future<Output = Result<Self::Output>> + Send;

    /// Runs in each step before the agent's `forward`, if the agent [lists](Blocks) the block.
    fn before_forward(
        &self,
        _context: &mut Self::Context,
        _turn: &mut Turn<'_>,
    ) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Runs in each step after the agent's `forward`, if the agent [lists](Blocks) the block.
    fn after_forward(
        &self,
        _context: &mut Self::Context,
        _turn: &mut Turn<'_>,
    ) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Runs [`forward`](Self::forward), and no hooks, with the context that the agent has for this
    /// block. If the future is dropped, that context stays as it was.
    fn call(
        &self,
        agent_context: &Values,
        turn: &mut Turn<'_>,
    ) -> impl Future<Output = Result<Self::Output>> + Send {
        async move {
            let mut context = load(self, turn)?;
            let output = self.forward(&mut context, agent_context, turn).await;
            store(self, context, output, turn)
        }
    }
}

fn load<B: Block>(block: &B, turn: &Turn<'_>) -> Result<B::Context> {
    let stored = turn.memory().blocks.get(block.name());
    stored.map_or_else(|| Ok(B::Context::default()), |value| typed(value, block.name()))
}

/// Keeps the context, also if the block failed, and names the block in its error.
fn store<B: Block, T>(
    block: &B,
    context: B::Context,
    outcome: Result<T>,
    turn: &mut Turn<'_>,
) -> Result<T> {
    let stored = restorable(&context).map(|context| {
        // A block that keeps nothing takes no memory.
        if size_of::<B::Context>() > 0 {
            turn.memory_mut().blocks.insert(block.name().to_owned(), context);
        }
    });
    let outcome = outcome.and_then(|output| stored.map(|()| output));
    outcome.map_err(|error| error.at(format_args!("the block `{}`", block.name())))
}

#[derive(Clone, Copy)]
pub(crate) enum Hook {
    Before,
    After,
}

trait Hooks: Send + Sync {
    fn key(&self) -> &str;
    fn run<'a>(&'a self, hook: Hook, turn: &'a mut Turn<'_>) -> BoxFuture<'a, Result<()>>;
}

impl<B: Block> Hooks for B {
    fn key(&self) -> &str {
        self.name()
    }

    fn run<'a>(&'a self, hook: Hook, turn: &'a mut Turn<'_>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let mut context = load(self, turn)?;
            let outcome = match hook {
                Hook::Before => self.before_forward(&mut context, turn).await,
                Hook::After => self.after_forward(&mut context, turn).await,
            };
            store(self, context, outcome, turn)
        })
    }
}

/// The blocks whose hooks run in each step, in order, for
/// [`SimAgent::blocks`](crate::SimAgent::blocks).
#[derive(Clone, Default)]
pub struct Blocks(Vec<Arc<dyn Hooks>>);

impl Blocks {
    /// No blocks.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a block, and gives it back for the agent to call. A name that is taken is an error.
    pub fn add<B: Block>(&mut self, block: B) -> Result<Arc<B>> {
        if self.0.iter().any(|other| other.key() == block.name()) {
            return Err(Error::invalid(format!("two blocks are named `{}`", block.name())));
        }
        let block = Arc::new(block);
        self.0.push(block.clone());
        Ok(block)
    }

    pub(crate) async fn run(&self, hook: Hook, turn: &mut Turn<'_>) -> Result<()> {
        for block in &self.0 {
            block.run(hook, turn).await?;
        }
        Ok(())
    }
}

impl std::fmt::Debug for Blocks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.iter().map(|block| block.key())).finish()
    }
}
