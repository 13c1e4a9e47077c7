//! Spawned work, deferred replies, and the limit on both.

use agentbus::prelude::*;
use agentbus::{Deferred, Replier, RuntimeBuilder};

use crate::harness::*;

/// Asks for what the function gives once the gate is open.
#[derive(Message)]
#[message(reply = u32)]
struct Fetch(Gate, fn() -> Result<u32>);

/// Asks for what a later [`Settle`] gives.
#[derive(Message)]
#[message(reply = u32)]
pub(crate) struct Hold;

#[derive(Message)]
struct Settle(fn(Replier<u32>));

#[derive(Default)]
pub(crate) struct Clerk(Vec<Replier<u32>>);

#[agent]
impl Clerk {
    #[handler]
    async fn fetch(&mut self, Fetch(gate, give): Fetch, _: &Context) -> Result<Deferred<u32>> {
        Ok(Deferred::spawn(async move |_| {
            gate.wait().await;
            give()
        }))
    }

    #[handler]
    async fn hold(&mut self, _: Hold, _: &Context) -> Result<Deferred<u32>> {
        let (replier, reply) = Deferred::channel();
        self.0.push(replier);
        Ok(reply)
    }

    #[handler]
    async fn settle(&mut self, Settle(settle): Settle, _: &Context) {
        self.0.drain(..).for_each(settle);
    }
}

const CLERK: &str = "clerk/x";

async fn with_clerk(setup: Setup, builder: impl Fn() -> RuntimeBuilder) -> Result<TestRuntime> {
    let (runtime, _) = setup.running_with(builder).await?;
    runtime.register("clerk", |_| Clerk::default()).await?;
    Ok(runtime)
}

#[test]
fn agent_goes_on_while_its_spawned_work_keeps_the_runtime_busy() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let (gate, back) = (Gate::default(), script().report(|ctx| ctx.sender().unwrap().clone()));
        runtime.send(script().spawn_tell(&gate, back, "a/x"), "a/x").await?;
        assert_eq!(runtime.send(Add(1), "a/x").await?, 1);
        assert!(outlasts(MINUTE, runtime.idle()).await);
        gate.open();
        runtime.idle().await?;
        assert_eq!(log.take(), ["a/x"]);
        Ok(())
    });
}

#[test]
fn spawned_work_may_ask_its_own_agent() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let work = script()
            .act(|ctx, _| ctx.spawn(async |ctx| ctx.send(Add(2), ctx.id()).await.map(drop)));
        runtime.send(work, "a/x").await?;
        runtime.idle().await?;
        assert_eq!(runtime.send(Add(0), "a/x").await?, 2);
        Ok(())
    });
}

#[test]
fn failure_or_panic_of_spawned_work_reaches_the_scope_and_keeps_the_instance() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let scope = runtime.scope().open();
        runtime.send(Add(5), "a/x").await?;
        let failing = script().act(|ctx, _| ctx.spawn(async |_| Err(Error::other("no"))));
        scope.send(failing, "a/x").await?;
        assert_fails(scope.idle().await, ErrorKind::HandlerFailed, &["a/x", "no"]);
        scope
            .send(script().act(|ctx, _| ctx.spawn(async |_| panic_quietly("boom"))), "a/x")
            .await?;
        assert_fails(scope.idle().await, ErrorKind::Panicked, &["a/x", "boom"]);
        assert_eq!(runtime.send(Add(0), "a/x").await?, 5);
        Ok(())
    });
}

#[test]
fn deferred_replies_overtake_each_other() {
    everywhere(async |setup| {
        let runtime = with_clerk(setup, Runtime::builder).await?;
        let [slow, quick] = gates();
        let first = begin(runtime.send(Fetch(slow.clone(), || Ok(1)), CLERK)).await;
        quick.open();
        assert_eq!(runtime.send(Fetch(quick, || Ok(2)), CLERK).await?, 2);
        slow.open();
        assert_eq!(first.await?, 1);
        Ok(())
    });
}

#[test]
fn deferred_failure_panic_or_dropped_reply_reaches_the_caller() {
    everywhere(async |setup| {
        let (runtime, gate) = (with_clerk(setup, || dropping(13_u32)).await?, Gate::default());
        gate.open();
        let fetch = |give| runtime.send(Fetch(gate.clone(), give), CLERK);
        assert_fails(fetch(|| Err(Error::other("no"))).await, ErrorKind::HandlerFailed, &[CLERK]);
        assert_fails(fetch(|| panic_quietly("boom")).await, ErrorKind::Panicked, &["boom"]);
        assert_fails(fetch(|| Ok(13)).await, ErrorKind::Dropped, &["intervention"]);
        runtime.stop_when_idle().await
    });
}

