//! Hooks on sends, publishes and responses.

use std::sync::{Arc, OnceLock};

use agentbus::prelude::*;
use agentbus::{Delivery, Intervention, Payload, Verdict, async_trait};

use crate::harness::*;

/// Holds each message with the id `slow` at the gate.
struct Checkpoint(Gate);

#[async_trait]
impl Intervention for Checkpoint {
    async fn on_send(&self, _: &mut Payload, delivery: &Delivery) -> Ruling {
        if delivery.message_id().as_str() == "slow" {
            self.0.wait().await;
        }
        Ok(Verdict::Pass)
    }
}

/// An intervention that logs `point sender recipient topic is_request`.
fn witness(log: &Log) -> impl Intervention {
    let log = log.clone();
    hook(move |point, _, it| {
        let [from, to] = [it.sender(), it.recipient()].map(|id| id.map_or("-", AgentId::as_str));
        let topic = it.topic().map_or("-", TopicId::as_str);
        log.push(format!("{point:?} {from} {to} {topic} {}", it.is_request()));
        Ok(Verdict::Pass)
    })
}

#[test]
fn intervention_sees_each_message_and_successful_reply_once() {
    everywhere(async |setup| {
        let seen = Log::default();
        let (runtime, _) =
            setup.running_with(|| Runtime::builder().intervention(witness(&seen))).await?;
        subscribe(&runtime, "news", &["a", "b"]).await?;
        runtime.publish(Add(1), "news/1").await?;
        runtime.publish(Add(1), "unheard/1").await?;
        runtime.tell(Add(1), "a/1").await?;
        runtime.send(script().send(Add(1), "b/1"), "a/1").await?;
        runtime.send(script().fail("no reply"), "c/1").await.unwrap_err();
        let expected = [
            "Publish - - news/1 false",
            "Publish - - unheard/1 false",
            "Send - a/1 - false",
            "Send - a/1 - true",
            "Send a/1 b/1 - true",
            "Response b/1 a/1 - false",
            "Response a/1 - - false",
            "Send - c/1 - true",
        ];
        assert_eq!(seen.take(), expected);
        Ok(())
    });
}

#[test]
fn request_handler_and_reply_share_one_message_id() {
    everywhere(async |setup| {
        let seen = Log::default();
        let builder = || {
            let ids = seen.clone();
            Runtime::builder().intervention(hook(move |_, _, delivery| {
                ids.push(delivery.message_id());
                Ok(Verdict::Pass)
            }))
        };
        let (runtime, log) = setup.running_with(builder).await?;
        runtime.send(script().report(Context::message_id), "a/1").await?;
        assert_eq!(seen.take(), [&*log.take()[0]; 2]);
        Ok(())
    });
}

#[test]
fn edits_reach_handlers_subscribers_and_callers() {
    everywhere(async |setup| {
        let builder = || {
            Runtime::builder().intervention(hook(|point, payload, _| {
                match point {
                    Point::Send => payload.downcast_mut::<Add>().unwrap().0 *= 10,
                    Point::Publish => payload.downcast_mut::<Add>().unwrap().0 *= 100,
                    Point::Response => *payload.downcast_mut::<u64>().unwrap() += 1,
                }
                Ok(Verdict::Pass)
            }))
        };
        let (runtime, _) = setup.running_with(builder).await?;
        subscribe(&runtime, "news", &["a", "b"]).await?;
        runtime.publish(Add(3), "news/1").await?;
        assert_eq!(runtime.send(Add(2), "a/1").await?, 321);
        assert_eq!(runtime.send(Add(0), "b/1").await?, 301);
        Ok(())
    });
}

#[test]
fn dropped_request_fails_its_caller_and_skips_later_interventions() {
    everywhere(async |setup| {
        let later = Log::default();
        let (runtime, _) =
            setup.running_with(|| dropping(Add(1)).intervention(witness(&later))).await?;
        let result = runtime.send(Add(1), "a/1").await;
        assert!(
            !assert_fails(result, ErrorKind::Dropped, &["intervention 1", "Add"]).may_have_run()
        );
        assert_eq!(later.take(), NOTHING);
        assert_eq!(runtime.send(Add(0), "a/1").await?, 0);
        assert_eq!(dead_letter_kinds(&runtime), []);
        Ok(())
    });
}

#[test]
fn dropped_reply_fails_its_caller_after_the_handler_ran() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running_with(|| dropping(1_u64)).await?;
        let result = runtime.send(Add(1), "a/1").await;
        assert!(assert_fails(result, ErrorKind::Dropped, &["reply"]).may_have_run());
        assert_eq!(runtime.send(Add(1), "a/1").await?, 2);
        runtime.stop_when_idle().await
    });
}

