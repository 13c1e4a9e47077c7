//! Publishing and subscriptions.

use agentbus::prelude::*;
use agentbus::testing::Probe;
use futures_util::FutureExt;

use crate::harness::*;

/// The agents that receive a publish from outside.
async fn audience(runtime: &Runtime, log: &Log, topic: &str) -> Result<Vec<String>> {
    runtime.publish(script().sign(), topic).await?;
    runtime.idle().await?;
    Ok(log.take_sorted())
}

#[test]
fn type_subscription_matches_exactly_and_makes_the_source_the_key() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        subscribe(&runtime, "news", &["a", "b"]).await?;
        assert_eq!(audience(&runtime, &log, "news/x/y").await?, ["a/x/y", "b/x/y"]);
        assert_eq!(audience(&runtime, &log, "newsroom/x").await?, NOTHING);
        assert_eq!(audience(&runtime, &log, "new/x").await?, NOTHING);
        assert_eq!(dead_letter_kinds(&runtime), []);
        Ok(())
    });
}

#[test]
fn prefix_subscription_matches_types_that_start_with_it() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        for (prefix, agent_type) in [("é.", "a"), ("", "b"), ("x", "c")] {
            runtime.add_subscription(Subscription::prefix(prefix, agent_type)?).await?;
        }
        assert_eq!(audience(&runtime, &log, "é./1").await?, ["a/1", "b/1"]);
        assert_eq!(audience(&runtime, &log, "é.more/1").await?, ["a/1", "b/1"]);
        assert_eq!(audience(&runtime, &log, "é/1").await?, ["b/1"]);
        Ok(())
    });
}

#[test]
fn direct_subscription_comes_with_registration_unless_declined() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.register("shy", Puppet::factory(&log)).direct_subscription(false).await?;
        assert_eq!(audience(&runtime, &log, "a:anything/1").await?, ["a/1"]);
        assert_eq!(audience(&runtime, &log, "a/1").await?, NOTHING);
        assert_eq!(audience(&runtime, &log, "shy:anything/1").await?, NOTHING);
        runtime.add_subscription(Subscription::direct("shy")?).await?;
        assert_eq!(audience(&runtime, &log, "shy:anything/1").await?, ["shy/1"]);
        Ok(())
    });
}

#[test]
fn custom_subscription_chooses_the_recipient() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let swap = Subscription::custom(|it| AgentId::new(it.source(), it.topic_type()).ok());
        let swap = runtime.add_subscription(swap).await?;
        assert_eq!(audience(&runtime, &log, "key/b").await?, ["b/key"]);
        assert_eq!(audience(&runtime, &log, "key/no type").await?, NOTHING);
        runtime.remove_subscription(&swap).await?;
        assert_eq!(audience(&runtime, &log, "key/b").await?, NOTHING);
        Ok(())
    });
}

#[test]
fn panicking_custom_subscription_costs_the_others_nothing() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.add_subscription(Subscription::custom(|_| panic_quietly("bad rule"))).await?;
        subscribe(&runtime, "news", &["a"]).await?;
        runtime.publish(script().sign(), "news/1").await?;
        assert_fails(runtime.stop_when_idle().await, ErrorKind::Panicked, &["bad rule"]);
        assert_eq!(log.take(), ["a/1"]);
        Ok(())
    });
}

#[test]
fn default_topics_source_is_the_publishers_key() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.add_subscription(Subscription::default_topic("b")?).await?;
        subscribe(&runtime, "other", &["c"]).await?;
        let announce = script().then(|ctx, _| {
            async {
                ctx.publish(script().sign(), DefaultTopic).await?;
                ctx.publish(script().sign(), DefaultTopic.with_type("other")).await
            }
            .boxed()
        });
        runtime.send(announce, "a/room").await?;
        runtime.publish(script().sign(), DefaultTopic).await?;
        runtime.stop_when_idle().await?;
        assert_eq!(log.take_sorted(), ["b/default", "b/room", "c/room"]);
        Ok(())
    });
}

#[test]
fn declared_subscriptions_apply_to_each_registered_type() {
    struct Reader(Log);

    #[agent(default_subscription, subscribe = "news", subscribe_prefix = "issue.")]
    impl Reader {
        #[handler]
        async fn read(&mut self, _: Script, ctx: &Context) {
            self.0.push(ctx.id());
        }
    }

    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        for (name, declared) in [("one", true), ("two", true), ("deaf", false)] {
            let log = log.clone();
            let registration = runtime.register(name, move |_| Reader(log.clone()));
            registration.declared_subscriptions(declared).await?;
        }
        for topic in ["default/1", "news/1", "issue.opened/1"] {
            assert_eq!(audience(&runtime, &log, topic).await?, ["one/1", "two/1"]);
        }
        Ok(())
    });
}

