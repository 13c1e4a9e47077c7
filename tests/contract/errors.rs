//! The one error type, and what it keeps on its way up through handlers.

use std::error::Error as _;
use std::num::ParseIntError;

use agentbus::BoxError;
use agentbus::prelude::*;
use anyhow::Context as _;

use crate::harness::*;

/// A user's error type that has an agentbus error as its source.
#[derive(Debug)]
struct Wrapper(Error);

impl std::fmt::Display for Wrapper {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("while wrapping")
    }
}

impl std::error::Error for Wrapper {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0)
    }
}

/// Its key says in which error type it passes on the failure of a request.
struct Relay;

fn keyed(key: &str) -> impl Fn(&Stray, &Context) -> bool {
    move |_, ctx| ctx.id().key() == key
}

#[agent]
impl Relay {
    #[handler(when = keyed("anyhow"))]
    async fn anyhow(&mut self, it: Stray, ctx: &Context) -> anyhow::Result<()> {
        Ok(ctx.send(it, "a/1").await?)
    }

    #[handler(when = keyed("context"))]
    async fn context(&mut self, it: Stray, ctx: &Context) -> anyhow::Result<()> {
        ctx.send(it, "a/1").await.context("while relaying")
    }

    #[handler(when = keyed("boxed"))]
    async fn boxed(&mut self, it: Stray, ctx: &Context) -> Result<(), BoxError> {
        Ok(ctx.send(it, "a/1").await?)
    }

    #[handler(when = keyed("wrapper"))]
    async fn wrapper(&mut self, it: Stray, ctx: &Context) -> Result<(), Wrapper> {
        ctx.send(it, "a/1").await.map_err(Wrapper)
    }

    #[handler(when = keyed("other"))]
    async fn other(&mut self, it: Stray, ctx: &Context) -> Result<()> {
        self.anyhow(it, ctx).await.map_err(Error::other)
    }
}

fn find_source<T: std::error::Error + 'static>(error: &Error) -> Option<&T> {
    std::iter::successors(error.source(), |&link| link.source()).find_map(|it| it.downcast_ref())
}

#[test]
fn kind_and_agent_survive_a_chain_of_handlers() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        for (leaf, kind) in [
            (script().fail("cause"), ErrorKind::HandlerFailed),
            (script().panic("cause"), ErrorKind::Panicked),
        ] {
            runtime.send(Add(1), "b/1").await?;
            let result =
                runtime.send(script().send(script().send(leaf, "c/1"), "b/1"), "a/1").await;
            assert_eq!(assert_fails(result, kind, &["c/1", "cause"]).agent(), Some(&id("c/1")));
        }
        assert_eq!(runtime.send(Add(0), "b/1").await?, 2, "passing on a panic is no crash");
        Ok(())
    });
}

#[test]
fn kind_survives_anyhow_boxing_and_wrapping() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        runtime.register("relay", |_| Relay).await?;
        for (key, added) in
            [("anyhow", ""), ("context", "while relaying"), ("boxed", ""), ("wrapper", "wrapping")]
        {
            let result = runtime.send(Stray(0), ("relay", key)).await;
            let error = assert_fails(result, ErrorKind::Unhandled, &[added, "no handler"]);
            assert_eq!(error.agent(), Some(&id("a/1")));
            assert!(error.may_have_run(), "the relay's handler ran");
        }
        Ok(())
    });
}

#[test]
fn kind_survives_converting_an_anyhow_error_with_other() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        runtime.register("relay", |_| Relay).await?;
        assert_fails(runtime.send(Stray(0), "relay/other").await, ErrorKind::Unhandled, &["a/1"]);
        Ok(())
    });
}

#[test]
fn source_chain_leads_to_the_users_own_error() {
    without(Remote, ENCODED).everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let parse = async |_: Add, ctx: &Context| ctx.id().key().parse::<u64>();
        runtime.register_closure("parser", parse).await?;
        runtime.register_fallible("picky", |id| id.key().parse::<u8>().map(|_| Relay)).await?;
        assert_eq!(runtime.send(Add(0), "parser/12").await?, 12);
        for (to, kind) in
            [("parser/x", ErrorKind::HandlerFailed), ("picky/x", ErrorKind::FactoryFailed)]
        {
            let result = runtime.send(script().send(Add(0), to), "a/1").await;
            let error = assert_fails(result, kind, &[to, "invalid digit"]);
            assert!(find_source::<ParseIntError>(&error).is_some(), "{error:?}");
        }
        Ok(())
    });
}

#[test]
fn debug_form_shows_the_kind_and_the_causes() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let fail = async |_: Stray, _: &Context| -> anyhow::Result<()> {
            Err(anyhow::anyhow!("disk full").context("cannot save"))
        };
        runtime.register_closure("saver", fail).await?;
        let shown = format!("{:?}", runtime.send(Stray(0), "saver/1").await.unwrap_err());
        for part in ["HandlerFailed", "saver/1", "cannot save", "disk full"] {
            assert_eq!(shown.matches(part).count(), 1, "{part} in {shown}");
        }
        Ok(())
    });
}

#[test]
fn domain_failure_in_the_reply_is_no_runtime_failure() {
    #[derive(Message)]
    #[message(reply = Result<u8, String>)]
    struct Withdraw;

    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let refuse = async |_: Withdraw, _: &Context| Ok::<_, Error>(Err("no funds".to_owned()));
        runtime.register_closure("bank", refuse).await?;
        assert_eq!(runtime.send(Withdraw, "bank/1").await?, Err("no funds".to_owned()));
        runtime.tell(Withdraw, "bank/1").await?;
        runtime.stop_when_idle().await
    });
}

#[test]
fn error_converts_to_and_from_the_usual_types() {
    let ours = AgentId::new("", "").unwrap_err();
    let through_anyhow = anyhow::Error::from(ours.clone());
    assert_eq!(through_anyhow.downcast_ref().map(Error::kind), Some(ErrorKind::InvalidId));
    assert_eq!(Error::from(BoxError::from(ours.clone())).kind(), ErrorKind::InvalidId);
    assert_eq!(Error::other(ours).kind(), ErrorKind::InvalidId);

    let io = Error::from(std::io::Error::other("disk full"));
    assert_eq!((io.kind(), io.to_string()), (ErrorKind::Other, "disk full".to_owned()));
    assert!(find_source::<std::io::Error>(&io).is_some());
}

#[test]
fn question_mark_takes_ordinary_errors_and_keeps_them_as_the_source() {
    fn parse(json: &str) -> Result<u8> {
        Ok(serde_json::from_str::<String>(json)?.parse::<u32>()?.try_into()?)
    }
    assert_eq!(parse(r#""7""#).unwrap(), 7);
    assert!(find_source::<serde_json::Error>(&parse("{").unwrap_err()).is_some());
    assert!(find_source::<ParseIntError>(&parse(r#""x""#).unwrap_err()).is_some());
    assert_eq!(parse(r#""300""#).unwrap_err().kind(), ErrorKind::Other);
}
