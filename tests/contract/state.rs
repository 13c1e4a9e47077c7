//! Saving and loading the state of one agent, and of all.

use agentbus::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::harness::*;

/// All of it is state.
#[derive(Default, Serialize, Deserialize)]
struct Tally {
    total: u64,
}

#[agent(state)]
impl Tally {
    #[handler]
    async fn add(&mut self, Add(n): Add, _: &Context) -> Result<u64> {
        let total = self.total + n;
        // Until it has waited, the state is wrong.
        self.total = u64::MAX;
        tokio::task::yield_now().await;
        self.total = total;
        Ok(total)
    }

    #[handler]
    async fn crash(&mut self, _: Stray, _: &Context) {
        panic_quietly("crashed")
    }
}

/// One field is state.
struct Partial {
    kept: Vec<u8>,
    setting: u8,
}

#[agent(state = kept)]
impl Partial {}

/// Its state is checked.
struct Percent(u8);

#[agent]
impl Percent {
    #[save_state]
    fn save(&self) -> String {
        if self.0 == 13 {
            panic_quietly("unlucky");
        }
        format!("{}%", self.0)
    }

    #[load_state]
    fn load(&mut self, text: String) -> Result<()> {
        let number = text.strip_suffix('%').ok_or_else(|| Error::other("no percent sign"))?;
        self.0 = number.parse().map_err(Error::other)?;
        Ok(())
    }
}

async fn running(setup: Setup) -> Result<TestRuntime> {
    let (runtime, _) = setup.running().await?;
    runtime.register("tally", |_| Tally::default()).await?;
    runtime.register("partial", |_| Partial { kept: vec![1], setting: 9 }).await?;
    runtime.register("percent", |_| Percent(50)).await?;
    Ok(runtime)
}

#[test]
fn one_agents_state_moves_to_another() {
    everywhere(async |setup| {
        let runtime = running(setup).await?;
        runtime.send(Add(5), "tally/old").await?;
        runtime.send(Add(99), "tally/live").await?;
        let state = runtime.save_agent_state("tally/old").await?;
        assert_eq!(state, json!({ "total": 5 }));
        for agent in ["tally/new", "tally/live"] {
            runtime.load_agent_state(agent, state.clone()).await?;
            assert_eq!(runtime.send(Add(1), agent).await?, 6);
        }
        Ok(())
    });
}

#[test]
fn all_state_moves_to_another_runtime_as_json() {
    everywhere(async |setup| {
        let old = running(setup.clone()).await?;
        for (n, agent) in [(1, "tally/x"), (2, "tally/y"), (3, "a/stateless")] {
            old.tell(Add(n), agent).await?;
        }
        old.stop_when_idle().await?;
        let saved = serde_json::to_value(old.save_state().await?).unwrap();
        let expected =
            json!({ "a/stateless": {}, "tally/x": { "total": 1 }, "tally/y": { "total": 2 } });
        assert_eq!(saved, expected);

        let new = running(setup).await?;
        new.send(Add(7), "tally/unlisted").await?;
        assert_eq!(new.load_state(serde_json::from_value(saved).unwrap()).await?, []);
        for (total, agent) in [(1, "tally/x"), (2, "tally/y"), (7, "tally/unlisted")] {
            assert_eq!(new.send(Add(0), agent).await?, total);
        }
        Ok(())
    });
}

#[test]
fn loading_skips_and_lists_unregistered_types() {
    everywhere(async |setup| {
        let runtime = running(setup).await?;
        let states = [(id("gone/1"), json!(1)), (id("tally/1"), json!({ "total": 4 }))];
        assert_eq!(runtime.load_state(states.into()).await?, [id("gone/1")]);
        assert_eq!(runtime.send(Add(0), "tally/1").await?, 4);
        Ok(())
    });
}

#[test]
fn loading_a_field_leaves_the_rest_of_the_agent_alone() {
    everywhere(async |setup| {
        let runtime = running(setup).await?;
        assert_eq!(runtime.save_agent_state("partial/1").await?, json!([1]));
        runtime.with_agent("partial/1", |it: &mut Partial| it.setting = 3).await?;
        runtime.load_agent_state("partial/1", json!([4, 5])).await?;
        let seen =
            runtime.with_agent("partial/1", |it: &mut Partial| (it.kept.clone(), it.setting));
        assert_eq!(seen.await?, (vec![4, 5], 3));
        Ok(())
    });
}

#[test]
fn state_that_does_not_fit_is_refused_and_changes_nothing() {
    everywhere(async |setup| {
        let runtime = running(setup).await?;
        runtime.send(Add(5), "tally/live").await?;
        for (agent, bad, cause, kept) in [
            ("tally/live", json!({ "sum": 1 }), "missing field `total`", json!({ "total": 5 })),
            ("tally/new", json!("text"), "invalid type", json!({ "total": 0 })),
            ("percent/1", json!("75"), "no percent sign", json!("50%")),
            ("a/1", json!({ "total": 1 }), "declares no state", json!({})),
        ] {
            let result = runtime.load_agent_state(agent, bad).await;
            assert_fails(result, ErrorKind::State, &[agent, cause]);
            assert_eq!(runtime.save_agent_state(agent).await?, kept);
        }
        Ok(())
    });
}

#[test]
fn panic_while_saving_is_an_error_that_names_the_agent() {
    everywhere(async |setup| {
        let runtime = running(setup).await?;
        runtime.load_agent_state("percent/1", json!("13%")).await?;
        assert_fails(runtime.save_state().await, ErrorKind::State, &["percent/1", "unlucky"]);
        assert_eq!(runtime.with_agent("percent/1", |it: &mut Percent| it.0).await?, 13);
        Ok(())
    });
}

#[test]
fn saving_waits_for_the_messages_before_it() {
    without(Yielding, HELD).everywhere(async |setup| {
        let runtime = running(setup).await?;
        for _ in 0..50 {
            runtime.tell(Add(1), "tally/1").await?;
        }
        assert_eq!(runtime.save_agent_state("tally/1").await?, json!({ "total": 50 }));
        Ok(())
    });
}

#[test]
fn state_of_a_stopped_runtime_leaves_out_queued_messages() {
    everywhere(async |setup| {
        let runtime = running(setup).await?;
        let gate = occupy(&runtime, "a/1", script().tell(Add(1), "tally/1")).await?;
        let stopping = begin(runtime.stop()).await;
        gate.open();
        stopping.await?;
        runtime.tell(Add(1), "tally/1").await?;
        assert_eq!(runtime.save_agent_state("tally/1").await?, json!({ "total": 0 }));
        runtime.load_agent_state("tally/1", json!({ "total": 10 })).await?;
        runtime.start().await?;
        assert_eq!(runtime.send(Add(0), "tally/1").await?, 12);
        Ok(())
    });
}

#[test]
fn crashed_agent_comes_back_with_its_last_saved_state() {
    everywhere(async |setup| {
        let runtime = running(setup).await?;
        runtime.send(Add(5), "tally/1").await?;
        runtime.save_state().await?;
        runtime.send(Add(100), "tally/1").await?;
        assert_fails(runtime.send(Stray(0), "tally/1").await, ErrorKind::Panicked, &[]);
        assert_eq!(runtime.send(Add(0), "tally/1").await?, 5);
        Ok(())
    });
}
