//! What the tables hold, and how they are read and written.

use agentbus::prelude::*;
use futures_util::future::{join_all, try_join_all};

use super::{on_postgres, on_write, session, until_sql};
use crate::fixtures::*;

#[test]
fn state_is_json_that_psql_can_query() {
    on_postgres(async |mut cluster| {
        let host = cluster.worker("host", &["durable"]).await?;
        host.send(act([Step::See(4), Step::See(5)]), "durable/ann").await?;
        let query = "SELECT key, state ->> 1 FROM agentbus.agents WHERE type = 'durable'";
        assert_eq!(cluster.server.postgres().sql(query), "ann|5");
        Ok(())
    });
}

#[test]
fn any_text_comes_back_and_spoils_no_query() {
    #[derive(Message, serde::Serialize, serde::Deserialize)]
    #[message(wire = "Swap", reply = String)]
    struct Swap(String);
    #[derive(Default, serde::Serialize, serde::Deserialize)]
    struct Keeper {
        text: String,
    }
    #[agent(state)]
    impl Keeper {
        #[handler]
        async fn swap(&mut self, Swap(text): Swap, ctx: &Context) -> Result<String> {
            if text == "fail" {
                return Err(Error::other(self.text.clone()));
            }
            ctx.effect(&text, async |_| Ok(())).await?;
            Ok(std::mem::replace(&mut self.text, text))
        }
    }
    on_postgres(async |mut cluster| {
        let long = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(4000));
        let texts = [
            "\0",
            "␀",
            "␀0",
            "␀␀0\0␀",
            r"\u0000",
            "\\\0",
            r"\\u0000",
            "'); DROP TABLE agents; --",
            "{\"a\",b}",
            &long,
        ];
        let open = async || {
            let host = cluster.bare(Runtime::builder());
            host.register("keeper", |_| Keeper::default()).durable().await?;
            host.start().await.map(|()| host)
        };
        let id = |text: &str| text.chars().take(100).collect::<String>();
        let host = open().await?;
        for text in texts {
            host.send(Swap(text.into()), ("keeper", text)).message_id(id(text)).await?;
            host.tell(Swap("fail".into()), ("keeper", text)).await?;
            host.idle().await.unwrap_err();
        }
        host.close().await?;
        let host = open().await?;
        let (states, letters) = (host.save_state().await?, host.stored_dead_letters(0).await?);
        for (text, letter) in texts.into_iter().zip(&letters) {
            assert_eq!(states[&AgentId::new("keeper", text)?]["text"], text);
            assert_eq!(
                host.send(Swap(text.into()), ("keeper", text)).message_id(id(text)).await?,
                ""
            );
            assert!(letter.reason().ends_with(text), "{letter:?}");
        }
        assert_eq!(letters.len(), texts.len());
        assert_eq!(
            cluster.server.postgres().sql("SELECT count(state ->> 'text') FROM agentbus.agents"),
            "10"
        );
        Ok(())
    });
}

#[test]
fn mail_that_becomes_visible_behind_later_mail_is_delivered() {
    on_postgres(async |mut cluster| {
        let options = Options { partitions: 1, ..cluster.options() };
        let _host = cluster.worker_with(options, "host", &["durable"]).await?;
        let (slow, quick) = (
            cluster.worker_with(options, "slow", &[]).await?,
            cluster.worker_with(options, "quick", &[]).await?,
        );
        on_write(
            &mut cluster,
            "mail",
            "IF NEW.key = 'slow' THEN PERFORM pg_advisory_xact_lock(1); END IF",
        );
        let holder = session(&cluster).await;
        holder.batch_execute("SELECT pg_advisory_lock(1)").await.unwrap();
        let held = begin(slow.send(see(1), "durable/slow")).await;
        until_sql(&mut cluster, "SELECT count(*) FROM pg_locks WHERE NOT granted", "1").await;
        for n in 0..3 {
            quick.send(see(n), "durable/quick").await?;
        }
        drop(holder);
        assert_eq!(held.await?.seen, [1]);
        assert_eq!(seen(&quick, "durable/slow").await?, [1]);
        Ok(())
    });
}

#[test]
fn commits_are_shared_and_synced_whatever_the_default() {
    on_postgres(async |mut cluster| {
        cluster.server.postgres().sql("ALTER USER postgres SET synchronous_commit = off; CREATE TABLE seen (id xid8, sync text)");
        let host = cluster.worker("host", &["durable"]).await?;
        let note = "INSERT INTO public.seen VALUES (pg_current_xact_id(), current_setting('synchronous_commit'))";
        ["mail", "agents"].into_iter().for_each(|table| on_write(&mut cluster, table, note));
        try_join_all(
            (0..500).map(|key| host.send(see(1), ("durable", key.to_string())).into_future()),
        )
        .await?;
        let query = "SELECT count(*) >= 1000, count(DISTINCT id::text) < 250, bool_and(sync = 'on') FROM seen";
        assert_eq!(cluster.server.postgres().sql(query), "t|t|t");
        Ok(())
    });
}

