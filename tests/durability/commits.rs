//! What a durable handler does takes effect whole or not at all.

use agentbus::prelude::*;
use agentbus::{Event, Verdict};
use serde_json::json;

use crate::fixtures::*;

/// One of each kind of output.
fn outputs_and(last: Op) -> Ops {
    ops([
        Op::Add(1),
        tell(add(2), "durable/told"),
        tell(add(3), "plain/told"),
        Op::Publish(add(4), "news/reader".into()),
        Op::After(SECOND, add(5), "durable/reminded".into()),
        Op::Spawn("spawned".into()),
        last,
    ])
}

async fn totals(runtime: &Runtime) -> Result<Vec<i64>> {
    tokio::time::sleep(2 * SECOND).await;
    let mut totals = Vec::new();
    for agent in ["x", "told", "reader", "reminded"].map(|key| format!("durable/{key}")) {
        totals.push(total(runtime, &agent).await?);
    }
    totals.extend([total(runtime, "plain/told").await?, total(runtime, "plain/reader").await?]);
    Ok(totals)
}

#[test]
fn accepted_messages_outlast_a_crash_in_their_order() {
    in_every_world(async |world| {
        let runtime = world.stopped().await?;
        runtime.tell(ops([Op::Append(1)]), "durable/x").await?;
        runtime.publish(ops([Op::Append(2)]), "news/x").await?;
        runtime.tell(ops([Op::Append(3)]), "durable/x").await?;
        let runtime = world.crash(runtime).await?;
        assert_eq!(runtime.send(ops([Op::Append(4)]), "durable/x").await?, 1234);
        let runtime = world.crash(runtime).await?;
        assert_eq!(
            (total(&runtime, "durable/x").await?, total(&runtime, "plain/x").await?),
            (1234, 0)
        );
        Ok(())
    });
}

#[test]
fn handler_that_fails_leaves_state_and_outputs_as_they_were() {
    in_timed_worlds(async |world| {
        let runtime = world.running().await?;
        let failed = runtime.send(outputs_and(Op::Fail), "durable/x").await;
        assert_fails(failed, ErrorKind::HandlerFailed, &["refused"]);
        assert_eq!(totals(&runtime).await?, [0; 6]);
        assert_eq!((world.log.take().len(), buried(&runtime).await?.len()), (0, 0));
        assert_eq!(totals(&world.crash(runtime).await?).await?, [0; 6]);
        Ok(())
    });
}

#[test]
fn handler_that_is_cut_short_runs_again_and_counts_once() {
    for interruption in [Op::Hang, Op::Panic] {
        in_timed_worlds(async move |world| {
            let mut runtime = world.running().await?;
            runtime.tell(outputs_and(first_time("end", interruption.clone())), "durable/x").await?;
            world.until_met("end", 1).await;
            if interruption == Op::Hang {
                runtime = world.crash(runtime).await?;
            }
            assert_eq!(totals(&runtime).await?, [1, 2, 4, 5, 3, 4]);
            assert_eq!((world.visits("end"), world.log.take()), (2, vec!["spawned".to_owned()]));
            runtime.stop_when_idle().await
        });
    }
}

#[test]
fn request_that_would_overtake_the_handlers_uncommitted_message_fails() {
    for earlier in [tell(add(1), "durable/y"), Op::Publish(add(1), "news/y".into())] {
        in_every_world(async move |world| {
            let runtime = world.running().await?;
            let both = ops([earlier.clone(), ask(add(2), "durable/y")]);
            let refused = runtime.send(both, "durable/x").await;
            assert_fails(refused, ErrorKind::Conflict, &["Ops", "durable/y", "use `send`"]);
            assert_eq!(total(&runtime, "durable/y").await?, 0);
            runtime.send(ops([earlier.clone(), ask(add(2), "durable/z")]), "durable/x").await?;
            Ok(())
        });
    }
}

