//! How a message finds its handler within an agent.

use agentbus::prelude::*;
use agentbus::{Behavior, Handles, Payload};

use crate::harness::*;

#[derive(Clone, Message)]
#[message(reply = &'static str)]
struct Number(i32);

struct Sorter(Log);

#[agent]
impl Sorter {
    #[handler(when = |Number(n), _| *n > 100)]
    async fn z_large(&mut self, _: Number, _: &Context) -> Result<&'static str> {
        Ok("large")
    }

    #[handler(when = is_positive)]
    async fn a_positive(&mut self, _: Number, _: &Context) -> Result<&'static str> {
        Ok("positive")
    }

    #[handler(request)]
    async fn asked(&mut self, _: Stray, _: &Context) {
        self.0.push("request");
    }

    #[handler(event)]
    async fn informed(&mut self, _: Stray, _: &Context) {
        self.0.push("event");
    }

    #[handler(event)]
    async fn overheard(&mut self, _: Add, _: &Context) -> Result<u64> {
        Ok(0)
    }
}

fn is_positive(Number(n): &Number, _: &Context) -> bool {
    if *n == -13 {
        panic_quietly("unlucky");
    }
    *n > 0
}

/// Has only an unhandled hook.
struct Fallback(Log);

#[agent]
impl Fallback {
    #[unhandled]
    async fn other(&mut self, message: Payload, _: &Context) -> Result<Option<Payload>> {
        self.0.push(message.type_name().rsplit("::").next().unwrap());
        match message.downcast() {
            Ok(Add(0)) => Ok(Some(Payload::new("not a number"))),
            Ok(Add(13)) => Err(Error::other("unlucky")),
            Ok(Add(n)) => Ok(Some(Payload::new(n * 2))),
            Err(_) => Ok(None),
        }
    }
}

async fn running(setup: Setup) -> Result<(TestRuntime, Log)> {
    let (runtime, log) = setup.running().await?;
    runtime.register_instance("sorter/1", Sorter(log.clone())).await?;
    runtime.register_instance("fallback/1", Fallback(log.clone())).await?;
    Ok((runtime, log))
}

#[test]
fn handlers_are_tried_in_the_order_written() {
    everywhere(async |setup| {
        let (runtime, _) = running(setup).await?;
        assert_eq!(runtime.send(Number(101), "sorter/1").await?, "large");
        assert_eq!(runtime.send(Number(100), "sorter/1").await?, "positive");
        assert_fails(runtime.send(Number(0), "sorter/1").await, ErrorKind::Unhandled, &["Number"]);
        Ok(())
    });
}

#[test]
fn request_and_event_handlers_see_only_their_own_kind() {
    everywhere(async |setup| {
        let (runtime, log) = running(setup).await?;
        runtime.tell(Stray(0), "sorter/1").await?;
        runtime.publish(Stray(0), "sorter:/1").await?;
        runtime.send(Stray(0), "sorter/1").await?;
        assert_eq!(log.take(), ["event", "event", "request"]);
        assert_fails(runtime.send(Add(1), "sorter/1").await, ErrorKind::Unhandled, &["request"]);
        Ok(())
    });
}

#[test]
fn unhandled_request_names_the_agent_and_the_message() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        runtime.send(Add(1), "a/1").await?;
        let result = runtime.send(Stray(0), "a/1").await;
        let error = assert_fails(result, ErrorKind::Unhandled, &["a/1", "Stray"]);
        assert_eq!((error.agent(), error.may_have_run()), (Some(&id("a/1")), false));
        assert_eq!(runtime.send(Add(1), "a/1").await?, 2);
        runtime.stop_when_idle().await
    });
}

#[test]
fn unhandled_tell_is_a_failure() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        runtime.tell(Stray(0), "a/1").await?;
        assert_fails(runtime.stop_when_idle().await, ErrorKind::Unhandled, &["a/1", "Stray"]);
        Ok(())
    });
}

