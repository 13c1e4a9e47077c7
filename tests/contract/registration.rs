//! Factories, ready-made instances, closure agents, lookup and metadata.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use agentbus::ClosureAgent;
use agentbus::prelude::*;
use futures_util::future::join_all;

use crate::harness::*;

struct Reader(Log);

#[agent(subscribe = "news")]
impl Reader {
    #[handler]
    async fn read(&mut self, _: Stray, ctx: &Context) {
        self.0.push(ctx.id());
    }
}

/// A factory that logs each id that it is called for.
fn logging(log: &Log) -> impl Fn(&AgentId) -> Puppet + use<> {
    let log = log.clone();
    move |id| {
        log.push(id);
        Puppet::new(&log)
    }
}

#[test]
fn factory_runs_on_the_first_message_and_once_for_each_id() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.register("lazy", logging(&log)).await?;
        runtime.address::<Puppet>("lazy/unused")?;
        assert_eq!(log.take(), NOTHING);

        assert_eq!(runtime.send(Add(1), "lazy/x").await?, 1);
        assert_eq!(runtime.send(Add(5), "lazy/y").await?, 5);
        assert_eq!(runtime.send(Add(1), "lazy/x").await?, 2);
        assert_eq!(log.take(), ["lazy/x", "lazy/y"]);
        Ok(())
    });
}

#[test]
fn factory_runs_once_when_first_messages_race() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.register("lazy", logging(&log)).await?;
        let racers = (0..4).map(|_| runtime.clone()).map(|runtime| {
            tokio::spawn(async move {
                for key in 0..200 {
                    runtime.send(Add(1), ("lazy", key.to_string())).await.unwrap();
                }
            })
        });
        join_all(racers).await.into_iter().for_each(Result::unwrap);
        assert_eq!(log.take().len(), 200);
        for key in 0..200 {
            assert_eq!(runtime.send(Add(0), ("lazy", key.to_string())).await?, 4);
        }
        Ok(())
    });
}

#[test]
fn failing_factory_fails_one_message_and_is_tried_again() {
    everywhere(async |setup| {
        let (runtime, log) = setup.stopped().await?;
        let calls = AtomicU32::new(0);
        let flaky = move |_: &AgentId| match calls.fetch_add(1, SeqCst) {
            0 => Err("no database"),
            1 => panic_quietly("no memory"),
            _ => Ok(Puppet::new(&log)),
        };
        runtime.register_fallible("flaky", flaky).await?;
        let first = begin(runtime.send(Add(1), "flaky/1")).await;
        let second = begin(runtime.send(Add(2), "flaky/1")).await;
        let third = begin(runtime.send(Add(4), "flaky/1")).await;
        runtime.start().await?;

        let error =
            assert_fails(first.await, ErrorKind::FactoryFailed, &["flaky/1", "no database"]);
        assert_eq!((error.agent(), error.may_have_run()), (Some(&id("flaky/1")), false));
        assert_fails(second.await, ErrorKind::FactoryFailed, &["no memory"]);
        assert_eq!(third.await?, 4);
        runtime.stop_when_idle().await
    });
}

#[test]
fn failing_async_factory_fails_one_message_and_is_tried_again() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let calls = Arc::new(AtomicU32::new(0));
        let flaky = async move |_: AgentId| {
            tokio::task::yield_now().await;
            match calls.fetch_add(1, SeqCst) {
                0 => Err("no database"),
                1 => panic_quietly("no memory"),
                _ => Ok(Puppet::new(&Log::default())),
            }
        };
        runtime.register_async("flaky", flaky).await?;
        for cause in ["no database", "no memory"] {
            assert_fails(runtime.send(Add(1), "flaky/1").await, ErrorKind::FactoryFailed, &[cause]);
        }
        assert_eq!(runtime.send(Add(4), "flaky/1").await?, 4);
        Ok(())
    });
}

