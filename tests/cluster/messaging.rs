//! Messages reach agents wherever they live.

use agentbus::prelude::*;

use crate::fixtures::*;

#[test]
fn requests_and_tells_cross_workers_in_order_on_both_runtimes() {
    for setup in [Setup(Flavor::Single, Host::OneThread), Setup(Flavor::Multi, Host::Threads)] {
        on(setup, async |cluster| {
            let (client, _host) =
                (cluster.worker("client", &[]).await?, cluster.worker("host", &["a"]).await?);
            for number in 0..3000 {
                client.tell(see(number), "a/x").await?;
            }
            let outcome = client.send(act([]), "a/x").await?;
            assert_eq!((outcome.worker.as_str(), outcome.seen), ("host", Vec::from_iter(0..3000)));
            let failed = client.send(act([Step::Fail]), "a/x").await;
            assert!(assert_fails(failed, ErrorKind::HandlerFailed, &["refused"]).may_have_run());
            Ok(())
        });
    }
}

#[test]
fn any_key_is_safe_in_a_subject() {
    in_a_cluster(async |cluster| {
        let _host = cluster.worker("host", &["a.b", "durable.b"]).await?;
        let client = cluster.worker("client", &[]).await?;
        for key in ["*", ">", ".", "a.b", "a b", "a\r\nPUB x 0", "\0", "ключ ✓", &"é".repeat(300)]
        {
            for agent_type in ["a.b", "durable.b"] {
                let outcome = client.send(see(1), (agent_type, key)).message_id(key).await?;
                assert_eq!((outcome.key.as_str(), outcome.seen), (key, vec![1]));
            }
        }
        Ok(())
    });
}

#[test]
fn publish_reaches_subscribers_and_listeners_on_every_worker_once() {
    in_a_cluster(async |cluster| {
        let (one, two) =
            (cluster.worker("one", &["a", "durable"]).await?, cluster.worker("two", &["a"]).await?);
        let id = one.add_subscription(Subscription::prefix("news.", "a")?).await?;
        one.add_subscription(Subscription::topic("news.eu", "durable")?).await?;
        let late = cluster.worker("late", &[]).await?;
        let (mut here, mut there) =
            (late.listen::<Act>("news.eu/* >").await?, two.listen::<Act>("news.eu/* >").await?);
        // Behind its listener's subscription.
        seen(&two, "durable/other").await?;
        two.idle().await?;

        late.publish(see(1), "news.eu/* >").await?;
        assert_eq!((here.next().await, there.next().await), (Some(see(1)), Some(see(1))));
        two.remove_subscription(&id).await?;
        late.publish(see(2), "news.eu/* >").await?;
        assert_eq!((here.next().await, there.next().await), (Some(see(2)), Some(see(2))));
        assert_eq!(
            (seen(&late, "a/* >").await?, seen(&late, "durable/* >").await?),
            (vec![1], vec![1, 2])
        );
        Ok(())
    });
}

#[test]
fn deadline_ends_a_remote_request() {
    in_a_cluster(async |cluster| {
        let (_host, client) =
            (cluster.worker("host", &["a"]).await?, cluster.worker("client", &[]).await?);
        let slow = client.send(act([wait_for("never")]), "a/x").timeout(SECOND).await;
        assert!(assert_fails(slow, ErrorKind::Timeout, &["a/x"]).may_have_run());

        let hasty = cluster.bare(Runtime::builder().remote_timeout(SECOND / 5));
        hasty.start().await?;
        assert_fails(
            hasty.send(act([wait_for("never")]), "a/y").await,
            ErrorKind::Timeout,
            &["a/y"],
        );
        Ok(())
    });
}

#[test]
fn token_is_cancelled_through_three_workers() {
    in_a_cluster(async |cluster| {
        let _hosts =
            (cluster.worker("one", &["a"]).await?, cluster.worker("two", &["durable"]).await?);
        let (client, token) = (cluster.worker("client", &[]).await?, CancellationToken::new());
        let onward = Step::Tell(act([note("begun"), Step::AwaitCancel]), "durable/x".into());
        client.send(act([onward]), "a/x").cancellation_token(token.clone()).await?;
        cluster.diary.until("begun").await;
        token.cancel();
        cluster.diary.until("Cancelled").await;
        Ok(())
    });
}

