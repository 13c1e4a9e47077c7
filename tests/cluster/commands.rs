//! State, release and the like reach an agent on any worker.

use agentbus::prelude::*;
use serde_json::json;

use crate::fixtures::*;

#[test]
fn commands_reach_any_agent_behind_its_messages() {
    in_a_cluster(async |cluster| {
        let hosts = [
            cluster.worker("one", &["a", "durable"]).await?,
            cluster.worker("two", &["a", "durable"]).await?,
        ];
        let client = cluster.worker("client", &[]).await?;
        for (n, runtime) in hosts.iter().chain([&client]).enumerate() {
            for agent in (0..8).flat_map(|key| ["a", "durable"].map(|it| format!("{it}/{n}-{key}")))
            {
                runtime.tell(see(1), &agent).await?;
                assert_eq!(runtime.save_agent_state(&agent).await?, json!([1]));
                runtime.load_agent_state(&agent, json!([2])).await?;
                assert_fails(
                    runtime.load_agent_state(&agent, json!("text")).await,
                    ErrorKind::State,
                    &[],
                );
                assert_eq!(
                    [runtime.release(&agent).await?, runtime.release(&agent).await?],
                    [true, false]
                );
                assert_eq!(seen(runtime, &agent).await?, [2]);
                assert!(runtime.forget(&agent).await?);
                assert_eq!(runtime.metadata(&agent).await?.id.as_str(), agent);
                assert_eq!(seen(runtime, &agent).await?, [0; 0]);
            }
        }
        assert_fails(client.forget("never/x").await, ErrorKind::UnknownType, &["never"]);
        Ok(())
    });
}

#[test]
fn save_state_gives_the_agents_of_all_workers_and_load_state_reaches_them() {
    in_a_cluster(async |cluster| {
        let hosts = [
            cluster.worker("one", &["a", "durable"]).await?,
            cluster.worker("two", &["a", "b", "durable"]).await?,
        ];
        for key in 0..27 {
            for agent_type in ["a", "b", "durable"] {
                hosts[0].send(see(key), (agent_type, key.to_string())).await?;
                if key % 3 == 0 {
                    hosts[0].release((agent_type, key.to_string())).await?;
                }
            }
        }
        let states = hosts[0].save_state().await?;
        assert!(
            states.len() == 81
                && states
                    .iter()
                    .all(|(id, state)| *state
                        == serde_json::json!([id.key().parse::<u32>().unwrap()]))
        );
        for id in states.keys() {
            hosts[1].forget(id).await?;
        }
        assert!(hosts[0].save_state().await?.is_empty());
        assert_eq!(hosts[0].load_state(states.clone()).await?, []);
        assert_eq!(cluster.worker("client", &[]).await?.save_state().await?, states);
        Ok(())
    });
}

#[test]
fn with_agent_fails_for_an_agent_on_another_worker() {
    in_a_cluster(async |cluster| {
        let hosts = [
            cluster.worker("one", &["a", "durable"]).await?,
            cluster.worker("two", &["a", "durable"]).await?,
        ];
        for agent in ["a/x", "durable/x"] {
            eventually(async || {
                let visit = async |host: &Runtime| {
                    host.with_agent(agent, |_: &mut Actor| ()).await.map_err(|it| it.kind())
                };
                let visits = [visit(&hosts[0]).await, visit(&hosts[1]).await];
                visits.contains(&Ok(())) && visits.contains(&Err(ErrorKind::UnknownInstance))
            })
            .await;
        }
        Ok(())
    });
}
