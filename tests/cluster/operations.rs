//! Any worker sees, repairs and erases for all.

use std::collections::BTreeSet;
use std::time::Duration;

use agentbus::ops::{Cursor, StepKind, WaitReason};
use agentbus::prelude::*;
use agentbus::{Deferred, StoredReplier};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use crate::fixtures::*;

#[test]
fn a_worker_without_the_type_sees_the_whole_backlog_of_a_stuck_agent_and_erases_it() {
    in_a_cluster(async |cluster| {
        let (host, onlooker) = (
            cluster.worker("host", &["durable", "plain"]).await?,
            cluster.worker("onlooker", &[]).await?,
        );
        let operations = onlooker.operations();
        host.send(see(7), "durable/x").await?;
        host.send(see(8), "plain/x").await?;
        host.tell(act([Step::See(9), note("stuck"), wait_for("never")]), "durable/x").await?;
        cluster.diary.until("stuck").await;
        try_join_all((0..600).map(|n| onlooker.tell(see(n), "durable/x"))).await?;
        eventually(async || host.inspect().busy.iter().any(|it| it.queued == 600)).await;

        let agent = operations.agent("durable/x").await?.unwrap();
        assert_eq!((agent.state.unwrap().get(), agent.busy.unwrap().queued), ("[7]", 600));
        assert_eq!(operations.agent("plain/x").await?.unwrap().state.unwrap().get(), "[8]");
        let overview = operations.overview().await?;
        assert_eq!(
            (overview.workers.len(), overview.workers[0].types.len(), overview.busy.len()),
            (2, 0, 1)
        );
        let durable = overview.partitions.iter().find(|it| it.agent_type == "durable").unwrap();
        assert_eq!(durable.owners, vec![agent.worker; 4]);

        assert_eq!(operations.erase(["durable/x", "plain/x"]).await?.mail, 600);
        assert_eq!(operations.agents("", &Cursor::default(), 10).await?.items.len(), 0);
        assert_eq!(seen(&onlooker, "durable/x").await?, [0; 0]);
        Ok(())
    });
}

#[test]
fn an_agent_that_an_earlier_owner_is_stuck_with_is_erased() {
    in_a_cluster(async |cluster| {
        let first = cluster.worker("first", &["durable"]).await?;
        let agents = Vec::from_iter((0..12).map(|n| format!("durable/{n}")));
        for agent in &agents {
            first.send(see(1), agent).await?;
            first.tell(act([note(agent), wait_for("never")]), agent).await?;
            cluster.diary.until(agent).await;
        }
        let second = cluster.worker("second", &["durable"]).await?;
        second.operations().erase(&agents).await?;
        assert_eq!(second.stored_dead_letters(0).await?.len(), 0);
        for agent in &agents {
            assert_eq!(seen(&first, agent).await?, [0; 0]);
        }
        Ok(())
    });
}

#[test]
fn a_request_is_followed_across_workers() {
    in_a_cluster(async |cluster| {
        let (front, back) = (
            cluster.worker("front", &["plain"]).await?,
            cluster.worker("back", &["durable"]).await?,
        );
        [&front, &back].iter().for_each(|it| it.operations().enable_metrics());
        let inner = act([Step::Effect("effect".into()), Step::Tell(see(1), "plain/last".into())]);
        back.send(act([Step::Ask(inner, "durable/x".into())]), "plain/first")
            .message_id("one")
            .await?;
        back.idle().await?;

        let steps = back.operations().request("plain/first", "one".parse()?).await?;
        let of = |agent: &str| {
            Vec::from_iter(
                steps
                    .iter()
                    .filter(|it| it.recipient == Some(agent.parse().unwrap()))
                    .map(|it| it.kind),
            )
        };
        assert_eq!(of("plain/first"), [StepKind::Request, StepKind::Reply]);
        assert_eq!(of("durable/x"), [StepKind::Request, StepKind::Effect, StepKind::Reply]);
        assert_eq!(of("plain/last"), [StepKind::Tell]);
        assert_eq!(front.operations().requests(None, false, 10).await?.len(), 1);
        Ok(())
    });
}

#[derive(Default, Serialize, Deserialize)]
struct Office(Vec<StoredReplier<Outcome>>);

#[agent(state)]
impl Office {
    #[handler]
    async fn put_off(&mut self, _: Act, ctx: &Context) -> Result<Deferred<Outcome>> {
        let (replier, deferred) = ctx.defer()?;
        self.0.push(replier);
        Ok(deferred)
    }
}

#[test]
fn a_reply_that_another_worker_has_deferred_is_shown_and_fails_when_its_agent_is_erased() {
    in_a_cluster(async |cluster| {
        let (asker, office) =
            (cluster.worker("asker", &["plain"]).await?, cluster.worker("office", &[]).await?);
        office.register("office", |_| Office::default()).durable().await?;
        let waiting =
            begin(asker.send(act([Step::Ask(act([]), "office/x".into())]), "plain/x")).await;
        let reasons = [WaitReason::DeferredReply { agent: "office/x".parse().unwrap() }];
        eventually(async || {
            asker.operations().overview().await.unwrap().busy.iter().any(|it| it.reasons == reasons)
        })
        .await;
        asker.operations().erase(["office/x"]).await?;
        assert_fails(waiting.await, ErrorKind::Dropped, &["office/x"]);
        Ok(())
    });
}