#[test]
fn waiting_factory_holds_back_only_its_own_agent() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let [gate] = gates();
        let release = gate.clone();
        let slow = async move |id: AgentId| -> Result<Puppet> {
            if id.key() == "stuck" {
                gate.wait().await;
            }
            Ok(Puppet::new(&Log::default()))
        };
        runtime.register_async("slow", slow).await?;
        let stuck = begin(runtime.send(Add(1), "slow/stuck")).await;
        assert_eq!(runtime.send(Add(2), "slow/free").await?, 2);
        release.open();
        assert_eq!(stuck.await?, 1);
        Ok(())
    });
}

#[test]
fn factory_that_asks_its_own_agent_gets_a_deadlock_error() {
    paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        let handle = runtime.clone();
        let circular = async move |id: AgentId| -> Result<Puppet> {
            handle.send(Add(1), id).await?;
            Ok(Puppet::new(&Log::default()))
        };
        runtime.register_async("egg", circular).await?;
        assert_fails(runtime.send(Add(1), "egg/1").await, ErrorKind::FactoryFailed, &["deadlock"]);
        runtime.close().await
    });
}

#[test]
fn duplicate_type_is_refused_and_changes_nothing() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let before = runtime.subscriptions().await?.len();
        let again = runtime.register("a", |_| Reader(Log::default())).await;
        assert_fails(again, ErrorKind::DuplicateType, &["`a`"]);
        let instance = runtime.register_instance("a/1", Puppet::new(&log)).await;
        assert_fails(instance, ErrorKind::DuplicateType, &["`a`", "factory"]);
        assert_eq!(runtime.subscriptions().await?.len(), before);
        assert_eq!(runtime.send(Add(1), "a/1").await?, 1);
        Ok(())
    });
}

#[test]
fn exactly_one_of_several_racing_registrations_wins() {
    everywhere(async |setup| {
        let runtime = setup.build(Runtime::builder());
        let racers = (0..8).map(|n| (runtime.clone(), format!("topic{n}"))).map(|(it, topic)| {
            tokio::spawn(async move {
                it.register("r", logging(&Log::default())).subscribe(topic).await
            })
        });
        let results = join_all(racers).await;
        assert_eq!(results.iter().filter(|result| matches!(result, Ok(Ok(())))).count(), 1);
        assert_eq!(runtime.subscriptions().await?.len(), 2, "its topic and the direct one");
        Ok(())
    });
}

#[test]
fn unknown_type_lists_the_known_ones() {
    without(Transport, "another worker may have the type").everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        for result in [
            runtime.send(script(), "checkr/1").await,
            runtime.tell(script(), "checkr/1").await,
            runtime.send(script().send(Add(1), "checkr/1"), "a/1").await,
            runtime.activate("checkr/1").await,
            runtime.address::<Puppet>("checkr/1").map(drop),
        ] {
            assert_fails(result, ErrorKind::UnknownType, &["`checkr`", "a, b, c"]);
        }
        runtime.stop_when_idle().await
    });
}

#[test]
fn ready_made_instances_share_a_type_and_keep_their_own_state() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        for (key, total) in [("x", 10), ("y", 20)] {
            let mut puppet = Puppet::new(&log);
            puppet.total = total;
            runtime.register_instance(("made", key), puppet).await?;
        }
        let again = runtime.register_instance("made/x", Puppet::new(&log)).await;
        assert_fails(again, ErrorKind::DuplicateInstance, &["made/x"]);
        let other = runtime.register_instance("made/z", Reader(log.clone())).await;
        assert_fails(other, ErrorKind::DuplicateType, &["`made`", "Puppet"]);
        let factory = runtime.register("made", Puppet::factory(&log)).await;
        assert_fails(factory, ErrorKind::DuplicateType, &["`made`"]);

        assert_eq!(runtime.send(Add(1), "made/x").await?, 11);
        assert_eq!(runtime.send(Add(1), "made/y").await?, 21);
        assert_fails(runtime.send(Add(1), "made/z").await, ErrorKind::UnknownInstance, &["made/z"]);
        Ok(())
    });
}

