//! Scopes and idleness see work on other workers.

use agentbus::Event;
use agentbus::prelude::*;

use crate::fixtures::*;
use crate::support::{Stray, Unnamed};

/// A chain of tells that goes round all kinds of agent, and ends with `last`.
fn relay(last: Act) -> Act {
    let agents = ["a/x", "durable/x", "b/x", "durable/y"].iter().cycle().take(20);
    agents.fold(last, |next, agent| act([Step::Tell(next, (*agent).to_owned())]))
}

async fn three_workers(cluster: &Cluster) -> Result<[Runtime; 3]> {
    let one = cluster.worker("one", &["a", "durable"]).await?;
    Ok([one, cluster.worker("two", &["b"]).await?, cluster.worker("client", &[]).await?])
}

#[test]
fn scope_is_idle_only_when_all_that_it_caused_has_finished() {
    in_a_cluster(async |cluster| {
        let [_one, _two, client] = three_workers(&cluster).await?;
        client.tell(act([wait_for("never")]), "b/unrelated").await?;
        let scope = client.scope().open();
        scope.tell(relay(act([note("end"), Step::Fail])), "b/x").await?;
        assert_fails(scope.idle().await, ErrorKind::HandlerFailed, &["refused"]);
        assert_eq!(cluster.diary.all(), ["end"]);
        Ok(())
    });
}

#[test]
fn stop_when_idle_waits_for_the_other_workers() {
    in_a_cluster(async |cluster| {
        let [one, _two, client] = three_workers(&cluster).await?;
        for round in 1..=5 {
            one.tell(relay(act([note("end")])), "b/x").await?;
            client.stop_when_idle().await?;
            assert_eq!(cluster.diary.all().len(), round);
            client.start().await?;
        }
        Ok(())
    });
}

#[test]
fn cancelling_a_scope_reaches_other_workers() {
    in_a_cluster(async |cluster| {
        let [_one, _two, client] = three_workers(&cluster).await?;
        let scope = client.scope().open();
        let onward = Step::Tell(act([note("begun"), Step::AwaitCancel]), "a/x".into());
        scope.tell(act([onward]), "b/x").await?;
        cluster.diary.until("begun").await;
        scope.cancel();
        client.idle().await
    });
}

#[test]
fn message_limit_ends_a_loop_between_workers() {
    in_a_cluster(async |cluster| {
        let [_one, _two, client] = three_workers(&cluster).await?;
        let scope = client.scope().message_limit(50).open();
        scope.tell(act([Step::Echo("a/x".into())]), "b/x").await?;
        assert_fails(scope.idle().await, ErrorKind::LimitExceeded, &[]);
        client.idle().await
    });
}

#[test]
fn slow_handler_is_not_taken_for_a_lost_worker() {
    in_a_cluster(async |mut cluster| {
        cluster.lease = 2 * SECOND;
        let [_one, _two, client] = three_workers(&cluster).await?;
        let scope = client.scope().open();
        scope.tell(act([wait_for("go")]), "durable/x").await?;
        let slow = begin(client.send(act([wait_for("go")]), "b/x")).await;
        tokio::time::sleep(3 * cluster.lease).await;
        cluster.diary.note("go");
        slow.await?;
        scope.idle().await
    });
}

#[test]
fn losing_a_worker_fails_the_callers_and_scopes_that_depended_on_it() {
    in_a_cluster(async |cluster| {
        let client = cluster.worker("client", &[]).await?;
        // Its tasks end with its tokio runtime, so it says no goodbye.
        let tokio = Setup(Flavor::Multi, Host::Threads).tokio();
        let doomed = cluster.bare(Runtime::builder());
        let registration = cluster.register(&doomed, "doomed", "a");
        std::thread::scope(|threads| {
            let start = async { registration.await.and(doomed.start().await) };
            threads.spawn(|| tokio.block_on(start)).join().unwrap()
        })?;
        let scope = client.scope().open();
        scope.tell(act([note("told"), wait_for("never")]), "a/x").await?;
        let asked = begin(client.send(act([note("asked"), wait_for("never")]), "a/y")).await;
        tokio::join!(cluster.diary.until("told"), cluster.diary.until("asked"));
        tokio.shutdown_background();
        assert!(assert_fails(asked.await, ErrorKind::WorkerLost, &[]).may_have_run());
        assert_fails(scope.idle().await, ErrorKind::WorkerLost, &[]);
        Ok(())
    });
}

#[test]
fn events_come_from_other_workers_in_order_before_the_end() {
    in_a_cluster(async |cluster| {
        let [_one, _two, client] = three_workers(&cluster).await?;
        let scope = client.scope().open();
        let (mut events, mut all) = (scope.events::<Act>()?, Vec::new());
        let onward = Step::Tell(act([Step::Emit(2000..4000)]), "durable/x".into());
        scope.tell(act([Step::Emit(0..2000), onward]), "b/x").await?;
        scope.detach();
        while let Some(event) = events.next().await {
            match event {
                Event::Item(event) => all.push(event),
                Event::End(result) => result?,
            }
        }
        assert_eq!(all, Vec::from_iter((0..4000).map(see)));
        Ok(())
    });
}

#[test]
fn events_from_other_workers_that_nobody_reads_are_bounded() {
    in_a_cluster(async |cluster| {
        let _host = cluster.worker("host", &["a"]).await?;
        let client = cluster.bare(Runtime::builder().mailbox_capacity(8).overload_limit(8));
        client.start().await?;
        let scope = client.scope().event_capacity(4).open();
        let _unread = scope.events::<Act>()?;
        scope.tell(act([Step::Emit(0..9)]), "a/x").await?;
        assert_fails(scope.idle().await, ErrorKind::Overloaded, &["8 unread events"]);
        Ok(())
    });
}

#[test]
fn event_with_no_wire_name_fails_where_it_is_emitted() {
    in_a_cluster(async |cluster| {
        let host = cluster.worker("host", &[]).await?;
        host.register_closure("a", async |_: Stray, ctx: &Context| ctx.emit(Unnamed).await).await?;
        let client = cluster.worker("client", &[]).await?;
        let scope = client.scope().open();
        let _events = scope.events::<Unnamed>()?;
        assert_fails(
            scope.send(Stray(0), "a/x").await,
            ErrorKind::Codec,
            &["Unnamed", "no wire name"],
        );
        Ok(())
    });
}