#[test]
fn unhandled_publish_is_skipped_and_counted() {
    without(Remote, PER_WORKER).everywhere(async |setup| {
        let (runtime, log) = running(setup).await?;
        subscribe(&runtime, "news", &["a", "fallback", "sorter"]).await?;
        runtime.publish(Stray(0), "news/1").await?;
        runtime.stop_when_idle().await?;
        assert_eq!(log.take_sorted(), ["Stray", "event"]);
        assert_eq!(runtime.inspect().skipped, 2);
        assert_eq!(dead_letter_kinds(&runtime), []);
        Ok(())
    });
}

#[test]
fn unhandled_hook_may_reply_decline_or_fail() {
    everywhere(async |setup| {
        let (runtime, log) = running(setup).await?;
        assert_eq!(runtime.send(Add(4), "fallback/1").await?, 8);
        assert_fails(runtime.send(Stray(0), "fallback/1").await, ErrorKind::Unhandled, &["Stray"]);
        let failed = runtime.send(Add(13), "fallback/1").await;
        assert_fails(failed, ErrorKind::HandlerFailed, &["unlucky"]);
        runtime.tell(Add(1), "fallback/1").await?;
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["Add", "Stray", "Add", "Add"]);
        Ok(())
    });
}

#[test]
fn unhandled_hooks_reply_of_the_wrong_type_is_an_error_after_running() {
    everywhere(async |setup| {
        let (runtime, _) = running(setup).await?;
        let result = runtime.send(Add(0), "fallback/1").await;
        assert!(assert_fails(result, ErrorKind::WrongType, &["u64", "str"]).may_have_run());
        Ok(())
    });
}

#[test]
fn unhandled_hooks_reply_passes_the_response_interventions() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running_with(|| dropping(8_u64)).await?;
        runtime.register_instance("fallback/1", Fallback(log)).await?;
        assert_eq!(runtime.send(Add(3), "fallback/1").await?, 6);
        assert_fails(runtime.send(Add(4), "fallback/1").await, ErrorKind::Dropped, &["reply"]);
        Ok(())
    });
}

#[test]
fn panicking_predicate_fails_only_its_message() {
    everywhere(async |setup| {
        let (runtime, _) = running(setup).await?;
        assert_fails(
            runtime.send(Number(-13), "sorter/1").await,
            ErrorKind::Panicked,
            &["unlucky"],
        );
        assert_eq!(runtime.send(Number(1), "sorter/1").await?, "positive");
        Ok(())
    });
}

#[test]
fn agent_can_be_written_without_the_macros() {
    struct Double(u64);
    impl Message for Double {
        type Reply = u64;
    }

    struct Doubler;
    impl Handles<Double> for Doubler {}
    impl Agent for Doubler {
        fn define(behavior: &mut Behavior<Self>) {
            behavior.handle(async |_, Double(n), _| -> Result<u64> { Ok(n * 2) }).requests_only();
        }
    }

    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        runtime.register("doubler", |_| Doubler).await?;
        let address = runtime.address::<Doubler>("doubler/1")?;
        assert_eq!(runtime.send(Double(21), &address).await?, 42);
        Ok(())
    });
}

#[test]
fn routes_added_at_registration_apply_to_that_type_alone() {
    without(Remote, ENCODED).everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let extend = |behavior: &mut Behavior<Puppet>| {
            for (limit, name) in [(10, "small"), (100, "medium")] {
                behavior
                    .handle(async move |_, _: Number, _| -> Result<&str> { Ok(name) })
                    .when(move |Number(n), _| *n < limit);
            }
        };
        runtime.register("extended", Puppet::factory(&log)).behavior(extend).await?;
        assert_eq!(runtime.send(Number(5), "extended/1").await?, "small");
        assert_eq!(runtime.send(Number(50), "extended/1").await?, "medium");
        assert_eq!(runtime.send(Add(1), "extended/1").await?, 1);
        assert_fails(runtime.send(Number(5), "a/1").await, ErrorKind::Unhandled, &[]);
        Ok(())
    });
}
