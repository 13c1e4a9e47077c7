//! Two agents publish to each other in turn.

use std::time::Instant;

use agentbus::BoxError;
use agentbus::prelude::*;

use crate::form::Form;
use crate::node::{Ask, Hop, Node};
use crate::{MINUTE, Measurement};

pub(crate) async fn run(runtime: Runtime, form: Form, n: u64) -> Result<Measurement, BoxError> {
    runtime.register("left", |_| Node::default()).await?;
    runtime.register("right", |_| Node::default()).await?;
    runtime.start().await?;

    let start = Instant::now();
    if form == Form::Scope {
        let scope = runtime.scope().timeout(MINUTE).message_limit(10 * n).open();
        scope.tell(Hop(n), "left/a").await?;
        scope.idle().await?;
    } else {
        runtime.tell(Hop(n), "left/a").await?;
        runtime.idle().await?;
    }
    let elapsed = start.elapsed();
    assert_eq!(runtime.send(Ask(0), "left/a").await? + runtime.send(Ask(0), "right/a").await?, n);
    Ok(Measurement { ops: n, elapsed, deliveries: n + 2 })
}