#[test]
fn failing_panicking_or_retyping_intervention_costs_only_that_message() {
    everywhere(async |setup| {
        let builder = || {
            Runtime::builder().intervention(hook(|_, payload, _| {
                match payload.downcast_ref() {
                    Some(Add(1)) => return Err("refused".into()),
                    Some(Add(2)) => panic_quietly("exploded"),
                    Some(Add(3)) => *payload = Payload::new(Stray(0)),
                    _ if payload.downcast_ref() == Some(&10_u64) => panic_quietly("bad reply"),
                    _ => {}
                }
                Ok(Verdict::Pass)
            }))
        };
        let (runtime, _) = setup.running_with(builder).await?;
        for (n, cause) in [(1, "refused"), (2, "exploded"), (3, "Stray"), (10, "bad reply")] {
            let result = runtime.send(Add(n), "a/1").await;
            let error = assert_fails(result, ErrorKind::InterventionFailed, &[cause]);
            assert_eq!(error.may_have_run(), n == 10);
        }
        runtime.publish(Add(2), "a:/1").await?;
        assert_eq!(runtime.send(Add(10), "a/1").await?, 20);
        assert_fails(runtime.stop_when_idle().await, ErrorKind::InterventionFailed, &["exploded"]);
        Ok(())
    });
}

#[test]
fn waiting_intervention_holds_back_only_that_senders_later_messages() {
    paused(async |setup| {
        let [gate] = gates();
        let builder = || Runtime::builder().intervention(Checkpoint(gate.clone()));
        let (runtime, log) = setup.running_with(builder).await?;
        runtime.tell(script().note("held"), "a/1").sender("b/1").message_id("slow").await?;
        runtime.publish(script().note("behind"), "a:/1").sender("b/1").await?;
        runtime.send(script().send(script().note("other"), "a/1"), "c/1").await?;
        assert!(outlasts(MINUTE, runtime.idle()).await, "a held message is work");
        gate.open();
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["other", "held", "behind"]);
        Ok(())
    });
}

#[test]
fn caller_can_time_out_while_an_intervention_waits() {
    paused(async |setup| {
        let [gate] = gates();
        let builder = || Runtime::builder().intervention(Checkpoint(gate.clone()));
        let (runtime, _) = setup.running_with(builder).await?;
        let result = runtime.send(Add(1), "a/1").message_id("slow").timeout(SECOND).await;
        assert!(assert_fails(result, ErrorKind::Timeout, &["a/1"]).may_have_run());
        gate.open();
        assert_eq!(runtime.send(Add(1), "a/1").await?, 2);
        Ok(())
    });
}

#[test]
fn close_accounts_for_messages_held_by_an_intervention() {
    paused(async |setup| {
        let builder = || Runtime::builder().intervention(Checkpoint(Gate::default()));
        let (runtime, _) = setup.running_with(builder).await?;
        let held = begin(runtime.send(Add(1), "a/1").message_id("slow")).await;
        runtime.tell(Add(1), "a/1").await?;
        runtime.close().await?;
        assert_fails(held.await, ErrorKind::Closed, &[]);
        assert_eq!(dead_letter_kinds(&runtime), [ErrorKind::Closed]);
        Ok(())
    });
}

#[test]
fn intervention_can_consult_an_agent_without_seeing_that_exchange() {
    /// Lets two messages through, by the count that `c/judge` keeps.
    struct Quota(Arc<OnceLock<Runtime>>);

    #[async_trait]
    impl Intervention for Quota {
        async fn on_send(&self, _: &mut Payload, _: &Delivery) -> Ruling {
            let used = self.0.get().unwrap().send(Add(1), "c/judge").await?;
            Ok(if used <= 2 { Verdict::Pass } else { Verdict::Drop })
        }
    }

    everywhere(async |setup| {
        let handle = Arc::new(OnceLock::new());
        let builder = || Runtime::builder().intervention(Quota(handle.clone()));
        let (runtime, _) = setup.running_with(builder).await?;
        handle.set(Runtime::clone(&runtime)).unwrap();
        assert_eq!(runtime.send(Add(5), "a/1").await?, 5);
        assert_eq!(runtime.send(Add(5), "a/1").await?, 10);
        assert_fails(runtime.send(Add(5), "a/1").await, ErrorKind::Dropped, &[]);
        runtime.close().await
    });
}
