//! The view inside a runtime.

use agentbus::prelude::*;
use futures_util::FutureExt;
use serde_json::{Value, json};

use crate::harness::*;

fn busy(runtime: &Runtime) -> Value {
    let mut busy = serde_json::to_value(runtime.inspect().busy).unwrap();
    for agent in busy.as_array_mut().unwrap() {
        agent.as_object_mut().unwrap().retain(|name, _| name != "busy_for" && name != "reasons");
    }
    busy
}

#[test]
fn each_busy_agent_is_listed_with_what_it_waits_for_and_its_queue() {
    without(Remote, PER_WORKER).paused(async |setup| {
        for builder in [Runtime::builder, intercepted] {
            let (runtime, _) = setup.running_with(builder).await?;
            runtime.send(Add(1), "a/idle").await?;
            let gate = Gate::default();
            let middle = script().send(script().wait(&gate), "c/x").shared();
            runtime.tell(script().send(middle, "b/x"), "a/x").await?;
            runtime.tell(script().spawn_tell(&gate, script(), "a/idle"), "a/spawner").await?;
            settle().await;
            for agent in ["a/x", "a/x", "c/x"] {
                runtime.tell(Add(1), agent).await?;
            }
            settle().await;
            let agent = |id, handling: Option<&str>, waits: &[&str], queued, spawned| {
                json!({ "id": id, "handling": handling, "waiting_for": waits,
                        "queued": queued, "unread": 0, "spawned": spawned })
            };
            let expected = json!([
                agent("a/spawner", None, &[], 0, 1),
                agent("a/x", Some("Script"), &["b/x"], 2, 0),
                agent("b/x", Some("Shared"), &["c/x"], 0, 0),
                agent("c/x", Some("Script"), &[], 1, 0),
            ]);
            assert_eq!(busy(&runtime), expected);
            gate.open();
            runtime.idle().await?;
            assert_eq!(busy(&runtime), json!([]));
        }
        Ok(())
    });
}

#[test]
fn queue_depth_falls_with_each_message_that_begins() {
    without(Remote, PER_WORKER).without(Yielding, HELD).everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let mut gate = occupy(&runtime, "a/x", script()).await?;
        let stages = [gates(), gates(), gates(), gates()];
        for [entered, release] in &stages {
            runtime.tell(script().open(entered).wait(release), "a/x").await?;
        }
        for (depth, [entered, release]) in (0..4).rev().zip(stages) {
            std::mem::replace(&mut gate, release).open();
            entered.wait().await;
            assert_eq!(runtime.inspect().busy[0].queued, depth);
        }
        Ok(())
    });
}

#[test]
fn wait_that_was_given_up_is_not_listed() {
    without(Remote, PER_WORKER).paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        let impatient = script().then(|ctx, _| {
            ctx.send(script().hang(), "b/x").timeout(SECOND).into_future().map(|_| Ok(())).boxed()
        });
        runtime.tell(impatient.hang(), "a/x").await?;
        settle().await;
        assert_eq!(busy(&runtime)[0]["waiting_for"], json!(["b/x"]));
        tokio::time::sleep(MINUTE).await;
        assert_eq!(busy(&runtime)[0]["waiting_for"], json!([]));
        Ok(())
    });
}

#[test]
fn handler_that_never_waits_sees_itself_and_its_caller() {
    without(Remote, PER_WORKER).everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let look = script().report(|ctx| {
            let busy = ctx.runtime().inspect().busy;
            Vec::from_iter(busy.iter().map(|it| format!("{} {:?}", it.id, it.handling))).join(", ")
        });
        // The second time, both agents exist.
        for _ in 0..2 {
            runtime.send(script().send(look.clone(), "b/x"), "a/x").await?;
            runtime.idle().await?;
            assert_eq!(log.take(), [r#"a/x Some("Script"), b/x Some("Script")"#]);
        }
        Ok(())
    });
}

#[test]
fn agent_whose_factory_hangs_is_listed() {
    paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        let never = async |_| std::future::pending::<Result<Puppet>>().await;
        runtime.register_async("slow", never).await?;
        runtime.tell(Add(1), "slow/x").await?;
        settle().await;
        let listed = busy(&runtime);
        assert_eq!((&listed[0]["id"], &listed[0]["queued"]), (&json!("slow/x"), &json!(1)));
        Ok(())
    });
}

#[test]
fn counts_follow_what_the_runtime_holds() {
    without(Remote, PER_WORKER).without(Scoped, "it counts scopes").paused(async |setup| {
        let (runtime, _) = setup.stopped().await?;
        subscribe(&runtime, "news", &["a", "b"]).await?;
        let _held = (runtime.listen::<Count>("news/x").await?, runtime.scope().open());
        runtime.publish(Stray(0), "news/x").await?;
        runtime.tell(Stray(0), "c/x").await?;
        runtime.tell(Add(1), "c/x").after(MINUTE).await?;
        let status = runtime.inspect();
        assert_eq!((status.running, status.waiting_for_start, status.agents), (false, 2, 0));
        runtime.start().await?;
        settle().await;
        let expected = json!({
            "running": true, "connected": true, "agents": 3, "mailboxes": 3, "subscriptions": 5, "listeners": 1,
            "scopes": 1, "timers": 1, "waiting_for_start": 0, "dead_letters": 1, "unrouted": 0, "skipped": 2,
            "busy": [],
        });
        assert_eq!(serde_json::to_value(runtime.inspect()).unwrap(), expected);
        Ok(())
    });
}
