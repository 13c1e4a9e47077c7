//! A runtime with a transport learns wire names from use, and refuses one that clashes.

use agentbus::Payload;
use agentbus::prelude::*;
use agentbus::testing::Probe;
use serde::{Deserialize, Serialize};

use crate::harness::*;

#[derive(Clone, Default, Message, Serialize, Deserialize)]
#[message(wire = "Greet")]
struct Greet;

#[derive(Clone, Default, Message, Serialize, Deserialize)]
#[message(wire = "Greet")]
struct Impostor;

#[derive(Clone, Copy, Debug)]
enum Use {
    Send,
    Tell,
    Publish,
    Listen,
    Register,
}

const USES: [Use; 5] = [Use::Send, Use::Tell, Use::Publish, Use::Listen, Use::Register];

/// Takes any message, and so names no type when it is registered.
struct Anything(Log);

#[agent]
impl Anything {
    #[unhandled]
    async fn take(&mut self, message: Payload, _: &Context) -> Result<Option<Payload>> {
        self.0.push(message.type_name());
        Ok(Some(Payload::new(())))
    }
}

async fn use_type<M>(runtime: &TestRuntime, how: Use, name: &str) -> Result<()>
where
    M: Message<Reply = ()> + Clone + Default,
{
    match how {
        Use::Send => runtime.send(M::default(), "any/x").await,
        Use::Tell => runtime.tell(M::default(), "any/x").await,
        Use::Publish => runtime.publish(M::default(), "any:/x").await,
        Use::Listen => runtime.listen::<M>("any:/x").await.map(drop),
        Use::Register => Probe::<M>::new().register(runtime, name).await,
    }
}

#[test]
fn call_whose_wire_name_is_another_types_fails_and_sends_nothing() {
    without(Transport, "it has its own").paused(async |setup| {
        for (first, second) in USES.into_iter().flat_map(|first| USES.map(|it| (first, it))) {
            let (runtime, log) =
                setup.running_with(|| Runtime::builder().transport(LoneTransport)).await?;
            runtime.register_instance("any/x", Anything(log.clone())).await?;
            use_type::<Greet>(&runtime, first, "first").await?;
            let clash = use_type::<Impostor>(&runtime, second, "second").await;
            assert!(clash.is_err(), "{second:?} after {first:?} succeeded");
            let error = assert_fails(clash, ErrorKind::DuplicateType, &["\"Greet\"", "Impostor"]);
            assert!(!error.may_have_run());
            use_type::<Greet>(&runtime, second, "third").await?;
            runtime.idle().await?;
            assert_eq!(log.take().iter().find(|name| name.ends_with("Impostor")), None);
        }
        Ok(())
    });
}

#[test]
fn handlers_call_whose_wire_name_is_another_types_fails_too() {
    without(Transport, "it has its own").paused(async |setup| {
        let (runtime, log) =
            setup.running_with(|| Runtime::builder().transport(LoneTransport)).await?;
        runtime.register_instance("any/x", Anything(log)).await?;
        runtime.send(script().send(Greet, "any/x"), "a/x").await?;
        for clash in [
            script().send(Impostor, "any/x"),
            script().tell(Impostor, "any/x"),
            script().publish(Impostor, "any:/x"),
        ] {
            assert_fails(runtime.send(clash, "a/x").await, ErrorKind::DuplicateType, &["Impostor"]);
        }
        Ok(())
    });
}
