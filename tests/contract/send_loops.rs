//! A loop of tells or publishes yields, so that a timeout can end it.

use std::future::poll_fn;
use std::time::{Duration, Instant};

use agentbus::prelude::*;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, poll_immediate};

use crate::harness::*;

const TIMEOUT: Duration = Duration::from_millis(10);
/// How many sends count as never yielding.
const ENDLESS: usize = 50_000;

#[derive(Clone, Copy, Debug)]
enum Way {
    Tell,
    Publish,
    PublishToNobody,
}

const WAYS: [Way; 3] = [Way::PublishToNobody, Way::Tell, Way::Publish];

/// One message for `b/x`, from a context or from outside.
macro_rules! send {
    ($from:expr, $way:expr) => {
        match $way {
            Way::Tell => $from.tell(Add(1), "b/x").into_future().boxed(),
            Way::Publish => $from.publish(Add(1), "b:/x").into_future().boxed(),
            Way::PublishToNobody => $from.publish(Add(1), "unheard/x").into_future().boxed(),
        }
    };
}

type Sending<'a> = BoxFuture<'a, Result<()>>;

/// A runtime in which no full mailbox makes a sender yield.
async fn roomy(setup: &Setup) -> Result<(TestRuntime, Log)> {
    setup.running_with(|| Runtime::builder().mailbox_capacity(usize::MAX / 4)).await
}

/// The most sends in a row that it takes to yield, over two yields.
async fn longest_stretch<'a>(send: impl Fn() -> Sending<'a>) -> Result<usize> {
    let mut longest = 0;
    for _ in 0..2 {
        let (mut sends, mut has_yielded) = (0, false);
        while !has_yielded && sends < ENDLESS {
            let mut sending = send();
            let watched = poll_fn(|cx| {
                let poll = sending.poll_unpin(cx);
                has_yielded |= poll.is_pending();
                poll
            });
            watched.await?;
            sends += 1;
        }
        longest = longest.max(sends);
    }
    Ok(longest)
}

/// Sends until it is stopped, or has gone on for long after [`TIMEOUT`].
async fn send_for_ever<'a>(send: impl Fn() -> Sending<'a>) -> Result<()> {
    let (began, mut late) = (Instant::now(), 0);
    while late < ENDLESS {
        send().await?;
        late += usize::from(began.elapsed() > TIMEOUT);
    }
    Err(Error::other("nothing ended the loop"))
}

fn looping(way: Way) -> Script {
    script().then(move |ctx, _| send_for_ever(move || send!(ctx, way)).boxed())
}

#[test]
fn handler_yields_every_128_sends() {
    paused(async |setup| {
        for way in WAYS {
            let (runtime, log) = roomy(&setup).await?;
            let measure = script().then(move |ctx, log| {
                let stretch = longest_stretch(move || send!(ctx, way));
                stretch.map(|sends| sends.map(|sends| log.push(sends))).boxed()
            });
            runtime.send(measure, "a/x").await?;
            let sends: usize = log.take()[0].parse().unwrap();
            // The send that yields may be the one after the 128.
            assert!(sends <= 129, "{way:?} went on for {sends} sends");
        }
        Ok(())
    });
}

#[test]
fn outside_caller_yields_within_about_10_000_sends() {
    without(Remote, PER_WORKER).paused(async |setup| {
        for way in WAYS {
            let (runtime, _) = roomy(&setup).await?;
            let sends = longest_stretch(|| send!(runtime, way)).await?;
            assert!(sends <= 20_000, "{way:?} went on for {sends} sends");
        }
        Ok(())
    });
}

#[test]
fn send_that_yields_was_accepted_at_its_first_poll() {
    paused(async |setup| {
        let (runtime, _) = roomy(&setup).await?;
        let impatient = script().then(|ctx, _| {
            Box::pin(async move {
                for way in [Way::Tell, Way::Publish].repeat(200) {
                    poll_immediate(send!(ctx, way)).await.transpose()?;
                }
                Ok(())
            })
        });
        runtime.send(impatient, "a/x").await?;
        for way in [Way::Tell, Way::Publish].repeat(6_000) {
            poll_immediate(send!(runtime, way)).await.transpose()?;
        }
        runtime.idle().await?;
        assert_eq!(runtime.send(Add(0), "b/x").await?, 12_400);
        Ok(())
    });
}

#[test]
fn tokio_timeout_ends_a_loop_of_sends_from_outside() {
    without(Remote, PER_WORKER).on(&[Host::OneThread], async |setup| {
        for way in WAYS {
            let (runtime, _) = roomy(&setup).await?;
            assert!(outlasts(TIMEOUT, send_for_ever(|| send!(runtime, way))).await, "{way:?}");
        }
        Ok(())
    });
}

#[test]
fn tokio_timeout_ends_a_loop_of_sends_in_a_handler() {
    without(Remote, PER_WORKER).on(&[Host::OneThread], async |setup| {
        for way in WAYS {
            let (runtime, log) = roomy(&setup).await?;
            let limited = script().then(move |ctx, log| {
                let endless = send_for_ever(move || send!(ctx, way));
                outlasts(TIMEOUT, endless).map(|timed_out| log.push(timed_out)).map(Ok).boxed()
            });
            runtime.send(limited, "a/x").await?;
            assert_eq!(log.take(), ["true"], "{way:?}");
        }
        Ok(())
    });
}

#[test]
fn handler_timeout_ends_a_loop_of_sends() {
    matrix().on(&[Host::OneThread], async |setup| {
        for way in WAYS {
            let (runtime, log) = roomy(&setup).await?;
            runtime.register("timed", Puppet::factory(&log)).handler_timeout(TIMEOUT).await?;
            let result = runtime.send(looping(way), "timed/x").await;
            assert_fails(result, ErrorKind::Timeout, &["timed/x"]);
        }
        Ok(())
    });
}

#[test]
fn scopes_timeout_ends_a_loop_of_sends() {
    matrix().on(&[Host::OneThread], async |setup| {
        for way in WAYS {
            let (runtime, _) = roomy(&setup).await?;
            let scope = runtime.scope().timeout(TIMEOUT).open();
            assert_fails(scope.send(looping(way), "a/x").await, ErrorKind::Timeout, &[]);
            assert_eq!(runtime.send(Add(1), "a/x").await?, 1);
            let mut reasons = dead_letters(&runtime).into_iter().map(|it| it.reason().to_string());
            assert_eq!(reasons.find(|reason| reason.contains("nothing ended the loop")), None);
        }
        Ok(())
    });
}

#[test]
fn loop_of_timers_or_events_yields_too() {
    paused(async |setup| {
        let (runtime, _) = roomy(&setup).await?;
        let measure = script().then(|ctx, _| {
            Box::pin(async move {
                let set = || ctx.tell(Add(1), "b/x").after(MINUTE).map(|it| it.map(drop)).boxed();
                assert!(longest_stretch(set).await? <= 129);
                assert!(longest_stretch(|| ctx.emit(Tick(0)).boxed()).await? <= 129);
                Ok(())
            })
        });
        runtime.send(measure, "a/x").await
    });
}
