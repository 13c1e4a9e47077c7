//! One test for each defect of AutoGen Core 0.7.5 that agentbus does not copy.

use agentbus::prelude::*;
use agentbus::{Payload, Verdict};
use futures_util::future::try_join_all;

use crate::harness::*;

#[test]
fn stop_when_idle_returns_after_an_intervention_drops_a_message() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running_with(|| dropping(Add(1))).await?;
        runtime.tell(Add(1), "a/1").await?;
        runtime.publish(Add(1), "a:/1").await?;
        assert_fails(runtime.send(Add(1), "a/1").await, ErrorKind::Dropped, &[]);
        runtime.stop_when_idle().await?;
        assert_eq!(dead_letter_kinds(&runtime), [ErrorKind::Dropped; 2]);
        Ok(())
    });
}

#[test]
fn stop_when_idle_waits_for_the_other_subscribers_when_one_fails() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let fail = async |_: Script, _: &Context| Err::<(), _>("bad");
        runtime.register_closure("failing", fail).subscribe("news").await?;
        subscribe(&runtime, "news", &["a", "b"]).await?;
        runtime.publish(script().sleep(MINUTE).sign(), "news/1").await?;
        assert_fails(runtime.stop_when_idle().await, ErrorKind::HandlerFailed, &["failing/1"]);
        assert_eq!(log.take_sorted(), ["a/1", "b/1"]);
        Ok(())
    });
}

#[test]
fn each_intervention_sees_the_last_ones_message_and_passing_changes_nothing() {
    everywhere(async |setup| {
        let replace = |change: fn(u64) -> u64| {
            hook(move |_, payload, _| {
                if let Some(&Add(n)) = payload.downcast_ref() {
                    *payload = Payload::new(Add(change(n)));
                }
                Ok(Verdict::Pass)
            })
        };
        let replacing =
            || intercepted().intervention(replace(|n| n + 1)).intervention(replace(|n| n * 10));
        let builder = || replacing().intervention(hook(|_, _, _| Ok(Verdict::Pass)));
        let (runtime, _) = setup.running_with(builder).await?;
        assert_eq!(runtime.send(Add(1), "a/1").await?, 20);
        Ok(())
    });
}

#[test]
fn subscriber_that_cannot_be_built_costs_the_others_nothing() {
    without(Transport, "another worker may have the type").everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.register_fallible("broken", |_| Err::<Puppet, _>("no parts")).await?;
        subscribe(&runtime, "news", &["a", "unregistered", "broken", "b"]).await?;
        runtime.publish(script().sign(), "news/1").await?;
        assert_fails(runtime.stop_when_idle().await, ErrorKind::UnknownType, &["unregistered"]);
        assert_eq!(log.take_sorted(), ["a/1", "b/1"]);
        assert_eq!(dead_letter_kinds(&runtime), [ErrorKind::UnknownType, ErrorKind::FactoryFailed]);
        Ok(())
    });
}

#[test]
fn stop_when_idle_returns_when_a_handler_fails_after_its_caller_was_cancelled() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let ([gate], token) = (gates(), CancellationToken::new());
        let doomed = runtime.send(script().wait(&gate).fail("too late"), "a/1");
        let doomed = begin(doomed.cancellation_token(token.clone())).await;
        token.cancel();
        assert_fails(doomed.await, ErrorKind::Cancelled, &[]);
        gate.open();
        runtime.stop_when_idle().await?;
        assert_eq!(dead_letter_kinds(&runtime), [ErrorKind::HandlerFailed]);
        Ok(())
    });
}

#[test]
fn stop_leaves_no_caller_waiting_for_ever() {
    without(Remote, PER_WORKER).paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        let [entered] = gates();
        let under_way = begin(runtime.send(script().open(&entered).sleep(SECOND), "a/1")).await;
        let queued = begin(runtime.send(Add(1), "a/1")).await;
        entered.wait().await;
        runtime.stop().await?;
        under_way.await?;
        assert!(!assert_fails(queued.await, ErrorKind::NotStarted, &["`start`"]).may_have_run());

        runtime.start().await?;
        assert_eq!(runtime.send(Add(0), "a/1").await?, 0, "it was withdrawn");
        Ok(())
    });
}

#[test]
fn concurrent_first_messages_run_an_async_factory_once() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let built = log.clone();
        let slow = async move |id: AgentId| -> Result<Puppet> {
            built.push(id);
            tokio::time::sleep(SECOND).await;
            Ok(Puppet::new(&built))
        };
        runtime.register_async("slow", slow).await?;
        let totals = try_join_all((0..10).map(|_| runtime.send(Add(1), "slow/1").into_future()));
        assert_eq!(totals.await?, Vec::from_iter(1..=10));
        assert_eq!(log.take(), ["slow/1"]);
        Ok(())
    });
}

#[test]
fn named_sender_is_not_built_and_need_not_be_registered() {
    without(Remote, PER_WORKER).everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let show = || script().report(|ctx| ctx.sender().unwrap().clone());
        for sender in ["b/1", "ghost/1"] {
            runtime.publish(show(), "a:/1").sender(sender).await?;
            runtime.send(show(), "a/1").sender(sender).await?;
            assert_eq!(log.take(), [sender; 2]);
        }
        assert_eq!(runtime.inspect().agents, 1);
        runtime.stop_when_idle().await
    });
}

#[test]
fn registration_checks_the_name_and_is_undone_if_a_subscription_fails() {
    without(Transport, "another worker may have the type").everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let register = |name: &str| runtime.register(name, Puppet::factory(&log));
        for name in ["", "two words", "a/b", "a:"] {
            assert_fails(register(name).await, ErrorKind::InvalidId, &["agent type"]);
        }
        subscribe(&runtime, "taken", &["new"]).await?;
        let before = runtime.subscriptions().await?.len();
        for (topic, kind) in
            [("taken", ErrorKind::DuplicateSubscription), ("not valid", ErrorKind::InvalidId)]
        {
            assert_fails(register("new").subscribe("fine").subscribe(topic).await, kind, &[topic]);
            assert_eq!(runtime.subscriptions().await?.len(), before);
            assert_fails(runtime.send(Add(1), "new/1").await, ErrorKind::UnknownType, &[]);
        }
        register("new").subscribe("fine").await
    });
}

#[test]
fn subscriptions_of_different_kinds_cannot_share_an_id() {
    everywhere(async |setup| {
        let runtime = setup.build(Runtime::builder());
        runtime.add_subscription(Subscription::topic("news", "a")?.with_id("mine")).await?;
        for other in [Subscription::prefix("issue.", "b")?, Subscription::custom(|_| None)] {
            let result = runtime.add_subscription(other.with_id("mine")).await;
            assert_fails(result, ErrorKind::DuplicateSubscription, &["mine"]);
        }
        assert_eq!(runtime.subscriptions().await?.len(), 1);
        Ok(())
    });
}

#[test]
fn nothing_is_kept_for_a_topic_that_was_published_to() {
    without(Yielding, "subscribers are looked up again after the wait").everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let asked = log.clone();
        let witness = Subscription::custom(move |topic| {
            asked.push(topic);
            None
        });
        runtime.add_subscription(witness).await?;
        let before = runtime.inspect();
        for n in (0..500).chain(0..500) {
            runtime.publish(Add(1), (format!("type{n}"), n.to_string())).await?;
        }
        runtime.stop_when_idle().await?;
        let after = runtime.inspect();
        assert_eq!((after.mailboxes, after.subscriptions), (0, before.subscriptions));
        assert_eq!(log.take().len(), 1000, "a cache would have answered the second time");
        Ok(())
    });
}
