//! What operators can see and do about agents that are not durable, wherever those live.

use std::time::Duration;

use agentbus::ops::{Cursor, StepKind, WaitReason};
use agentbus::prelude::*;
use futures_util::FutureExt;

use crate::harness::*;

async fn listed(runtime: &Runtime, prefix: &str, limit: usize) -> Result<Vec<String>> {
    let (mut ids, mut next) = (Vec::new(), Some(Cursor::default()));
    while let Some(after) = next {
        let page = runtime.operations().agents(prefix, &after, limit).await?;
        assert!(page.items.len() <= limit);
        ids.extend(page.items.iter().map(|it| it.id.to_string()));
        next = page.next;
    }
    Ok(ids)
}

#[test]
fn agents_are_listed_by_type_and_prefix_in_pages() {
    paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        assert_eq!(listed(&runtime, "", 3).await?, NOTHING);
        let all = ["a/an", "a/ann", "a/anna", "a/bo", "b/ann", "c/%", "c/_", "c/é"];
        for agent in all.iter().rev() {
            runtime.send(Add(1), *agent).await?;
        }
        for limit in [1, 3, 8, 100] {
            assert_eq!(listed(&runtime, "", limit).await?, all);
            assert_eq!(listed(&runtime, "a/ann", limit).await?, all[1..3]);
            assert_eq!(listed(&runtime, "c/%", limit).await?, ["c/%"]);
        }
        runtime.forget("a/ann").await?;
        runtime.idle().await?;
        assert_eq!(listed(&runtime, "a/", 2).await?, ["a/an", "a/anna", "a/bo"]);
        assert_fails(listed(&runtime, "no slash", 2).await, ErrorKind::InvalidId, &[]);
        Ok(())
    });
}

#[test]
fn a_look_neither_builds_an_agent_nor_waits_for_one() {
    paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        let operations = runtime.operations();
        assert!(operations.agent("b/x").await?.is_none());
        assert_eq!(listed(&runtime, "", 10).await?, NOTHING);

        let slow = script().then(|ctx, _| {
            let waiting = ctx.waiting_for("the warehouse", std::future::pending::<Result<()>>());
            ctx.effect("reserve", |_| waiting).boxed()
        });
        runtime.tell(script().send(slow, "b/x"), "a/x").await?;
        settle().await;
        runtime.tell(Add(7), "b/x").message_id("later").await?;
        tokio::time::sleep(MINUTE).await;

        let busy = operations.agent("b/x").await?.unwrap().busy.unwrap();
        let reasons = [
            WaitReason::Effect { name: "reserve".into() },
            WaitReason::Named { name: "the warehouse".into() },
        ];
        assert_eq!(
            (busy.handling.as_deref(), busy.queued, &busy.reasons[..]),
            (Some("Script"), 1, &reasons[..])
        );
        assert_eq!(busy.busy_for.unwrap().as_secs(), 60);
        let mail = operations.mail("b/x", &Cursor::default(), 10).await?.items;
        let [message] = &Vec::from_iter(mail.into_iter().flat_map(|it| it.message))[..] else {
            panic!("it has one")
        };
        assert_eq!(
            (message.id.as_str(), message.json.as_ref().map(|it| it.get())),
            ("later", Some("7"))
        );
        let overview = operations.overview().await?;
        let waits =
            Vec::from_iter(overview.busy.iter().map(|it| (it.id.as_str(), it.waiting_for.clone())));
        assert_eq!(waits, [("b/x", vec![]), ("a/x", vec![id("b/x")])]);
        Ok(())
    });
}

#[test]
fn a_cancelled_handler_fails_its_caller_and_its_agent_goes_on_as_it_was() {
    paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        let operations = runtime.operations();
        runtime.send(Add(5), "b/x").await?;
        assert!(!operations.cancel_handler("b/x", Duration::ZERO).await?);
        let stuck = begin(runtime.send(script().hang(), "b/x")).await;
        settle().await;
        tokio::time::sleep(SECOND).await;
        assert!(!operations.cancel_handler("b/x", MINUTE).await?);
        assert!(operations.cancel_handler("b/x", SECOND).await?);
        assert!(assert_fails(stuck.await, ErrorKind::Cancelled, &["operator"]).may_have_run());

        runtime.send(script().sleep(SECOND), "b/x").await?;
        assert_eq!(runtime.send(Add(1), "b/x").await?, 6);
        Ok(())
    });
}

#[test]
fn of_overlapping_handlers_the_oldest_is_shown_and_all_are_cancelled() {
    paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        let mut calls = Vec::new();
        for handler in [script().sleep(25 * SECOND), script().hang(), script().hang()] {
            calls.push(begin(runtime.send(handler.shared(), "b/x")).await);
            settle().await;
            tokio::time::sleep(10 * SECOND).await;
        }
        let busy = runtime.operations().agent("b/x").await?.unwrap().busy.unwrap();
        assert_eq!(busy.busy_for.unwrap().as_secs(), 20);
        assert!(runtime.operations().cancel_handler("b/x", Duration::ZERO).await?);
        let kinds = futures_util::future::join_all(calls)
            .await
            .into_iter()
            .map(|it| it.err().map(|it| it.kind()));
        assert_eq!(
            Vec::from_iter(kinds),
            [None, Some(ErrorKind::Cancelled), Some(ErrorKind::Cancelled)]
        );
        runtime.send(script().sleep(SECOND).shared(), "b/x").await.map(drop)
    });
}

