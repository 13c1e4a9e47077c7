//! The probe, and the shuffled runtime.

use std::collections::BTreeSet;
use std::sync::mpsc::channel;

use agentbus::prelude::*;
use agentbus::testing::Probe;

use crate::fixtures::*;

#[test]
fn probe_keeps_messages_with_their_deliveries() {
    everywhere(async |setup| {
        let ((runtime, _), probe) = (setup.running().await?, Probe::<Count>::new());
        probe.register(&runtime, "probe").subscribe("news").await?;
        runtime.send(script().publish(Count(1), "news/x"), "a/x").await?;
        runtime.idle().await?;
        let (message, delivery) = probe.next().await?;
        assert_eq!((message, delivery.sender()), (Count(1), Some(&id("a/x"))));
        assert_eq!(delivery.topic().map(TopicId::as_str), Some("news/x"));
        for (n, agent) in [(2, "probe/y"), (3, "probe/z")] {
            runtime.send(Count(n), agent).await?;
        }
        let rest = Vec::from_iter(probe.take().into_iter().map(|(message, _)| message));
        assert_eq!(rest, [Count(2), Count(3)]);
        assert!(probe.take().is_empty());
        Ok(())
    });
}

#[test]
fn probe_answers_as_told_and_fails_rather_than_hangs() {
    paused(async |setup| {
        let ((runtime, _), probe) = (setup.running().await?, Probe::replying(|Add(n)| n * 2));
        probe.register(&runtime, "probe").await?;
        assert_eq!(runtime.send(Add(21), "probe/x").await?, 42);
        assert!(probe.next().await?.1.is_request());
        assert_fails(probe.next().await, ErrorKind::Timeout, &["Add"]);
        Ok(())
    });
}

/// The log of one run, in which `a/x` plays the script, and `b` subscribes to `news`.
fn run(flavor: Flavor, script: &Script) -> Vec<String> {
    let ((sender, entries), script) = (channel(), script.clone());
    Setup(flavor, Host::Paused).run(async move |setup| {
        let (runtime, log) = setup.running().await?;
        subscribe(&runtime, "news", &["b"]).await?;
        runtime.tell(script, "a/x").await?;
        runtime.stop_when_idle().await?;
        sender.send(log.take()).map_err(Error::other)
    });
    entries.recv().unwrap()
}

fn orders(script: &Script) -> BTreeSet<Vec<String>> {
    (0..100).map(|seed| run(Flavor::Shuffled(seed), script)).collect()
}

#[test]
fn some_seed_finds_a_race_that_the_plain_order_hides() {
    // The write takes one hop and the read three, so only luck puts the write first.
    let via = |agent, then| script().tell(then, agent);
    let write = via("c/store", script().note("write"));
    let read = via("b/2", via("b/3", via("c/store", script().note("read"))));
    let race = script().tell(write, "b/writer").tell(read, "b/1");
    assert_eq!(run(Flavor::Single, &race), ["write", "read"]);
    let loses = |&seed: &u64| run(Flavor::Shuffled(seed), &race) == ["read", "write"];
    let seed = (0..200).find(loses).expect("no seed finds the race");
    assert!((0..10).all(|_| loses(&seed)), "seed {seed} does not replay it");
}

/// Three agents each pass six numbered messages to `b/sink`, by send, tell and publish.
fn crowd() -> Script {
    ["p", "q", "r"].into_iter().fold(script(), |all, name| {
        let numbered = (0..6).fold(script(), |it, n| {
            let note = script().note(format!("{name}{n}"));
            match n % 3 {
                0 => it.tell(note, "b/sink"),
                1 => it.publish(note, "news/sink"),
                _ => it.send(note, "b/sink"),
            }
        });
        all.tell(numbered, &format!("c/{name}"))
    })
}

#[test]
fn same_seed_gives_the_same_order() {
    for seed in 0..20 {
        let flavor = Flavor::Shuffled(seed);
        assert_eq!(run(flavor, &crowd()), run(flavor, &crowd()), "seed {seed}");
    }
}

#[test]
fn seeds_mix_the_senders_and_keep_each_ones_order() {
    let orders = orders(&crowd());
    assert!(orders.len() > 10, "only {} orders", orders.len());
    for order in orders {
        for name in ["p", "q", "r"] {
            let own = String::from_iter(order.iter().filter_map(|it| it.strip_prefix(name)));
            assert_eq!(own, "012345", "{order:?}");
        }
    }
}

#[test]
fn seeds_reach_every_order_of_three_recipients() {
    let fan_out =
        ["b/1", "b/2", "b/3"].iter().fold(script(), |it, to| it.tell(script().sign(), to));
    assert_eq!(orders(&fan_out).len(), 6);
}

#[test]
fn seeds_put_another_senders_message_between_two_tells_of_one_handler() {
    let note = |text| script().note(text);
    let pair = script().tell(note("begin"), "c/x").tell(note("commit"), "c/x");
    let both = script().tell(pair, "b/1").tell(script().tell(note("intruder"), "c/x"), "b/2");
    let orders = orders(&both);
    assert!(orders.iter().any(|order| order[1] == "intruder"), "{orders:?}");
}
