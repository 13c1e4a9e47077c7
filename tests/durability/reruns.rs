//! A message that comes again, or runs again, repeats nothing.

use agentbus::prelude::*;
use futures_util::future::try_join_all;
use tokio::time::sleep;

use crate::fixtures::*;

/// Has `durable/x` play these, crashes at the place `crash`, and lets it finish in a new runtime.
async fn across_a_crash(world: &World, ops: Ops) -> Result<Runtime> {
    let runtime = world.running().await?;
    runtime.tell(ops, "durable/x").await?;
    world.until_met("crash", 1).await;
    world.crash(runtime).await
}

fn crash() -> Op {
    first_time("crash", Op::Hang)
}

#[test]
fn message_id_is_handled_once_and_its_reply_is_repeated() {
    in_every_world(async |world| {
        let mut runtime = world.running().await?;
        for _ in 0..2 {
            let retry = || runtime.send(add(5), "durable/x").message_id("a").into_future();
            assert_eq!(try_join_all([retry(), retry(), retry()]).await?, [5; 3]);
            runtime.tell(add(10), "durable/x").message_id("b").await?;
            runtime.publish(add(100), "news/x").message_id("c").await?;
            runtime = world.crash(runtime).await?;
        }
        assert_eq!(total(&runtime, "durable/x").await?, 115);
        let other = runtime.send(add(6), "durable/x").message_id("a").await;
        assert_fails(other, ErrorKind::Conflict, &["\"a\"", "different message"]);
        assert_eq!(runtime.send(add(6), "durable/y").message_id("a").await?, 6);
        Ok(())
    });
}

#[test]
fn id_of_a_failed_message_may_be_used_again() {
    in_every_world(async |world| {
        let runtime = world.running().await?;
        let message = ops([ask(ops([Op::Add(5), first_time("once", Op::Fail)]), "durable/y")]);
        let send = || runtime.send(message.clone(), "durable/x").message_id("a");
        assert_fails(send().await, ErrorKind::HandlerFailed, &[]);
        assert_eq!((send().await?, send().await?), (5, 5));
        Ok(())
    });
}

#[test]
fn message_id_is_remembered_for_the_window_and_then_pruned() {
    in_paused_worlds(async |world| {
        let runtime = world.running().await?;
        for (minutes, expected) in [(0, 1), (59, 1), (2, 2)] {
            sleep(minutes * MINUTE).await;
            total(&runtime, "durable/other").await?;
            assert_eq!(runtime.send(add(1), "durable/x").message_id("a").await?, expected);
        }
        Ok(())
    });
}

#[test]
fn rerun_gets_the_stored_reply_of_a_durable_callee() {
    in_every_world(async |world| {
        let asks = ops([ask(add(5), "durable/y"), ask(add(5), "durable/y"), crash()]);
        let runtime = across_a_crash(&world, asks).await?;
        assert_eq!(
            (total(&runtime, "durable/x").await?, total(&runtime, "durable/y").await?),
            (15, 10)
        );
        Ok(())
    });
}

#[test]
fn stored_reply_outlasts_the_window_while_its_asker_is_unfinished() {
    in_paused_worlds(async |world| {
        let runtime = world.running().await?;
        runtime.tell(ops([ask(add(5), "durable/y"), crash()]), "durable/x").await?;
        sleep(90 * MINUTE).await;
        total(&runtime, "durable/other").await?;
        let runtime = world.crash(runtime).await?;
        assert_eq!(
            (total(&runtime, "durable/x").await?, total(&runtime, "durable/y").await?),
            (5, 5)
        );
        Ok(())
    });
}

#[test]
fn rerun_that_asks_something_else_is_an_error() {
    for other in [ask(add(6), "durable/y"), ask(add(5), "durable/z")] {
        in_every_world(async move |world| {
            let first = Op::Meet("fork".into(), 1, ops([ask(add(5), "durable/y"), crash()]));
            let runtime = across_a_crash(&world, ops([first, other.clone()])).await?;
            assert_fails(runtime.idle().await, ErrorKind::Conflict, &["durable/x", "effect"]);
            assert_eq!(
                (total(&runtime, "durable/y").await?, total(&runtime, "durable/z").await?),
                (5, 0)
            );
            Ok(())
        });
    }
}

#[test]
fn rerun_sees_the_failures_that_the_first_run_saw() {
    in_every_world(async |world| {
        let request = ask(ops([Op::Add(1), first_time("callee", Op::Fail)]), "durable/y");
        let effect = Op::Effect(ops([first_time("effect", Op::Fail)]));
        let tries = ops([Op::Try(ops([request])), Op::Try(ops([effect])), crash()]);
        let runtime = across_a_crash(&world, tries).await?;
        assert_eq!(total(&runtime, "durable/x").await?, 0);
        assert_eq!((world.visits("callee"), world.visits("effect")), (1, 1));
        Ok(())
    });
}

#[test]
fn finished_effect_is_not_repeated_and_an_interrupted_one_keeps_its_key() {
    in_every_world(async |world| {
        let effects = ops([Op::Effect(ops([])), Op::Effect(ops([crash()]))]);
        let runtime = across_a_crash(&world, effects).await?;
        assert_eq!(total(&runtime, "durable/x").await?, 20);
        let [finished, interrupted, retried] = &world.log.take()[..] else { panic!("not 3 calls") };
        assert!(finished != interrupted && interrupted == retried);
        Ok(())
    });
}