#[test]
fn nothing_brings_an_erased_agent_back() {
    paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        let (operations, gate) = (runtime.operations(), Gate::default());
        runtime.send(Add(5), "b/x").await?;
        runtime.send(script().spawn_tell(&gate, script(), "b/x"), "b/x").await?;
        runtime.tell(Add(1), "b/x").after(MINUTE).await?;
        let stuck = begin(runtime.send(script().hang(), "b/x")).await;
        let queued = begin(runtime.send(Add(1), "b/x")).await;
        settle().await;

        assert_eq!(operations.erase(["b/x"]).await?.mail, 1);
        assert_fails(stuck.await, ErrorKind::Cancelled, &[]);
        assert_fails(queued.await, ErrorKind::Dropped, &["erased"]);
        gate.open();
        tokio::time::sleep(2 * MINUTE).await;
        assert!(operations.agent("b/x").await?.is_none());
        assert_eq!(runtime.operations().agents("", &Cursor::default(), 10).await?.items.len(), 0);
        Ok(())
    });
}

#[test]
fn metrics_count_and_time_each_types_messages_once_they_are_on() {
    without(Remote, PER_WORKER)
        .without(Yielding, HELD)
        .without(Measured, "it turns them on")
        .paused(async |setup| {
            let (runtime, _) = setup.running().await?;
            runtime.send(Add(1), "a/before").await?;
            runtime.operations().enable_metrics();
            runtime.register("late", |_| Puppet::new(&Log::default())).await?;
            for _ in 0..3 {
                runtime.tell(script().sleep(2 * SECOND), "a/x").await?;
            }
            runtime.send(script().fail("no"), "late/x").await.unwrap_err();
            settle().await;
            let figures = async |name| {
                runtime
                    .operations()
                    .metrics()
                    .await
                    .into_iter()
                    .find(|it| it.agent_type == name)
                    .unwrap()
            };
            let (a, late) = (figures("a").await, figures("late").await);
            assert_eq!((a.residents, a.busy, a.queued, a.delivered), (2, 1, 2, 1));
            assert_eq!((late.delivered, late.failed), (1, 1));

            runtime.idle().await?;
            let a = figures("a").await;
            assert_eq!((a.delivered, a.queue_time.count(), a.handler_time.count()), (3, 3, 3));
            assert_eq!([a.queue_time.seconds.round(), a.handler_time.seconds.round()], [6.0, 6.0]);
            Ok(())
        });
}

#[test]
fn of_a_flood_all_are_counted_and_a_share_is_timed() {
    without(Remote, PER_WORKER).without(Traced, "it takes long").only(Flavor::Single).paused(
        async |setup| {
            let (runtime, _) = setup.running().await?;
            runtime.operations().enable_metrics();
            for _ in 0..20 {
                for _ in 0..500 {
                    runtime.send(Add(1), "a/x").await?;
                }
                tokio::time::sleep(SECOND / 10).await;
            }
            let a = runtime.operations().metrics().await.remove(0);
            assert_eq!(a.delivered, 10_000);
            assert!((9000..11_000).contains(&a.handler_time.count()), "{a:?}");
            Ok(())
        },
    );
}

#[test]
fn a_requests_steps_are_kept_with_all_that_it_has_caused() {
    without(Remote, "its other workers' metrics are off; tests/cluster has this").paused(
        async |setup| {
            let (runtime, _) = setup.running().await?;
            let operations = runtime.operations();
            operations.enable_metrics();
            let request =
                script().send(Add(1), "b/x").tell(script().sleep(SECOND).fail("boom"), "c/x");
            runtime.send(request, "a/x").message_id("one").await?;
            runtime.send(Add(1), "b/y").await?;
            runtime.idle().await.unwrap_err();

            let steps = operations.request("a/x", "one".parse()?).await?;
            let of = |agent| {
                Vec::from_iter(
                    steps.iter().filter(|it| it.recipient == Some(id(agent))).map(|it| it.kind),
                )
            };
            assert_eq!([of("a/x"), of("b/x")], [[StepKind::Request, StepKind::Reply]; 2]);
            assert_eq!((of("c/x"), steps.len()), (vec![StepKind::Tell, StepKind::Failure], 6));
            assert_eq!(operations.requests(None, false, 10).await?.len(), 2);
            let [failed] = &operations.requests(None, true, 10).await?[..] else {
                panic!("one has failed")
            };
            assert!(
                failed.error.as_ref().unwrap().contains("boom")
                    && failed.first.id.as_str() == "one"
            );
            Ok(())
        },
    );
}
