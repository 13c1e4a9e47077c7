//! URLs, logins, TLS, poolers, and the first start.

use std::process::{Child, Stdio};

use agentbus::prelude::*;
use agentbus_postgres::Postgres;
use futures_util::future::try_join_all;

use super::{on_postgres, start, until_sql};
use crate::connecting::certify;
use crate::fixtures::*;
use crate::nats_server::free_port;
use crate::postgres_server::{PostgresServer, as_owner};

/// A server on which all but `postgres` need what `method` says.
fn guarded(method: &str, prepare: impl FnOnce(&PostgresServer) -> String) -> PostgresServer {
    let mut server = PostgresServer::stopped(tempfile::tempdir().unwrap(), "fsync = off");
    let rules = format!("local all all trust\nhost all postgres 127.0.0.1/32 trust\n{method}\n");
    std::fs::write(server.data().join("pg_hba.conf"), rules).unwrap();
    std::fs::write(server.data().join("postgresql.auto.conf"), prepare(&server)).unwrap();
    server.revive();
    server.sql("CREATE USER ann PASSWORD 'p@ss /?''1'; GRANT CREATE ON DATABASE postgres TO ann");
    server
}

#[tokio::test]
async fn each_usual_form_of_url_logs_in() -> Result<()> {
    let server = guarded("host all all 127.0.0.1/32 scram-sha-256", |_| String::new());
    let (port, folder, password) = (server.port, server.folder().display(), "p%40ss%20%2F%3F'1");
    for url in [
        format!("postgres://ann:{password}@127.0.0.1:{port}/postgres"),
        format!(
            " postgresql://ann:{password}@localhost:{port}/postgres?sslmode=disable&application_name=a@b\n"
        ),
        format!(
            "postgres://127.0.0.1:{port}/postgres?user=ann&password={password}&sslmode=allow&client_encoding=UTF8"
        ),
        format!("postgres://ann:{password}@127.0.0.1:{},127.0.0.1:{port}/postgres", free_port()),
        format!("postgres:///postgres?host={folder}&port={port}&user=ann"),
        format!(
            r"host=127.0.0.1 sslmode = 'prefer' port={port} user=ann password='p@ss /?\'1' dbname=postgres"
        ),
    ] {
        start(Postgres::new(&url)).await.map_err(|it| Error::other(format!("{url}: {it}")))?;
    }
    let wrong =
        start(Postgres::new(format!("postgres://ann:guess@127.0.0.1:{port}/postgres"))).await;
    assert_fails(
        wrong,
        ErrorKind::Transport,
        &[&format!("127.0.0.1:{port}"), "password authentication failed"],
    );
    Ok(())
}