#[test]
fn a_worker_is_not_ready_while_its_server_is_away() {
    in_a_cluster(async |mut cluster| {
        cluster.lease = 2 * SECOND;
        let (runtime, _other) =
            (cluster.worker("one", &["durable"]).await?, cluster.worker("other", &[]).await?);
        eventually(async || {
            runtime.operations().health().await.ready && runtime.inspect().connected
        })
        .await;
        cluster.server.kill();
        assert!(!runtime.operations().health().await.ready);
        eventually(async || !runtime.inspect().connected).await;
        let workers = runtime.operations().overview().await?.workers;
        assert_eq!(Vec::from_iter(workers.iter().map(|it| it.error.is_some())), [false, true]);
        let listed = runtime.operations().agents("", &Cursor::default(), 1).await;
        assert_fails(listed, ErrorKind::Transport, &["the cluster's server"]);
        cluster.server.revive();
        eventually(async || runtime.operations().health().await.ready).await;
        Ok(())
    });
}

#[test]
fn a_restore_is_refused_while_a_worker_is_there() {
    in_a_cluster(async |mut cluster| {
        cluster.lease = SECOND;
        let (runtime, mut archive) = (cluster.worker("one", &["durable"]).await?, Vec::new());
        runtime.operations().backup(&mut archive).await?;
        let restore = || {
            cluster
                .server
                .join(Runtime::builder(), cluster.options())
                .restore(std::io::Cursor::new(&archive))
        };
        assert_fails(restore().await, ErrorKind::Busy, &["other workers"]);
        runtime.close().await?;
        restore().await.map(drop)
    });
}

#[test]
fn a_backup_has_all_that_several_workers_have_acknowledged_and_none_of_it_twice() {
    in_a_cluster(async |cluster| {
        let workers =
            [cluster.worker("a", &["durable"]).await?, cluster.worker("b", &["durable"]).await?];
        let enough = CancellationToken::new();
        let pass_on = async |from: u32| {
            for n in (from..).step_by(4).take_while(|_| !enough.is_cancelled()) {
                let step = act([Step::See(n), Step::Tell(see(n), format!("durable/copy-{from}"))]);
                workers[from as usize % 2].tell(step, format!("durable/{from}")).await?;
                cluster.diary.note(&n.to_string());
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            Ok::<_, Error>(())
        };
        let take = async {
            let (_stop, mut archive) = (enough.drop_guard_ref(), Vec::new());
            cluster.diary.until("200").await;
            let acknowledged = cluster.diary.all();
            workers[0].operations().backup(&mut archive).await.map(|_| (acknowledged, archive))
        };
        let (acknowledged, archive) = tokio::try_join!(try_join_all((0..4).map(pass_on)), take)?.1;

        let store = agentbus::MemoryStore::new();
        Runtime::builder().store(store.clone()).restore(std::io::Cursor::new(archive)).await?;
        let (copy, mut all) = (Runtime::builder().store(store).multi_threaded(), BTreeSet::new());
        cluster.register(&copy, "copy", "durable").durable().await?;
        copy.start().await?;
        for from in 0..4 {
            let numbers = seen(&copy, &format!("durable/{from}")).await?;
            assert_eq!(numbers, Vec::from_iter((from..).step_by(4).take(numbers.len())));
            assert_eq!(seen(&copy, &format!("durable/copy-{from}")).await?, numbers);
            all.extend(numbers.iter().map(u32::to_string));
        }
        assert!(acknowledged.iter().all(|it| all.contains(it)));
        Ok(())
    });
}

#[test]
fn what_workers_that_have_all_died_have_left_is_seen_and_erased() {
    in_a_cluster(async |mut cluster| {
        cluster.lease = 3 * SECOND;
        let worker = cluster.worker("one", &["durable"]).await?;
        worker.send(see(1), "durable/x").await?;
        drop(worker);
        let onlooker = cluster.bare(Runtime::builder());
        let (operations, start) = (onlooker.operations(), Cursor::default());
        assert_eq!(operations.agents("", &start, 5).await?.items.len(), 1);
        assert_eq!(operations.erase(["durable/x"]).await?.agents, 1);
        assert!(operations.agent("durable/x").await?.is_none());
        Ok(())
    });
}

#[test]
fn a_store_that_must_exist_is_not_made() {
    in_a_cluster(async |cluster| {
        let open = async |namespace| {
            let (options, url) = (Options { namespace, ..cluster.options() }, cluster.server.url());
            let builder = match cluster.server {
                Server::Nats(_) => {
                    Runtime::builder().transport(options.nats(url).create_if_missing(false))
                }
                Server::Postgres(_) => {
                    Runtime::builder().transport(options.postgres(url).create_if_missing(false))
                }
            };
            builder.multi_threaded().operations().backup(Vec::new()).await
        };
        cluster.worker("one", &[]).await?.close().await?;
        for _ in 0..2 {
            assert_fails(open("typo").await, ErrorKind::Transport, &["`typo` has no"]);
        }
        open(cluster.options().namespace).await.map(drop)
    });
}