#[test]
fn later_handler_answers_fails_or_drops_a_held_request() {
    everywhere(async |setup| {
        let runtime = with_clerk(setup, Runtime::builder).await?;
        let settled = async |how| {
            let held = begin(runtime.send(Hold, CLERK)).await;
            runtime.idle().await?;
            runtime.send(Settle(how), CLERK).await?;
            held.await
        };
        assert_eq!(settled(|it| it.reply(7)).await?, 7);
        assert_fails(settled(|it| it.fail("no")).await, ErrorKind::HandlerFailed, &["no"]);
        assert_fails(settled(drop).await, ErrorKind::Dropped, &[CLERK]);
        let crashed = settled(|_| panic_quietly("boom")).await;
        assert_fails(crashed, ErrorKind::Panicked, &["boom"]);
        Ok(())
    });
}

#[test]
fn held_request_keeps_its_scope_busy_until_that_is_cancelled() {
    paused(async |setup| {
        let runtime = with_clerk(setup, Runtime::builder).await?;
        let scope = runtime.scope().open();
        let held = begin(scope.send(Hold, CLERK)).await;
        assert!(outlasts(MINUTE, scope.idle()).await);
        scope.cancel();
        assert_fails(held.await, ErrorKind::Cancelled, &[]);
        settle().await;
        assert!(runtime.inspect().busy.is_empty());
        runtime.send(Settle(|it| it.reply(7)), CLERK).await?;
        runtime.stop_when_idle().await
    });
}

#[test]
fn reply_that_was_given_is_not_lost_to_a_shutdown() {
    matrix().without_servers().everywhere(async |setup| {
        for _ in 0..if setup.has(Cluster) { 10 } else { 200 } {
            let runtime = with_clerk(setup.clone(), Runtime::builder).await?;
            let held = begin(runtime.send(Hold, CLERK)).await;
            runtime.tell(Settle(|it| it.reply(7)), CLERK).await?;
            let report = runtime.shutdown(MINUTE).await?;
            assert_eq!(held.await?, 7);
            assert!(report.is_clean(), "{report:?}");
        }
        Ok(())
    });
}

#[test]
fn shutdown_waits_for_a_reply_that_the_host_has_yet_to_give() {
    without(Yielding, HELD).paused(async |setup| {
        let runtime = with_clerk(setup, Runtime::builder).await?;
        let held = begin(runtime.send(Hold, CLERK)).await;
        let replier = runtime.with_agent(CLERK, |clerk: &mut Clerk| clerk.0.remove(0)).await?;
        let mut shutdown = begin(runtime.shutdown(MINUTE)).await;
        assert!(outlasts(30 * SECOND, &mut shutdown).await);
        replier.reply(7);
        let report = tokio::time::timeout(SECOND, shutdown).await.expect("it waits on")?;
        assert!(report.is_clean(), "{report:?}");
        assert_eq!(held.await?, 7);
        Ok(())
    });
}

#[test]
fn task_limit_refuses_timers_and_spawned_work_until_there_is_room() {
    without(Remote, PER_WORKER).paused(async |setup| {
        let (runtime, _) = setup.running_with(|| Runtime::builder().task_limit(2)).await?;
        let spawning = script().spawn_tell(&Gate::default(), script(), "b/x");
        runtime.send(spawning.clone(), "a/x").await?;
        let timer = runtime.tell(Add(1), "a/x").every(MINUTE).await?;
        for refused in [
            runtime.send(spawning.clone(), "a/x").await,
            runtime.tell(Add(1), "a/x").after(SECOND).await.map(drop),
            runtime.tell(Add(1), "a/x").every(SECOND).await.map(drop),
        ] {
            assert_fails(refused, ErrorKind::Overloaded, &["2 timers"]);
        }
        runtime.cancel_timer(timer).await?;
        settle().await;
        runtime.send(spawning, "a/x").await
    });
}

#[test]
fn task_limit_bounds_deferred_replies() {
    paused(async |setup| {
        let runtime = with_clerk(setup, || Runtime::builder().task_limit(1)).await?;
        let fetch = || runtime.send(Fetch(Gate::default(), || Ok(1)), CLERK).timeout(MINUTE);
        let _first = begin(fetch()).await;
        assert_fails(fetch().await, ErrorKind::Overloaded, &[]);
        Ok(())
    });
}

#[test]
fn runtimes_own_housekeeping_does_not_use_up_the_task_limit() {
    paused(async |setup| {
        let (runtime, log) = setup.running_with(|| Runtime::builder().task_limit(1)).await?;
        register_kept(&runtime, &log).release_after(MINUTE).await?;
        let scope = runtime.scope().timeout(MINUTE).open();
        scope.tell(script().sign(), "kept/x").after(SECOND).await?;
        scope.idle().await?;
        assert_eq!(log.take(), ["kept/x"]);
        Ok(())
    });
}
