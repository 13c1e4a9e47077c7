//! What holds whether the Rust runtime is the host or a worker.

use std::time::Duration;

use agentbus::MemoryStore;
use agentbus::prelude::*;
use agentbus_grpc::Host;
use futures_util::future::try_join_all;
use serde_json::json;

use crate::agents::*;
use crate::support::*;

macro_rules! in_both_roles {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use super::*;

            #[tokio::test(flavor = "multi_thread")]
            async fn as_host() -> TestResult {
                need_python!();
                soon($test(Role::Host)).await
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn as_worker() -> TestResult {
                need_python!();
                soon($test(Role::Worker)).await
            }
        }
    )*};
}

in_both_roles!(
    requests_and_errors_cross,
    publishes_cross_once,
    concurrent_callers_get_their_own_replies,
    a_request_without_a_reply_ends,
    a_large_message_fails_alone,
    the_count_down_spans_both_languages,
    closing_sends_what_is_left,
    a_durable_agent_takes_part,
);

async fn requests_and_errors_cross(role: Role) -> TestResult {
    let System { runtime, mut python, .. } = System::start(role).await?;
    assert_eq!(runtime.send(number(1), "py/a").await?, number(2));
    assert_eq!(py!(python, "send", "py", "rust/a", "Number", 21)?, 42);
    assert_eq!(runtime.send(words("who"), "py/a").await?, words("None"));
    assert_eq!(py!(python, "send", "py", "rust/a", "Text", "who")?, "py/caller");
    assert_eq!(py!(python, "send", "py", "rust/a", "Text", "ask python")?, "rust/a");

    let failed = runtime.send(words("fail"), "py/a").await;
    let error = assert_fails(failed, ErrorKind::HandlerFailed, "Python says no");
    assert_eq!((error.agent(), error.may_have_run()), (Some(&"py/a".parse()?), true));
    let silent = runtime.send(words("fail without a text"), "py/a").await;
    assert_fails(silent, ErrorKind::HandlerFailed, "has no text");
    assert_raises(py!(python, "send", "py", "rust/a", "Text", "fail"), "Rust says no");
    assert_raises(py!(python, "send", "py", "rust/a", "Stranger", 1), "Stranger");
    assert_raises(py!(python, "send", "py", "rust/a", "Number", "one"), "invalid type");
    Ok(runtime.close().await?)
}

async fn publishes_cross_once(role: Role) -> TestResult {
    let mut system = System::start(role).await?;
    let runtime = system.runtime.clone();
    let id = runtime.add_subscription(Subscription::prefix("news.", "rust")?).await?;
    runtime.add_subscription(Subscription::topic("end", "rust")?).await?;
    py!(system.python, "subscribe", "py", "news.*")?;
    py!(system.python, "subscribe", "py", "end")?;

    runtime.publish(number(1), "news.sport/k").sender("desk/1").await?;
    assert_eq!(system.seen().await, "rust/k saw 1 on news.sport/k from desk/1");
    assert_eq!(system.python.seen().await, "py/k saw 1 on news.sport/k from desk/1");
    py!(system.python, "publish", "py", "news.art/k", "Number", 2)?;
    assert_eq!(system.seen().await, "rust/k saw 2 on news.art/k from None");
    assert_eq!(system.python.seen().await, "py/k saw 2 on news.art/k from unknown/unknown");

    runtime.remove_subscription(&id).await?;
    py!(system.python, "unsubscribe", "py", "news.*")?;
    py!(system.python, "publish", "py", "news.art/k", "Number", 3)?;
    py!(system.python, "publish", "py", "end/k", "Number", 4)?;
    assert_eq!(system.seen().await, "rust/k saw 4 on end/k from None");
    assert_eq!(system.python.seen().await, "py/k saw 4 on end/k from unknown/unknown");

    // The message is sent after the listener is made, and so finds it subscribed.
    let mut listener = runtime.listen::<Number>("aside/k").await?;
    runtime.tell(number(5), "py/told").await?;
    assert_eq!(system.python.seen().await, "py/told saw 5 on py:/told from unknown/unknown");
    for value in 0..50 {
        py!(system.python, "publish", "py", "aside/k", "Number", value)?;
    }
    for value in 0..50 {
        assert_eq!(listener.next().await, Some(number(value)));
    }

    let mut dead_letters = runtime.dead_letters();
    py!(system.python, "publish", "py", "end/k", "Number", "one")?;
    let letter = dead_letters.next().await.unwrap();
    assert_fails::<()>(Err(letter.reason().clone()), ErrorKind::Codec, "cannot take a publish");
    Ok(())
}

async fn concurrent_callers_get_their_own_replies(role: Role) -> TestResult {
    let mut system = System::start(role).await?;
    let mut other = system.another("b").await?;
    py!(other, "join", "c", system.address)?;
    // Each Python worker counts its requests from 1, and only our host tells those apart.
    let callers = if role == Role::Host { json!(["b", "c"]) } else { json!(["b"]) };
    let to_python = other.begin(json!(["send_many", callers, "py/a", 200])).await;
    let to_rust = system.python.begin(json!(["send_many", ["py"], "rust/a", 200])).await;
    let from_rust =
        try_join_all((0..200).map(|n| system.runtime.send(number(n), "py/a").into_future()));

    assert_eq!(from_rust.await?, (1..=200).map(number).collect::<Vec<_>>());
    assert_eq!(other.finish(to_python).await?, json!((1..=200).collect::<Vec<_>>()));
    let doubled = json!((0..400).step_by(2).collect::<Vec<_>>());
    assert_eq!(system.python.finish(to_rust).await?, doubled);
    assert_eq!(py!(other, "send_many", callers, "rust/a", 200)?, doubled);
    Ok(())
}

