//! Mail is handled once and drains, though the server's storage goes back, fills up or refuses a part.

use agentbus::prelude::*;
use futures_util::StreamExt;

use crate::fixtures::*;

#[test]
fn new_mail_is_handled_after_streams_have_gone_back() {
    for (streams, keeps_running, kept) in
        [("agentbus_mail", false, 30), ("agentbus_mail", true, 30), ("*", true, 10)]
    {
        on_nats(async move |mut cluster| {
            cluster.lease = 2 * SECOND;
            let mut host = cluster.worker("host", &["durable"]).await?;
            for number in 0..30 {
                if number == 10 {
                    cluster
                        .server
                        .nats()
                        .edit_streams(&format!("mkdir ../copy; cp -r {streams} ../copy"));
                }
                host.tell(see(number), "durable/x").await?;
                assert_eq!(
                    host.save_agent_state("durable/x").await?.as_array().unwrap().len(),
                    number as usize + 1
                );
            }
            if !keeps_running {
                host.close().await?;
            }
            cluster.server.nats().edit_streams(&format!("rm -r {streams}; mv ../copy/* ."));
            if !keeps_running {
                host = cluster.worker("next", &["durable"]).await?;
            }
            let mut letters = host.dead_letters();
            for number in 100..105 {
                host.tell(see(number), "durable/x").await?;
            }
            assert!(letters.next().await.unwrap().reason().to_string().contains("has gone back"));
            eventually(async || seen(&host, "durable/x").await.is_ok()).await;
            assert_eq!(
                seen(&host, "durable/x").await?,
                Vec::from_iter((0..kept).chain(100..105)),
                "{streams}"
            );
            Ok(())
        });
    }
}

#[test]
fn outside_senders_wait_for_an_agent_that_is_stuck() {
    on_nats(async |cluster| {
        let host = cluster.bare(Runtime::builder().mailbox_capacity(50));
        cluster.register(&host, "host", "durable").durable().await?;
        host.start().await?;
        let (client, mut sent) = (cluster.worker("client", &[]).await?, 0);
        client.tell(act([wait_for("go")]), "durable/x").await?;
        let refusal = loop {
            match client.try_tell(see(sent), "durable/x").await {
                Ok(()) => sent += 1,
                refusal => break refusal,
            }
        };
        assert_fails(refusal, ErrorKind::Overloaded, &["durable/x"]);
        assert!((49..1000).contains(&sent), "{sent}");
        let waiting = begin(client.tell(see(sent), "durable/x")).await;
        assert_eq!(client.send(see(1), "durable/other").await?.seen, [1]);
        assert_eq!(cluster.stream("mail").await["last_seq"], sent + 2);
        cluster.diary.note("go");
        waiting.await?;
        assert_eq!(seen(&client, "durable/x").await?, Vec::from_iter(0..=sent));
        Ok(())
    });
}

#[test]
fn accepted_mail_drains_from_a_server_that_is_full() {
    configured("jetstream { store_dir: data, max_file_store: 1MB }", async |mut cluster| {
        cluster.lease = 2 * SECOND;
        let (first, mut sent) = (cluster.worker("first", &["durable"]).await?, 0);
        first.tell(act([wait_for("go")]), "durable/x").await?;
        let onward = |number| Step::Tell(see(number), "durable/y".into());
        let refusal = loop {
            match first.tell(act([note(&"x".repeat(4000)), onward(sent)]), "durable/x").await {
                Ok(()) => sent += 1,
                refusal => break refusal,
            }
        };
        assert!(!assert_fails(refusal, ErrorKind::Store, &[]).may_have_run() && sent > 100);
        let second = cluster.worker("second", &["durable"]).await?;
        cluster.diary.note("go");
        cluster.until_store_has("mail", 0).await;
        eventually(async || seen(&second, "durable/y").await.is_ok()).await;
        assert_eq!(
            second.save_agent_state("durable/y").await?,
            serde_json::json!(Vec::from_iter(0..sent))
        );
        Ok(())
    });
}

