//! A fault names its cause, and loses nothing.

use agentbus::prelude::*;
use agentbus::store::{Change, Commit, Mail, Note, State};
use serde_json::json;
use tokio::time::sleep;

use crate::fixtures::*;

/// Writes to the store behind the runtime's back.
async fn tamper(world: &World, change: Change) {
    let store = world.disk.store();
    store.recover().await.unwrap();
    store.commit(vec![Commit::new(None, vec![change])]).await.remove(0).unwrap();
    store.close().await.unwrap();
}

async fn put_state(world: &World, version: u32, json: &str) {
    tamper(world, Change::SetState(id("durable/x"), State { version, json: json.into() })).await;
}

#[test]
fn full_disk_refuses_new_messages_and_spares_other_agents() {
    in_every_world(async |world| {
        let runtime = world.running().await?;
        world.breaker.fill_after(0);
        for refused in [
            runtime.tell(add(1), "durable/x").await,
            runtime.send(add(1), "durable/x").await.map(drop),
            runtime.tell(add(1), "durable/x").after(SECOND).await.map(drop),
        ] {
            assert!(!assert_fails(refused, ErrorKind::Store, &["disk is full"]).may_have_run());
        }
        assert_eq!(runtime.send(add(1), "plain/x").await?, 1);
        runtime.idle().await?;
        world.breaker.set_broken(false);
        assert_eq!(total(&runtime, "durable/x").await?, 0);
        Ok(())
    });
}

#[test]
fn accepted_mail_waits_out_a_full_disk_in_its_order() {
    in_paused_worlds(async |world| {
        let runtime = world.stopped().await?;
        for digit in 1..=3 {
            runtime.tell(ops([Op::Append(digit), tell(add(1), "plain/y")]), "durable/x").await?;
        }
        world.breaker.fill_after(1);
        runtime.start().await?;
        assert_fails(runtime.idle().await, ErrorKind::Store, &["durable/x", "disk is full"]);
        sleep(10 * MINUTE).await;
        assert_eq!((runtime.inspect().busy[0].queued, total(&runtime, "plain/y").await?), (2, 1));
        assert_eq!(runtime.save_agent_state("durable/x").await?["total"], 1);
        world.breaker.set_broken(false);
        sleep(MINUTE).await;
        assert_eq!(
            (total(&runtime, "plain/y").await?, total(&runtime, "durable/x").await?),
            (3, 123)
        );
        assert!(buried(&runtime).await?.is_empty());
        Ok(())
    });
}

#[test]
fn disk_that_fills_at_any_write_leaves_a_retried_transfer_exact() {
    for (commits, crashes) in (0..9).flat_map(|commits| [(commits, false), (commits, true)]) {
        in_timed_worlds(async move |world| {
            let debit = ops([Op::Effect(ops([])), tell(add(-10), "durable/to")]);
            let transfer = ops([ask(debit, "durable/from")]);
            let mut runtime = world.running().await?;
            world.breaker.fill_after(commits);
            let _ = runtime.send(transfer.clone(), "durable/teller").message_id("a").await;
            let _ = runtime.idle().await;
            world.breaker.set_broken(false);
            if crashes {
                runtime = world.crash(runtime).await?;
            }
            assert_eq!(runtime.send(transfer, "durable/teller").message_id("a").await?, 10);
            assert_eq!(total(&runtime, "durable/from").await?, 10);
            assert_eq!(total(&runtime, "durable/to").await?, -10);
            assert!(world.log.take().windows(2).all(|keys| keys[0] == keys[1]));
            assert!(buried(&runtime).await?.is_empty());
            Ok(())
        });
    }
}