async fn a_request_without_a_reply_ends(role: Role) -> TestResult {
    let builder = Runtime::builder().remote_timeout(Duration::from_millis(300));
    let System { runtime, mut python, .. } = System::with(role, builder, Host::new()).await?;
    let scope = runtime.scope().open();
    let late = scope.send(words("return nothing"), "py/a").await;
    assert_fails(late, ErrorKind::Timeout, "py/a");
    assert_eq!(python.seen().await, "py/a returns nothing");
    scope.idle().await?;

    let token = CancellationToken::new();
    let request = runtime.send(words("hang"), "py/b").timeout(Duration::from_secs(3600));
    let (cancelled, ()) = tokio::join!(request.cancellation_token(token.clone()), async {
        assert_eq!(python.seen().await, "py/b hangs");
        token.cancel();
    });
    assert_fails(cancelled, ErrorKind::Cancelled, "py/b");
    runtime.idle().await?;

    let unknown = runtime.send(number(1), "nobody/a").await;
    if role == Role::Host {
        assert_fails(unknown, ErrorKind::UnknownType, "known types: py, rust");
        assert_raises(py!(python, "send", "py", "nobody/a", "Number", 1), "not registered");
        assert_raises(py!(python, "send", "py", "py/a", "Text", "return nothing"), "no reply");
    } else {
        assert_fails(unknown, ErrorKind::Timeout, "nobody/a");
    }
    Ok(())
}

async fn a_large_message_fails_alone(role: Role) -> TestResult {
    let System { runtime, mut python, .. } = System::start(role).await?;
    py!(python, "subscribe", "py", "big")?;
    let large = words("x".repeat(5_000_000));
    let refused = runtime.send(large.clone(), "py/a").await;
    assert!(!assert_fails(refused, ErrorKind::Codec, "limit is 4194304").may_have_run());
    runtime.publish(large, "big/k").await?;
    assert_fails(runtime.idle().await, ErrorKind::Codec, "limit is 4194304");
    assert_raises(py!(python, "send", "py", "rust/a", "Text", "grow"), "limit is 4194304");
    if role == Role::Host {
        assert_eq!(runtime.send(words("grow"), "py/a").await?.text.len(), 5_000_000);
        assert_raises(py!(python, "send", "py", "py/a", "Text", "grow"), "the reply has");
        let text = "x".repeat(5_000_000);
        assert_raises(py!(python, "send", "py", "py/a", "Text", text), "the message has");
    }
    assert_eq!(runtime.send(words("x".repeat(4_194_000)), "py/a").await?, words("None"));
    Ok(())
}

async fn the_count_down_spans_both_languages(role: Role) -> TestResult {
    let mut system = System::start(role).await?;
    system.runtime.add_subscription(Subscription::default_topic("rust")?).await?;
    py!(system.python, "subscribe", "py", "default")?;
    system.runtime.send(Count { value: 10 }, "rust/default").await?;
    for n in (1..10).rev() {
        let python = format!("py/default saw {} on default/default from rust/default", n + 1);
        assert_eq!(system.python.seen().await, python);
        let rust = format!("rust/default saw {n} on default/default from py/default");
        assert_eq!(system.seen().await, rust);
    }
    Ok(system.runtime.stop_when_idle().await?)
}

async fn closing_sends_what_is_left(role: Role) -> TestResult {
    let builder = Runtime::builder().grace_period(Duration::from_millis(100));
    let mut system = System::with(role, builder, Host::new()).await?;
    py!(system.python, "subscribe", "py", "last")?;
    let request = system.python.begin(json!(["send", "py", "rust/a", "Text", "hang"])).await;
    assert_eq!(system.seen().await, "rust/a hangs");
    for value in 0..300 {
        system.runtime.publish(number(value), "last/k").await?;
    }
    system.runtime.close().await?;

    assert_raises(system.python.finish(request).await, "closed");
    for value in 0..300 {
        let seen = format!("py/k saw {value} on last/k from unknown/unknown");
        assert_eq!(system.python.seen().await, seen);
    }
    Ok(())
}

async fn a_durable_agent_takes_part(role: Role) -> TestResult {
    let builder = Runtime::builder().store(MemoryStore::default());
    let System { runtime, mut python, .. } = System::with(role, builder, Host::new()).await?;
    let (tell, mut seen) = tokio::sync::mpsc::unbounded_channel();
    let register = runtime.register("kept", move |_id| Doubler(tell.clone()));
    register.durable().default_subscription().await?;
    assert_eq!(py!(python, "send", "py", "kept/a", "Text", "ask python")?, "kept/a");

    py!(python, "subscribe", "py", "default")?;
    runtime.send(Count { value: 3 }, "kept/default").await?;
    assert_eq!(seen.recv().await.unwrap(), "kept/default saw 2 on default/default from py/default");
    assert_eq!(seen.recv().await.unwrap(), "kept/default saw 1 on default/default from py/default");
    Ok(runtime.close().await?)
}
