//! What `#[agent]` and `#[derive(Message)]` accept, and what they say about what they do not.

mod handlers;
mod hooks;
mod messages;

use agentbus::prelude::*;

/// The agent that [`running`] registers.
const IT: &str = "it/default";

/// A started runtime with one agent type.
async fn running<A: Agent>(factory: fn() -> A) -> Result<Runtime> {
    let runtime = Runtime::single_threaded();
    runtime.register("it", move |_id| factory()).await?;
    runtime.start().await?;
    Ok(runtime)
}

/// Each file costs a run of the compiler, so one file holds many mistakes of a kind. After changing
/// a message, run this with `TRYBUILD=overwrite` and read the difference.
#[test]
fn mistakes_are_explained() {
    trybuild::TestCases::new().compile_fail("macros/ui/*.rs");
}
