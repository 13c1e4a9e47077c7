//! How our worker bears with its host and the other workers.

use std::time::Duration;

use agentbus::prelude::*;
use agentbus_grpc::Worker;

use crate::agents::*;
use crate::python::Python;
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn it_registers_again_after_the_host_restarts() -> TestResult {
    need_python!();
    let mut system = System::start(Role::Worker).await?;
    let runtime = system.runtime.clone();
    runtime.add_subscription(Subscription::prefix("news.", "rust")?).await?;
    let mut listener = runtime.listen::<Number>("aside/k").await?;
    let (in_mid_call, ()) = tokio::join!(soon(runtime.send(words("hang"), "py/a")), async {
        assert_eq!(system.python.seen().await, "py/a hangs");
        system.python.kill().await;
    });
    assert!(assert_fails(in_mid_call, ErrorKind::WorkerLost, "disconnected").may_have_run());
    let is_refused = |error: Error| error.kind() == ErrorKind::Transport && !error.may_have_run();
    eventually(async || runtime.send(number(1), "py/a").await.is_err_and(is_refused)).await;
    assert_eq!(runtime.send(number(1), "rust/a").await?, number(2));
    let (tell, _seen) = tokio::sync::mpsc::unbounded_channel();
    runtime.register("meanwhile", move |_id| Doubler(tell.clone())).await?;

    let mut python = Python::start();
    py!(python, "host", system.address)?;
    py!(python, "join", "py", system.address)?;
    // The worker registers before it sends.
    eventually(async || runtime.send(number(1), "py/a").await.is_ok()).await;
    assert_eq!(py!(python, "send", "py", "rust/a", "Number", 2)?, 4);
    assert_eq!(py!(python, "send", "py", "meanwhile/a", "Number", 3)?, 6);
    py!(python, "publish", "py", "news.art/k", "Number", 5)?;
    assert_eq!(system.seen().await, "rust/k saw 5 on news.art/k from None");
    py!(python, "publish", "py", "aside/k", "Number", 6)?;
    assert_eq!(soon(listener.next()).await, Some(number(6)));
    Ok(runtime.close().await?)
}

#[tokio::test(flavor = "multi_thread")]
async fn it_shares_a_host_with_other_workers() -> TestResult {
    need_python!();
    let system = System::start(Role::Worker).await?;
    let second = Runtime::builder().transport(Worker::new(&system.address)).single_threaded();
    second.start().await?;
    assert_eq!(soon(second.send(number(2), "rust/a")).await?, number(4));
    let (tell, _seen) = tokio::sync::mpsc::unbounded_channel();
    let taken = second.register("rust", move |_id| Doubler(tell.clone())).await;
    assert_fails(taken, ErrorKind::DuplicateType, "already registered");

    // A Python host says nothing when the callee goes, so the deadline ends the call.
    let mut doomed = system.another("doomed").await?;
    let request = second.send(words("hang"), "doomed/a").timeout(Duration::from_secs(1));
    let (in_mid_call, ()) = tokio::join!(request, async {
        assert_eq!(doomed.seen().await, "doomed/a hangs");
        doomed.kill().await;
    });
    assert_fails(in_mid_call, ErrorKind::Timeout, "doomed/a");
    assert_eq!(soon(second.send(number(1), "py/a")).await?, number(2));
    Ok(())
}
