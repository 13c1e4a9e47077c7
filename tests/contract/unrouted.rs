//! A publish that reaches nobody is counted.

use agentbus::prelude::*;
use serde_json::Value;

use crate::harness::*;

fn unrouted(runtime: &Runtime) -> Value {
    serde_json::to_value(runtime.inspect()).unwrap()["unrouted"].take()
}

#[test]
fn publish_with_no_subscriber_or_listener_is_counted_and_is_no_failure() {
    without(Transport, "another worker may have a listener").everywhere(async |setup| {
        let (runtime, _) = setup.stopped().await?;
        // With a store, it might have been meant for a durable agent, and then be lost in a crash.
        let is_alone_with_a_store = setup.has(Store) && !setup.has(Transport);
        let early = runtime.publish(Count(0), "unheard/early").await.map_err(|it| it.kind());
        assert_eq!(early, if is_alone_with_a_store { Err(ErrorKind::NotStarted) } else { Ok(()) });
        runtime.start().await?;
        let twice = script().publish(Count(0), "unheard/x").publish(Count(0), "unheard/x");
        runtime.send(twice, "a/x").await?;
        runtime.publish(Count(0), "unheard/x").await?;
        runtime.publish(Count(0), "unheard/x").after(MILLISECOND).await?;
        runtime.idle().await?;
        assert_eq!(unrouted(&runtime), 4 + u8::from(early.is_ok()));
        assert_eq!(dead_letter_kinds(&runtime), []);
        Ok(())
    });
}

#[test]
fn publish_that_reaches_a_subscriber_or_a_listener_is_not_counted() {
    without(Transport, "another worker may have a listener").everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        subscribe(&runtime, "news", &["a"]).await?;
        let listener = runtime.listen::<Count>("heard/x").await?;
        runtime.publish(Add(1), "news/x").await?;
        runtime.publish(Stray(0), "news/x").await?;
        runtime.publish(Count(0), "heard/x").await?;
        runtime.idle().await?;
        assert_eq!((unrouted(&runtime), runtime.inspect().skipped), (0.into(), 1));
        drop(listener);
        runtime.publish(Count(0), "heard/x").await?;
        runtime.idle().await?;
        assert_eq!(unrouted(&runtime), 1);
        Ok(())
    });
}
