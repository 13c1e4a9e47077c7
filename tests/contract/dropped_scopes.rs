//! Dropping a scope that nobody waited on cancels its work, and not quietly.

use agentbus::prelude::*;

use crate::harness::*;

#[test]
fn message_cancelled_by_dropping_an_unawaited_scope_is_a_failure_that_mentions_detach() {
    matrix().remote_if_paused().everywhere(async |setup| {
        for stops in [false, true] {
            let (runtime, log) = setup.running().await?;
            let gate = occupy(&runtime, "a/x", script()).await?;
            runtime.scope().open().tell(script().sign(), "a/x").await?;
            runtime.spread().await;
            gate.open();
            let result = if stops { runtime.stop_when_idle().await } else { runtime.idle().await };
            assert_fails(result, ErrorKind::Cancelled, &["detach"]);
            assert_eq!(log.take(), NOTHING);
            assert_eq!(dead_letter_kinds(&runtime), [ErrorKind::Cancelled]);
        }
        Ok(())
    });
}

#[test]
fn handler_that_fails_because_its_unawaited_scope_was_dropped_is_reported_too() {
    matrix().remote_if_paused().everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let (scope, gate) = (runtime.scope().open(), Gate::default());
        enter(&scope, "a/x", |it| it.wait(&gate).tell(Add(1), "b/x")).await?;
        drop(scope);
        runtime.spread().await;
        gate.open();
        assert_fails(runtime.idle().await, ErrorKind::Cancelled, &["detach"]);
        Ok(())
    });
}

#[test]
fn dropping_a_scope_that_was_waited_on_or_cancelled_is_no_failure() {
    paused(async |setup| {
        for before in ["idle", "send", "events", "cancel"] {
            let (runtime, _) = setup.running().await?;
            let (gate, scope) = (occupy(&runtime, "a/x", script()).await?, runtime.scope().open());
            scope.tell(Add(1), "a/x").await?;
            match before {
                "idle" => assert!(outlasts(SECOND, scope.idle()).await),
                "send" => scope.send(script(), "b/x").await?,
                "events" => drop(scope.events::<Tick>()?),
                _ => scope.cancel(),
            }
            drop(scope);
            runtime.spread().await;
            gate.open();
            assert_eq!(runtime.idle().await.err().map(|it| it.to_string()), None, "after {before}");
            assert_eq!(dead_letter_kinds(&runtime), [ErrorKind::Cancelled]);
        }
        Ok(())
    });
}

#[test]
fn dropping_an_unawaited_scope_whose_work_is_done_is_no_failure() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let scope = runtime.scope().open();
        scope.tell(script().sign(), "a/x").await?;
        runtime.idle().await?;
        drop(scope);
        assert_eq!(log.take(), ["a/x"]);
        runtime.stop_when_idle().await
    });
}