#[test]
fn what_an_effect_sends_arrives_once_whether_or_not_it_is_skipped() {
    in_every_world(async |world| {
        let sends = || [tell(add(1), "durable/y"), Op::Try(ops([tell(add(10), "durable/y")]))];
        let [a, b] = sends();
        let effects = ops([Op::Effect(ops(sends())), Op::Effect(ops([a, b, crash()]))]);
        let runtime = across_a_crash(&world, effects).await?;
        runtime.idle().await?;
        assert_eq!(total(&runtime, "durable/y").await?, 22);
        Ok(())
    });
}

#[test]
fn effect_of_an_agent_that_is_not_durable_just_runs() {
    in_every_world(async |world| {
        let effects = ops([Op::Effect(ops([])), Op::Effect(ops([]))]);
        assert_eq!(world.running().await?.send(effects, "plain/x").await?, 20);
        let keys = world.log.take();
        assert_ne!(keys[0], keys[1]);
        Ok(())
    });
}

#[test]
fn type_sets_how_often_a_message_is_tried() {
    in_paused_worlds(async |world| {
        let runtime = world.running().await?;
        world.register(&runtime, "brittle").durable().max_tries(2).await?;
        runtime.tell(ops([Op::Log("begun".into()), Op::Panic]), "brittle/x").await?;
        assert_fails(runtime.idle().await, ErrorKind::Panicked, &["2 tries"]);
        assert_eq!((world.log.take().len(), runtime.stored_dead_letters(0).await?.len()), (2, 1));
        Ok(())
    });
}

#[test]
fn message_that_keeps_panicking_is_buried_listed_and_requeued() {
    in_timed_worlds(async |world| {
        let runtime = world.running().await?;
        let poison = ops([Op::Effect(ops([])), Op::Meet("trap".into(), 5, ops([Op::Panic]))]);
        runtime.tell(poison.clone(), "durable/x").await?;
        assert_eq!(runtime.send(add(1), "durable/x").await?, 1);
        assert_fails(runtime.idle().await, ErrorKind::Panicked, &["5 tries", "broken"]);

        let runtime = world.crash(runtime).await?;
        let [letter] = &runtime.stored_dead_letters(0).await?[..] else { panic!("not one") };
        assert_eq!((letter.wire_name(), letter.message::<Ops>()?), (Some("Ops"), poison));
        assert_eq!(letter.delivery().recipient(), Some(&id("durable/x")));
        assert_fails(letter.message::<Later>(), ErrorKind::WrongType, &["Ops"]);
        assert!(runtime.stored_dead_letters(letter.number()).await?.is_empty());

        runtime.requeue_dead_letter(letter.number()).await?;
        let again = runtime.requeue_dead_letter(letter.number()).await;
        assert_fails(again, ErrorKind::UnknownDeadLetter, &[]);
        assert_eq!((total(&runtime, "durable/x").await?, world.log.take().len()), (11, 1));
        Ok(())
    });
}

#[test]
fn message_that_keeps_ending_the_process_is_buried_and_those_behind_it_go_on() {
    in_paused_worlds(async |world| {
        let mut runtime = world.stopped().await?;
        runtime.tell(ops([Op::Meet("trap".into(), 99, ops([Op::Spin]))]), "durable/x").await?;
        runtime.tell(add(1), "durable/x").await?;
        runtime.start().await?;
        // Nothing is known of the first death, so it does not count.
        for tries in 1..=6 {
            world.until_met("trap", tries).await;
            runtime = world.crash(runtime).await?;
        }
        let after = runtime.send(ops([]), "durable/x").timeout(10 * SECOND).await?;
        assert_eq!((after, world.visits("trap")), (1, 6));
        assert!(buried(&runtime).await?[0].contains("the process ended"));
        Ok(())
    });
}

#[test]
fn failed_tells_are_buried_up_to_the_limit_and_can_be_discarded() {
    in_every_world(async |world| {
        let runtime = world.running_with(Runtime::builder().stored_dead_letter_limit(2)).await?;
        for serial in 0..3 {
            runtime.tell(ops([Op::Add(serial), Op::Fail]), "durable/x").await?;
        }
        assert_eq!(total(&runtime, "durable/x").await?, 0);
        let letters = runtime.stored_dead_letters(0).await?;
        assert_eq!((letters.len(), &letters[0].message::<Ops>()?.0[0]), (2, &Op::Add(1)));
        runtime.discard_dead_letter(letters[0].number()).await?;
        assert_eq!(buried(&runtime).await?.len(), 1);
        Ok(())
    });
}

#[test]
fn what_a_plain_agent_passes_on_for_a_durable_handler_is_done_once() {
    in_every_world(async |world| {
        let charge = || ask(ops([Op::Effect(ops([]))]), "durable/pay");
        let others = ops([
            charge(),
            charge(),
            tell(add(1), "durable/pay"),
            Op::Publish(add(100), "news/pay".into()),
        ]);
        let runtime = across_a_crash(&world, ops([ask(others, "plain/gateway"), crash()])).await?;
        assert_eq!(total(&runtime, "durable/x").await?, 30);
        runtime.idle().await?;
        assert_eq!((total(&runtime, "durable/pay").await?, world.log.take().len()), (121, 2));
        Ok(())
    });
}
