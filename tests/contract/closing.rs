//! `close`, close hooks, and dropping a runtime.

use std::sync::Arc;

use agentbus::RuntimeState;
use agentbus::prelude::*;
use futures_util::FutureExt;
use serde_json::json;
use tokio::time::Instant;

use crate::harness::*;
use crate::support;

/// Its key says how its close hook behaves.
struct Tidy(Log);

#[agent]
impl Tidy {
    #[handler]
    async fn crash(&mut self, _: Stray, _: &Context) {
        panic_quietly("crashed")
    }

    #[on_close]
    async fn close(&mut self, ctx: &Context) -> Result<()> {
        tokio::task::yield_now().await;
        match ctx.id().key() {
            "fails" => return Err(Error::other("disk full")),
            "panics" => panic_quietly("disk gone"),
            "hangs" => std::future::pending().await,
            key => self.0.push(key),
        }
        Ok(())
    }
}

async fn with_tidy(setup: Setup, keys: &[&str]) -> Result<(TestRuntime, Log)> {
    let (runtime, log) = setup.stopped().await?;
    let shared = log.clone();
    runtime.register("tidy", move |_| Tidy(shared.clone())).await?;
    for key in keys {
        runtime.activate(("tidy", key)).await?;
    }
    Ok((runtime, log))
}

#[test]
fn close_runs_each_live_agents_hook_once_and_stop_runs_none() {
    everywhere(async |setup| {
        let (runtime, log) = with_tidy(setup, &["x", "y", "crashed"]).await?;
        runtime.start().await?;
        assert_fails(runtime.send(Stray(0), "tidy/crashed").await, ErrorKind::Panicked, &[]);
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), NOTHING);
        tokio::try_join!(runtime.close(), runtime.close())?;
        runtime.close().await?;
        assert_eq!(log.take_sorted(), ["x", "y"]);
        Ok(())
    });
}

#[test]
fn bad_close_hook_is_reported_and_the_others_still_run() {
    paused(async |setup| {
        for (key, kind, cause) in [
            ("fails", ErrorKind::HandlerFailed, "disk full"),
            ("panics", ErrorKind::Panicked, "disk gone"),
            ("hangs", ErrorKind::Timeout, "close hooks"),
        ] {
            let (runtime, log) = with_tidy(setup.clone(), &["a", key, "z"]).await?;
            assert_fails(runtime.close().await, kind, &[key, cause]);
            assert_eq!(log.take_sorted(), ["a", "z"]);
        }
        Ok(())
    });
}

#[test]
fn every_call_after_close_says_that_the_runtime_is_closed() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let address = runtime.address::<Puppet>("a/1")?;
        runtime.send(Add(1), &address).await?;
        runtime.close().await?;
        for result in [
            runtime.send(script(), "a/1").await,
            runtime.send(script(), &address).await,
            runtime.tell(script(), "a/1").await,
            runtime.tell(script(), &address).await,
            runtime.publish(script(), DefaultTopic).await,
            runtime.register("late", Puppet::factory(&log)).await,
            runtime.register_instance("late/1", Puppet::new(&log)).await,
            runtime.add_subscription(Subscription::default_topic("a")?).await.map(drop),
            runtime.remove_subscription("any").await,
            runtime.subscriptions().await.map(drop),
            runtime.address::<Puppet>("a/1").map(drop),
            runtime.metadata("a/1").await.map(drop),
            runtime.save_state().await.map(drop),
            runtime.load_state(RuntimeState::new()).await.map(drop),
            runtime.save_agent_state("a/1").await.map(drop),
            runtime.load_agent_state("a/1", json!({})).await,
            runtime.start().await,
            runtime.stop().await,
            runtime.stop_when_idle().await,
            runtime.stop_when(async {}).await,
            runtime.idle().await,
            runtime.step().await.map(drop),
        ] {
            assert_fails(result, ErrorKind::Closed, &["closed"]);
        }
        Ok(())
    });
}

#[test]
fn close_finishes_the_handler_under_way_and_accounts_for_the_queue() {
    without(Remote, PER_WORKER)
        .without(Scoped, "a caller whose scope ends leaves before its request's turn")
        .everywhere(async |setup| {
            let (runtime, log) = setup.running().await?;
            let gate = occupy(&runtime, "a/1", script().send(script().sign(), "b/1")).await?;
            runtime.tell(script().note("told"), "a/1").await?;
            let sent = begin(runtime.send(script().note("sent"), "a/1")).await;
            let closing = begin(runtime.close()).await;
            assert_fails(runtime.tell(Add(1), "c/1").await, ErrorKind::Closed, &[]);
            gate.open();
            closing.await?;
            assert!(!assert_fails(sent.await, ErrorKind::Closed, &[]).may_have_run());
            assert_eq!(log.take(), ["b/1"]);
            assert_eq!(dead_letter_kinds(&runtime), [ErrorKind::Closed]);
            Ok(())
        });
}

