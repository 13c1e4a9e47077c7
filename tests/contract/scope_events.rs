//! A scope's stream of events.

use agentbus::prelude::*;
use agentbus::{Event, Events, Scope};
use tokio::time::Instant;

use crate::harness::*;

/// Opens the scope's stream, and has `a/x` play the script in it.
async fn stream(scope: &Scope, script: Script) -> Result<Events<Tick>> {
    let events = scope.events()?;
    scope.tell(script, "a/x").await?;
    Ok(events)
}

#[test]
fn events_come_in_order_and_then_one_end() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let scope = runtime.scope().event_capacity(4).open();
        let work = script().emit(0..500).tell(script().emit(500..1_000), "b/x");
        let events = stream(&scope, work).await?;
        scope.detach();
        let (items, end) = read_all(events).await;
        assert_eq!(items, Vec::from_iter(0..1_000));
        end
    });
}

#[test]
fn stream_ends_with_the_reply_after_more_events_than_it_holds() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let turn = runtime.scope().event_capacity(4).open().stream(async |scope| {
            scope.send(script().emit(0..50).tell(script().emit(50..60), "b/x"), "a/x").await?;
            scope.send(Add(7), "a/x").await
        });
        let (items, end): (Vec<Tick>, _) = read_all(turn?).await;
        assert_eq!(items, Vec::from_iter(0..60));
        assert_eq!(end?, 7);
        Ok(())
    });
}

#[test]
fn stream_ends_with_the_failure_of_its_work_or_its_scope() {
    paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        let open = || runtime.scope().timeout(MINUTE).open();
        let asked = open().stream(async |it| it.send(script().emit(0..2).fail("no"), "a/x").await);
        let (items, end): (Vec<Tick>, _) = read_all(asked?).await;
        assert_eq!(items, [0, 1]);
        assert_fails(end, ErrorKind::HandlerFailed, &["no"]);

        let told = open().stream(async |it| it.tell(script().fail("later"), "a/x").await);
        assert_fails(read_all::<Tick, _>(told?).await.1, ErrorKind::HandlerFailed, &["later"]);

        let stuck = open().stream(async |_| std::future::pending().await);
        assert_fails(read_all::<Tick, ()>(stuck?).await.1, ErrorKind::Timeout, &[]);
        runtime.stop_when_idle().await
    });
}

#[test]
fn end_carries_the_failures_and_the_runtime_does_not_repeat_them() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let scope = runtime.scope().open();
        let events = stream(&scope, script().emit(0..2).fail("no")).await?;
        scope.detach();
        let (items, end) = read_all(events).await;
        assert_eq!(items, [0, 1]);
        assert_fails(end, ErrorKind::HandlerFailed, &["no"]);
        runtime.stop_when_idle().await
    });
}

#[test]
fn stream_stays_open_while_a_handle_could_send_more() {
    paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        let scope = runtime.scope().open();
        let mut events = stream(&scope, script()).await?;
        assert!(outlasts(MINUTE, events.next()).await);
        scope.send(script().emit(0..1), "a/x").await?;
        drop(scope);
        let (items, end) = read_all(events).await;
        assert_eq!(items, [0]);
        end
    });
}

#[test]
fn end_comes_at_once_after_a_cancel_past_unread_events_and_a_deaf_handler() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let (scope, emitted) = (runtime.scope().open(), Gate::default());
        let events = stream(&scope, script().emit(0..5).open(&emitted).hang()).await?;
        emitted.wait().await;
        scope.cancel();
        let (items, end) = read_all(events).await;
        assert!(items.is_empty(), "{items:?}");
        assert_fails(end, ErrorKind::Cancelled, &[]);
        Ok(())
    });
}

#[test]
fn cancel_wakes_a_waiting_reader() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let scope = runtime.scope().open();
        let reading = begin(read_all(stream(&scope, script().hang()).await?)).await;
        scope.cancel();
        assert_fails(reading.await.1, ErrorKind::Cancelled, &[]);
        Ok(())
    });
}

