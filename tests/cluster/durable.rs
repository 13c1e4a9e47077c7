//! What a cluster's store does beyond `tests/durability`.

use agentbus::prelude::*;

use crate::fixtures::*;

#[test]
fn slow_agent_holds_up_no_other_and_keeps_its_order() {
    in_a_cluster(async |mut cluster| {
        cluster.lease = 2 * SECOND;
        let host = cluster.worker("host", &["durable"]).await?;
        host.tell(act([wait_for("go")]), "durable/slow").await?;
        // More than is kept in memory for one agent.
        for number in 0..400 {
            host.tell(see(number), "durable/slow").await?;
        }
        for key in 0..32 {
            assert_eq!(host.send(see(1), ("durable", key.to_string())).await?.seen, [1]);
        }
        cluster.until_store_has("mail", 401).await;
        cluster.diary.note("go");
        assert_eq!(seen(&host, "durable/slow").await?, Vec::from_iter(0..400));
        cluster.until_store_has("mail", 0).await;
        Ok(())
    });
}

#[test]
fn request_is_answered_by_the_next_owner() {
    in_a_cluster(async |cluster| {
        let (first, client) =
            (cluster.worker("first", &["durable"]).await?, cluster.worker("client", &[]).await?);
        let steps =
            act([Step::See(1), Step::Effect("effect".into()), note("begun"), wait_for("go")]);
        let asked = begin(client.send(steps, "durable/x")).await;
        client.tell(see(2), "durable/x").await?;
        cluster.diary.until("begun").await;
        first.shutdown(SECOND / 10).await?;
        cluster.diary.note("go");
        let _second = cluster.worker("second", &["durable"]).await?;
        assert_eq!(asked.await?.worker, "second");
        assert_eq!(seen(&client, "durable/x").await?, [1, 2]);
        assert_eq!(cluster.diary.all(), ["effect", "begun", "go", "begun"]);
        Ok(())
    });
}

#[test]
fn reminders_outlast_their_workers_and_are_sent_once() {
    in_a_cluster(async |cluster| {
        let first = cluster.worker("first", &["durable"]).await?;
        for number in 0..20 {
            first.tell(see(number), "durable/x").after(SECOND).await?;
        }
        let cancelled = first.tell(see(99), "durable/x").after(MINUTE).await?;
        first.close().await?;
        let workers =
            [cluster.worker("second", &["durable"]).await?, cluster.worker("client", &[]).await?];
        workers[1].cancel_timer(cancelled).await?;
        let tick = workers[1].tell(act([note("tick")]), "durable/y").every(SECOND / 10).await?;
        eventually(async || cluster.diary.all().len() >= 3).await;
        workers[0].cancel_timer(tick).await?;
        cluster.until_store_has("reminders", 0).await;
        let mut numbers = seen(&workers[1], "durable/x").await?;
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(0..20));
        Ok(())
    });
}

#[test]
fn finished_work_leaves_the_streams_but_not_what_a_dead_letter_needs() {
    in_a_cluster(async |mut cluster| {
        cluster.lease = SECOND;
        let host = cluster.bare(Runtime::builder().idempotency_window(SECOND));
        cluster.register(&host, "host", "durable").durable().await?;
        host.register_closure("stateless", async |_: Ping, _: &Context| {}).durable().await?;
        host.start().await?;
        host.tell(act([Step::Effect("effect".into()), Step::Fail]), "durable/x")
            .message_id("doomed")
            .await?;
        for key in 0..20 {
            host.send(Ping, ("stateless", key.to_string())).message_id("once").await?;
        }
        cluster.until_store_has("notes", 1).await;
        // On NATS, the cluster's identity is among them.
        cluster.until_store_has("agents", matches!(cluster.server, Server::Nats(_)).into()).await;
        host.idle().await.unwrap_err();
        host.requeue_dead_letter(host.stored_dead_letters(0).await?[0].number()).await?;
        assert_fails(host.idle().await, ErrorKind::HandlerFailed, &[]);
        assert_eq!(cluster.diary.all(), ["effect"]);
        Ok(())
    });
}

#[derive(Message, serde::Serialize, serde::Deserialize)]
#[message(wire = "Ping")]
struct Ping;

#[test]
fn superseded_owner_commits_nothing_although_it_was_only_paused() {
    in_a_cluster(async |mut cluster| {
        cluster.lease = SECOND;
        // It runs only while a thread is in `block_on`.
        let tokio = Setup(Flavor::Multi, Host::OneThread).tokio();
        let paused = cluster.bare(Runtime::builder());
        let begin_work = async {
            cluster.register(&paused, "paused", "durable").durable().await?;
            paused.start().await?;
            let credit = Step::Tell(see(7), "durable/y".into());
            paused
                .tell(act([Step::See(1), credit, note("begun"), wait_for("go")]), "durable/x")
                .await?;
            cluster.diary.until("begun").await;
            Ok::<_, Error>(())
        };
        std::thread::scope(|threads| threads.spawn(|| tokio.block_on(begin_work)).join().unwrap())?;
        cluster.diary.note("go");
        let other = cluster.worker("other", &["durable"]).await?;
        assert_eq!(other.send(see(2), "durable/x").await?.seen, [1, 2]);

        let resume = async {
            Ok::<_, Error>((seen(&paused, "durable/x").await?, seen(&paused, "durable/y").await?))
        };
        let states =
            std::thread::scope(|threads| threads.spawn(|| tokio.block_on(resume)).join().unwrap())?;
        assert_eq!(states, (vec![1, 2], vec![7]));
        tokio.shutdown_background();
        Ok(())
    });
}

