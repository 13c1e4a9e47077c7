//! What our host does for its workers, and how it keeps them from harming each other.

use agentbus::prelude::*;
use agentbus_grpc::Host;
use serde_json::json;

use crate::agents::*;
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn workers_reach_each_other() -> TestResult {
    need_python!();
    let System { runtime, mut python, address, .. } = System::start(Role::Host).await?;
    py!(python, "join", "b", address, {"protobuf": true, "indirect": true})?;
    assert_eq!(py!(python, "send", "b", "py/a", "Stranger", 1)?, 2);
    assert_raises(py!(python, "send", "b", "py/a", "Text", "fail"), "Python says no");
    assert_raises(py!(python, "send", "b", "py/a", "Text", "fail without a text"), "has no text");

    // Rust has no handler for either of these, and passes them on.
    py!(python, "subscribe", "py", "data")?;
    runtime.add_subscription(Subscription::topic("data", "rust")?).await?;
    py!(python, "publish", "b", "data/k", "Int64Value", 7)?;
    assert_eq!(python.seen().await, "py/k saw 7 on data/k from unknown/unknown");
    py!(python, "publish", "py", "data/k", "Stranger", 8)?;
    assert_eq!(python.seen().await, "py/k saw 8 on data/k from unknown/unknown");

    assert_fails(runtime.tell(number(1), "b/a").await, ErrorKind::Unhandled, "direct subscription");
    assert_raises(py!(python, "join", "rust", address), "`rust` is already registered");
    assert_raises(py!(python, "join", "b", address), "`b` is already registered");
    assert_raises(py!(python, "subscribe", "py", "data"), "already exists");
    let (tell, _seen) = tokio::sync::mpsc::unbounded_channel();
    let taken = runtime.register("b", move |_id| Doubler(tell.clone())).await;
    assert_fails(taken, ErrorKind::DuplicateType, "a worker has registered");
    assert_eq!(runtime.send(number(1), "b/a").await?, number(2));
    assert!(runtime.metadata("b/a").await.is_err(), "the refused type has stayed");
    runtime.idle().await?;

    runtime.add_subscription(Subscription::topic("imposed", "py")?).await?;
    runtime.publish(number(1), "imposed/k").await?;
    assert_fails(runtime.idle().await, ErrorKind::UnknownType, "subscribed to itself");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_disconnect_in_mid_call_fails_the_callers_and_frees_the_type() -> TestResult {
    need_python!();
    let mut system = System::start(Role::Host).await?;
    let mut doomed = system.another("doomed").await?;
    py!(doomed, "subscribe", "doomed", "news")?;
    let from_python = system.python.begin(json!(["send", "py", "doomed/a", "Text", "hang"])).await;
    let (from_rust, ()) =
        tokio::join!(soon(system.runtime.send(words("hang"), "doomed/a")), async {
            assert_eq!([doomed.seen().await, doomed.seen().await], ["doomed/a hangs"; 2]);
            doomed.kill().await;
        });
    assert!(assert_fails(from_rust, ErrorKind::WorkerLost, "disconnected").may_have_run());
    assert_raises(system.python.finish(from_python).await, "disconnected");

    py!(system.python, "join", "doomed", system.address)?;
    py!(system.python, "subscribe", "doomed", "news")?;
    assert_eq!(system.runtime.send(number(1), "doomed/a").await?, number(2));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_worker_harms_only_itself() -> TestResult {
    need_python!();
    let host = Host::new().max_queued_bytes(1 << 20);
    let mut system = System::with(Role::Host, Runtime::builder(), host).await?;
    let (runtime, mut stalled) = (system.runtime.clone(), system.another("stalled").await?);
    py!(stalled, "subscribe", "stalled", "news")?;
    py!(system.python, "subscribe", "py", "news")?;
    stalled.signal("-STOP").await;

    // The sockets take some before the queue begins to fill.
    let mut dead_letters = runtime.dead_letters();
    let overflow = soon(async {
        loop {
            runtime.publish(words("x".repeat(200_000)), "news/k").await.unwrap();
            assert_eq!(
                system.python.seen().await,
                "py/k saw 200000 on news/k from unknown/unknown"
            );
            if let Some(letter) = dead_letters.try_next() {
                break letter.reason().clone();
            }
        }
    });
    assert_fails::<()>(Err(overflow.await), ErrorKind::Overloaded, "queue of the worker");
    assert_fails(runtime.send(number(1), "stalled/a").await, ErrorKind::Overloaded, "is full");
    assert_raises(py!(system.python, "send", "py", "stalled/a", "Number", 1), "is full");
    assert_eq!(py!(system.python, "send", "py", "rust/a", "Number", 1)?, 2);

    stalled.signal("-CONT").await;
    eventually(async || runtime.send(number(1), "stalled/a").await.is_ok()).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_never_reads_its_replies_is_disconnected() -> TestResult {
    need_python!();
    let host = Host::new().max_queued_bytes(1024).max_message_bytes(6_000_000);
    let System { runtime, mut python, address, .. } =
        System::with(Role::Host, Runtime::builder(), host).await?;
    py!(python, "dial", "deaf", address)?;
    py!(python, "open", "deaf")?;
    py!(python, "call", "deaf", "RegisterAgent", {"type": "deaf"})?;
    // The data is `{"text":"grow"}`.
    let payload = json!({"dataType": "Text", "dataContentType": "application/json", "data": "eyJ0ZXh0IjoiZ3JvdyJ9"});
    let target = json!({"type": "rust", "key": "a"});
    let flood = async {
        for id in 0..8 {
            let request =
                json!({"requestId": id.to_string(), "target": target, "payload": payload});
            let _ = py!(python, "write", "deaf", {"request": request});
        }
    };
    let (unanswered, ()) = tokio::join!(biased; soon(runtime.send(number(1), "deaf/a")), flood);
    assert_fails(unanswered, ErrorKind::WorkerLost, "cannot be answered");
    assert_eq!(py!(python, "send", "py", "rust/b", "Number", 1)?, 2);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_opens_no_channel_loses_its_types() -> TestResult {
    need_python!();
    let System { runtime, mut python, address, .. } = System::start(Role::Host).await?;
    py!(python, "dial", "mute", address)?;
    py!(python, "call", "mute", "RegisterAgent", {"type": "mute"})?;
    assert_fails(soon(runtime.send(number(1), "mute/a")).await, ErrorKind::WorkerLost, "worker at");
    py!(python, "join", "mute", address)?;
    // This one has been connected for longer than a stranger may be.
    assert_eq!(runtime.send(number(1), "py/a").await?, number(2));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_acts_only_for_itself() -> TestResult {
    need_python!();
    let System { runtime, mut python, address, .. } = System::start(Role::Host).await?;
    for name in ["callee", "other"] {
        py!(python, "dial", name, address)?;
        // Before the channel is open.
        py!(python, "call", name, "RegisterAgent", {"type": name})?;
        py!(python, "open", name)?;
    }
    let (reply, answered) = tokio::join!(soon(runtime.send(number(1), "callee/a")), async {
        let id = py!(python, "read", "callee")?["request"]["requestId"].clone();
        py!(python, "write", "other", {"response": {"requestId": id, "error": "not mine"}})?;
        // The answer to this shows that the host has read the response.
        py!(python, "write", "other", {})?;
        py!(python, "write", "other", {"request": {"requestId": "1"}})?;
        let refusal = py!(python, "read", "other")?;
        assert_eq!(refusal["response"]["error"], "the request has no target");
        py!(python, "write", "callee", {"response": {"requestId": id, "error": "mine"}})
    });
    answered?;
    assert_fails(reply, ErrorKind::HandlerFailed, "failed: mine");

    py!(python, "subscribe", "py", "news")?;
    let removal = py!(python, "call", "other", "RemoveSubscription", {"id": "py news"});
    assert_raises(removal, "NOT_FOUND");
    let listed = py!(python, "call", "other", "GetSubscriptions", {})?;
    let listed = listed["subscriptions"].as_array().unwrap();
    let news =
        json!({"id": "py news", "typeSubscription": {"topicType": "news", "agentType": "py"}});
    assert!(listed.contains(&news));
    assert!(listed.iter().any(|it| it["typePrefixSubscription"]["topicTypePrefix"] == "rust:"));

    assert_raises(py!(python, "call", "other", "RegisterAgent", {"type": "a b"}), "invalid agent");
    assert_raises(py!(python, "call", "other", "AddSubscription", {}), "no topic type");
    py!(python, "dial", "twin", address)?;
    py!(python, "open", "twin", "callee")?;
    assert_raises(py!(python, "read", "twin"), "has a channel already");
    py!(python, "dial", "", address)?;
    assert_raises(py!(python, "call", "", "GetSubscriptions", {}), "client-id");
    Ok(())
}
