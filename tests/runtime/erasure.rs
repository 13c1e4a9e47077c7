//! Values of every layout survive type erasure, and are dropped exactly once. These reach all of
//! the crate's unsafe code, so they also run under valgrind.

use std::fmt::Debug;
use std::sync::Arc;

use agentbus::prelude::*;
use agentbus::{Behavior, Payload};
use futures_util::future::try_join_all;
use tokio::task::yield_now;

use crate::support::*;

/// Its clones are counted by the `Arc`.
type Witness = Arc<()>;

#[derive(Clone, Debug, PartialEq)]
#[repr(align(64))]
struct Aligned<T>(T);

trait Sample: Clone + Debug + PartialEq + Send + Sync + 'static {}
impl<T: Clone + Debug + PartialEq + Send + Sync + 'static> Sample for T {}

/// Calls `$check` with values that are empty, inline, just too large, large and over-aligned.
macro_rules! for_each_layout {
    ($witness:ident, |$value:ident| $check:expr) => {
        for_each_layout!(
            @ $value, $check,
            (),
            Aligned(()),
            7u8,
            u128::MAX,
            [1u64, 2, 3, 4],
            $witness.clone(),
            ($witness.clone(), 1usize, 2usize),
            ($witness.clone(), [3usize; 3]),
            ($witness.clone(), [9u8; 5_000]),
            Aligned($witness.clone())
        )
    };
    (@ $value:ident, $check:expr, $($sample:expr),+) => {{
        $({
            let $value = $sample;
            $check;
        })+
    }};
}

fn check_payload<T: Sample>(value: T) {
    struct Other;
    drop(Payload::new(value.clone()));
    let mut payload = *Box::new(Payload::new(value.clone()));
    assert!(payload.is::<T>() && !payload.is::<Other>());
    assert!(payload.downcast_ref::<Other>().is_none() && payload.downcast_mut::<Other>().is_none());
    *payload.downcast_mut::<T>().unwrap() = value.clone();
    let held = payload.downcast_ref::<T>().unwrap();
    assert!(std::ptr::from_ref(held).is_aligned() && *held == value);
    let payload = payload.downcast::<Other>().err().unwrap();
    assert_eq!(payload.downcast::<T>().unwrap(), value);
}

#[test]
fn payload_gives_back_only_its_own_type() {
    let witness = Witness::default();
    for_each_layout!(witness, |value| check_payload(value));
    assert_eq!(Arc::strong_count(&witness), 1);
}

#[derive(Clone, Copy)]
enum Then {
    Reply,
    Wait,
    Panic,
    Hang,
}

#[derive(Clone, Message)]
#[message(reply = T)]
struct Echo<T>(T, Then);

/// The agent, its messages, its replies and its handler's future all have the layout of `T`.
struct Keeper<T>(T);

impl<T: Sample> Keeper<T> {
    async fn echo(&mut self, Echo(value, then): Echo<T>, _: &Context) -> Result<T> {
        match then {
            Then::Reply => {}
            Then::Wait => yield_now().await,
            Then::Panic => std::panic::resume_unwind(Box::new("as asked")),
            Then::Hang => std::future::pending().await,
        }
        assert!(std::ptr::from_ref(&self.0).is_aligned() && self.0 == value);
        Ok(value)
    }
}

impl<T: Sample> Agent for Keeper<T> {
    fn define(behavior: &mut Behavior<Self>) {
        behavior.default_subscription().handle(Self::echo);
    }
}

async fn check_turns<T: Sample>(setup: Setup, value: T) -> Result<()> {
    let runtime = setup.build(Runtime::builder());
    let kept = value.clone();
    runtime.register("keeper", move |_| Keeper(kept.clone())).await?;
    runtime.start().await?;
    let echo = |then| Echo(value.clone(), then);
    for then in [Then::Reply, Then::Wait, Then::Reply] {
        // So many wait at once that the larger ones overflow the pool.
        let ask = |key: u32| runtime.send(echo(then), ("keeper", key.to_string())).into_future();
        assert!(try_join_all((0..100).map(ask)).await?.iter().all(|reply| *reply == value));
        for _ in 0..20 {
            runtime.publish(echo(then), DefaultTopic).await?;
        }
    }
    let crashed = runtime.send(echo(Then::Panic), "keeper/0").await.unwrap_err();
    assert_eq!(crashed.kind(), ErrorKind::Panicked);
    runtime.idle().await?;
    // Dropping the runtime finds a turn that waits, with mail behind it.
    for _ in 0..3 {
        runtime.tell(echo(Then::Hang), "keeper/1").await?;
    }
    runtime.send(echo(Then::Wait), "keeper/2").await.map(drop)
}

#[test]
fn agents_messages_and_turns_of_every_layout_are_dropped_once() {
    for flavor in [Flavor::Single, Flavor::Multi] {
        for host in [Host::Paused, Host::Threads] {
            let witness = Witness::default();
            let lent = witness.clone();
            Setup(flavor, host).run(async move |setup| {
                for_each_layout!(lent, |value| Box::pin(check_turns(setup, value)).await?);
                Ok(())
            });
            assert_eq!(Arc::strong_count(&witness), 1);
        }
    }
}