#[test]
fn what_was_acknowledged_outlasts_a_killed_server() {
    in_a_cluster(async |mut cluster| {
        let (_host, client) = (
            cluster.worker("host", &["a", "durable"]).await?,
            cluster.worker("client", &[]).await?,
        );
        client.tell(see(1), "durable/x").await?;
        cluster.server.kill();
        let meanwhile = begin(client.tell(see(2), "durable/x")).await;
        cluster.server.revive();
        meanwhile.await?;
        eventually(async || seen(&client, "durable/x").await.is_ok()).await;
        assert_eq!(seen(&client, "durable/x").await?, [1, 2]);
        assert_eq!(client.send(see(1), "a/x").await?.seen, [1]);
        Ok(())
    });
}

#[test]
fn stopped_worker_leaves_the_reminders_to_the_others() {
    in_a_cluster(async |cluster| {
        let (host, client) =
            (cluster.worker("host", &["durable"]).await?, cluster.worker("client", &[]).await?);
        client.stop_when_idle().await?;
        for _ in 0..20 {
            host.tell(act([note("due")]), "durable/x").after(SECOND / 10).await?;
        }
        eventually(async || cluster.diary.all().len() == 20).await;
        Ok(())
    });
}

#[test]
fn mail_outlasts_the_worker_whose_scope_it_was_in() {
    in_a_cluster(async |mut cluster| {
        cluster.lease = 2 * SECOND;
        let (host, client) =
            (cluster.worker("host", &["durable"]).await?, cluster.worker("client", &[]).await?);
        let scope = client.scope().open();
        let onward = Step::Tell(act([note("end")]), "durable/y".into());
        scope.tell(act([note("begun"), Step::AwaitLoss, onward]), "durable/x").await?;
        scope.detach();
        cluster.diary.until("begun").await;
        drop(client);
        cluster.diary.until("end").await;
        assert!(host.stored_dead_letters(0).await?.is_empty());
        Ok(())
    });
}

#[test]
fn close_does_not_wait_long_for_a_server_that_has_gone() {
    in_a_cluster(async |mut cluster| {
        cluster.lease = SECOND;
        let host = cluster.worker("host", &["durable"]).await?;
        cluster.server.kill();
        let tells = futures_util::future::join_all(
            (0..100).map(|it| host.tell(see(it), "durable/x").into_future()),
        );
        let (tells, closed) = tokio::join!(begin(tells).await, host.close());
        assert!(tells.iter().all(Result::is_err) && closed.is_err());
        Ok(())
    });
}

#[test]
fn ticks_do_not_pile_up_in_the_store_for_a_busy_agent() {
    in_a_cluster(async |cluster| {
        let _host = cluster.worker("host", &["durable"]).await?;
        let client = cluster.worker("client", &[]).await?;
        let period = SECOND / 50;
        let timer =
            client.tell(act([Step::See(1), wait_for("go")]), "durable/slow").every(period).await?;
        client.tell(see(1), "durable/clock").every(period).await?;
        eventually(async || seen(&client, "durable/clock").await.unwrap().len() > 20).await;
        client.cancel_timer(timer).await?;
        cluster.diary.note("go");
        // Its reminder may have moved to another worker.
        assert!(seen(&client, "durable/slow").await?.len() <= 2);
        Ok(())
    });
}

#[test]
fn one_of_the_workers_that_take_a_dead_letter_at_once_gets_it() {
    in_a_cluster(async |cluster| {
        let workers = [
            cluster.worker("host", &["durable"]).await?,
            cluster.worker("one", &[]).await?,
            cluster.worker("two", &[]).await?,
        ];
        workers[0].tell(act([Step::Fail]), "durable/x").await?;
        for _ in 0..5 {
            workers[0].idle().await.unwrap_err();
            let letters = workers[0].stored_dead_letters(0).await?;
            let [letter] = &letters[..] else { panic!("{letters:?}") };
            let tries = futures_util::future::join_all(
                workers.iter().map(|it| it.requeue_dead_letter(letter.number())),
            )
            .await;
            let refusals =
                Vec::from_iter(tries.into_iter().filter_map(|it| Some(it.err()?.kind())));
            assert_eq!(refusals, [ErrorKind::UnknownDeadLetter; 2]);
        }
        Ok(())
    });
}

#[test]
fn shutdown_waits_out_an_outage_to_save_its_agents() {
    in_a_cluster(async |mut cluster| {
        cluster.lease = SECOND / 2;
        let host = cluster.bare(Runtime::builder().grace_period(SECOND / 10));
        cluster.register(&host, "host", "plain").await?;
        host.start().await?;
        host.send(see(1), "plain/x").await?;
        cluster.server.kill();
        let mut leaving = begin(host.shutdown(MINUTE)).await;
        assert!(crate::support::outlasts(2 * SECOND, &mut leaving).await);
        cluster.server.revive();
        leaving.await?;
        assert_eq!(seen(&cluster.worker("next", &["plain"]).await?, "plain/x").await?, [1]);
        Ok(())
    });
}