#[test]
fn ready_made_instance_gets_declared_subscriptions_only_on_request() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.register_instance("plain/k", Reader(log.clone())).await?;
        runtime
            .register_instance("keen/k", Reader(log.clone()))
            .declared_subscriptions(true)
            .await?;
        runtime.publish(Stray(0), "news/k").await?;
        runtime.idle().await?;
        assert_eq!(log.take(), ["keen/k"]);

        runtime.publish(Stray(0), "k/k").await?;
        runtime.idle().await?;
        assert_eq!(log.take_sorted(), ["keen/k", "plain/k"], "the key is a topic type");
        Ok(())
    });
}

#[test]
fn registration_can_subscribe_to_a_prefix() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.register_instance("fan/k", Reader(log.clone())).subscribe_prefix("sport.").await?;
        for topic in ["sport.chess/k", "sports/k", "sport./k"] {
            runtime.publish(Stray(0), topic).await?;
        }
        runtime.idle().await?;
        assert_eq!(log.take(), ["fan/k", "fan/k"]);
        Ok(())
    });
}

#[test]
fn closure_that_panics_before_its_future_exists_fails_its_message_alone() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let handler = |Stray(n), _: &Context| {
            assert_ne!(n, 0, "broken");
            async {}
        };
        runtime.register_closure("eager", handler).await?;
        assert_fails(runtime.send(Stray(0), "eager/k").await, ErrorKind::Panicked, &["broken"]);
        runtime.send(Stray(1), "eager/k").await
    });
}

#[test]
fn closure_agent_handles_its_message_under_any_key() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let measure =
            async |Add(n), ctx: &Context| -> Result<u64> { Ok(n + ctx.id().key().len() as u64) };
        runtime.register_closure("ruler", measure).await?;
        assert_eq!(runtime.send(Add(10), "ruler/abc").await?, 13);
        assert_eq!(runtime.send(Add(10), "ruler/abcde").await?, 15);
        assert_fails(runtime.send(Stray(0), "ruler/abc").await, ErrorKind::Unhandled, &["Stray"]);
        Ok(())
    });
}

#[test]
fn lookup_builds_the_agent_and_works_before_start() {
    everywhere(async |setup| {
        let (runtime, log) = setup.stopped().await?;
        runtime.register("lazy", logging(&log)).await?;
        runtime.activate("lazy/1").await?;
        let metadata = runtime.metadata("lazy/2").await?;
        assert_eq!((metadata.id, &*metadata.description), (id("lazy/2"), "Does as it is told"));
        runtime.with_agent("lazy/1", |puppet: &mut Puppet| puppet.total = 7).await?;

        runtime.start().await?;
        assert_eq!(runtime.send(Add(1), "lazy/1").await?, 8);
        assert_eq!(log.take(), ["lazy/1", "lazy/2"]);
        Ok(())
    });
}

#[test]
fn lookup_as_another_rust_type_names_both() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let address = runtime.address::<ClosureAgent>("a/1");
        assert_fails(address, ErrorKind::WrongType, &["Puppet", "ClosureAgent"]);
        let visit = runtime.with_agent("a/1", |_: &mut Reader| ()).await;
        assert_fails(visit, ErrorKind::WrongType, &["Puppet", "Reader"]);
        Ok(())
    });
}

#[test]
fn runtimes_in_one_process_share_nothing() {
    without(Transport, "another worker may have the type").everywhere(async |setup| {
        let ((one, log), (other, _)) = (setup.running().await?, setup.running().await?);
        one.register("mine", Puppet::factory(&log)).await?;
        assert_fails(other.send(Add(1), "mine/1").await, ErrorKind::UnknownType, &[]);
        assert_eq!(one.send(Add(1), "a/1").await?, 1);
        let foreign = one.address::<Puppet>("a/1")?;
        assert_eq!(other.send(Add(10), &foreign).await?, 10, "an address stands for its id");
        one.close().await?;
        assert_eq!(other.send(Add(10), "a/1").await?, 20);
        Ok(())
    });
}
