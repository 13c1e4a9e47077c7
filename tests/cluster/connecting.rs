//! A server that cannot be used fails the start, with its address and the cause.

use std::path::Path;
use std::process::Command;

use agentbus::prelude::*;
use agentbus_nats::Nats;

use crate::fixtures::*;
use crate::nats_server::free_port;

const JETSTREAM: &str = "jetstream { store_dir: data }";

async fn start(nats: Nats) -> Result<()> {
    let runtime = Runtime::builder().transport(nats).multi_threaded();
    runtime.start().await?;
    runtime.close().await
}

#[tokio::test]
async fn absent_server_is_named_without_its_password() {
    let address = format!("127.0.0.1:{}", free_port());
    for (url, cause) in [
        (format!("nats://ann:hunter2@{address}"), "refused"),
        (format!("nats://hunter2@{address}"), "refused"),
        (format!("ftp://ann:hunter2,x@{address}"), "no NATS URL"),
    ] {
        assert!(!format!("{:?}", Nats::new(&url).token("hunter2")).contains("hunter2"));
        let error =
            assert_fails(start(Nats::new(url)).await, ErrorKind::Transport, &[&address, cause]);
        assert!(!format!("{error} {error:?}").contains("hunter2"));
    }
}

#[tokio::test]
async fn server_without_jetstream_is_refused() {
    let server = NatsServer::with("");
    assert_fails(
        start(Nats::new(server.url())).await,
        ErrorKind::Transport,
        &[&server.url(), "no JetStream"],
    );
}

#[tokio::test]
async fn wrong_settings_say_what_is_wrong() -> Result<()> {
    let server = NatsServer::start();
    let nats = || Nats::new(server.url());
    for (nats, mention) in [
        (nats().namespace("a.>"), "namespace"),
        (nats().replicas(0), "replicas"),
        (nats().partitions(0), "partitions"),
        (nats().lease(SECOND / 100), "lease"),
    ] {
        assert_fails(start(nats).await, ErrorKind::InvalidOption, &[mention]);
    }
    assert_fails(start(nats().replicas(3)).await, ErrorKind::Transport, &["replicas"]);
    assert_fails(
        start(nats().credentials_file("absent.creds")).await,
        ErrorKind::Transport,
        &["absent.creds"],
    );
    start(nats()).await?;
    assert_fails(
        start(nats().partitions(3)).await,
        ErrorKind::Transport,
        &["16 partitions, not 3"],
    );
    Ok(())
}

#[tokio::test]
async fn password_and_token_log_in() -> Result<()> {
    let server = NatsServer::with(&format!(
        "{JETSTREAM}\nauthorization {{ user: ann, password: \"p@ss/1\" }}"
    ));
    start(Nats::new(server.url()).password("ann", "p@ss/1")).await?;
    start(Nats::new(format!("nats://ann:p%40ss%2F1@127.0.0.1:{}", server.port))).await?;
    let wrong = start(Nats::new(server.url()).password("ann", "guess")).await;
    assert_fails(wrong, ErrorKind::Transport, &["authorization"]);

    let server = NatsServer::with(&format!("{JETSTREAM}\nauthorization {{ token: secret }}"));
    start(Nats::new(server.url()).token("secret")).await
}

/// Makes `NAME.pem` and `NAME.key`. All but `ca` are signed by that.
pub(crate) fn certify(folder: &Path, name: &str) {
    let mut openssl = Command::new("openssl");
    let request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    let files = format!("-subj /CN={name} -out {name}.pem -keyout {name}.key");
    openssl.current_dir(folder).args(request.split(' ')).args(files.split(' '));
    if name != "ca" {
        let leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
        openssl.args("-CA ca.pem -CAkey ca.key".split(' ')).args(leaf.split(' '));
    }
    assert!(openssl.output().expect("this test needs `openssl`").status.success());
}

#[tokio::test]
async fn tls_checks_both_sides() -> Result<()> {
    // Whatever asks rustls for its default provider now panics, as it does where a program has two.
    #[allow(deprecated, reason = "it is the provider that the crate has")]
    let mut useless = async_nats::rustls::crypto::ring::default_provider();
    useless.cipher_suites.clear();
    useless.install_default().unwrap();
    let folder = tempfile::tempdir()?;
    ["ca", "server", "client"].into_iter().for_each(|name| certify(folder.path(), name));
    let [ca, certificate, key] =
        ["ca.pem", "server.pem", "server.key"].map(|it| folder.path().join(it));
    let tls = format!(
        "tls {{ cert_file: {certificate:?}, key_file: {key:?}, ca_file: {ca:?}, verify: true }}"
    );
    let server = NatsServer::with(&format!("{JETSTREAM}\n{tls}"));
    let known = |nats: Nats| {
        nats.client_certificate(folder.path().join("client.pem"), folder.path().join("client.key"))
    };

    start(known(Nats::new(server.url())).root_certificates(&ca)).await?;
    assert_fails(
        start(known(Nats::new(server.url()))).await,
        ErrorKind::Transport,
        &["certificate"],
    );
    assert_fails(
        start(Nats::new(server.url()).root_certificates(&ca)).await,
        ErrorKind::Transport,
        &[],
    );
    let plain = NatsServer::start();
    assert_fails(
        start(Nats::new(plain.url()).root_certificates(&ca)).await,
        ErrorKind::Transport,
        &[],
    );
    Ok(())
}