#[test]
fn close_accounts_for_messages_that_wait_for_start() {
    everywhere(async |setup| {
        let (runtime, _) = setup.stopped().await?;
        runtime.tell(Add(1), "a/1").await?;
        runtime.publish(Add(1), "a:/1").await?;
        let sent = begin(runtime.send(Add(1), "a/1")).await;
        runtime.close().await?;
        assert_fails(sent.await, ErrorKind::Closed, &[]);
        assert_eq!(dead_letter_kinds(&runtime), [ErrorKind::Closed; 2]);
        Ok(())
    });
}

#[test]
fn close_cuts_stuck_handlers_short_after_the_grace_period() {
    without(Remote, PER_WORKER).without(Scoped, "a scope keeps its own failures").paused(
        async |setup| {
            let (runtime, _) = setup.running().await?;
            let alone = begin(runtime.send(script().hang(), "a/1")).await;
            let shared = begin(runtime.send(script().hang().shared(), "b/1")).await;
            occupy(&runtime, "c/1", script()).await?;
            let began = Instant::now();
            assert_fails(runtime.close().await, ErrorKind::Closed, &["c/1"]);
            assert_eq!(began.elapsed(), 5 * SECOND);
            assert!(assert_fails(alone.await, ErrorKind::Closed, &[]).may_have_run());
            assert!(assert_fails(shared.await, ErrorKind::Closed, &[]).may_have_run());
            assert_eq!(dead_letter_kinds(&runtime), [ErrorKind::Closed]);
            Ok(())
        },
    );
}

#[test]
fn dropping_the_last_handle_ends_the_runtime_without_hooks() {
    without(Remote, PER_WORKER).paused(async |setup| {
        let (runtime, log) = with_tidy(setup, &["x"]).await?;
        runtime.start().await?;
        occupy(&runtime, "a/1", script()).await?;
        runtime.tell(Add(1), "a/1").await?;
        let (mut letters, last) = (runtime.dead_letters(), runtime.clone());
        drop(runtime);
        assert_eq!(last.send(Add(1), "b/1").await?, 1);
        drop(last);

        let mut ran = Vec::new();
        while let Some(letter) = letters.next().await {
            ran.push(letter.reason().may_have_run());
        }
        assert_eq!(ran, [true, false], "the handler under way, and the queued message");
        assert_eq!(log.take(), NOTHING);
        Ok(())
    });
}

#[test]
fn dropped_runtime_frees_agents_that_hold_handles_and_addresses() {
    struct Hoarder(Arc<()>, Option<(Runtime, Address<Hoarder>)>);

    #[agent(default_subscription)]
    impl Hoarder {
        #[handler]
        async fn hoard(&mut self, _: Stray, ctx: &Context) -> Result<()> {
            assert!(Arc::strong_count(&self.0) > 1);
            self.1 = Some((ctx.runtime(), ctx.runtime().address(ctx.id())?));
            ctx.publish(Add(1), DefaultTopic).await
        }
    }

    paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        let tracked = Arc::new(());
        for name in ["x", "y"] {
            let tracked = tracked.clone();
            runtime.register(name, move |_| Hoarder(tracked.clone(), None)).await?;
        }
        runtime.publish(Stray(0), DefaultTopic).await?;
        runtime.idle().await?;
        drop(runtime);
        tokio::time::sleep(SECOND).await;
        assert_eq!(Arc::strong_count(&tracked), 1);
        assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
        Ok(())
    });
}

#[test]
fn callers_are_released_when_the_tokio_runtime_goes_away() -> Result<()> {
    for flavor in [Flavor::Single, Flavor::Multi] {
        let setup = support::Setup(flavor, Host::Threads);
        let host = setup.tokio();
        let (runtime, _) = host.block_on(setup.running())?;
        host.block_on(support::occupy(&runtime, "a/1", script()))?;
        let sent = host.block_on(begin(runtime.send(Add(1), "a/1")));
        drop(host);
        assert_fails(sent.now_or_never().expect("the caller still waits"), ErrorKind::Closed, &[]);
    }
    Ok(())
}
