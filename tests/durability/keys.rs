//! Which effects have the same key, and which messages count as the same.

use std::collections::HashSet;

use agentbus::prelude::*;
use serde::{Deserialize, Serialize};

use crate::fixtures::*;

fn charge() -> Ops {
    ops([Op::Effect(ops([]))])
}

/// The keys of the effects that two orders cause, in each way that one message can cause another.
async fn keys_of_an_order(world: &World, runtime: &Runtime) -> Result<Vec<String>> {
    let last = || ops([Op::Effect(ops([])), first_time("due", Op::Add(0))]);
    let pass_on = |message| ops([tell(message, "durable/far")]);
    let from_plain = ops([
        tell(charge(), "durable/far"),
        tell(charge(), "durable/far"),
        ask(ops([ask(charge(), "durable/asked")]), "plain/asked"),
        Op::After(SECOND, last(), "durable/later".into()),
        Op::After(SECOND, pass_on(last()), "plain/later".into()),
        Op::SpawnTell(charge(), "durable/far".into()),
    ]);
    let order = ops([
        Op::Effect(ops([])),
        ask(charge(), "durable/asked"),
        tell(pass_on(charge()), "durable/told"),
        tell(from_plain.clone(), "plain/told"),
        Op::After(SECOND, last(), "durable/later".into()),
        Op::After(SECOND, pass_on(last()), "plain/reminded".into()),
        Op::SpawnTell(charge(), "durable/far".into()),
    ]);
    runtime.start().await?;
    runtime.send(order, "durable/shop").message_id("order-1").await?;
    runtime.send(from_plain, "plain/front").message_id("order-2").await?;
    world.until_met("due", 6).await;
    runtime.idle().await?;
    let keys = world.log.take_sorted();
    assert_eq!(HashSet::<&String>::from_iter(&keys).len(), 18);
    Ok(keys)
}

#[test]
fn id_that_is_repeated_to_a_plain_agent_reaches_durable_ones_once() {
    in_every_world(async |world| {
        let runtime = world.running().await?;
        let twice = |amount| ops([tell(add(amount), "durable/x"), tell(add(amount), "durable/x")]);
        let send = |amount, to| runtime.send(ops([ask(twice(amount), "plain/mid")]), to);
        for _ in 0..2 {
            send(1, "plain/front").message_id("a").await?;
        }
        assert_eq!(total(&runtime, "durable/x").await?, 2);
        send(1, "plain/other").message_id("a").await?;
        send(10, "plain/front").message_id("a").await?;
        send(100, "plain/front").await?;
        send(100, "plain/front").await?;
        assert_eq!(total(&runtime, "durable/x").await?, 424);
        Ok(())
    });
}

#[test]
fn ticks_of_a_periodic_reminder_have_their_keys_again_after_a_restore() {
    in_paused_worlds(async |world| {
        let subscribe = || ops([Op::Every(MINUTE, charge(), "durable/bill".into())]);
        let ticks = async |world: &World, runtime: &Runtime, count: u32| -> Result<_> {
            runtime.start().await?;
            runtime.send(subscribe(), "durable/x").message_id("a").await?;
            tokio::time::sleep(count * MINUTE + SECOND).await;
            runtime.stop().await.map(|()| world.log.take())
        };
        let runtime = world.stopped().await?;
        let empty = runtime.snapshot().await?;
        let early = ticks(&world, &runtime, 2).await?;
        let halfway = runtime.snapshot().await?;
        let late = ticks(&world, &runtime, 2).await?;
        assert_eq!(HashSet::<&String>::from_iter(early.iter().chain(&late)).len(), 4);
        for (backup, keys) in [(empty, early), (halfway, late)] {
            tokio::time::sleep(1_000 * SECOND).await;
            let restored = world.elsewhere();
            let runtime = restored.stopped().await?;
            runtime.restore(&backup).await?;
            assert_eq!(ticks(&restored, &runtime, 2).await?, keys);
        }
        Ok(())
    });
}

#[test]
fn restore_keeps_the_keys_and_a_copy_or_another_store_has_others() {
    in_paused_worlds(async |world| {
        let runtime = world.stopped().await?;
        let backup = runtime.snapshot().await?;
        let original = keys_of_an_order(&world, &runtime).await?;
        let is_apart = |keys: Vec<String>| keys.iter().all(|key| !original.contains(key));

        let [restored, copied, other] = [(); 3].map(|()| world.elsewhere());
        let runtime = restored.stopped().await?;
        runtime.restore(&backup).await?;
        drop(runtime);
        assert_eq!(keys_of_an_order(&restored, &restored.stopped().await?).await?, original);
        let runtime = copied.stopped().await?;
        runtime.restore_as_copy(&backup).await?;
        assert!(is_apart(keys_of_an_order(&copied, &runtime).await?));
        assert!(is_apart(keys_of_an_order(&other, &other.stopped().await?).await?));
        Ok(())
    });
}

#[test]
fn stores_that_are_given_one_identity_have_the_same_keys() {
    in_timed_worlds(async |world| {
        let keys = async |world: &World| {
            let runtime = world.stopped_with(Runtime::builder().store_identity("shop")).await?;
            keys_of_an_order(world, &runtime).await
        };
        assert_eq!(keys(&world).await?, keys(&world.elsewhere()).await?);
        Ok(())
    });
}

#[derive(Clone, PartialEq, Message, Serialize, Deserialize)]
#[message(wire = "Basket", reply = u32)]
struct Basket {
    tags: HashSet<u32>,
    items: Vec<u32>,
    amount: u128,
}

fn basket() -> Basket {
    Basket { tags: (0..50).collect(), items: vec![1, 2], amount: 10_u128.pow(20) }
}

