//! The forms of state, and the hooks.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use agentbus::Payload;
use agentbus::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{IT, running};

/// Checks that the agent starts with the state `first`, and takes on `second`.
async fn saves_and_loads<A: Agent>(factory: fn() -> A, first: Value, second: Value) -> Result<()> {
    let runtime = running(factory).await?;
    assert_eq!(runtime.save_agent_state(IT).await?, first);
    runtime.load_agent_state(IT, second.clone()).await?;
    assert_eq!(runtime.save_agent_state(IT).await?, second);
    Ok(())
}

#[tokio::test]
async fn state_may_be_the_whole_agent() -> Result<()> {
    #[derive(Serialize, Deserialize)]
    struct Whole {
        n: u8,
    }

    #[agent(state)]
    impl Whole {}

    saves_and_loads(|| Whole { n: 1 }, json!({"n": 1}), json!({"n": 2})).await
}

#[tokio::test]
async fn state_may_be_a_named_or_numbered_field() -> Result<()> {
    struct Named {
        kept: u8,
        _not_serializable: fn(),
    }

    #[agent(state = kept)]
    impl Named {}

    struct Numbered((), u8);

    #[agent(state = 1)]
    impl Numbered {}

    saves_and_loads(|| Named { kept: 1, _not_serializable: || {} }, json!(1), json!(2)).await?;
    saves_and_loads(|| Numbered((), 1), json!(1), json!(2)).await
}

#[tokio::test]
async fn state_may_be_computed_and_checked() -> Result<()> {
    struct Computed(u8);

    #[agent]
    impl Computed {
        #[save_state]
        fn save(&self) -> String {
            self.0.to_string()
        }

        #[load_state]
        fn load(&mut self, text: String) -> anyhow::Result<()> {
            self.0 = text.parse()?;
            Ok(())
        }
    }

    saves_and_loads(|| Computed(1), json!("1"), json!("2")).await?;
    let refused = running(|| Computed(1)).await?.load_agent_state(IT, json!("many")).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::State);
    Ok(())
}

#[tokio::test]
async fn loading_may_return_nothing() -> Result<()> {
    struct Trusting(u8);

    #[agent]
    impl Trusting {
        #[save_state]
        fn save(&self) -> u8 {
            self.0
        }

        #[load_state]
        fn load(&mut self, n: u8) {
            self.0 = n;
        }
    }

    saves_and_loads(|| Trusting(1), json!(1), json!(2)).await
}

#[tokio::test]
async fn unhandled_hook_may_reply() -> Result<()> {
    #[derive(Message)]
    #[message(reply = u8)]
    struct Known;

    #[derive(Message)]
    struct Unknown;

    struct Fallback;

    #[agent]
    impl Fallback {
        #[unhandled]
        async fn other(&mut self, message: Payload, _: &Context) -> Result<Option<Payload>> {
            Ok(message.downcast_ref().map(|Known| Payload::new(7_u8)))
        }
    }

    let runtime = running(|| Fallback).await?;
    assert_eq!(runtime.send(Known, IT).await?, 7);
    assert_eq!(runtime.send(Unknown, IT).await.unwrap_err().kind(), ErrorKind::Unhandled);
    Ok(())
}

#[tokio::test]
async fn description_and_close_hook_are_declared_and_hooks_follow_their_cfg() -> Result<()> {
    static CLOSED: AtomicBool = AtomicBool::new(false);
    const ROLE: &str = "porter";

    struct Porter;

    #[agent(description = format!("A {ROLE}"))]
    impl Porter {
        #[cfg(not(test))]
        #[on_close]
        async fn close(&mut self, _: &Context) {}

        #[cfg(test)]
        #[on_close]
        async fn close(&mut self, _: &Context) -> Result<()> {
            CLOSED.store(true, SeqCst);
            Ok(())
        }
    }

    let runtime = running(|| Porter).await?;
    assert_eq!(runtime.metadata(IT).await?.description, "A porter");
    runtime.close().await?;
    assert!(CLOSED.load(SeqCst));
    Ok(())
}
