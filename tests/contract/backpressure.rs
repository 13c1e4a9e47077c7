//! Outside callers wait for capacity, and handlers never do.

use agentbus::prelude::*;
use agentbus::{Delivery, Intervention, Payload, RuntimeBuilder, Verdict, async_trait};
use futures_util::FutureExt;
use futures_util::future::try_join_all;

use crate::harness::*;

const CAPACITY: u64 = 4;
const LIMIT: u64 = 10;

fn small(builder: RuntimeBuilder) -> RuntimeBuilder {
    builder.mailbox_capacity(CAPACITY as usize).overload_limit(LIMIT as usize)
}

/// Occupies the agent, and fills its mailbox with `Add(1)`.
async fn fill(runtime: &TestRuntime, agent: &str, rest: Script) -> Result<Gate> {
    let gate = occupy(runtime, agent, rest).await?;
    for _ in 0..CAPACITY {
        runtime.try_tell(Add(1), agent).await?;
    }
    Ok(gate)
}

fn adding(times: u64, to: &str) -> Script {
    (0..times).fold(script(), |it, _| it.tell(Add(1), to))
}

async fn total(runtime: &Runtime, agent: &str) -> Result<u64> {
    runtime.idle().await?;
    runtime.send(Add(0), agent).await
}

#[test]
fn default_capacity_is_1024() {
    matrix().remote_if_paused().without(Yielding, HELD).everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        occupy(&runtime, "a/x", script()).await?;
        for _ in 0..1_024 {
            runtime.try_tell(Add(1), "a/x").await?;
        }
        assert_fails(runtime.try_tell(Add(1), "a/x").await, ErrorKind::Overloaded, &["a/x"]);
        Ok(())
    });
}

#[test]
fn type_can_have_its_own_capacity() {
    matrix().remote_if_paused().without(Yielding, HELD).everywhere(async |setup| {
        let (runtime, log) = setup.running_with(|| small(Runtime::builder())).await?;
        for capacity in [1, 2 * LIMIT as usize] {
            let (name, agent) = (format!("of{capacity}"), format!("of{capacity}/x"));
            runtime.register(name, Puppet::factory(&log)).mailbox_capacity(capacity).await?;
            occupy(&runtime, &agent, script()).await?;
            for _ in 0..capacity {
                runtime.try_tell(Add(1), id(&agent)).await?;
            }
            assert_fails(runtime.try_tell(Add(1), id(&agent)).await, ErrorKind::Overloaded, &[]);
        }
        Ok(())
    });
}

#[test]
fn outside_callers_wait_at_a_full_mailbox_and_others_are_served() {
    without(Remote, PER_WORKER).without(Yielding, HELD).paused(async |setup| {
        let (runtime, _) = setup.running_with(|| small(Runtime::builder())).await?;
        subscribe(&runtime, "news", &["a"]).await?;
        let gate = fill(&runtime, "a/x", script()).await?;
        let mut tell = begin(runtime.tell(Add(1), "a/x")).await;
        let mut publish = begin(runtime.publish(Add(1), "news/x")).await;
        let send = begin(runtime.send(Add(1), "a/x")).await;
        assert!(outlasts(MINUTE, &mut tell).await && outlasts(MINUTE, &mut publish).await);
        assert_eq!(runtime.inspect().busy[0].queued as u64, CAPACITY);
        assert_eq!(runtime.send(Add(1), "a/other").await?, 1);
        gate.open();
        tokio::try_join!(tell, publish, send)?;
        assert_eq!(total(&runtime, "a/x").await?, CAPACITY + 3);
        Ok(())
    });
}

#[test]
fn try_forms_fail_at_a_full_mailbox_and_deliver_nothing() {
    matrix().remote_if_paused().without(Yielding, HELD).everywhere(async |setup| {
        let (runtime, _) = setup.running_with(|| small(Runtime::builder())).await?;
        subscribe(&runtime, "news", &["b", "a", "c"]).await?;
        let (gate, scope) = (fill(&runtime, "a/x", script()).await?, runtime.scope().open());
        for refused in [
            runtime.try_send(Add(1), "a/x").await.map(drop),
            runtime.try_tell(Add(1), "a/x").await,
            runtime.try_publish(Add(1), "news/x").await,
            scope.try_tell(Add(1), "a/x").await,
        ] {
            assert!(!assert_fails(refused, ErrorKind::Overloaded, &["a/x"]).may_have_run());
        }
        scope.idle().await?;
        gate.open();
        assert_eq!(total(&runtime, "a/x").await?, CAPACITY);
        assert_eq!(total(&runtime, "b/x").await?, 0);
        assert_eq!(dead_letter_kinds(&runtime), []);
        Ok(())
    });
}