#[test]
fn tell_without_an_id_is_handled_once_though_a_restarted_server_takes_its_repeat() {
    on_nats(async |mut cluster| {
        cluster.lease = 2 * SECOND;
        let (host, outsider) =
            (cluster.worker("host", &["durable"]).await?, cluster.outsider().await);
        let mut mail = outsider.subscribe("agentbus.mail.>").await.unwrap();
        outsider.request("$JS.API.INFO", "".into()).await.unwrap();
        host.tell(see(1), "durable/x").await?;
        let first = mail.next().await.unwrap();
        cluster.until_store_has("mail", 0).await;
        cluster.server.nats().edit_streams("true");
        // As its sender would, had the acknowledgement been lost.
        let outsider = cluster.outsider().await;
        let stored = outsider
            .request_with_headers(first.subject, first.headers.unwrap(), first.payload)
            .await
            .unwrap();
        assert!(!String::from_utf8_lossy(&stored.payload).contains("duplicate"));
        assert_eq!(seen(&host, "durable/x").await?, [1]);
        Ok(())
    });
}

#[test]
fn publish_that_is_cut_off_reaches_all_of_its_durable_subscribers() {
    // This user's mail for the second type is refused.
    let config = format!(
        "jetstream {{ store_dir: data }}\nno_auth_user: all\nauthorization {{ users: [{{ user: all }}, \
         {{ user: some, password: x, permissions: {{ publish: {{ deny: \"agentbus.mail.{}.*\" }} }} }}] }}",
        agentbus_cluster::hash(&["durable.b"])
    );
    configured(&config, async |mut cluster| {
        cluster.lease = SECOND;
        let host = cluster.worker("host", &["durable.a", "durable.b"]).await?;
        for agent_type in ["durable.a", "durable.b"] {
            host.add_subscription(Subscription::topic("news", agent_type)?).await?;
        }
        let client = cluster.worker_on(cluster.nats().password("some", "x"), "client", &[]).await?;
        assert!(
            assert_fails(client.publish(see(1), "news/x").await, ErrorKind::Store, &["Violation"])
                .may_have_run()
        );
        drop(client);
        cluster.until_store_has("reminders", 0).await;
        assert_eq!(
            [seen(&host, "durable.a/x").await?, seen(&host, "durable.b/x").await?],
            [[1], [1]]
        );
        Ok(())
    });
}

#[test]
fn cancelled_timer_is_not_set_again_when_its_commits_outputs_are_repeated() {
    on_nats(async |mut cluster| {
        // The handler's message stays in the stream, so the next owner repeats its outputs.
        cluster.lease = 10 * MINUTE;
        let (first, client) =
            (cluster.worker("first", &["durable"]).await?, cluster.worker("client", &[]).await?);
        client.send(act([Step::NoteReminder(see(1))]), "durable/x").await?;
        assert_eq!(cluster.stream("reminders").await["messages"], 1);
        client.cancel_timer(serde_json::from_str(&cluster.diary.all()[0]).unwrap()).await?;
        cluster.until_store_has("reminders", 0).await;
        drop(first);
        assert_eq!(
            seen(&cluster.worker("second", &["durable"]).await?, "durable/x").await?,
            [0; 0]
        );
        assert_eq!(cluster.stream("reminders").await["messages"], 0);
        Ok(())
    });
}

#[test]
fn large_state_stays_if_a_larger_one_finds_no_room() {
    on_nats(async |cluster| {
        let host =
            cluster.worker_on(cluster.nats().max_stream_bytes(3_000_000), "host", &["a"]).await?;
        host.tell(act([Step::Grow(600_000)]), "a/x").await?;
        host.release("a/x").await?;
        let larger = serde_json::json!(vec![1; 1_500_000]);
        assert_fails(
            host.load_agent_state("a/x", larger).await,
            ErrorKind::Store,
            &["maximum bytes"],
        );
        drop(host);
        assert_eq!(seen(&cluster.worker("next", &["a"]).await?, "a/x").await?.len(), 600_000);
        Ok(())
    });
}

#[test]
fn handler_may_cancel_a_keyed_reminder_and_set_it_again() {
    on_nats(async |cluster| {
        let host = cluster.worker("host", &["durable"]).await?;
        for id in ["set", "absent"] {
            let timer = host
                .tell(act([note("old")]), "durable/x")
                .message_id(id)
                .after(60 * MINUTE)
                .await?;
            if id == "absent" {
                host.cancel_timer(timer).await?;
            }
            host.send(
                act([Step::Cancel(timer), Step::RemindAs(id.into(), act([note(id)]))]),
                "durable/x",
            )
            .await?;
            cluster.diary.until(id).await;
        }
        Ok(())
    });
}
