//! The forms of `#[handler]`.

use std::time::Duration;

use agentbus::prelude::*;
use agentbus::{Deferred, Handles, Replier};
use anyhow::Context as _;

use crate::{IT, running};

#[derive(Clone, Message)]
#[message(reply = &'static str)]
struct Name(i32);

#[derive(Clone, Message)]
struct Poke;

#[derive(Message)]
#[message(reply = T)]
struct Swap<T>(T);

#[tokio::test]
async fn agent_may_be_generic() -> Result<()> {
    struct Slot<T, const N: usize>([T; N]);

    #[agent]
    impl<T: Send + 'static, const N: usize> Slot<T, N>
    where
        T: Clone,
    {
        #[handler]
        async fn swap(&mut self, Swap(new): Swap<T>, _: &Context) -> Result<T> {
            Ok(std::mem::replace(&mut self.0[N - 1], new))
        }
    }

    let runtime = running(|| Slot(['a', 'b'])).await?;
    assert_eq!(runtime.send(Swap('c'), &runtime.address::<Slot<char, 2>>(IT)?).await?, 'b');
    Ok(())
}

#[tokio::test]
async fn handlers_follow_their_cfg() -> Result<()> {
    struct Gated;

    #[agent]
    impl Gated {
        #[cfg(false)]
        #[handler]
        async fn absent(&mut self, _: Name, _: &Context) -> Result<&'static str> {
            Ok("absent")
        }

        #[handler]
        #[cfg(test)]
        async fn present(&mut self, _: Name, _: &Context) -> Result<&'static str> {
            Ok("present")
        }

        #[cfg(false)]
        #[handler]
        async fn undefined(&mut self, _: NoSuchMessage, _: &Context) {}

        #[cfg(test)]
        #[handler(request)]
        async fn extra(&mut self, _: Poke, _: &Context) {}

        #[handler]
        async fn always(&mut self, _: Poke, _: &Context) {}
    }

    let runtime = running(|| Gated).await?;
    let gated = runtime.address::<Gated>(IT)?;
    assert_eq!(runtime.send(Name(0), &gated).await?, "present");
    runtime.send(Poke, &gated).await
}

#[tokio::test]
async fn first_handler_whose_closure_or_path_accepts_runs() -> Result<()> {
    struct Namer;

    fn is_zero(Name(n): &Name, _: &Context) -> bool {
        *n == 0
    }

    #[agent]
    impl Namer {
        #[handler(when = |Name(n), ctx| *n < 0 && ctx.sender().is_none(), request)]
        async fn negative(&mut self, _: Name, _: &Context) -> Result<&'static str> {
            Ok("negative")
        }

        #[handler(when = is_zero)]
        async fn zero(&mut self, _: Name, _: &Context) -> Result<&'static str> {
            Ok("zero")
        }

        #[handler(when = Self::is_even)]
        async fn even(&mut self, _: Name, _: &Context) -> Result<&'static str> {
            Ok("even")
        }

        #[handler]
        async fn odd(&mut self, _: Name, _: &Context) -> Result<&'static str> {
            Ok("odd")
        }

        fn is_even(Name(n): &Name, _: &Context) -> bool {
            n % 2 == 0
        }
    }

    let runtime = running(|| Namer).await?;
    for (n, name) in [(-2, "negative"), (0, "zero"), (2, "even"), (3, "odd")] {
        assert_eq!(runtime.send(Name(n), IT).await?, name);
    }
    Ok(())
}