#[test]
fn publisher_does_not_receive_its_own_message() {
    everywhere(async |setup| {
        for builder in [Runtime::builder, intercepted] {
            let (runtime, log) = setup.running_with(builder).await?;
            subscribe(&runtime, "news", &["a", "b"]).await?;
            let both =
                script().publish(script().sign(), "news/1").publish(script().sign(), "news/2");
            runtime.send(both, "a/1").await?;
            runtime.publish(script().sign(), "news/3").sender("b/3").await?;
            runtime.stop_when_idle().await?;
            assert_eq!(log.take_sorted(), ["a/2", "a/3", "b/1", "b/2"]);
        }
        Ok(())
    });
}

#[test]
fn subscribers_get_copies_of_their_own_under_one_id() {
    #[derive(Clone, Message)]
    struct Note(String);

    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        for name in ["x", "y", "z"] {
            let log = log.clone();
            let edit = async move |Note(mut text), ctx: &Context| {
                text.push('!');
                log.push(format!("{text} {}", ctx.message_id()));
            };
            runtime.register_closure(name, edit).subscribe("news").await?;
        }
        runtime.publish(Note("hello".into()), "news/1").await?;
        runtime.stop_when_idle().await?;
        let seen = log.take();
        assert!(seen[0].starts_with("hello! "), "{seen:?}");
        assert_eq!(seen, [&*seen[0]; 3]);
        Ok(())
    });
}

#[test]
fn single_threaded_delivery_follows_the_order_of_subscription() {
    without(Remote, NO_TOTAL_ORDER).only(Flavor::Single).paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.add_subscription(Subscription::custom(|_| Some(id("c/1")))).await?;
        subscribe(&runtime, "news", &["a"]).await?;
        runtime.add_subscription(Subscription::prefix("n", "b")?).await?;
        runtime.publish(script().sign(), "news/1").await?;
        runtime.idle().await?;
        assert_eq!(log.take(), ["c/1", "a/1", "b/1"]);
        runtime.tell(script().publish(script().sign(), "news/1"), "a/0").await?;
        runtime.idle().await?;
        assert_eq!(log.take(), ["c/1", "a/1", "b/1"]);
        Ok(())
    });
}

#[test]
fn agents_next_publish_sees_each_change_to_the_subscriptions() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let reached = async || -> Result<_> {
            runtime.send(script().publish(script().sign(), "news/1"), "a/1").await?;
            runtime.idle().await.map(|()| log.take_sorted())
        };
        assert_eq!(reached().await?, NOTHING);
        let first = runtime.add_subscription(Subscription::topic("news", "b")?).await?;
        assert_eq!(reached().await?, ["b/1"]);
        runtime.register("late", Puppet::factory(&log)).subscribe("news").await?;
        assert_eq!(reached().await?, ["b/1", "late/1"]);
        runtime.remove_subscription(&first).await?;
        assert_eq!(reached().await?, ["late/1"]);
        Ok(())
    });
}

#[test]
fn removing_a_subscription_keeps_what_it_has_routed() {
    without(Yielding, HELD).everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.add_subscription(Subscription::topic("news", "a")?.with_id("mine")).await?;
        let gate = occupy(&runtime, "a/1", script()).await?;
        runtime.publish(script().note("before"), "news/1").await?;
        runtime.remove_subscription("mine").await?;
        runtime.publish(script().note("after"), "news/1").await?;
        gate.open();
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["before"]);
        Ok(())
    });
}

#[test]
fn subscription_may_precede_its_agent_type() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        subscribe(&runtime, "news", &["late"]).await?;
        let probe = Probe::<Stray>::new();
        probe.register(&runtime, "late").await?;
        runtime.publish(Stray(7), "news/1").await?;
        runtime.stop_when_idle().await?;
        assert!(matches!(probe.take()[..], [(Stray(7), _)]));
        Ok(())
    });
}

#[test]
fn duplicate_unknown_and_malformed_subscriptions_are_refused() {
    everywhere(async |setup| {
        let runtime = setup.build(Runtime::builder());
        let added = runtime.add_subscription(Subscription::topic("news", "a")?).await?;
        let again = runtime.add_subscription(Subscription::topic("news", "a")?).await;
        assert_fails(again, ErrorKind::DuplicateSubscription, &["`news`", "`a`"]);
        let listed = runtime.subscriptions().await?;
        assert_eq!(Vec::from_iter(listed.iter().map(Subscription::id)), [Some(&*added)]);

        runtime.remove_subscription(&added).await?;
        let again = runtime.remove_subscription(&added).await;
        assert_fails(again, ErrorKind::UnknownSubscription, &[&added]);
        runtime.add_subscription(Subscription::topic("news", "a")?).await?;

        assert_fails(Subscription::topic("", "a"), ErrorKind::InvalidId, &["topic type"]);
        assert_fails(Subscription::prefix("a b", "a"), ErrorKind::InvalidId, &["topic prefix"]);
        assert_fails(Subscription::direct("a:"), ErrorKind::InvalidId, &["agent type"]);
        Ok(())
    });
}
