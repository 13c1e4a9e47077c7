//! An agent that does what its behaviour in the scenario says.

use std::sync::Arc;
use std::time::Duration;

use agentbus::prelude::*;
use agentbus::{Behavior, Payload};

use crate::journal::Journal;
use crate::message::{AnyMessage, Counters, Kind, Reply, Typed, contents, with_type};
use crate::scenario::{Behaviour, Call, Effect, Handler, Only};

/// What the instances of one behaviour share, as those of a Python class would.
pub(crate) struct Class {
    pub(crate) name: String,
    pub(crate) behaviour: Behaviour,
    pub(crate) journal: Journal,
}

/// `OTHER` makes the second Rust type that `other_class` asks for.
pub(crate) struct Scripted<const OTHER: bool> {
    class: Arc<Class>,
    counters: Counters,
}

impl Class {
    pub(crate) fn instance<const OTHER: bool>(self: &Arc<Self>) -> Scripted<OTHER> {
        Scripted { class: self.clone(), counters: Counters::new() }
    }

    pub(crate) fn factory(self: &Arc<Self>, id: &AgentId) -> Result<Scripted<false>, &'static str> {
        if self.behaviour.factory_fails {
            return Err("the scenario fails this factory");
        }
        self.journal.created(id);
        Ok(self.instance())
    }

    /// Declares what depends on the scenario, and so cannot come from `#[agent]`.
    pub(crate) fn define<const OTHER: bool>(&self, behavior: &mut Behavior<Scripted<OTHER>>) {
        behavior.description(&self.name);
        for topic_type in &self.behaviour.subscriptions {
            match topic_type.as_str() {
                "default" => behavior.default_subscription(),
                _ => behavior.subscribe(topic_type),
            };
        }
        for (index, handler) in self.behaviour.handlers.iter().enumerate() {
            for kind in &handler.on {
                let add_route = match kind {
                    Kind::Ping => add_route::<OTHER, { Kind::Ping as u8 }>,
                    Kind::Pong => add_route::<OTHER, { Kind::Pong as u8 }>,
                    Kind::Note => add_route::<OTHER, { Kind::Note as u8 }>,
                };
                add_route(behavior, index, handler);
            }
        }
    }
}

fn add_route<const OTHER: bool, const KIND: u8>(
    behavior: &mut Behavior<Scripted<OTHER>>,
    index: usize,
    handler: &Handler,
) {
    let route = behavior.handle(async move |agent, Typed::<KIND>(message), ctx| {
        agent.run(index, message, ctx).await
    });
    let route = match handler.only {
        Only::Any => route,
        Only::Rpc => route.requests_only(),
        Only::Event => route.events_only(),
    };
    if let Some(test) = handler.when.clone() {
        route.when(move |Typed(message), ctx| test.holds(Some(message), ctx.sender()));
    }
}

#[agent(state = counters)]
impl<const OTHER: bool> Scripted<OTHER> {
    /// AutoGen answers a request that no handler accepts with an empty reply.
    #[unhandled]
    async fn unhandled(&mut self, mut payload: Payload, ctx: &Context) -> Result<Option<Payload>> {
        self.record(None, contents(&mut payload).expect("a delivery is never empty"), ctx);
        Ok(Some(Payload::new(Reply::None)))
    }

    #[on_close]
    async fn close(&mut self, ctx: &Context) {
        self.class.journal.closed(ctx.id());
    }

    fn record(&self, handler: Option<usize>, message: &AnyMessage, ctx: &Context) {
        if self.class.behaviour.record {
            self.class.journal.delivered(handler, message, ctx);
        }
    }

    async fn run(
        &mut self,
        handler: usize,
        mut current: AnyMessage,
        ctx: &Context,
    ) -> Result<Reply> {
        self.record(Some(handler), &current, ctx);
        for action in &self.class.behaviour.handlers[handler].actions {
            if !action.condition.holds(Some(&current), ctx.sender()) {
                continue;
            }
            match &action.effect {
                Effect::Count { name, by_n } => {
                    let counter = self.counters.entry(name.clone()).or_default();
                    *counter = counter.saturating_add(if *by_n { current.n } else { 1 });
                }
                Effect::Publish { message, topic, source } => {
                    let message = message.apply(&current, &self.counters);
                    publish(message, topic.as_deref(), source.as_deref(), ctx).await?;
                }
                Effect::Send(call) => {
                    current = self.call(call, &current, ctx).await?.unwrap_or(current)
                }
                Effect::Reply { message } => {
                    return Ok(Some(message.apply(&current, &self.counters)));
                }
                Effect::Fail {} => return Err(Error::other("the scenario fails this handler")),
                Effect::Sleep { ms } => tokio::time::sleep(Duration::from_millis(*ms)).await,
                Effect::WaitCancel {} => return Err(ctx.cancelled().await),
                Effect::AddSubscription { subscription } => {
                    ctx.runtime().add_subscription(subscription.build()?).await?;
                }
            }
        }
        Ok(None)
    }

    async fn call(&self, call: &Call, current: &AnyMessage, ctx: &Context) -> Result<Reply> {
        let callee = AgentId::new(&call.to, call.key.as_deref().unwrap_or(ctx.id().key()))?;
        let reply = with_type!(call.message.apply(current, &self.counters), |message| {
            let request = ctx.send(message, &callee);
            match call.forward_token {
                true => request.await,
                false => request.cancellation_token(CancellationToken::new()).await,
            }
        });
        self.class.journal.called(ctx.id(), &callee, &reply);
        if call.catch { reply.or(Ok(None)) } else { reply }
    }
}

async fn publish(
    message: AnyMessage,
    topic_type: Option<&str>,
    source: Option<&str>,
    ctx: &Context,
) -> Result<()> {
    with_type!(message, |message| {
        let publish = match (topic_type, source) {
            (None, None) => ctx.publish(message, DefaultTopic),
            (Some(topic_type), None) => ctx.publish(message, DefaultTopic.with_type(topic_type)),
            (_, Some(source)) => ctx.publish(message, (topic_type.unwrap_or("default"), source)),
        };
        publish.cancellation_token(CancellationToken::new()).await
    })
}