#[tokio::test]
async fn failed_start_has_the_address_and_the_cause_but_not_the_password() {
    let at = format!("127.0.0.1:{}", free_port());
    for (url, kind, cause) in [
        (format!("postgres://ann:hunter2@{at}/shop"), ErrorKind::Transport, &*at),
        (format!("postgres://{at}/shop?password=hunter2"), ErrorKind::Transport, "refused"),
        (
            format!("postgres://ann:a@hunter2@{at}/shop"),
            ErrorKind::InvalidOption,
            "percent-encoded",
        ),
        (
            format!("postgres://ann:a?hunter2=b@{at}/shop"),
            ErrorKind::InvalidOption,
            "percent-encoded",
        ),
        (
            format!("postgres://ann:a@b?hunter2=c@{at}/shop"),
            ErrorKind::InvalidOption,
            "percent-encoded",
        ),
        (
            format!("postgres://ann:hunter2@{at}/shop?pgbouncer=true"),
            ErrorKind::InvalidOption,
            "pgbouncer",
        ),
        (
            format!("postgres://ann:hunter2@{at}/shop?sslmode=on"),
            ErrorKind::InvalidOption,
            "verify-full",
        ),
        (format!("mysql://ann:hunter2@{at}/shop?a=b"), ErrorKind::InvalidOption, "postgres://"),
        ("host=127.0.0.1 password=a hunter2=b".to_owned(), ErrorKind::InvalidOption, "postgres://"),
        (
            format!("postgres://{at}/shop?password=a&hunter2=b"),
            ErrorKind::InvalidOption,
            "percent-encoded",
        ),
        (String::new(), ErrorKind::InvalidOption, "postgres://"),
    ] {
        let postgres = Postgres::new(&url);
        let shown = format!(
            "{postgres:?} {:?}",
            assert_fails(start(Postgres::new(&url)).await, kind, &[cause])
        );
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}

#[tokio::test]
async fn sslmode_checks_what_it_does_in_psql() -> Result<()> {
    let server = guarded("hostssl all all 127.0.0.1/32 trust clientcert=verify-ca", |server| {
        ["ca", "server", "client"].into_iter().for_each(|name| certify(server.folder(), name));
        "ssl = on\nssl_cert_file = '../server.pem'\nssl_key_file = '../server.key'\nssl_ca_file = '../ca.pem'".to_owned()
    });
    let stranger = tempfile::tempdir()?;
    certify(stranger.path(), "ca");
    let (port, own, other) = (server.port, server.folder().display(), stranger.path().display());
    let (trusted, untrusted) =
        (format!("sslrootcert={own}/ca.pem"), format!("sslrootcert={other}/ca.pem"));
    for (host, settings, refusal) in [
        ("127.0.0.1", String::new(), None),
        ("localhost", "sslmode=require".to_owned(), None),
        ("localhost", format!("sslmode=verify-ca&{trusted}"), None),
        ("127.0.0.1", format!("sslmode=verify-full&{trusted}"), None),
        ("localhost", format!("sslmode=verify-full&{trusted}"), Some("not valid for name")),
        ("127.0.0.1", format!("sslmode=require&{untrusted}"), Some("certificate")),
        ("127.0.0.1", "sslmode=verify-full".to_owned(), Some("certificate")),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=absent.pem".to_owned(), Some("absent.pem")),
        ("127.0.0.1", "sslmode=disable".to_owned(), Some("no encryption")),
    ] {
        let url = format!(
            "postgres://ann@{host}:{port}/postgres?sslcert={own}/client.pem&sslkey={own}/client.key&{settings}"
        );
        match refusal {
            Some(cause) => {
                drop(assert_fails(start(Postgres::new(url)).await, ErrorKind::Transport, &[cause]))
            }
            None => start(Postgres::new(url)).await?,
        }
    }
    let plain = PostgresServer::start();
    assert_fails(
        start(Postgres::new(plain.url() + "?sslmode=require")).await,
        ErrorKind::Transport,
        &["TLS"],
    );
    Ok(())
}

#[tokio::test]
async fn host_that_is_silent_does_not_hide_the_next() -> Result<()> {
    let (silent, server) = (std::net::TcpListener::bind("127.0.0.1:0")?, PostgresServer::start());
    let hosts = format!("{},127.0.0.1:{}", silent.local_addr()?, server.port);
    start(Postgres::new(format!("postgres://postgres@{hosts}/postgres?connect_timeout=1"))).await
}

#[tokio::test]
async fn workers_that_start_at_once_make_the_tables_once() -> Result<()> {
    let server = PostgresServer::with("fsync = off\ndefault_transaction_isolation = serializable");
    server.sql("CREATE PUBLICATION changes FOR ALL TABLES");
    try_join_all((0..8).map(|_| start(Postgres::new(server.url()).schema("Shop-1")))).await?;
    assert_eq!(server.sql(r#"SELECT count(*) FROM "Shop-1".meta"#), "1");
    assert_eq!(server.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"), "0");
    Ok(())
}

#[tokio::test]
async fn database_that_cannot_be_used_is_refused_with_the_cause() -> Result<()> {
    let server = PostgresServer::start();
    let at = |user: &str, database: &str| {
        Postgres::new(format!("postgres://{user}@127.0.0.1:{}/{database}", server.port))
    };
    let refuses = async |postgres, cause| {
        _ = assert_fails(start(postgres).await, ErrorKind::Transport, &[cause])
    };
    server.sql("CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0");
    refuses(at("postgres", "latin"), "UTF8").await;
    refuses(at("postgres", "absent"), "\"absent\" does not exist").await;
    server.sql("CREATE USER bo; CREATE USER reader; ALTER USER reader SET default_transaction_read_only = on");
    refuses(at("reader", "postgres"), "does not allow writes").await;
    refuses(at("bo", "postgres"), "permission denied").await;

    // A schema of one's own is enough.
    server.sql(
        "CREATE SCHEMA agentbus AUTHORIZATION bo; CREATE SCHEMA taken; CREATE TABLE taken.mail ()",
    );
    start(at("bo", "postgres")).await?;
    refuses(at("postgres", "postgres").schema("taken"), "\"mail\" already exists").await;
    refuses(at("bo", "postgres").partitions(3), "16 partitions").await;
    server.sql("ALTER SCHEMA agentbus RENAME TO old");
    refuses(at("bo", "postgres").schema("old"), "renamed").await;
    server.sql(
        "CREATE OR REPLACE FUNCTION old.agentbus_format() RETURNS int LANGUAGE sql AS 'SELECT 99'",
    );
    refuses(at("bo", "postgres").schema("old"), "format 99").await;
    assert_fails(
        start(at("bo", "postgres").schema("a\"; --")).await,
        ErrorKind::InvalidOption,
        &["schema"],
    );
    Ok(())
}

#[test]
fn worker_has_six_connections_at_most_and_none_once_it_has_closed() {
    on_postgres(async |mut cluster| {
        const COUNT: &str =
            "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'agentbus'";
        cluster.lease = SECOND;
        let host = cluster.worker("host", &["durable"]).await?;
        let ask = |key: u32| {
            host.send(see(key), ("durable", key.to_string())).message_id("a").into_future()
        };
        try_join_all((0..2000).map(ask)).await?;
        until_sql(&mut cluster, COUNT, "6").await;
        host.close().await?;
        until_sql(&mut cluster, COUNT, "0").await;
        Ok(())
    });
}

struct PgBouncer(Child);

impl Drop for PgBouncer {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn pgbouncer_in_transaction_mode_works_with_a_url_to_listen_at() {
    on_postgres(async |mut cluster| {
        let (server, port) = (cluster.server.postgres(), free_port());
        let config = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 3\n",
            server.port
        );
        std::fs::write(server.folder().join("pgbouncer.ini"), config)?;
        let pooler = as_owner(server.folder(), "pgbouncer")
            .arg("pgbouncer.ini")
            .stderr(Stdio::null())
            .spawn();
        let Ok(_pooler) = pooler.map(PgBouncer) else {
            eprintln!("skipped, as there is no `pgbouncer` on the PATH");
            return Ok(());
        };
        eventually(async || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
        let pooled = || Postgres::new(format!("postgres://postgres@127.0.0.1:{port}/postgres"));
        assert_fails(start(pooled()).await, ErrorKind::Transport, &["PgBouncer", "`listen_url`"]);

        let direct = || pooled().listen_url(cluster.server.url());
        let _host = cluster.worker_on(direct(), "host", &["durable", "plain"]).await?;
        let client = cluster.worker_on(direct(), "client", &[]).await?;
        for n in 0..50 {
            client
                .send(act([Step::See(n), Step::Ask(see(n), "plain/x".into())]), "durable/x")
                .await?;
        }
        assert_eq!(seen(&client, "plain/x").await?, Vec::from_iter(0..50));
        Ok(())
    });
}
