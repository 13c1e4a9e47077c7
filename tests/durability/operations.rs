//! Seeing and repairing durable agents, on every store.

use std::time::{Duration, SystemTime};

use agentbus::ops::{Cursor, DeadLetterFilter, Page, WaitReason};
use agentbus::prelude::*;
use agentbus::{BusyAgent, RetryPolicy};

use crate::fixtures::*;

/// All of a list, read in pages of two.
pub(crate) async fn all<T>(
    page: impl AsyncFn(&Cursor, usize) -> Result<Page<T>>,
) -> Result<Vec<T>> {
    let (mut items, mut next) = (Vec::new(), Some(Cursor::default()));
    while let Some(after) = next {
        let page = page(&after, 2).await?;
        items.extend(page.items);
        next = page.next;
    }
    Ok(items)
}

pub(crate) async fn agents(runtime: &Runtime, prefix: &str) -> Result<Vec<String>> {
    let agents =
        all(async |after, limit| runtime.operations().agents(prefix, after, limit).await).await?;
    let mut ids = Vec::from_iter(agents.iter().map(|it| it.id.to_string()));
    ids.sort();
    Ok(ids)
}

pub(crate) async fn until_busy(
    runtime: &Runtime,
    agent: &str,
    holds: impl Fn(&BusyAgent) -> bool,
) -> Result<BusyAgent> {
    loop {
        if let Some(busy) =
            runtime.operations().agent(agent).await?.and_then(|it| it.busy).filter(&holds)
        {
            return Ok(busy);
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

pub(crate) async fn until_buried(runtime: &Runtime, count: usize) -> Result<()> {
    while buried(runtime).await?.len() != count {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}

#[test]
fn each_agent_is_listed_once_whether_it_is_stored_in_memory_or_both() {
    in_every_world(async |world| {
        let runtime = world.running().await?;
        let long = format!("durable/{}", "k".repeat(300));
        let mut all = [
            "durable/\0",
            "durable/a",
            "durable/a.b",
            "durable/ab",
            "durable/b",
            "plain/a",
            "plain/b",
        ]
        .map(String::from)
        .to_vec();
        all.extend([format!("{long}1"), format!("{long}2")]);
        for agent in all.iter().rev() {
            runtime.send(add(1), agent).await?;
        }
        for agent in ["durable/a", "durable/b", "plain/a"] {
            runtime.release(agent).await?;
        }
        runtime.tell(ops([first_time("new", Op::Hang)]), "durable/new").await?;
        world.until_met("new", 1).await;
        all.push("durable/new".into());
        all.sort();

        assert_eq!(agents(&runtime, "").await?, all);
        assert_eq!(
            agents(&runtime, "durable/a").await?,
            ["durable/a", "durable/a.b", "durable/ab"]
        );
        assert_eq!(agents(&runtime, &format!("{long}2")).await?, [format!("{long}2")]);
        assert_eq!(agents(&runtime, "dur/").await?, NOTHING);
        let foreign = runtime.operations().agents("", &Cursor::new(&7), 5).await;
        assert_fails(foreign, ErrorKind::InvalidOption, &["cursor"]);
        Ok(())
    });
}

#[test]
fn a_stuck_agent_shows_its_committed_state_its_mail_its_journal_and_its_reminders() {
    in_every_world(async |world| {
        let (runtime, began) = (world.running().await?, SystemTime::now());
        let (operations, agent) = (runtime.operations(), id("durable/x"));
        let first = ops([
            Op::Effect(ops([])),
            ask(add(1), "durable/y"),
            Op::Every(DAY, add(2), "durable/y".into()),
        ]);
        runtime.send(first, &agent).message_id("first").await?;
        runtime.tell(Later, &agent).after(DAY / 2).await?;
        runtime.tell(add(3), "durable/other").after(DAY).await?;
        runtime
            .tell(ops([Op::Add(100), Op::Effect(ops([Op::Hang]))]), &agent)
            .message_id("stuck")
            .await?;
        runtime.tell(add(1), &agent).message_id("next").await?;
        runtime.tell(Later, &agent).message_id("last").await?;

        let busy = until_busy(&runtime, "durable/x", |it| it.queued == 2 && !it.reasons.is_empty())
            .await?;
        assert_eq!(
            (busy.handling.as_deref(), busy.reasons),
            (Some("Ops"), vec![WaitReason::Effect { name: "effect".into() }])
        );
        assert!(
            operations
                .agent(&agent)
                .await?
                .unwrap()
                .state
                .unwrap()
                .get()
                .starts_with(r#"{"total":11,"#)
        );
        let mail = all(async |after, limit| operations.mail(&agent, after, limit).await).await?;
        let mail = Vec::from_iter(
            mail.into_iter()
                .flat_map(|it| it.message)
                .map(|it| format!("{} {}", it.id, it.json.unwrap())),
        );
        assert_eq!(
            mail,
            [r#"stuck [{"Add":100},{"Effect":["Hang"]}]"#, r#"next [{"Add":1}]"#, "last null"]
        );

        let journal =
            all(async |after, limit| operations.journal(&agent, after, limit).await).await?;
        let mut journal = Vec::from_iter(journal.into_iter().map(|it| {
            format!("{} {} {} {}", it.message, it.kind, it.name.unwrap(), it.json.unwrap())
        }));
        journal.sort();
        assert_eq!(
            journal,
            ["first effect effect 10", "first handled Ops 11", r#"first request Ops [{"Add":1}]"#]
        );

        assert_eq!(
            all(async |after, limit| operations.reminders(None, after, limit).await).await?.len(),
            3
        );
        let mut own =
            all(async |after, limit| operations.reminders(Some(&agent), after, limit).await)
                .await?;
        own.sort_by_key(|it| it.due);
        assert_eq!(Vec::from_iter(own.iter().map(|it| it.every)), [None, Some(DAY)]);
        assert_eq!(own[0].due.duration_since(began).unwrap().as_secs() / 3600, 12);
        operations.cancel_reminder(&own[1].id).await?;
        assert_eq!(
            operations.reminders(Some(&id("durable/y")), &Cursor::default(), 5).await?.items.len(),
            0
        );
        Ok(())
    });
}

#[test]
fn depth_counts_the_mail_that_is_only_in_the_store() {
    in_every_world(async |world| {
        let runtime = world
            .running_with(Runtime::builder().mailbox_capacity(400).overload_limit(400))
            .await?;
        runtime.tell(ops([first_time("stuck", Op::Hang)]), "durable/x").await?;
        world.until_met("stuck", 1).await;
        for _ in 0..2 {
            runtime.send(Ops(vec![tell(add(1), "durable/x"); 300]), "durable/sender").await?;
        }
        until_busy(&runtime, "durable/x", |it| it.queued == 600).await?;
        assert!(runtime.inspect().busy.iter().any(|it| it.queued == 600));
        assert_eq!(runtime.operations().metrics().await[0].queued, 600);
        Ok(())
    });
}

#[test]
fn a_cancelled_handler_is_rolled_back_and_can_be_requeued_without_repeating_its_effects() {
    in_every_world(async |world| {
        let runtime = world.running().await?;
        let operations = runtime.operations();
        runtime
            .tell(ops([Op::Effect(ops([])), first_time("stuck", Op::Hang)]), "durable/x")
            .await?;
        world.until_met("stuck", 1).await;
        assert!(operations.cancel_handler("durable/x", Duration::ZERO).await?);
        assert_eq!(runtime.send(ops([Op::Sleep(Duration::from_millis(1))]), "durable/x").await?, 0);

        let everything = DeadLetterFilter::default();
        let [letter] =
            &operations.dead_letters(&everything, &Cursor::default(), 5).await?.items[..]
        else {
            panic!("it has one")
        };
        assert!(letter.reason.contains("an operator has cancelled it"), "{letter:?}");
        assert!(
            letter.tries == Some(1) && letter.time.unwrap().elapsed().unwrap_or_default() < MINUTE
        );
        assert_eq!(operations.requeue(&everything).await?.done, 1);
        assert_eq!((total(&runtime, "durable/x").await?, world.log.take().len()), (10, 1));
        Ok(())
    });
}

#[test]
fn a_handler_that_is_retried_for_ever_says_why_and_can_be_cancelled() {
    in_every_world(async |world| {
        let runtime = world.bare(Runtime::builder());
        world
            .register(&runtime, "durable")
            .durable()
            .retry(RetryPolicy::new(u32::MAX).backoff(DAY, DAY))
            .await?;
        runtime.start().await?;
        runtime.operations().enable_metrics();
        runtime.tell(ops([Op::Fail]), "durable/x").await?;
        let busy = until_busy(&runtime, "durable/x", |it| !it.reasons.is_empty()).await?;
        let counted =
            runtime.operations().metrics().await.into_iter().find(|it| it.agent_type == "durable");
        assert_eq!(counted.map(|it| (it.delivered, it.failed)), Some((1, 1)));
        assert!(
            matches!(&busy.reasons[..], [WaitReason::Retry { attempts: 1, error }] if error.contains("refused"))
        );
        assert!(runtime.operations().cancel_handler("durable/x", Duration::ZERO).await?);
        until_buried(&runtime, 1).await?;
        assert!(
            buried(&runtime).await?[0].ends_with("cancelled it after 1 attempt: refused"),
            "{:?}",
            buried(&runtime).await
        );
        Ok(())
    });
}

#[test]
fn dead_letters_are_picked_by_a_filter_and_one_that_fails_again_is_requeued_once() {
    in_every_world(async |world| {
        let runtime = world.running().await?;
        let operations = runtime.operations();
        for agent in ["durable/eu/1", "durable/eu/2", "durable/us/1"] {
            runtime.tell(ops([first_time(agent, Op::Fail), Op::Add(1)]), agent).await?;
        }
        runtime.tell(ops([Op::Fail]), "durable/us/2").await?;
        until_buried(&runtime, 4).await?;
        let filter = DeadLetterFilter::default;
        let count = async |filter| {
            Ok::<_, Error>(
                all(async |after, limit| operations.dead_letters(&filter, after, limit).await)
                    .await?
                    .len(),
            )
        };
        assert_eq!([count(filter()).await?, count(filter().prefix("durable/eu/")).await?], [4, 2]);
        assert_eq!(
            [
                count(filter().name("Later")).await?,
                count(filter().name("Ops").reason("us/2")).await?
            ],
            [0, 1]
        );

        assert_eq!(operations.discard(&filter().agent(id("durable/eu/2"))).await?.done, 1);
        assert_eq!(operations.requeue(&filter()).await?.done, 3);
        for (agent, expected) in
            [("durable/eu/1", 1), ("durable/eu/2", 0), ("durable/us/1", 1), ("durable/us/2", 0)]
        {
            assert_eq!(total(&runtime, agent).await?, expected);
        }
        let number = runtime.stored_dead_letters(0).await?[0].number();
        assert_eq!(operations.discard(&filter().number(number - 1)).await?.done, 0);
        assert_eq!(
            (operations.discard(&filter().number(number)).await?.done, count(filter()).await?),
            (1, 0)
        );
        Ok(())
    });
}

#[test]
fn a_runtime_without_the_types_sees_the_store_and_requeues_for_the_next() {
    in_every_world(async |world| {
        let runtime = world.running().await?;
        runtime.tell(ops([Op::Effect(ops([])), first_time("once", Op::Fail)]), "durable/x").await?;
        until_buried(&runtime, 1).await?;
        let _failure = runtime.close().await;

        let bare = world.bare(Runtime::builder());
        assert_eq!(bare.operations().requeue(&DeadLetterFilter::default()).await?.done, 1);
        assert_eq!(
            bare.operations().mail("durable/x", &Cursor::default(), 5).await?.items.len(),
            1
        );
        assert!(bare.operations().agent("durable/x").await?.is_some());
        bare.close().await?;
        assert_eq!(
            (total(&world.running().await?, "durable/x").await?, world.log.take().len()),
            (10, 1)
        );
        Ok(())
    });
}

#[test]
fn health_follows_the_runtime_and_the_store() {
    in_every_world(async |world| {
        let runtime = world.stopped().await?;
        let faults = async || runtime.operations().health().await.faults.join("; ");
        assert_eq!(faults().await, "the runtime is not running");
        runtime.start().await?;
        assert!(runtime.operations().health().await.ready);

        world.breaker.fill_after(0);
        runtime.tell(add(1), "durable/x").await.unwrap_err();
        assert!(faults().await.contains("the disk is full"));
        world.breaker.set_broken(false);
        assert_eq!(faults().await, "");
        assert_eq!(
            runtime.operations().reminders(None, &Cursor::default(), 5).await?.items.len(),
            0
        );
        runtime.close().await?;
        assert!(faults().await.contains("closed"));
        Ok(())
    });
}
