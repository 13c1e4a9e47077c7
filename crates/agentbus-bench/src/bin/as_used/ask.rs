//! Requests to one agent, one at a time.

use std::time::Instant;

use agentbus::BoxError;
use agentbus::prelude::*;
use tokio::sync::{mpsc, oneshot};
use tracing::Span;

use crate::form::Form;
use crate::node::{Ask, Node};
use crate::spans::Delivery;
use crate::{MINUTE, Measurement};

pub(crate) async fn run(runtime: Runtime, form: Form, n: u64) -> Result<Measurement, BoxError> {
    runtime.register("node", |_| Node::default()).await?;
    runtime.start().await?;
    let address = runtime.address::<Node>("node/a")?;
    let (scope, token) = (runtime.scope().open(), CancellationToken::new());

    let start = Instant::now();
    let mut sum = 0;
    for _ in 0..n {
        sum = match form {
            Form::Name => runtime.send(Ask(1), ("node", "a")).await?,
            Form::Scope => scope.send(Ask(1), &address).await?,
            Form::Timeout => runtime.send(Ask(1), &address).timeout(MINUTE).await?,
            Form::Token => runtime.send(Ask(1), &address).cancellation_token(token.clone()).await?,
            _ => runtime.send(Ask(1), &address).await?,
        };
    }
    let elapsed = start.elapsed();
    assert_eq!(sum, n);
    Ok(Measurement { ops: n, elapsed, deliveries: n })
}

/// The same with a task, and a span for each request.
pub(crate) async fn by_hand(n: u64) -> Result<Measurement, BoxError> {
    const DELIVERY: Delivery = Delivery {
        agent_type: "node",
        key: "a",
        message_type: "Ask",
        sender_type: None,
        is_published: false,
    };
    let (node, mut inbox) = mpsc::unbounded_channel::<(u64, Span, oneshot::Sender<u64>)>();
    tokio::spawn(async move {
        let mut sum = 0;
        while let Some((v, caller, reply)) = inbox.recv().await {
            DELIVERY.span(&caller).in_scope(|| sum += v);
            reply.send(sum).unwrap();
        }
    });

    let start = Instant::now();
    let mut sum = 0;
    for _ in 0..n {
        let (reply, answer) = oneshot::channel();
        node.send((1, Span::current(), reply))?;
        sum = answer.await?;
    }
    let elapsed = start.elapsed();
    assert_eq!(sum, n);
    Ok(Measurement { ops: n, elapsed, deliveries: n })
}
