//! What may cross threads. That follows from private fields, so a change could break it unseen.

use std::time::Duration;

use agentbus::prelude::*;
use agentbus::transport::cluster::Term;
use agentbus::transport::{Arrival, Link, Packet, Report};
use agentbus::{
    DeadLetter, DeadLetters, Deferred, Events, Listener, Payload, Recorder, Replier, Scope,
    Snapshot,
};

use crate::support::*;

macro_rules! assert_all {
    ($bound:path: $($kind:ty),+) => {
        const _: () = {
            const fn check<T: $bound>() {}
            $(check::<$kind>();)+
        };
    };
}

trait Shared: Send + Sync {}
impl<T: Send + Sync> Shared for T {}

assert_all!(Shared: Runtime, Context, Scope, Address<Puppet>, Error, Subscription, Recorder, Snapshot);
assert_all!(Shared: Listener<Stray>, Events<Stray>, DeadLetters, Replier<u32>, Link, Packet, Report, Term);
assert_all!(Send: Payload, DeadLetter, Deferred<u32>, Arrival);

/// One future that holds all the others is `Send` only if each of them is.
#[expect(dead_code, reason = "the compiler is the test")]
fn every_future_is_send<'a>(
    runtime: &'a Runtime,
    scope: &'a Scope,
    ctx: &'a Context,
) -> impl Future<Output = Result<()>> + Send + 'a {
    let (id, time) = ("a/x", Duration::ZERO);
    async move {
        runtime.register_closure("a", async |_: Stray, _: &Context| {}).await?;
        runtime
            .remove_subscription(&runtime.add_subscription(Subscription::direct("a")?).await?)
            .await?;
        runtime.subscriptions().await?;
        runtime.start().await?;
        runtime.send(Stray(0), id).await?;
        runtime.cancel_timer(scope.tell(Stray(0), id).after(time).await?).await?;
        ctx.publish(Stray(0), id).every(time).await?;
        ctx.publish(Stray(0), id).first_answer(id, time, |_: &Stray| true).await?;
        ctx.emit(Stray(0)).await?;
        ctx.cancellable(ctx.cancelled()).await?;
        ctx.effect("", |_| async { Ok(()) }).await?;
        runtime.listen::<Stray>(id).await?.next().await;
        runtime.dead_letters().next().await;
        scope.idle().await?;
        runtime.metadata(id).await?;
        runtime.with_agent(id, |_: &mut Puppet| {}).await?;
        runtime.load_state(runtime.save_state().await?).await?;
        runtime.load_agent_state(id, runtime.save_agent_state(id).await?).await?;
        runtime.restore(&runtime.snapshot().await?).await?;
        runtime.stored_dead_letters(0).await?;
        runtime.requeue_dead_letter(0).await?;
        runtime.discard_dead_letter(0).await?;
        runtime.release(id).await?;
        runtime.forget(id).await?;
        runtime.step().await?;
        runtime.stop_when(runtime.idle()).await?;
        runtime.stop_when_idle().await?;
        runtime.stop().await?;
        runtime.shutdown(time).await?;
        runtime.close().await
    }
}