/// Starts a runtime whose agent `till/x` counts the `M`s that it has handled in this process.
async fn till<M: Message<Reply = u32>>(world: &World) -> Result<Runtime> {
    let (runtime, world) = (world.bare(Runtime::builder()), world.clone());
    let count = async move |_: M, _: &Context| -> Result<u32> { Ok(world.visit("till")) };
    runtime.register_closure("till", count).durable().await?;
    runtime.start().await.map(|()| runtime)
}

#[test]
fn repeat_is_compared_as_its_type_and_not_as_bytes() {
    in_every_world(async |world| {
        let runtime = till::<Basket>(&world).await?;
        let send = |basket| runtime.send(basket, "till/x").message_id("a");
        assert_eq!((send(basket()).await?, send(basket()).await?), (1, 1));
        for _ in 0..2 {
            let large = Basket { tags: (0..9_000).collect(), ..basket() };
            assert_eq!(runtime.send(large, "till/x").message_id("large").await?, 2);
        }
        let more = Basket { amount: basket().amount + 5_000, ..basket() };
        for other in [more, Basket { items: vec![2, 1], ..basket() }] {
            assert_fails(send(other).await, ErrorKind::Conflict, &["different message"]);
        }
        Ok(())
    });
}

#[test]
fn rerun_may_ask_an_equal_message_that_is_encoded_otherwise() {
    in_every_world(async |world| {
        let running = async || {
            let (runtime, world) = (till::<Basket>(&world).await?, world.clone());
            let shop = async move |_: Later, ctx: &Context| -> Result<()> {
                world.log.push(ctx.send(basket(), "till/x").await?);
                if world.visit("crash") == 1 {
                    std::future::pending::<()>().await;
                }
                Ok(())
            };
            runtime.register_closure("shop", shop).durable().await.map(|()| runtime)
        };
        let runtime = running().await?;
        runtime.tell(Later, "shop/x").await?;
        world.until_met("crash", 1).await;
        drop(runtime);
        let runtime = running().await?;
        world.until_met("crash", 2).await;
        assert_eq!(world.log.take(), ["1", "1"]);
        runtime.idle().await
    });
}

#[test]
fn type_may_be_renamed_and_gain_a_field_between_a_message_and_its_repeat() {
    #[derive(Message, Serialize, Deserialize)]
    #[message(wire = "Order", reply = u32)]
    struct Before {}
    #[derive(Message, Serialize, Deserialize)]
    #[message(wire = "Purchase", alias = "Order", reply = u32)]
    struct After {
        #[serde(default)]
        is_urgent: bool,
    }
    in_every_world(async |world| {
        let runtime = till::<Before>(&world).await?;
        assert_eq!(runtime.send(Before {}, "till/x").message_id("a").await?, 1);
        runtime.stop().await?;
        runtime.tell(Before {}, "till/x").await?;
        drop(runtime);

        let runtime = till::<After>(&world).await?;
        let send = |is_urgent| runtime.send(After { is_urgent }, "till/x").message_id("a");
        assert_eq!((send(false).await?, world.visits("till")), (1, 2));
        assert_fails(send(true).await, ErrorKind::Conflict, &["different message"]);
        Ok(())
    });
}

#[test]
fn snapshot_keeps_the_keys_of_work_that_waits_at_plain_agents() {
    in_paused_worlds(async |world| {
        let pay = || ops([tell(charge(), "durable/till")]);
        let order = ops([
            tell(charge(), "durable/till"),
            Op::After(MINUTE, pay(), "plain/a".into()),
            Op::After(MINUTE, pay(), "plain/b".into()),
        ]);
        let runtime = world.running().await?;
        runtime.send(order.clone(), "plain/front").message_id("a").await?;
        total(&runtime, "durable/till").await?;
        runtime.stop().await?;
        let (backup, _) = (runtime.snapshot().await?, world.log.take());
        runtime.start().await?;
        runtime.idle().await?;

        let restored = world.elsewhere();
        let runtime = restored.stopped().await?;
        runtime.restore(&backup).await?;
        runtime.start().await?;
        runtime.send(order, "plain/front").message_id("a").await?;
        runtime.idle().await?;
        assert_eq!(total(&runtime, "durable/till").await?, 30);
        assert_eq!(restored.log.take_sorted(), world.log.take_sorted());
        Ok(())
    });
}

#[test]
fn timer_that_is_set_again_under_its_name_has_new_ticks() {
    in_paused_worlds(async |world| {
        let (runtime, name) = (world.running().await?, "886313e1-3b8a-5372-9b90-0c9aee199e5d");
        let through_plain = (ops([tell(charge(), "durable/till")]), "plain/cron");
        for (tick, to) in [through_plain, (charge(), "durable/till")] {
            for _ in 0..2 {
                let timer = runtime.tell(tick.clone(), to).message_id(name).every(MINUTE).await?;
                tokio::time::sleep(2 * MINUTE + SECOND).await;
                runtime.cancel_timer(timer).await?;
            }
        }
        assert_eq!(HashSet::<String>::from_iter(world.log.take()).len(), 8);
        Ok(())
    });
}

#[test]
fn plain_agent_may_pass_on_an_equal_message_that_is_encoded_otherwise() {
    in_every_world(async |world| {
        let runtime = till::<Basket>(&world).await?;
        let front = async |_: Later, ctx: &Context| ctx.send(basket(), "till/x").await.map(drop);
        runtime.register_closure("front", front).await?;
        for _ in 0..3 {
            runtime.send(Later, "front/x").message_id("a").await?;
        }
        assert_eq!(world.visits("till"), 1);
        Ok(())
    });
}