#[tokio::test]
async fn requests_and_events_go_to_their_own_handlers_which_may_return_nothing() -> Result<()> {
    struct Log(Vec<&'static str>);

    #[agent(default_subscription, subscribe = "a", subscribe = "b", subscribe_prefix = "c.")]
    impl Log {
        #[handler(request)]
        async fn asked(&mut self, _: Poke, _: &Context) {
            self.0.push("request");
        }

        #[handler(event)]
        async fn told(&mut self, _: Poke, _: &Context) {
            self.0.push("event");
        }
    }

    let runtime = running(|| Log(Vec::new())).await?;
    runtime.tell(Poke, IT).await?;
    for topic_type in ["default", "a", "b", "c.d", "unsubscribed"] {
        runtime.publish(Poke, (topic_type, "default")).await?;
    }
    runtime.send(Poke, IT).await?;
    let log = runtime.with_agent(IT, |log: &mut Log| log.0.join(" ")).await?;
    assert_eq!(log, "event event event event event request");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn concurrent_handlers_overlap() -> Result<()> {
    struct Meeting(tokio::sync::Barrier);

    #[agent]
    impl Meeting {
        #[handler(concurrent)]
        async fn meet(&self, _: Poke, _: &Context) {
            self.0.wait().await;
        }
    }

    let runtime = running(|| Meeting(tokio::sync::Barrier::new(2))).await?;
    let meet = || runtime.send(Poke, IT).timeout(Duration::from_secs(1)).into_future();
    tokio::try_join!(meet(), meet()).map(drop)
}

#[tokio::test]
async fn handler_may_return_any_error_and_an_agentbus_kind_survives() -> Result<()> {
    struct Failing;

    #[agent]
    impl Failing {
        #[handler]
        async fn relay(&mut self, poke: Poke, ctx: &Context) -> anyhow::Result<()> {
            ctx.send(poke, "ghost/k").await.context("relaying")
        }

        #[handler]
        async fn name(&mut self, _: Name, _: &Context) -> Result<&'static str, String> {
            Err("nameless".into())
        }
    }

    let runtime = running(|| Failing).await?;
    assert_eq!(runtime.send(Poke, IT).await.unwrap_err().kind(), ErrorKind::UnknownType);
    assert_eq!(runtime.send(Name(0), IT).await.unwrap_err().kind(), ErrorKind::HandlerFailed);
    Ok(())
}

#[tokio::test]
async fn handler_may_defer_its_reply() -> Result<()> {
    struct Slow(Option<Replier<&'static str>>);

    #[agent]
    impl Slow {
        #[handler]
        async fn name(&mut self, _: Name, ctx: &Context) -> Result<Deferred<&'static str>> {
            let (replier, reply) = Deferred::channel();
            self.0 = Some(replier);
            ctx.tell(Poke, ctx.id()).await?;
            Ok(reply)
        }

        #[handler]
        async fn poke(&mut self, _: Poke, _: &Context) {
            self.0.take().unwrap().reply("later");
        }

        #[handler]
        async fn double(&mut self, Swap(n): Swap<u8>, _: &Context) -> anyhow::Result<Deferred<u8>> {
            Ok(Deferred::spawn(async move |_ctx| Ok(2 * n)))
        }
    }

    let runtime = running(|| Slow(None)).await?;
    assert_eq!(runtime.send(Name(0), IT).await?, "later");
    assert_eq!(runtime.send(Swap(4_u8), IT).await?, 8);
    Ok(())
}

#[test]
fn agent_may_come_from_a_declarative_macro() {
    macro_rules! sink {
        ($agent:ident, $method:ident, $message:ty, $context:ty, $($option:tt)*) => {
            struct $agent(u8);

            #[agent($($option)*)]
            impl $agent {
                #[handler]
                async fn $method(&mut self, _: $message, _: $context) {}
            }
        };
    }
    sink!(Sink, swallow, Poke, &Context, default_subscription, state = 0);

    fn handles<A: Handles<Poke>>(_: A) {}
    handles(Sink(0));
}

#[tokio::test]
async fn handler_may_share_its_name_with_what_the_macro_makes() -> Result<()> {
    struct Dictionary;

    fn behavior(_: &Poke, _: &Context) -> bool {
        true
    }

    #[agent]
    impl Dictionary {
        #[handler(when = behavior)]
        async fn define(&mut self, _: Poke, _: &Context) {}
    }

    running(|| Dictionary).await?.send(Poke, IT).await
}
