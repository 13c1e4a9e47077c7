//! A message whose handler is cut off by a close or a cancel is never dropped without a trace.

use std::time::Duration;

use agentbus::prelude::*;
use tokio::task::JoinHandle;

use crate::fixtures::*;

/// Asks `durable/x` to add one, after it has waited in `op` for its first so many runs.
fn ask_in_a_scope(runtime: &Runtime, op: Op, times: u32) -> JoinHandle<Result<i64>> {
    let scope = runtime.scope().open();
    let message = ops([Op::Meet("wait".into(), times, ops([op])), Op::Add(1)]);
    tokio::spawn(async move { scope.send(message, "durable/x").await })
}

#[test]
fn request_outlasts_more_shutdowns_than_it_has_tries() {
    for op in [Op::Wait, Op::Hang] {
        in_every_world(async move |world| {
            let running = async || {
                let runtime = world.bare(Runtime::builder());
                world.register(&runtime, "durable").durable().max_tries(2).await?;
                runtime.start().await.map(|()| runtime)
            };
            let mut runtime = running().await?;
            let request = ask_in_a_scope(&runtime, op.clone(), 3);
            for runs in 1..=3 {
                world.until_met("wait", runs).await;
                runtime.shutdown(Duration::from_millis(10)).await?;
                runtime = running().await?;
            }
            assert!(request.await.unwrap().unwrap_err().may_have_run());
            assert_eq!((total(&runtime, "durable/x").await?, world.visits("wait")), (1, 4));
            assert!(runtime.stored_dead_letters(0).await?.is_empty());
            Ok(())
        });
    }
}

#[test]
fn handler_that_passes_on_the_end_of_its_scope_runs_again_without_it() {
    for wait in [Op::Wait, Op::Effect(ops([Op::Wait]))] {
        in_every_world(async move |world| {
            let runtime = world.running().await?;
            let request = ask_in_a_scope(&runtime, wait.clone(), 1);
            world.until_met("wait", 1).await;
            request.abort();
            assert_eq!((total(&runtime, "durable/x").await?, world.visits("wait")), (1, 2));
            assert_eq!(buried(&runtime).await?, [""; 0]);
            Ok(())
        });
    }
}

#[test]
fn handler_goes_on_and_commits_when_its_scope_ends() {
    in_every_world(async |world| {
        let runtime = world.running().await?;
        let scope = runtime.scope().open();
        let message = ops([
            Op::Effect(ops([])),
            tell(add(1), "plain/before"),
            first_time("wait", Op::Try(ops([Op::Wait]))),
            tell(add(1), "durable/after"),
            Op::Publish(add(1), "news/after".into()),
            ask(add(1), "durable/asked"),
            ask(add(1), "plain/asked"),
            Op::Emit(1),
            Op::Spawn("spawned".into()),
        ]);
        scope.tell(message, "durable/x").await?;
        world.until_met("wait", 1).await;
        drop(scope);

        assert_eq!((total(&runtime, "durable/x").await?, world.visits("wait")), (12, 1));
        runtime.idle().await?;
        for (agent, expected) in [("plain/before", 1), ("durable/after", 2), ("plain/after", 1)] {
            assert_eq!(total(&runtime, agent).await?, expected, "{agent}");
        }
        assert_eq!(world.log.take()[1..], ["spawned"], "the effect ran once");
        assert_eq!(buried(&runtime).await?, [""; 0]);
        Ok(())
    });
}

#[test]
fn request_that_fails_after_its_caller_has_crashed_is_a_stored_dead_letter() {
    in_every_world(async |world| {
        let runtime = world.running().await?;
        let message = ops([first_time("wait", Op::Hang), Op::Fail]);
        tokio::select! {
            reply = runtime.send(message, "durable/x") => panic!("it gave {reply:?}"),
            () = world.until_met("wait", 1) => {}
        }
        let runtime = world.crash(runtime).await?;
        assert_eq!(total(&runtime, "durable/x").await?, 0);
        assert_eq!(runtime.stored_dead_letters(0).await?.len(), 1);
        Ok(())
    });
}

#[test]
fn request_runs_again_outside_the_scope_of_its_crashed_caller() {
    in_every_world(async |world| {
        let runtime = world.running().await?;
        let (scope, asks) = (runtime.scope().message_limit(20).open(), ask(add(0), "plain/y"));
        let mut message = ops([first_time("wait", Op::Hang), Op::Add(1)]);
        message.0.extend(vec![asks; 30]);
        tokio::select! {
            reply = scope.send(message, "durable/x") => panic!("it gave {reply:?}"),
            () = world.until_met("wait", 1) => {}
        }
        let runtime = world.crash(runtime).await?;
        assert_eq!((total(&runtime, "durable/x").await?, world.visits("wait")), (1, 2));
        Ok(())
    });
}

#[test]
fn cancelled_token_undoes_no_accepted_work() {
    let late = [Op::Try(ops([Op::Wait])), Op::Wait].map(|it| first_time("wait", it));
    let meanwhile = ask(ops([first_time("wait", Op::Try(ops([Op::Wait])))]), "durable/z");
    for wait in late.into_iter().chain([meanwhile]) {
        in_every_world(async move |world| {
            let (runtime, token) = (world.running().await?, CancellationToken::new());
            let message = ops([
                Op::Effect(ops([])),
                wait.clone(),
                ask(add(1), "durable/y"),
                ask(add(1), "plain/y"),
            ]);
            let request =
                begin(runtime.send(message, "durable/x").cancellation_token(token.clone())).await;
            world.until_met("wait", 1).await;
            token.cancel();
            assert_fails(request.await, ErrorKind::Cancelled, &[]);
            assert_eq!((total(&runtime, "durable/x").await?, world.log.take().len()), (12, 1));
            assert_eq!(buried(&runtime).await?, NOTHING);
            Ok(())
        });
    }
}