#[test]
fn handlers_commit_waits_for_room_at_a_plain_agent() {
    in_paused_worlds(async |world| {
        let builder = Runtime::builder().mailbox_capacity(2).overload_limit(8);
        let runtime = world.running_with(builder).await?;
        let slow = async |_: Ops, _: &Context| -> Result<i64> {
            tokio::time::sleep(SECOND).await;
            Ok(0)
        };
        runtime.register_closure("slow", slow).await?;
        for _ in 0..5 {
            runtime.send(Ops(vec![tell(add(1), "slow/y"); 6]), "durable/x").await?;
        }
        runtime.idle().await
    });
}

#[test]
fn scope_covers_durable_work_and_its_events_bypass_the_commit() {
    in_every_world(async |world| {
        let runtime = world.running().await?;
        let scope = runtime.scope().open();
        let mut events = scope.events::<Ops>()?;
        let inner = ops([Op::Emit(2), first_time("inner", Op::Panic)]);
        scope.tell(ops([Op::Emit(1), tell(inner, "durable/y")]), "durable/x").await?;
        scope.detach();
        let mut seen = Vec::new();
        while let Some(Event::Item(event)) = events.next().await {
            seen.push(event);
        }
        assert_eq!(seen, [1, 2, 2].map(add));
        Ok(())
    });
}

#[test]
fn cancelled_scope_takes_back_nothing_that_was_stored() {
    in_every_world(async |world| {
        let runtime = world.stopped().await?;
        let scope = runtime.scope().open();
        scope.tell(ops([Op::Add(-5), tell(add(5), "durable/y")]), "durable/x").await?;
        scope.cancel();
        runtime.start().await?;
        assert_eq!(
            (total(&runtime, "durable/x").await?, total(&runtime, "durable/y").await?),
            (-5, 5)
        );
        Ok(())
    });
}

#[test]
fn interventions_see_each_message_once_before_it_is_stored() {
    in_every_world(async |world| {
        let builder = || {
            Runtime::builder().intervention(hook(|_, payload, _| {
                match payload.downcast_mut::<Ops>() {
                    Some(Ops(ops)) if ops.contains(&Op::Add(13)) => return Ok(Verdict::Drop),
                    Some(Ops(ops)) => ops.push(Op::Add(100)),
                    None => {}
                }
                Ok(Verdict::Pass)
            }))
        };
        let runtime = world.stopped_with(builder()).await?;
        assert_fails(runtime.tell(add(13), "durable/x").await, ErrorKind::Dropped, &[]);
        let onward = ops([tell(add(13), "durable/y"), tell(add(1), "durable/y")]);
        runtime.tell(onward, "durable/x").await?;
        drop(runtime);
        world.running_with(builder()).await?.stop_when_idle().await?;
        let runtime = world.running().await?;
        assert_eq!(
            (total(&runtime, "durable/x").await?, total(&runtime, "durable/y").await?),
            (100, 101)
        );
        Ok(())
    });
}

#[test]
fn persistent_agent_keeps_what_was_saved_at_release_and_at_close() {
    in_every_world(async |world| {
        let open = async || {
            let runtime = world.running().await?;
            world.register(&runtime, "kept").persistent().await.map(|()| runtime)
        };
        let runtime = open().await?;
        runtime.send(add(1), "kept/x").await?;
        runtime.release("kept/x").await?;
        runtime.send(add(10), "kept/x").await?;
        drop(runtime);
        let runtime = open().await?;
        assert_eq!(runtime.send(add(100), "kept/x").await?, 101);
        runtime.close().await?;
        assert_eq!(total(&open().await?, "kept/x").await?, 101);
        Ok(())
    });
}

#[test]
fn edits_from_outside_are_committed_and_forgetting_removes_them() {
    in_every_world(async |world| {
        let runtime = world.running().await?;
        runtime.with_agent("durable/x", |clerk: &mut Clerk| clerk.book.total = 7).await?;
        runtime.load_agent_state("durable/y", json!({ "total": 8 })).await?;
        runtime.send(add(9), "durable/z").await?;
        runtime.forget("durable/z").await?;
        let states = world.crash(runtime).await?.save_state().await?;
        let totals = Vec::from_iter(states.iter().map(|(id, state)| (id.key(), &state["total"])));
        assert_eq!(totals, [("x", &json!(7)), ("y", &json!(8))]);
        Ok(())
    });
}

