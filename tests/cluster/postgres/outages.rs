//! Lost connections, answers and notifications, and databases that are restored.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{on_postgres, until_sql};
use crate::fixtures::*;
use crate::postgres_server::run;

/// Passes bytes on to the server. It hangs up in place of every second answer to a statement that has `word`.
async fn lossy_proxy(port: u16, word: &'static str) -> (String, Arc<AtomicU32>) {
    let (listener, count) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<AtomicU32>::default());
    let (url, seen) =
        (format!("postgres://postgres@{}/postgres", listener.local_addr().unwrap()), count.clone());
    let relay = move |mut client: TcpStream, seen: Arc<AtomicU32>| async move {
        let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let (mut up, mut down, mut is_doomed) = (vec![0; 1 << 16], vec![0; 1 << 16], false);
        loop {
            tokio::select! {
                read = client.read(&mut up) => {
                    let bytes @ [_, ..] = &up[..read?] else { return std::io::Result::Ok(()) };
                    is_doomed |= bytes.windows(word.len()).any(|it| it == word.as_bytes()) && seen.fetch_add(1, SeqCst).is_multiple_of(2);
                    server.write_all(bytes).await?;
                }
                read = server.read(&mut down) => match read? {
                    length if length > 0 && !is_doomed => client.write_all(&down[..length]).await?,
                    _ => return Ok(()),
                },
            }
        }
    };
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, seen.clone()));
        }
    });
    (url, count)
}

#[test]
fn write_whose_answer_is_lost_happens_once() {
    for word in [".write_group($", ".send($", ".write_entry($", ".read_mail($"] {
        on_postgres(async move |mut cluster| {
            let (url, count) = lossy_proxy(cluster.server.postgres().port, word).await;
            let lossy = || cluster.options().postgres(url.clone());
            let _host = cluster.worker_on(lossy(), "host", &["durable", "plain"]).await?;
            let client = cluster.worker_on(lossy(), "client", &[]).await?;
            for n in 0..10 {
                client.tell(see(n), "plain/x").await?;
                client
                    .tell(
                        act([Step::See(n), note("run"), Step::Tell(see(n), "durable/y".into())]),
                        "durable/x",
                    )
                    .await?;
            }
            client.idle().await?;
            for agent in ["plain/x", "durable/x", "durable/y"] {
                assert_eq!(
                    seen(&client, agent).await?,
                    Vec::from_iter(0..10),
                    "{agent}, without {word}"
                );
            }
            assert!(cluster.diary.all().len() == 10 && count.load(SeqCst) > 1, "{word}");
            Ok(())
        });
    }
}

#[test]
fn lost_notifications_cost_no_message() {
    on_postgres(async |mut cluster| {
        let server = cluster.server.postgres();
        server.sql("CREATE USER listener");
        let listen_at = server.url().replace("postgres@", "listener@");
        let deaf = || cluster.options().postgres(cluster.server.url()).listen_url(&listen_at);
        let _host = cluster.worker_on(deaf(), "host", &["durable", "plain"]).await?;
        let client = cluster.worker_on(deaf(), "client", &[]).await?;
        cluster.server.postgres().sql("ALTER USER listener NOLOGIN");
        until_sql(&mut cluster, "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE usename = 'listener'", "0").await;
        client.tell(see(1), "durable/x").after(SECOND / 10).await?;
        eventually(async || seen(&client, "durable/x").await.unwrap() == [1]).await;
        assert_eq!(client.send(see(2), "plain/x").await?.seen, [2]);

        cluster.server.postgres().sql("ALTER USER listener LOGIN");
        until_sql(
            &mut cluster,
            "SELECT count(*) FROM pg_stat_activity WHERE usename = 'listener'",
            "2",
        )
        .await;
        Ok(())
    });
}

#[test]
fn plain_agents_keep_their_state_through_a_crash_of_the_server() {
    on_postgres(async |mut cluster| {
        let _host = cluster.worker("host", &["plain"]).await?;
        let client = cluster.worker("client", &[]).await?;
        for n in 0..100 {
            client.send(see(n), "plain/x").await?;
        }
        cluster.server.kill();
        cluster.server.revive();
        // A request may still take a connection that has broken.
        eventually(async || seen(&client, "plain/x").await.is_ok()).await;
        assert_eq!(seen(&client, "plain/x").await?, Vec::from_iter(0..100));
        Ok(())
    });
}

#[test]
fn dump_goes_on_in_order_on_a_server_whose_transaction_ids_are_lower() {
    on_postgres(async |mut cluster| {
        cluster.server.postgres().sql("DO $$ BEGIN FOR n IN 1..5000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$");
        let options = Options { durable_types: &["durable"], ..cluster.options() };
        let client = cluster.worker_with(options, "client", &[]).await?;
        client.tell(see(1), "durable/x").await?;
        client.close().await?;
        let dump = cluster.server.postgres().dump();
        cluster.server = Engine::Postgres.start();
        cluster.server.postgres().restore(&dump);
        cluster.worker("client", &[]).await?.tell(see(2), "durable/x").await?;
        let host = cluster.worker("host", &["durable"]).await?;
        assert_eq!(host.send(see(3), "durable/x").await?.seen, [1, 2, 3]);
        assert_eq!(host.send(see(4), "durable/x").await?.seen, [1, 2, 3, 4]);
        Ok(())
    });
}

#[test]
fn database_that_has_gone_back_is_reported_and_takes_new_mail() {
    on_postgres(async |mut cluster| {
        let host = cluster.worker("host", &["durable"]).await?;
        host.send(see(1), "durable/x").await?;
        let edit = |cluster: &mut Cluster, command: &str| {
            let server = cluster.server.postgres();
            server.stop();
            run(Command::new("sh").args(["-ec", command]).current_dir(server.folder()));
            server.revive();
        };
        edit(&mut cluster, "cp -a data older");
        for n in 2..50 {
            host.send(see(n), "durable/x").await?;
        }
        edit(&mut cluster, "rm -r data; mv older data");
        let letter = host.dead_letters().next().await.unwrap();
        assert!(letter.reason().to_string().contains("gone back"), "{letter:?}");
        assert_eq!(host.send(see(50), "durable/x").await?.seen, [1, 50]);
        Ok(())
    });
}

#[test]
fn lost_commit_is_reported_also_if_no_lease_was_lost_with_it() {
    on_postgres(async |mut cluster| {
        cluster.lease = SECOND;
        let host = cluster.worker("host", &["durable"]).await?;
        host.send(see(1), "durable/x").await?;
        cluster.server.postgres().sql("UPDATE agentbus.commits SET serial = serial - 1");
        let letter = host.dead_letters().next().await.unwrap();
        assert!(letter.reason().to_string().contains("gone back"), "{letter:?}");
        Ok(())
    });
}