#[test]
fn caller_that_stops_waiting_has_sent_nothing() {
    without(Yielding, HELD).paused(async |setup| {
        let (runtime, _) = setup.running_with(|| small(Runtime::builder())).await?;
        let (gate, scope) = (fill(&runtime, "a/x", script()).await?, runtime.scope().open());
        drop(begin(runtime.tell(Add(1), "a/x")).await);
        drop(begin(runtime.send(Add(1), "a/x")).await);
        let late = runtime.send(Add(1), "a/x").timeout(SECOND).await;
        assert!(!assert_fails(late, ErrorKind::Timeout, &["a/x"]).may_have_run());
        assert_fails(runtime.tell(Add(1), "a/x").timeout(SECOND).await, ErrorKind::Timeout, &[]);
        let scoped = begin(scope.tell(Add(1), "a/x")).await;
        scope.cancel();
        assert_fails(scoped.await, ErrorKind::Cancelled, &[]);
        gate.open();
        assert_eq!(total(&runtime, "a/x").await?, CAPACITY);
        assert_eq!(dead_letter_kinds(&runtime), []);
        Ok(())
    });
}

#[test]
fn many_waiting_callers_all_get_through() {
    matrix().without_servers().everywhere(async |setup| {
        for builder in [Runtime::builder, intercepted] {
            let (runtime, _) = setup.running_with(|| builder().mailbox_capacity(1)).await?;
            let callers = (0..8).map(|_| {
                let runtime = runtime.clone();
                tokio::spawn(async move {
                    for _ in 0..250 {
                        runtime.tell(Add(1), "a/x").await.unwrap();
                    }
                })
            });
            try_join_all(callers).await.unwrap();
            assert_eq!(total(&runtime, "a/x").await?, 2_000);
        }
        Ok(())
    });
}

#[test]
fn handler_passes_the_capacity_and_fails_at_the_overload_limit() {
    matrix().remote_if_paused().everywhere(async |setup| {
        let (runtime, _) = setup.running_with(|| small(Runtime::builder())).await?;
        let gate = occupy(&runtime, "b/x", script()).await?;
        runtime.send(adding(LIMIT, "b/x"), "a/x").await?;
        for over in [script().tell(Add(1), "b/x"), script().send(Add(1), "b/x")] {
            assert_fails(runtime.send(over, "a/x").await, ErrorKind::Overloaded, &["b/x"]);
        }
        gate.open();
        assert_eq!(total(&runtime, "b/x").await?, LIMIT);
        Ok(())
    });
}

#[test]
fn publish_past_the_overload_limit_is_a_dead_letter_for_that_subscriber_only() {
    matrix().remote_if_paused().without(Yielding, HELD).everywhere(async |setup| {
        let (runtime, _) = setup.running_with(|| small(Runtime::builder())).await?;
        subscribe(&runtime, "news", &["b", "c"]).await?;
        let gate = occupy(&runtime, "b/x", script()).await?;
        runtime.send(adding(LIMIT, "b/x").publish(Add(100), "news/x"), "a/x").await?;
        gate.open();
        assert_fails(runtime.idle().await, ErrorKind::Overloaded, &["b/x"]);
        assert_eq!(dead_letter_kinds(&runtime), [ErrorKind::Overloaded]);
        assert_eq!((total(&runtime, "b/x").await?, total(&runtime, "c/x").await?), (LIMIT, 100));
        Ok(())
    });
}

#[test]
fn replies_and_control_pass_an_overloaded_mailbox() {
    without(Remote, ENCODED).everywhere(async |setup| {
        let (runtime, _) = setup.running_with(|| small(Runtime::builder())).await?;
        let gate = occupy(&runtime, "b/x", script().send(Add(1), "c/x")).await?;
        runtime.send(adding(LIMIT, "b/x"), "a/x").await?;
        let visit = begin(runtime.with_agent("b/x", |puppet: &mut Puppet| puppet.total)).await;
        gate.open();
        assert_eq!(visit.await?, LIMIT);
        runtime.idle().await
    });
}

#[test]
fn two_full_mailboxes_do_not_hang_each_other() {
    matrix().remote_if_paused().without(Yielding, HELD).everywhere(async |setup| {
        let (runtime, _) = setup.running_with(|| small(Runtime::builder())).await?;
        let [a_done, b_done] = gates();
        let a = fill(&runtime, "a/x", adding(3, "b/x").open(&a_done).wait(&b_done)).await?;
        let b = fill(&runtime, "b/x", adding(3, "a/x").open(&b_done).wait(&a_done)).await?;
        a.open();
        b.open();
        assert_eq!(total(&runtime, "a/x").await?, CAPACITY + 3);
        assert_eq!(total(&runtime, "b/x").await?, CAPACITY + 3);
        Ok(())
    });
}

