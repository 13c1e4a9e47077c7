//! Handlers that take `&self` overlap with each other, and with nothing else.

use agentbus::prelude::*;
use futures_util::FutureExt;
use tokio::time::Instant;

use crate::harness::*;

#[test]
fn later_concurrent_handler_can_finish_first() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let [gate] = gates();
        let first = begin(runtime.send(script().wait(&gate).note(1).shared(), "a/1")).await;
        runtime.send(script().note(2).shared(), "a/1").await?;
        gate.open();
        first.await?;
        assert_eq!(log.take(), ["2", "1"]);
        Ok(())
    });
}

#[test]
fn concurrent_handlers_begin_in_order_and_wait_together() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let began = Instant::now();
        for n in 0..300 {
            runtime.tell(script().note(n).sleep(MINUTE).shared(), "a/1").await?;
        }
        runtime.stop_when_idle().await?;
        assert_eq!(began.elapsed().as_secs(), 60);
        assert_eq!(log.take(), Vec::from_iter((0..300).map(|n| n.to_string())));
        Ok(())
    });
}

#[test]
fn exclusive_handler_waits_for_those_before_it_and_holds_back_those_after() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let span =
            |name, time| script().note(format!("+{name}")).sleep(time).note(format!("-{name}"));
        runtime.tell(span("slow", MINUTE).shared(), "a/1").await?;
        runtime.tell(span("quick", SECOND).shared(), "a/1").await?;
        runtime.tell(span("alone", SECOND), "a/1").await?;
        runtime.tell(span("last", SECOND).shared(), "a/1").await?;
        runtime.stop_when_idle().await?;
        assert_eq!(log.take().join(" "), "+slow +quick -quick -slow +alone -alone +last -last");
        Ok(())
    });
}

#[test]
fn each_concurrent_handler_has_its_own_context() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        for (sender, time) in [("b/1", MINUTE), ("c/1", SECOND)] {
            let show = script().sleep(time).report(|ctx| ctx.sender().unwrap().clone());
            runtime.tell(show.shared(), "a/1").sender(sender).await?;
        }
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["c/1", "b/1"]);
        Ok(())
    });
}

#[test]
fn max_concurrent_caps_the_overlap() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.register("capped", Puppet::factory(&log)).max_concurrent(3).await?;
        let began = Instant::now();
        for _ in 0..7 {
            let timed = script().report(move |_| began.elapsed().as_secs()).sleep(SECOND);
            runtime.tell(timed.shared(), "capped/1").await?;
        }
        runtime.stop_when_idle().await?;
        assert_eq!(log.take().concat(), "0001112");
        Ok(())
    });
}

#[test]
fn cap_yields_to_a_request_that_a_running_handler_awaits() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.register("capped", Puppet::factory(&log)).max_concurrent(1).await?;
        let recursive = script().send(script().sign().shared(), "capped/1");
        runtime.send(recursive.shared(), "capped/1").await?;
        assert_eq!(log.take(), ["capped/1"]);
        Ok(())
    });
}

#[test]
fn failure_of_one_concurrent_handler_spares_the_others() {
    everywhere(async |setup| {
        for (bad, kind, total) in [
            (script().fail("bad"), ErrorKind::HandlerFailed, 5),
            (script().panic("bad"), ErrorKind::Panicked, 0),
        ] {
            let (runtime, log) = setup.running().await?;
            let [gate] = gates();
            runtime.send(Add(5), "a/1").await?;
            let good = begin(runtime.send(script().wait(&gate).sign().shared(), "a/1")).await;
            assert_fails(runtime.send(bad.shared(), "a/1").await, kind, &["bad"]);
            gate.open();
            good.await?;
            assert_eq!(log.take(), ["a/1"]);
            assert_eq!(runtime.send(Add(0), "a/1").await?, total, "only a panic rebuilds");
        }
        Ok(())
    });
}

#[test]
fn unhandled_request_does_not_wait_for_running_handlers() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        runtime.tell(script().hang().shared(), "a/1").await?;
        assert_fails(runtime.send(Stray(0), "a/1").await, ErrorKind::Unhandled, &["Stray"]);
        Ok(())
    });
}

#[test]
fn stop_lets_no_further_concurrent_handler_begin() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let [entered, gate] = gates();
        let first = script().open(&entered).wait(&gate).tell(script().note(2).shared(), "a/1");
        let first = first.then(|_, _| tokio::task::yield_now().map(Ok).boxed()).note(1);
        runtime.tell(first.shared(), "a/1").await?;
        entered.wait().await;
        let stopping = begin(runtime.stop()).await;
        gate.open();
        stopping.await?;
        assert_eq!(log.take(), ["1"]);
        runtime.start().await?;
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["2"]);
        Ok(())
    });
}
