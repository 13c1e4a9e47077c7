//! Scopes that handlers open.

use agentbus::prelude::*;
use agentbus::{Event, Scope, ScopeBuilder};

use crate::harness::*;

/// Opens a scope with these settings, and tells `b/inner` the script in it.
async fn open_inner(
    ctx: &Context,
    settings: fn(ScopeBuilder<'_>) -> ScopeBuilder<'_>,
    inner: Script,
) -> Result<Scope> {
    let scope = settings(ctx.runtime().scope()).open();
    scope.tell(inner, "b/inner").await?;
    Ok(scope)
}

fn detaching(settings: fn(ScopeBuilder<'_>) -> ScopeBuilder<'_>, inner: Script) -> Script {
    script().then(move |ctx, _| {
        Box::pin(async move { open_inner(ctx, settings, inner).await.map(Scope::detach) })
    })
}

/// Logs how the inner scope ended.
fn awaiting(settings: fn(ScopeBuilder<'_>) -> ScopeBuilder<'_>, inner: Script) -> Script {
    script().then(move |ctx, log| {
        Box::pin(async move {
            let result = open_inner(ctx, settings, inner).await?.idle().await;
            log.push(format!("{:?}", result.map_err(|error| error.kind())));
            Ok(())
        })
    })
}

#[test]
fn outer_scope_waits_for_the_inner_one() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let outer = runtime.scope().open();
        outer.tell(detaching(|it| it, script().sleep(MINUTE).sign()), "a/x").await?;
        outer.idle().await?;
        assert_eq!(log.take(), ["b/inner"]);
        Ok(())
    });
}

#[test]
fn cancelling_the_outer_scope_cancels_the_inner_one() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let (outer, entered) = (runtime.scope().open(), Gate::default());
        outer.tell(awaiting(|it| it, script().open(&entered).await_cancel()), "a/x").await?;
        entered.wait().await;
        outer.cancel();
        runtime.stop_when_idle().await?;
        assert_eq!(log.take_sorted(), ["Cancelled", "Err(Cancelled)"]);
        Ok(())
    });
}

#[test]
fn inner_timeout_and_collected_failures_leave_the_outer_scope_unharmed() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let outer = runtime.scope().open();
        outer.tell(awaiting(|it| it.timeout(SECOND), script().sleep(MINUTE)), "a/x").await?;
        outer.tell(awaiting(|it| it, script().fail("no")), "a/x").await?;
        outer.idle().await?;
        assert_eq!(log.take(), ["Err(Timeout)", "Err(HandlerFailed)"]);
        Ok(())
    });
}

#[test]
fn detached_inner_scopes_failure_comes_back_from_the_outer_one() {
    matrix().without_servers().everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        for _ in 0..if setup.host == Host::Threads { 1_000 } else { 10 } {
            let outer = runtime.scope().open();
            outer.tell(detaching(|it| it, script().fail("inner")), "a/x").await?;
            assert_fails(outer.idle().await, ErrorKind::HandlerFailed, &["inner"]);
        }
        Ok(())
    });
}

#[test]
fn periodic_timer_does_not_hold_back_a_detached_inner_scopes_failure() {
    matrix().without_servers().everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let ticking = script().then(|ctx, _| {
            Box::pin(async { ctx.tell(Add(1), "c/x").every(MINUTE).await.map(drop) })
        });
        for _ in 0..200 {
            let outer = runtime.scope().open();
            outer.tell(detaching(|it| it, ticking.clone().fail("inner")), "a/x").await?;
            assert_fails(outer.idle().await, ErrorKind::HandlerFailed, &["inner"]);
        }
        Ok(())
    });
}

#[test]
fn inner_messages_count_towards_the_outer_limit() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        register_game(&runtime).await?;
        let outer = runtime.scope().message_limit(50).open();
        let endless = script().tell(Count(u64::MAX), "ping/x");
        outer.tell(detaching(|it| it.message_limit(1_000), endless), "a/x").await?;
        assert_fails(outer.idle().await, ErrorKind::LimitExceeded, &["limit of 50 "]);
        Ok(())
    });
}

#[test]
fn inner_values_hide_outer_ones_of_their_type_only() {
    without(Remote, ENCODED).everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let outer = runtime.scope().value(1_u8).value("outer").open();
        let read = script().report(|ctx| format!("{:?}", (ctx.value::<u8>(), ctx.value::<&str>())));
        outer.tell(detaching(|it| it.value(2_u8), read), "a/x").await?;
        outer.idle().await?;
        assert_eq!(log.take(), [r#"(Some(2), Some("outer"))"#]);
        Ok(())
    });
}

#[test]
fn inner_events_reach_the_outer_stream() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let outer = runtime.scope().open();
        let mut events = outer.events::<Tick>()?;
        outer.tell(detaching(|it| it, script().emit(7..8)), "a/x").await?;
        outer.detach();
        assert!(matches!(events.next().await, Some(Event::Item(Tick(7)))));
        assert!(matches!(events.next().await, Some(Event::End(Ok(())))));
        Ok(())
    });
}

#[test]
fn handlers_token_passes_through_a_scope_that_it_opens() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let (token, entered) = (CancellationToken::new(), Gate::default());
        let outer = detaching(|it| it, script().open(&entered).await_cancel());
        runtime.tell(outer, "a/x").cancellation_token(token.clone()).await?;
        entered.wait().await;
        token.cancel();
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["Cancelled"]);
        Ok(())
    });
}

#[test]
fn scopes_lie_at_most_64_deep_unless_they_stand_alone() {
    without(Scoped, "it counts scopes").everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let chain = |settings: fn(ScopeBuilder<'_>) -> ScopeBuilder<'_>, depth| {
            (0..depth).fold(script().sign(), |it, _| detaching(settings, it))
        };
        runtime.tell(chain(|it| it, 64), "a/x").await?;
        runtime.tell(chain(|it| it.unscoped(), 100), "a/x").await?;
        runtime.idle().await?;
        assert_eq!(log.take().len(), 2);
        runtime.tell(chain(|it| it, 65), "a/x").await?;
        assert_fails(runtime.idle().await, ErrorKind::LimitExceeded, &["64 deep"]);
        Ok(())
    });
}