#[test]
fn end_after_a_timeout_follows_the_events_so_far() {
    paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        let scope = runtime.scope().timeout(SECOND).open();
        let events = stream(&scope, script().emit(0..3).hang()).await?;
        tokio::time::sleep(MINUTE).await;
        let (items, end) = read_all(events).await;
        assert_eq!(items, [0, 1, 2]);
        assert_fails(end, ErrorKind::Timeout, &[]);
        Ok(())
    });
}

#[test]
fn slow_reader_holds_the_handler_at_the_capacity_and_loses_nothing() {
    without(Remote, NOT_SLOWED).paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let scope = runtime.scope().event_capacity(2).open();
        let work = (0..6).fold(script(), |it, n| it.emit(n..n + 1).note(n));
        let mut events = stream(&scope, work).await?;
        scope.detach();
        settle().await;
        assert_eq!(log.take(), ["0", "1"]);
        for n in 0..4 {
            assert!(matches!(events.next().await, Some(Event::Item(item)) if item == n));
            tokio::time::sleep(20 * SECOND).await;
            assert_eq!(log.take(), [(n + 2).to_string()]);
        }
        let (items, end) = read_all(events).await;
        assert_eq!(items, [4, 5]);
        end
    });
}

#[test]
fn reader_that_stalls_ends_its_scope_and_frees_the_shared_agent() {
    without(Remote, NOT_SLOWED).paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        let (scope, began) = (runtime.scope().event_capacity(2).open(), Instant::now());
        let events = stream(&scope, script().emit(0..10)).await?;
        runtime.send(Add(1), "a/x").await?;
        assert_eq!(began.elapsed(), 30 * SECOND);
        let (items, end) = read_all(events).await;
        assert_eq!(items, [0, 1]);
        assert_fails(end, ErrorKind::Overloaded, &["events"]);
        Ok(())
    });
}

#[test]
fn events_with_no_stream_of_their_type_are_discarded() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let scope = runtime.scope().event_capacity(1).open();
        runtime.send(script().emit(0..10), "a/x").await?;
        scope.send(script().emit(0..10), "a/x").await?;
        let events = scope.events::<Move>()?;
        scope.send(script().emit(0..10), "a/x").await?;
        drop(scope);
        let (items, end) = read_all(events).await;
        assert_eq!(items, []);
        end
    });
}

#[test]
fn dropping_the_stream_cancels_the_scope() {
    matrix().remote_if_paused().without(Scoped, "it counts scopes").everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let scope = runtime.scope().event_capacity(1).open();
        let mut events = stream(&scope, script().emit(0..u32::MAX)).await?;
        scope.detach();
        assert!(matches!(events.next().await, Some(Event::Item(Tick(0)))));
        drop(events);
        runtime.stop_when_idle().await?;
        assert_eq!(dead_letter_kinds(&runtime), [ErrorKind::Cancelled]);
        assert_eq!(runtime.inspect().scopes, 0);
        Ok(())
    });
}

#[test]
fn second_stream_is_refused_and_does_not_harm_the_first() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let scope = runtime.scope().open();
        let events = stream(&scope, script().emit(0..1)).await?;
        assert_fails(scope.events::<Tick>(), ErrorKind::InvalidOption, &["already"]);
        scope.detach();
        let (items, end) = read_all(events).await;
        assert_eq!(items, [0]);
        end
    });
}

#[test]
fn stream_ends_when_the_runtime_closes_or_never_starts() {
    paused(async |setup| {
        let (runtime, _) = setup.stopped().await?;
        let (waiting, unused) = (runtime.scope().open(), runtime.scope().open());
        let (_, end) = read_all(stream(&waiting, script()).await?).await;
        assert_fails(end, ErrorKind::NotStarted, &["`start`"]);
        let reading = begin(read_all(unused.events::<Tick>()?)).await;
        runtime.close().await?;
        assert_fails(reading.await.1, ErrorKind::Closed, &[]);
        Ok(())
    });
}