#[test]
fn unreadable_state_is_never_reset_and_its_mail_waits_for_the_repair() {
    for (version, json, cause) in [(1, r#"{"total":"many"}"#, "many"), (2, "{}", "version 2")] {
        in_local_worlds(async move |world| {
            put_state(&world, version, json).await;
            let runtime = world.running().await?;
            runtime.tell(add(1), "durable/x").await?;
            let refused = runtime.send(add(100), "durable/x").await;
            assert!(!assert_fails(refused, ErrorKind::State, &["durable/x", cause]).may_have_run());
            assert_fails(runtime.idle().await, ErrorKind::State, &["waits in the store", cause]);
            assert_eq!(runtime.send(add(1), "durable/y").await?, 1);
            let runtime = world.crash(runtime).await?;
            assert_fails(runtime.idle().await, ErrorKind::State, &[cause]);
            runtime.load_agent_state("durable/x", json!({ "total": 40 })).await?;
            assert_eq!(total(&runtime, "durable/x").await?, 41);
            Ok(())
        });
    }
}

#[test]
fn older_state_is_migrated_once() {
    in_local_worlds(async |world| {
        put_state(&world, 1, r#"{"dollars":3}"#).await;
        for expected in [301, 302] {
            let runtime = world.bare(Runtime::builder());
            let clerks = world.register(&runtime, "durable").durable();
            let migrate = |version, old: serde_json::Value| {
                assert_eq!(version, 1);
                Ok(json!({ "total": old["dollars"].as_i64().ok_or("no dollars")? * 100 }))
            };
            clerks.state_version(2, migrate).await?;
            runtime.start().await?;
            assert_eq!(runtime.send(add(1), "durable/x").await?, expected);
        }
        Ok(())
    });
}

#[test]
fn message_type_that_is_gone_is_buried_and_can_be_requeued_later() {
    in_every_world(async |world| {
        world.stopped().await?.tell(add(5), "durable/x").await?;
        let runtime = world.bare(Runtime::builder());
        runtime.register_closure("durable", async |_: Later, _: &Context| {}).durable().await?;
        runtime.start().await?;
        runtime.send(Later, "durable/x").await?;
        assert_fails(runtime.idle().await, ErrorKind::Unhandled, &["durable/x", "\"Ops\""]);
        let runtime = world.crash(runtime).await?;
        runtime.requeue_dead_letter(runtime.stored_dead_letters(0).await?[0].number()).await?;
        assert_eq!(total(&runtime, "durable/x").await?, 5);
        Ok(())
    });
}

#[test]
fn mail_waits_until_its_type_is_registered_as_durable() {
    in_local_worlds(async |world| {
        world.stopped().await?.tell(add(5), "durable/x").await?;
        let runtime = world.bare(Runtime::builder());
        runtime.start().await?;
        runtime.idle().await?;
        let volatile = world.register(&runtime, "durable").await;
        assert_fails(volatile, ErrorKind::InvalidOption, &["1 unfinished", "`durable`"]);
        world.register(&runtime, "durable").durable().await?;
        assert_eq!(total(&runtime, "durable/x").await?, 5);
        Ok(())
    });
}

#[test]
fn damaged_or_newer_mail_is_kept_as_a_dead_letter() {
    for (body, cause) in [(&[1, 255, 255][..], "damaged"), (&[3, 0], "format 3"), (&[], "damaged")]
    {
        in_local_worlds(async move |world| {
            let (recipient, id) = (id("durable/x"), "m".parse()?);
            let mail = Mail { number: 1, recipient, id, tries: 0, body: body.to_vec() };
            tamper(&world, Change::AddMail(mail)).await;
            let runtime = world.running().await?;
            assert_eq!(runtime.send(add(1), "durable/x").await?, 1);
            assert_fails(runtime.idle().await, ErrorKind::Store, &[cause]);
            assert!(buried(&runtime).await?[0].contains(cause));
            Ok(())
        });
    }
}

#[test]
fn oversized_payload_is_refused_with_the_limit() {
    Setup(Flavor::Single, Host::Paused).run(async |setup| {
        let runtime = World::new(setup, Disk::sqlite()).running().await?;
        let refused = runtime.tell(ops([Op::Log("x".repeat(16 << 20))]), "durable/x").await;
        assert_fails(refused, ErrorKind::Codec, &["the limit is 16777216"]);
        runtime.stop_when_idle().await
    });
}

#[test]
fn second_runtime_on_a_store_is_refused() {
    for disk in Disk::all() {
        Setup(Flavor::Multi, Host::Paused).run(async |setup| {
            let world = World::new(setup, disk);
            let first = world.running().await?;
            assert_fails(world.running().await, ErrorKind::Store, &["runtime is using"]);
            assert_eq!(first.send(add(1), "durable/x").await?, 1);
            Ok(())
        });
    }
}

#[test]
fn damaged_note_fails_its_message_alone() {
    in_local_worlds(async |world| {
        let (agent, message, name) = (id("durable/x"), "m".parse()?, String::new());
        let note = Note { agent, message, name, holder: None, expires: 1 << 62, body: vec![9] };
        tamper(&world, Change::SetNote(note)).await;
        let runtime = world.running().await?;
        runtime.tell(add(5), "durable/x").message_id("m").await?;
        assert_eq!(runtime.send(add(1), "durable/x").await?, 1);
        assert!(buried(&runtime).await?[0].contains("format 9"));
        Ok(())
    });
}

#[test]
fn mail_that_waits_for_a_repair_is_bounded() {
    in_paused_worlds(async |world| {
        put_state(&world, 2, "{}").await;
        let builder = Runtime::builder().mailbox_capacity(2).overload_limit(4);
        let runtime = world.running_with(builder).await?;
        for _ in 0..4 {
            runtime.tell(add(1), "durable/x").await?;
            runtime.idle().await.unwrap_err();
        }
        assert_fails(runtime.tell(add(1), "durable/x").await, ErrorKind::Overloaded, &[]);
        Ok(())
    });
}

#[test]
fn requeued_message_finds_its_effects_after_its_type_has_gained_a_field() {
    #[derive(Message, serde::Serialize, serde::Deserialize)]
    #[message(wire = "Order")]
    struct Before {}
    #[derive(Message, serde::Serialize, serde::Deserialize)]
    #[message(wire = "Order")]
    struct After {
        #[serde(default)]
        is_urgent: bool,
    }
    in_every_world(async |world| {
        let runtime = world.bare(Runtime::builder());
        let broken = async |_: Before, ctx: &Context| -> Result<()> {
            ctx.effect("charge", async |_| Ok(1)).await?;
            Err(Error::other("not yet"))
        };
        runtime.register_closure("shop", broken).durable().await?;
        runtime.start().await?;
        runtime.tell(Before {}, "shop/x").await?;
        runtime.idle().await.unwrap_err();
        runtime.close().await?;

        let runtime = world.bare(Runtime::builder());
        let mended = async |_: After, ctx: &Context| -> Result<()> {
            assert_eq!(ctx.effect("charge", async |_| Ok(2)).await?, 1);
            Ok(())
        };
        runtime.register_closure("shop", mended).durable().await?;
        runtime.start().await?;
        runtime.requeue_dead_letter(runtime.stored_dead_letters(0).await?[0].number()).await?;
        runtime.stop_when_idle().await
    });
}