#[test]
fn commit_that_the_server_refuses_spares_the_rest_of_its_group() {
    on_postgres(async |mut cluster| {
        let host = cluster.worker("host", &["durable"]).await?;
        on_write(&mut cluster, "mail", "IF NEW.key = '7' THEN RAISE 'not this one'; END IF");
        let told = join_all(
            (0..20).map(|key| host.tell(see(1), ("durable", key.to_string())).into_future()),
        )
        .await;
        for (key, result) in told.into_iter().enumerate() {
            match key {
                7 => assert!(
                    !assert_fails(result, ErrorKind::Store, &["not this one"]).may_have_run()
                ),
                _ => assert_eq!(seen(&host, &format!("durable/{key}")).await?, [1]),
            }
        }
        Ok(())
    });
}

#[test]
fn owner_that_has_been_replaced_commits_nothing() {
    on_postgres(async |mut cluster| {
        let host = cluster.worker("host", &["durable"]).await?;
        host.tell(
            act([
                note("begun"),
                wait_for("go"),
                Step::See(1),
                Step::Tell(see(2), "durable/y".into()),
            ]),
            "durable/x",
        )
        .await?;
        cluster.diary.until("begun").await;
        // With no new revision, so the worker has not heard of it, as if it were paused.
        cluster
            .server
            .postgres()
            .sql("UPDATE agentbus.registry SET value = value || '\\x00' WHERE key LIKE 'deed.%'");
        cluster.diary.note("go");
        // It finds out, and takes the partition again in a later epoch.
        assert_eq!(seen(&host, "durable/x").await?, [1]);
        assert_eq!(seen(&host, "durable/y").await?, [2]);
        assert_eq!(cluster.diary.all()[..3], ["begun", "go", "begun"]);
        Ok(())
    });
}

#[test]
fn backlog_of_many_pages_and_large_mail_arrive_in_order() {
    on_postgres(async |cluster| {
        let options = Options { durable_types: &["durable"], partitions: 1, ..cluster.options() };
        let client = cluster.worker_with(options, "client", &[]).await?;
        let padded =
            |n| act([Step::See(n), note(&"x".repeat(if n % 400 == 1 { 3_000_000 } else { 0 }))]);
        try_join_all((0..1000).map(|n| client.tell(padded(n), "durable/x").into_future())).await?;
        let _host = cluster.worker_with(options, "host", &["durable"]).await?;
        client.idle().await?;
        assert_eq!(cluster.diary.all().len(), 1000);
        assert_eq!(seen(&client, "durable/x").await?, Vec::from_iter(0..1000));
        Ok(())
    });
}

#[test]
fn damaged_mail_is_kept_as_a_dead_letter() {
    on_postgres(async |mut cluster| {
        let client = cluster
            .worker_with(
                Options { durable_types: &["durable"], ..cluster.options() },
                "client",
                &[],
            )
            .await?;
        client.tell(see(1), "durable/x").await?;
        cluster.server.postgres().sql("UPDATE agentbus.mail SET body = '\\x01ff'");
        let host = cluster.worker("host", &["durable"]).await?;
        assert_eq!(host.send(see(2), "durable/x").await?.seen, [2]);
        assert!(host.stored_dead_letters(0).await?[0].reason().contains("damaged"));
        cluster.until_store_has("mail", 0).await;
        host.idle().await
    });
}

#[test]
fn notes_expire_and_finished_mail_makes_room() {
    on_postgres(async |mut cluster| {
        cluster.lease = SECOND;
        let host = cluster.bare(Runtime::builder().idempotency_window(SECOND / 10));
        cluster.register(&host, "host", "durable").durable().await?;
        host.start().await?;
        let mut sizes = Vec::new();
        for round in 0..4 {
            let ask = |key: u32| {
                host.send(act([]), ("durable", key.to_string()))
                    .message_id(format!("{round}"))
                    .into_future()
            };
            try_join_all((0..1000).map(ask)).await?;
            cluster.until_store_has("notes", 0).await;
            let vacuums =
                "SELECT sum(vacuum_count) FROM pg_stat_user_tables WHERE relname = 'mail'";
            let before = cluster.server.postgres().sql(vacuums);
            eventually(async || cluster.server.postgres().sql(vacuums) != before).await;
            let size = "SELECT pg_total_relation_size('agentbus.mail')";
            sizes.push(cluster.server.postgres().sql(size).parse::<u64>().unwrap());
        }
        assert!(sizes[3] < 2 * sizes[0], "{sizes:?}");
        Ok(())
    });
}

#[test]
fn burst_after_a_vacuum_of_empty_tables_reads_few_rows_for_each_message() {
    on_postgres(async |mut cluster| {
        cluster.lease = MINUTE;
        let options = Options { durable_types: &["durable"], ..cluster.options() };
        let client = cluster.worker_with(options, "client", &[]).await?;
        cluster.server.postgres().sql("VACUUM ANALYZE");
        try_join_all(
            (0..2000).map(|key| client.tell(see(1), ("durable", key.to_string())).into_future()),
        )
        .await?;
        let host = cluster.worker_with(options, "host", &["durable"]).await?;
        host.idle().await?;
        tokio::try_join!(host.close(), client.close())?;
        let of_tables = "FROM pg_stat_user_tables WHERE relname IN ('mail', 'agents')";
        until_sql(&mut cluster, &format!("SELECT sum(n_tup_del) {of_tables}"), "2000").await;
        let read = cluster
            .server
            .postgres()
            .sql(&format!("SELECT sum(seq_tup_read + idx_tup_fetch) {of_tables}"));
        assert!(read.parse::<u32>().unwrap() < 20_000, "{read}");
        Ok(())
    });
}