#[test]
fn closing_leaves_unfinished_mail_for_the_next_runtime() {
    in_timed_worlds(async |world| {
        let runtime = world.running().await?;
        runtime.tell(ops([Op::Append(1), first_time("slow", Op::Hang)]), "durable/x").await?;
        let waiting = begin(runtime.send(ops([Op::Append(2)]), "durable/x")).await;
        assert!(runtime.shutdown(SECOND).await?.failures.is_none());
        assert!(assert_fails(waiting.await, ErrorKind::Closed, &[]).may_have_run());
        assert_eq!(total(&world.running().await?, "durable/x").await?, 12);
        Ok(())
    });
}

#[test]
fn start_up_reads_no_state_and_the_cap_loses_none() {
    in_every_world(async |world| {
        for round in 1..=2 {
            let (runtime, before) = (world.running().await?, world.breaker.states_read());
            world.register(&runtime, "many").durable().max_resident(4).await?;
            assert_eq!(world.breaker.states_read(), before);
            for key in 0..30 {
                assert_eq!(runtime.send(add(1), ("many", key.to_string())).await?, round);
            }
        }
        Ok(())
    });
}

#[test]
fn what_cannot_be_stored_is_refused_at_registration() {
    in_local_worlds(async |world| {
        let runtime = world.running().await?;
        let puppets = || runtime.register("puppet", Puppet::factory(&world.log));
        let refused = |result, mention| assert_fails(result, ErrorKind::InvalidOption, &[mention]);
        refused(puppets().durable().await, "concurrent");
        refused(puppets().persistent().await, "no state");
        let unnamed = async |_: Unnamed, _: &Context| {};
        refused(runtime.register_closure("stray", unnamed).durable().await, "wire name");
        refused(
            runtime.register_instance("a/x", Puppet::new(&world.log)).durable().await,
            "factory",
        );
        refused(world.register(&Runtime::single_threaded(), "durable").durable().await, "no store");
        refused(runtime.send(Later, "durable/x").await, "defer");
        assert_fails(runtime.tell(Stray(1), "durable/x").await, ErrorKind::Unhandled, &["Stray"]);
        runtime.publish(Stray(1), "news/x").await?;
        runtime.idle().await?;
        assert_eq!(runtime.inspect().skipped, 2);
        Ok(())
    });
}

#[test]
fn intervention_that_fails_on_a_tell_fails_the_whole_handler() {
    in_every_world(async |world| {
        let builder = Runtime::builder().intervention(hook(|_, payload, _| {
            match payload.downcast_ref() == Some(&add(5)) {
                true => Err("the audit log is down".into()),
                false => Ok(Verdict::Pass),
            }
        }));
        let runtime = world.running_with(builder).await?;
        let sent = runtime.send(ops([Op::Add(-5), tell(add(5), "durable/y")]), "durable/x").await;
        assert_fails(sent, ErrorKind::InterventionFailed, &["audit log"]);
        assert_eq!(total(&runtime, "durable/x").await?, 0);
        Ok(())
    });
}

#[tokio::test(start_paused = true)]
async fn a_durable_type_has_a_cap_by_default() -> Result<()> {
    #[derive(Message, serde::Serialize, serde::Deserialize)]
    #[message(wire = "Wake")]
    struct Wake;

    let runtime = Runtime::builder().store(agentbus::MemoryStore::new()).single_threaded();
    runtime
        .register_closure("many", async |_: Wake, _: &Context| Result::<()>::Ok(()))
        .durable()
        .await?;
    runtime.start().await?;
    for key in 0..100_050 {
        runtime.activate(("many", key.to_string())).await?;
    }
    runtime.idle().await?;
    tokio::time::sleep(SECOND).await;
    assert_eq!(runtime.inspect().agents, 100_000);
    Ok(())
}
