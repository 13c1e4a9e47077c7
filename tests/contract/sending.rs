//! `send` and `tell`, and what a handler learns from its context.

use std::cell::Cell;
use std::collections::HashSet;
use std::sync::Arc;

use agentbus::prelude::*;
use agentbus::testing::Probe;
use futures_util::FutureExt;

use crate::harness::*;

/// Logs `id sender topic is_request`.
fn describe() -> Script {
    script().report(|ctx| {
        let sender = ctx.sender().map_or("-", AgentId::as_str);
        let topic = ctx.topic().map_or("-", TopicId::as_str);
        format!("{} {sender} {topic} {}", ctx.id(), ctx.is_request())
    })
}

#[test]
fn every_form_of_address_reaches_the_same_agent() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let (owned, address) = (id("a/1"), runtime.address::<Puppet>("a/1")?);
        assert_eq!(address.id(), &owned);
        assert_eq!(runtime.send(Add(1), "a/1").await?, 1);
        assert_eq!(runtime.send(Add(1), ("a", String::from("1"))).await?, 2);
        assert_eq!(runtime.send(Add(1), &owned).await?, 3);
        assert_eq!(runtime.send(Add(1), owned).await?, 4);
        assert_eq!(runtime.send(Add(1), &address).await?, 5);
        Ok(())
    });
}

#[test]
fn addresses_made_before_the_agent_exists_lead_to_one_instance() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let (one, other) = (runtime.address::<Puppet>("a/1")?, runtime.address::<Puppet>("a/1")?);
        assert_eq!(one, other);
        runtime.tell(Add(1), &one).await?;
        assert_eq!(runtime.send(Add(1), &other).await?, 2);
        assert_eq!(runtime.send(Add(1), &one).await?, 3);
        Ok(())
    });
}

#[test]
fn message_and_reply_need_only_be_send() {
    #[derive(Message)]
    #[message(reply = Box<dyn FnOnce() -> u8 + Send>)]
    struct Unshareable(Cell<u8>, [u8; 4096]);

    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let defer = async |Unshareable(cell, bytes), _: &Context| {
            Ok::<Box<dyn FnOnce() -> u8 + Send>, Error>(Box::new(move || cell.get() + bytes[4095]))
        };
        runtime.register_closure("thunk", defer).await?;
        assert_eq!(runtime.send(Unshareable(Cell::new(3), [4; 4096]), "thunk/1").await?(), 7);
        Ok(())
    });
}

#[test]
fn runtime_keeps_no_message_once_it_is_handled() {
    #[derive(Clone, Message)]
    struct Tracked(#[expect(dead_code, reason = "only counted")] Arc<()>);

    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        runtime.register_closure("sink", async |_: Tracked, _: &Context| {}).await?;
        subscribe(&runtime, "news", &["sink", "a"]).await?;
        let tracked = Arc::new(());
        runtime.tell(Tracked(tracked.clone()), "sink/1").await?;
        runtime.publish(Tracked(tracked.clone()), "news/1").await?;
        runtime.send(Tracked(tracked.clone()), "sink/1").await?;
        runtime.idle().await?;
        assert_eq!(Arc::strong_count(&tracked), 1);
        Ok(())
    });
}

#[test]
fn tell_returns_before_the_message_is_handled() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let [gate] = gates();
        runtime.tell(script().wait(&gate).note("handled"), "a/1").await?;
        log.push("told");
        gate.open();
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["told", "handled"]);
        Ok(())
    });
}

#[test]
fn nothing_is_sent_until_the_builder_is_polled() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        drop(runtime.send(script().sign(), "a/1").into_future());
        drop(runtime.tell(script().sign(), "a/1").into_future());
        drop(runtime.publish(script().sign(), "a:/1").into_future());
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), NOTHING);
        Ok(())
    });
}

#[test]
fn context_describes_a_message_from_outside() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.publish(describe(), "a:x/1").await?;
        runtime.tell(describe(), "a/1").await?;
        runtime.send(describe(), "a/1").await?;
        assert_eq!(log.take(), ["a/1 - a:x/1 false", "a/1 - - false", "a/1 - - true"]);
        Ok(())
    });
}

#[test]
fn context_names_the_sending_agent_and_inherits_no_topic() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let all = script().tell(describe(), "b/1").publish(describe(), "b:/1");
        runtime.publish(all.send(describe(), "b/1"), "a:/1").await?;
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["b/1 a/1 - false", "b/1 a/1 b:/1 false", "b/1 a/1 - true"]);
        Ok(())
    });
}

#[test]
fn given_message_id_reaches_the_handler_and_is_not_inherited() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let check = || script().report(|ctx| ctx.message_id().as_str() == "mine");
        runtime.send(check().send(check(), "b/1"), "a/1").message_id("mine").await?;
        assert_eq!(log.take(), ["true", "false"]);
        Ok(())
    });
}

#[test]
fn generated_message_ids_are_distinct_uuids() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let show = || script().report(Context::message_id);
        for key in 0..100 {
            runtime.tell(show().tell(show(), "b/1"), ("a", key.to_string())).await?;
        }
        runtime.stop_when_idle().await?;
        let ids: HashSet<_> = log.take().into_iter().collect();
        assert_eq!(ids.len(), 200);
        assert!(ids.iter().all(|id| id.split('-').map(str::len).eq([8, 4, 4, 4, 12])), "{ids:?}");
        Ok(())
    });
}

#[test]
fn handler_can_use_the_runtime_to_register_and_ask_another_agent() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let recruit = script().then(|ctx, log| {
            async {
                let runtime = ctx.runtime();
                runtime.register("late", Puppet::factory(log)).await?;
                runtime.send(script().sign(), "late/1").await
            }
            .boxed()
        });
        runtime.send(recruit, "a/1").await?;
        assert_eq!(log.take(), ["late/1"]);
        Ok(())
    });
}

#[test]
fn probe_answers_and_keeps_what_it_is_sent() {
    paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        let probe = Probe::replying(|Add(n)| n + 1);
        probe.register(&runtime, "probe").await?;
        assert_eq!(runtime.send(Add(1), "probe/x").await?, 2);
        let (message, delivery) = probe.next().await?;
        assert_eq!((message, delivery.recipient()), (Add(1), Some(&id("probe/x"))));
        assert_fails(probe.next().await, ErrorKind::Timeout, &["Add"]);
        Ok(())
    });
}

#[test]
fn owned_strings_and_addresses_name_recipients_and_topics() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let name = String::from("a/1");
        runtime.publish(Add(1), String::from("a:/1")).await?;
        runtime.tell(Add(1), &name).await?;
        runtime.tell(Add(1), runtime.address::<Puppet>(&name)?).await?;
        assert_eq!(runtime.send(Add(1), name).await?, 4);
        Ok(())
    });
}