#[test]
fn type_that_nobody_hosts_fails_by_the_deadline_and_says_so() {
    in_a_cluster(async |mut cluster| {
        cluster.lease = SECOND;
        cluster.worker("gone", &["a", "durable"]).await?.close().await?;
        let client = cluster.worker("client", &[]).await?;
        for agent in ["never/x", "a/x", "durable/x"] {
            let asked = client.send(see(1), agent).timeout(SECOND / 4).await;
            assert_fails(asked, ErrorKind::UnknownType, &["no worker hosts"]);
        }
        assert_fails(client.send(see(1), "never/x").await, ErrorKind::UnknownType, &["`never`"]);
        Ok(())
    });
}

#[test]
fn message_waits_for_a_host_that_comes_soon() {
    in_a_cluster(async |cluster| {
        let client = cluster.worker("client", &[]).await?;
        let asked = [
            begin(client.send(see(1), "a/x")).await,
            begin(client.send(see(1), "durable/x")).await,
        ];
        let _host = cluster.worker("host", &["a", "durable"]).await?;
        for request in asked {
            assert_eq!(request.await?.seen, [1]);
        }
        Ok(())
    });
}

#[test]
fn tell_waits_for_a_type_that_is_declared_durable_and_is_refused_for_an_unknown_one() {
    in_a_cluster(async |mut cluster| {
        cluster.lease = SECOND / 2;
        let sender = cluster
            .worker_with(
                Options { durable_types: &["durable.late"], ..cluster.options() },
                "sender",
                &["a", "durable"],
            )
            .await?;
        assert_fails(sender.tell(see(0), "never/x").await, ErrorKind::UnknownType, &["`never`"]);
        for from in ["a/x", "durable/x"] {
            let told = sender.send(act([Step::Tell(see(0), "never/x".into())]), from).await;
            assert_fails(told, ErrorKind::UnknownType, &["`never`"]);
        }
        sender.tell(see(1), "durable.late/x").await?;
        sender.send(act([Step::Tell(see(2), "durable.late/x".into())]), "durable/x").await?;
        sender.tell(see(3), "durable.late/x").await?;
        let wrong = cluster
            .worker_with(Options { durable_types: &["a"], ..cluster.options() }, "wrong", &[])
            .await;
        assert_fails(wrong, ErrorKind::InvalidOption, &["`a` is not durable"]);
        sender.close().await?;
        assert_eq!(
            seen(&cluster.worker("late", &["durable.late"]).await?, "durable.late/x").await?,
            [1, 2, 3]
        );
        Ok(())
    });
}

#[test]
fn messages_and_replies_may_be_longer_than_the_servers_payload() {
    in_a_cluster(async |cluster| {
        let _host = cluster.worker("host", &["a"]).await?;
        let (client, text) = (cluster.worker("client", &[]).await?, "x".repeat(3_000_000));
        assert_eq!(
            client.send(act([note(&text), Step::Grow(600_000)]), "a/x").await?.seen.len(),
            600_000
        );
        assert!(cluster.diary.all() == [text]);
        Ok(())
    });
}

#[test]
fn oversized_mail_or_result_fails_alone_with_both_sizes() {
    on_nats(async |cluster| {
        let _host = cluster.worker("host", &["durable"]).await?;
        let client = cluster.worker("client", &[]).await?;
        let huge = client.send(act([note(&"x".repeat(2_000_000))]), "durable/x").await;
        assert!(
            !assert_fails(huge, ErrorKind::Codec, &["is 2000", "limit is 1015808"]).may_have_run()
        );
        assert_eq!(
            client.send(act([note(&"x".repeat(1_000_000))]), "durable/x").await?.seen,
            [0; 0]
        );
        let effect = client.send(act([Step::Effect("x".repeat(600_000))]), "durable/y").await;
        assert_fails(effect, ErrorKind::Codec, &["effect's result is 12", "limit"]);
        assert_eq!(client.send(see(1), "durable/y").await?.seen, [1]);
        Ok(())
    });
}

#[test]
fn namespaces_do_not_see_each_other() {
    in_a_cluster(async |cluster| {
        let _host = cluster.worker("host", &["a"]).await?;
        let other = cluster
            .server
            .join(Runtime::builder(), Options { namespace: "other", ..cluster.options() })
            .multi_threaded();
        other.start().await?;
        assert_fails(
            other.send(see(1), "a/x").timeout(SECOND / 4).await,
            ErrorKind::UnknownType,
            &[],
        );
        Ok(())
    });
}

#[test]
fn worker_that_lacks_an_intervention_of_another_says_so() {
    in_a_cluster(async |cluster| {
        let guarded = cluster.bare(crate::support::intercepted());
        guarded.start().await?;
        let open = cluster.worker("open", &[]).await?;
        let letter = open.dead_letters().next().await.unwrap();
        assert!(letter.reason().to_string().contains("has 0 interventions"), "{letter:?}");
        Ok(())
    });
}
