//! Teams and active agents that outlast their process.

use std::time::Duration;

use agentbus::Result;
use agentbus::prelude::*;
use agentbus_llm::*;
use serde_json::json;
use tokio::time::sleep;

use crate::store::{Watched, killed_after};
use crate::support::*;

/// Its coordinator takes ten seconds to repeat what it is asked.
async fn desk(store: &Watched, finished: &Notes) -> Result<Runtime> {
    let script = Scripted::from_fn(|it| Ok(it.messages.last().unwrap().text().as_ref().into()));
    let (runtime, lead) =
        (store.runtime(), Slow { script: script.latency(SECOND * 10), finished: finished.clone() });
    Conversational::new("lead", "", Model::new(lead)).register(&runtime).durable().await?;
    Team::centralized("desk", "lead").register(&runtime).durable().await?;
    runtime.start().await.map(|()| runtime)
}

#[tokio::test(start_paused = true)]
async fn the_queue_outlasts_a_crash_in_its_order_and_each_is_told_its_position() -> Result<()> {
    let (store, finished) = (Watched::default(), Notes::default());
    let runtime = desk(&store, &finished).await?;
    let mut human = Human::join(&runtime, "1").await?;
    for text in ["a", "b", "c"] {
        human.tell(text, "team:desk").await?;
    }
    for position in [1, 2] {
        assert_eq!(
            human.next().await.unwrap().structured_content,
            Some(json!({ "position": position }))
        );
    }
    assert_eq!(human.next().await.unwrap().text(), "a");
    sleep(SECOND / 2).await;
    drop((human, runtime));

    let runtime = desk(&store, &finished).await?;
    let mut human = Human::join(&runtime, "1").await?;
    human.tell("d", "team:desk").await?;
    assert_eq!(human.next().await.unwrap().structured_content, Some(json!({ "position": 2 })));
    for text in ["b", "c", "d"] {
        assert_eq!(human.next().await.unwrap().text(), text);
    }
    assert_eq!(finished.all(), ["a", "b", "c", "d"]);
    assert_eq!(
        runtime.save_agent_state("team.desk/1").await?,
        json!({"version": 1, "requests": [], "reminder": null})
    );
    runtime.stop_when_idle().await
}

#[tokio::test(start_paused = true)]
async fn a_request_whose_scope_ends_is_not_served_for_nobody() -> Result<()> {
    let finished = Notes::default();
    let runtime = desk(&Watched::default(), &finished).await?;
    runtime.tell(AgentMessage::new("a"), "team.desk/1").await?;
    let scope = runtime.scope().timeout(SECOND * 3).open();
    scope.send(AgentMessage::new("b"), "team.desk/1").message_id("m").await.unwrap_err();
    assert_eq!(ask(&runtime, "team.desk/1", "c").await.text(), "c");
    let repeat =
        runtime.send(AgentMessage::new("b"), "team.desk/1").message_id("m").await?.unwrap();
    assert_eq!(
        (repeat.cause().unwrap().kind(), finished.all()),
        (agentbus_llm::ErrorKind::Cancelled, vec!["a".into(), "c".into()])
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_vote_that_is_killed_after_any_write_repeats_no_finished_call() -> Result<()> {
    for writes in 1.. {
        let finished = Notes::default();
        let launch = async |runtime: &Runtime| {
            for (name, milliseconds) in [("a", 110), ("b", 230), ("c", 370)] {
                // The first ballot has no majority.
                let script = Scripted::from_fn(move |request| {
                    let vote = match request.messages.len() {
                        1 => return Ok(name.into()),
                        3 => name.as_bytes()[0] - b'a' + 1,
                        _ => 2,
                    };
                    Ok(json!({ "vote": vote, "by": name, "after": request.messages.len() })
                        .to_string()
                        .into())
                });
                let script = script.latency(Duration::from_millis(milliseconds));
                let model = Model::new(Slow { script, finished: finished.clone() });
                Conversational::new(name, "", model).register(runtime).durable().await?;
            }
            Team::decentralized("t", ["a", "b", "c"]).register(runtime).durable().await
        };
        let Some(answer) = killed_after(writes, launch, "team.t/1").await? else {
            assert!(writes > 20);
            break;
        };
        let mut all = finished.all();
        all.sort();
        assert!(
            answer.text() == "b" && all.len() <= 9 && all.windows(2).all(|it| it[0] != it[1]),
            "{writes}: {answer:?} {all:?}"
        );
    }
    Ok(())
}

struct Counter;

impl Logic for Counter {
    type State = u64;

    fn init_state(&self, _: &AgentId) -> u64 {
        0
    }

    async fn iterate(&self, count: &mut u64, _: AgentContext<'_>) -> Result<()> {
        *count += 1;
        Ok(())
    }

    fn period(&self) -> Duration {
        SECOND * 100
    }
}

#[tokio::test(start_paused = true)]
async fn an_active_agent_iterates_across_restarts_from_start_until_stop() -> Result<()> {
    let store = Watched::default();
    let launch = async || {
        let runtime = store.runtime();
        Persona::new("counter").active(&runtime, Counter).durable().await?;
        runtime.start().await.map(|()| runtime)
    };
    let count_later = async |runtime: &Runtime| {
        sleep(SECOND * 220).await;
        runtime.save_agent_state("counter/1").await.map(|it| it.as_u64().unwrap())
    };
    let runtime = launch().await?;
    runtime.send(Start, "counter/1").await?;
    assert_eq!(count_later(&runtime).await?, 2);
    drop(runtime);

    let runtime = launch().await?;
    // A new runtime goes by the system's clock, which has not been paused.
    count_later(&runtime).await?;
    let count = count_later(&runtime).await?;
    runtime.send(Start, "counter/1").await?;
    assert!(count > 2 && (2..=3).contains(&(count_later(&runtime).await? - count)));
    drop(runtime);

    let runtime = launch().await?;
    runtime.send(Stop, "counter/1").await?;
    let count = runtime.save_agent_state("counter/1").await?;
    drop(runtime);
    let runtime = launch().await?;
    sleep(SECOND * 1000).await;
    assert_eq!(count_later(&runtime).await?, count);
    Ok(())
}
