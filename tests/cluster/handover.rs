//! One agent's slow handler, large state or trouble neither holds up a move nor suffers by it.

use agentbus::prelude::*;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use crate::fixtures::*;

#[test]
fn orderly_move_repeats_no_effect_and_holds_up_no_other_agent() {
    for shuts_down in [false, true] {
        in_a_cluster(async move |mut cluster| {
            cluster.lease = 2 * SECOND;
            let (first, client) = (
                cluster.worker("first", &["durable"]).await?,
                cluster.worker("client", &[]).await?,
            );
            let slow = |key| {
                let neighbour = Step::Ask(see(key), "durable/neighbour".into());
                act([
                    Step::SlowEffect(format!("effect {key}"), "go".into()),
                    Step::See(1),
                    neighbour,
                ])
            };
            let asked = begin(try_join_all(
                (0..16).map(|key| client.send(slow(key), ("durable", key.to_string()))),
            ))
            .await;
            eventually(async || cluster.diary.all().len() == 16).await;
            for key in 0..16 {
                client.tell(see(2), ("durable", key.to_string())).await?;
            }
            let _second = cluster.worker("second", &["durable"]).await?;
            let leaving = tokio::spawn(async move {
                if shuts_down { first.shutdown(MINUTE).await.map(|_| first) } else { Ok(first) }
            });
            eventually(async || {
                let others = try_join_all(
                    (100..132).map(|key| client.send(act([]), ("durable", key.to_string()))),
                )
                .await;
                let moved = others.unwrap().iter().filter(|it| it.worker == "second").count();
                moved >= if shuts_down { 32 } else { 8 }
            })
            .await;
            // Longer than any wait for a worker that is silent.
            tokio::time::sleep(cluster.lease * 3 / 2).await;
            cluster.diary.note("go");
            let (outcomes, _first) = (asked.await?, leaving.await.unwrap()?);
            assert!(outcomes.iter().all(|it| it.worker == "first"));
            for key in 0..16 {
                assert_eq!(seen(&client, &format!("durable/{key}")).await?, [1, 2]);
            }
            assert_eq!(
                (cluster.diary.all().len(), seen(&client, "durable/neighbour").await?.len()),
                (17, 16)
            );
            Ok(())
        });
    }
}

#[test]
fn agent_that_a_dead_worker_had_kept_runs_again_elsewhere() {
    in_a_cluster(async |mut cluster| {
        cluster.lease = SECOND;
        let first = cluster.worker("first", &["durable"]).await?;
        first.tell(act([note("begun"), wait_for("go"), Step::See(1)]), "durable/x").await?;
        cluster.diary.until("begun").await;
        let second = cluster.worker("second", &["durable"]).await?;
        let leaving = begin(first.shutdown(MINUTE)).await;
        let is_retained = async || cluster.registry_has("retained").await;
        eventually(is_retained).await;
        drop(leaving);
        cluster.diary.note("go");
        assert_eq!(seen(&second, "durable/x").await?, [1]);
        Ok(())
    });
}

#[test]
fn worker_that_has_kept_an_agent_takes_its_partition_back() {
    in_a_cluster(async |mut cluster| {
        cluster.lease = 2 * SECOND;
        let first = cluster.worker("first", &["durable"]).await?;
        let all = |steps: Act, keys: std::ops::Range<u32>| {
            try_join_all(keys.map(|key| first.send(steps.clone(), ("durable", key.to_string()))))
        };
        let slow =
            begin(all(act([Step::SlowEffect("effect".into(), "go".into()), Step::See(1)]), 0..16))
                .await;
        eventually(async || cluster.diary.all().len() == 16).await;
        let second = cluster.worker("second", &["durable"]).await?;
        eventually(async || {
            all(act([]), 100..132).await.unwrap().iter().any(|it| it.worker == "second")
        })
        .await;
        second.close().await?;
        assert!(all(act([]), 100..132).await?.iter().all(|it| it.worker == "first"));
        let later = begin(all(see(2), 0..16)).await;
        cluster.diary.note("go");
        assert!(tokio::try_join!(slow, later)?.1.iter().all(|it| it.seen == [1, 2]));
        assert_eq!(cluster.diary.all().len(), 17);
        Ok(())
    });
}

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "Add", reply = Option<f64>)]
struct Add(String);

#[derive(Default, Serialize, Deserialize)]
struct Sum(f64);

#[agent(state)]
impl Sum {
    #[handler]
    async fn add(&mut self, Add(number): Add, _: &Context) -> Result<Option<f64>> {
        self.0 += number.parse::<f64>().unwrap();
        Ok(Some(self.0).filter(|it| it.is_finite()))
    }
}

#[test]
fn state_that_cannot_be_saved_is_reported_at_once_and_holds_up_no_other() {
    in_a_cluster(async |cluster| {
        let workers = [(); 2].map(|()| cluster.bare(Runtime::builder()));
        let join = async |worker: &Runtime| {
            worker.register("sum", |_| Sum(0.0)).await.and(worker.start().await)
        };
        join(&workers[0]).await?;
        for key in 0..32 {
            workers[0]
                .send(Add(if key % 2 == 0 { "NaN" } else { "1" }.into()), ("sum", key.to_string()))
                .await?;
        }
        join(&workers[1]).await?;
        eventually(async || {
            workers[0]
                .idle()
                .await
                .is_err_and(|it| it.to_string().contains("cannot save the state of `sum/"))
        })
        .await;
        assert!(workers[0].shutdown(MINUTE).await?.failures.is_some());
        for key in (1..32).step_by(2) {
            assert_eq!(
                workers[1].send(Add("1".into()), ("sum", key.to_string())).await?,
                Some(2.0)
            );
        }
        Ok(())
    });
}

#[test]
fn state_may_be_larger_than_the_servers_payload() {
    in_a_cluster(async |mut cluster| {
        cluster.lease = 10 * SECOND;
        let first = cluster.worker("first", &["a", "durable"]).await?;
        for agent in ["a/x", "durable/x"] {
            for _ in 0..2 {
                first.tell(act([Step::Grow(600_000)]), agent).await?;
            }
        }
        first.idle().await?;
        let (_second, client) = (
            cluster.worker("second", &["a", "durable"]).await?,
            cluster.worker("client", &[]).await?,
        );
        assert!(first.shutdown(MINUTE).await?.failures.is_none());
        for agent in ["a/x", "durable/x"] {
            assert_eq!(client.save_agent_state(agent).await?.as_array().unwrap().len(), 1_200_000);
            client.forget(agent).await?;
        }
        if let Server::Nats(_) = cluster.server {
            assert!(cluster.stream("agents").await["bytes"].as_u64().unwrap() < 10_000);
        }
        Ok(())
    });
}
