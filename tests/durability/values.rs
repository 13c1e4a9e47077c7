//! A scope's values go wherever its messages go.

use agentbus::prelude::*;
use serde::{Deserialize, Serialize};

use crate::fixtures::*;

fn as_user(runtime: &Runtime, name: &str) -> agentbus::Scope {
    runtime.scope().identity(User(name.into())).open()
}

fn greet() -> Ops {
    ops([Op::LogUser])
}

#[test]
fn value_is_there_after_a_crash_and_in_all_that_the_message_causes() {
    in_timed_worlds(async |world| {
        let runtime = world.running().await?;
        let scope = as_user(&runtime, "ann");
        let message = ops([
            first_time("crash", Op::Hang),
            Op::LogUser,
            ask(greet(), "durable/asked"),
            ask(ops([tell(greet(), "durable/far")]), "plain/asked"),
            tell(greet(), "plain/told"),
            Op::Publish(greet(), "news/reader".into()),
            Op::After(
                SECOND,
                ops([Op::LogUser, first_time("due", Op::Add(0))]),
                "durable/x".into(),
            ),
        ]);
        scope.tell(message, "durable/x").await?;
        world.until_met("crash", 1).await;
        drop((runtime, scope));
        let runtime = world.running().await?;
        world.until_met("due", 1).await;
        runtime.idle().await?;
        assert_eq!(world.log.take(), ["ann"; 7]);

        runtime.send(greet(), "durable/x").await?;
        assert_eq!(world.log.take(), ["nobody"]);
        Ok(())
    });
}

#[test]
fn value_is_there_once_the_client_has_left() {
    in_every_world(async |world| {
        let runtime = world.running().await?;
        let scope = as_user(&runtime, "ann");
        let wait = first_time("wait", Op::Try(ops([Op::Wait])));
        scope.tell(ops([wait, Op::LogUser, tell(greet(), "plain/y")]), "durable/x").await?;
        scope.tell(greet(), "durable/x").await?;
        world.until_met("wait", 1).await;
        scope.cancel();
        runtime.idle().await?;
        assert_eq!(world.log.take(), ["ann"; 3]);
        Ok(())
    });
}

#[test]
fn value_is_in_a_requeued_dead_letter_and_not_in_its_debug_form() {
    in_every_world(async |world| {
        let runtime = world.running().await?;
        let scope = as_user(&runtime, "secret");
        scope.tell(ops([first_time("once", Op::Fail), Op::LogUser]), "durable/x").await?;
        scope.idle().await.unwrap_err();
        drop(scope);
        let runtime = world.crash(runtime).await?;
        let letter = runtime.stored_dead_letters(0).await?.remove(0);
        assert!(!format!("{letter:?}").contains("secret"));
        runtime.requeue_dead_letter(letter.number()).await?;
        total(&runtime, "durable/x").await?;
        assert_eq!(world.log.take(), ["secret"]);
        Ok(())
    });
}

#[test]
fn value_is_in_a_snapshot() {
    in_local_worlds(async |world| {
        let runtime = world.stopped().await?;
        let scope = as_user(&runtime, "ann");
        scope.tell(greet(), "durable/x").await?;
        let elsewhere = world.elsewhere();
        let copy = elsewhere.stopped().await?;
        copy.restore(&runtime.snapshot().await?).await?;
        copy.start().await?;
        copy.idle().await?;
        assert_eq!(elsewhere.log.take(), ["ann"]);
        Ok(())
    });
}

#[test]
fn value_that_cannot_travel_refuses_the_send_unless_it_is_local() {
    struct Connection;
    in_every_world(async |world| {
        let runtime = world.running().await?;
        let scope = runtime.scope().value(Connection).open();
        for refused in [
            scope.tell(add(1), "durable/x").await,
            scope.send(add(1), "durable/x").await.map(drop),
            scope.publish(add(1), "news/x").await,
            scope.tell(add(1), "durable/x").after(SECOND).await.map(drop),
        ] {
            assert_fails(refused, ErrorKind::Codec, &["Connection", "local_value"]);
        }
        let scope = runtime.scope().local_value(Connection).open();
        assert_eq!(scope.send(add(1), "durable/x").await?, 1);
        Ok(())
    });
}

#[test]
fn id_that_is_repeated_under_another_identity_is_a_conflict() {
    in_every_world(async |world| {
        let mut runtime = world.running().await?;
        for _ in 0..2 {
            let send = async |name| {
                as_user(&runtime, name).send(add(1), "durable/x").message_id("a").await
            };
            assert_eq!(send("ann").await?, 1);
            assert_fails(send("bo").await, ErrorKind::Conflict, &["another identity"]);
            let nobody = runtime.send(add(1), "durable/x").message_id("a").await;
            assert_fails(nobody, ErrorKind::Conflict, &["another identity"]);
            runtime = world.crash(runtime).await?;
        }
        Ok(())
    });
}

#[test]
fn value_that_no_longer_fits_its_type_keeps_the_message_as_a_dead_letter() {
    #[derive(Message, Serialize, Deserialize)]
    #[message(wire = "User")]
    struct NumberedUser(u64);
    in_every_world(async |world| {
        let runtime = world.stopped().await?;
        let scope = runtime.scope().value(NumberedUser(7)).open();
        scope.tell(ops([Op::LogUser, Op::Add(1)]), "durable/x").await?;
        drop((runtime, scope));
        let runtime = world.running().await?;
        assert_eq!(total(&runtime, "durable/x").await?, 0);
        assert!(buried(&runtime).await?[0].contains("\"User\" does not fit"));
        Ok(())
    });
}

#[test]
fn identity_is_compared_as_its_type() {
    #[derive(PartialEq, Message, Serialize, Deserialize)]
    #[message(wire = "Roles")]
    struct Roles(std::collections::HashSet<u32>);
    in_every_world(async |world| {
        let runtime = world.running().await?;
        for _ in 0..2 {
            let scope = runtime.scope().identity(Roles((0..50).collect())).open();
            assert_eq!(scope.send(add(1), "durable/x").message_id("a").await?, 1);
        }
        Ok(())
    });
}