#[test]
fn runtime_handle_does_not_wait_in_a_handler_or_in_spawned_work() {
    without(Remote, PER_WORKER).everywhere(async |setup| {
        let (runtime, _) = setup.running_with(|| small(Runtime::builder())).await?;
        let gate = fill(&runtime, "b/x", script()).await?;
        let handle = runtime.clone();
        let work = script()
            .then(|_, _| async move { handle.tell(Add(1), "b/x").await }.boxed())
            .act(|ctx, _| ctx.spawn(async |ctx| ctx.runtime().tell(Add(1), "b/x").await));
        runtime.send(work, "a/x").await?;
        eventually(|| runtime.inspect().busy.iter().any(|it| it.queued as u64 == CAPACITY + 2))
            .await;
        gate.open();
        assert_eq!(total(&runtime, "b/x").await?, CAPACITY + 2);
        Ok(())
    });
}

/// Holds each direct message at its gate.
struct Customs(Gate);

#[async_trait]
impl Intervention for Customs {
    async fn on_send(&self, _: &mut Payload, _: &Delivery) -> Ruling {
        self.0.wait().await;
        Ok(Verdict::Pass)
    }
}

/// On a paused clock: tells `a/x` `Add(1)` until that has to wait, and gives how often it did.
async fn tell_until_full(runtime: &Runtime) -> u64 {
    for accepted in 0..1_000 {
        if outlasts(SECOND, runtime.tell(Add(1), "a/x").into_future()).await {
            return accepted;
        }
    }
    panic!("the caller never had to wait");
}

#[test]
fn slow_intervention_makes_outside_callers_wait() {
    paused(async |setup| {
        let gate = Gate::default();
        let builder = || small(Runtime::builder()).intervention(Customs(gate.clone()));
        let (runtime, _) = setup.running_with(builder).await?;
        let accepted = tell_until_full(&runtime).await;
        assert!(accepted <= 2 * CAPACITY, "{accepted}");
        gate.open();
        assert_eq!(total(&runtime, "a/x").await?, accepted);
        Ok(())
    });
}

#[test]
fn outside_messages_are_not_lost_to_overload_behind_an_intervention() {
    paused(async |setup| {
        let tight = || intercepted().mailbox_capacity(4).overload_limit(4);
        let (runtime, _) = setup.running_with(tight).await?;
        let gate = occupy(&runtime, "a/x", script()).await?;
        runtime.tell(Add(1), "a/x").await?;
        settle().await;
        let accepted = 1 + tell_until_full(&runtime).await;
        gate.open();
        assert_eq!(total(&runtime, "a/x").await?, accepted);
        Ok(())
    });
}

#[test]
fn stopped_runtime_queues_up_to_the_overload_limit() {
    paused(async |setup| {
        let (runtime, _) = setup.stopped_with(|| small(Runtime::builder())).await?;
        assert_eq!(tell_until_full(&runtime).await, LIMIT);
        assert_fails(runtime.try_tell(Add(1), "a/x").await, ErrorKind::Overloaded, &["`start`"]);
        assert_fails(runtime.tell(Add(1), "a/x").await, ErrorKind::NotStarted, &["`start`"]);
        let waiting = begin(runtime.tell(Add(1), "a/x")).await;
        runtime.start().await?;
        waiting.await?;
        assert_eq!(total(&runtime, "a/x").await?, LIMIT + 1);
        Ok(())
    });
}

#[test]
fn wait_for_capacity_ends_when_the_runtime_stays_stopped() {
    without(Remote, PER_WORKER).without(Yielding, HELD).paused(async |setup| {
        let (runtime, _) = setup.running_with(|| small(Runtime::builder())).await?;
        let gate = fill(&runtime, "a/x", script()).await?;
        let waiting = begin(runtime.tell(Add(1), "a/x")).await;
        let stopping = begin(runtime.stop()).await;
        gate.open();
        stopping.await?;
        assert_fails(waiting.await, ErrorKind::NotStarted, &["`start`"]);
        Ok(())
    });
}

#[test]
fn address_from_before_the_agent_existed_meets_the_same_capacity() {
    matrix().remote_if_paused().without(Yielding, HELD).everywhere(async |setup| {
        let (runtime, _) = setup.running_with(|| small(Runtime::builder())).await?;
        let early = runtime.address::<Puppet>("a/1")?;
        let _busy = occupy(&runtime, "a/1", script()).await?;
        for _ in 0..CAPACITY {
            runtime.try_tell(Add(1), &early).await?;
        }
        assert_fails(runtime.try_tell(Add(1), &early).await, ErrorKind::Overloaded, &["a/1"]);
        Ok(())
    });
}
