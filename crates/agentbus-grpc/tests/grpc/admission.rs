//! Tokens, TLS, and settings that are wrong.

use std::path::Path;
use std::process::Command;

use agentbus::prelude::*;
use agentbus::transport::Transport;
use agentbus_grpc::{Host, Worker};

use crate::agents::*;
use crate::python::Python;
use crate::support::*;

async fn start(transport: impl Transport) -> Result<Runtime> {
    let runtime = Runtime::builder().transport(transport).single_threaded();
    soon(runtime.start()).await?;
    Ok(runtime)
}

async fn serve(host: Host) -> Result<(Runtime, String)> {
    let (host, address) = on_any_port(host);
    let (runtime, (tell, _)) = (start(host).await?, tokio::sync::mpsc::unbounded_channel());
    runtime.register("rust", move |_id| Doubler(tell.clone())).await?;
    Ok((runtime, address))
}

async fn double(worker: Worker) -> Result<()> {
    let runtime = start(worker).await?;
    assert_eq!(soon(runtime.send(number(2), "rust/a")).await?, number(4));
    runtime.close().await
}

/// Makes `ca`, and `host` and `worker` which it has signed, each as a `.pem` and a `.key`.
fn certify(folder: &Path) {
    let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
                  -addext subjectAltName=IP:127.0.0.1";
    for (name, options) in [("ca", ""), ("host", signed), ("worker", signed)] {
        let arguments = format!(
            "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
             -subj /CN={name} -out {name}.pem -keyout {name}.key {options}"
        );
        let mut openssl = Command::new("openssl");
        let output = openssl.current_dir(folder).args(arguments.split_whitespace()).output();
        assert!(output.expect("this test needs `openssl`").status.success());
    }
}

#[tokio::test]
async fn a_token_is_required_and_never_shown() -> TestResult {
    let host = Host::new().token("s3cret");
    let shown = format!("{host:?} {:?}", Worker::new("s3cret@127.0.0.1:1").token("s3cret"));
    assert!(shown.contains("127.0.0.1:50051") && !shown.contains("s3cret"), "{shown}");
    let (_host, address) = serve(host).await?;
    double(Worker::new(&address).token("s3cret")).await?;
    for worker in [Worker::new(&address), Worker::new(&address).token("s3cre")] {
        let error = assert_fails(double(worker).await, ErrorKind::Transport, "token is missing");
        assert!(!format!("{error:?}").contains("s3cre"));
    }

    need_python!();
    let mut python = Python::start();
    py!(python, "join", "py", address, {"token": "s3cret"})?;
    assert_eq!(py!(python, "send", "py", "rust/a", "Number", 2)?, 4);
    assert_raises(py!(python, "join", "b", address, {"token": "other"}), "UNAUTHENTICATED");
    assert_raises(py!(python, "join", "b", address), "UNAUTHENTICATED");
    Ok(())
}

#[tokio::test]
async fn tls_checks_both_sides() -> TestResult {
    let folder = tempfile::tempdir()?;
    certify(folder.path());
    let file = |name| folder.path().join(name);
    let secure = || Host::new().certificate(file("host.pem"), file("host.key"));
    let trusting = |address: &str| Worker::new(address).root_certificates(file("ca.pem"));

    let (_host, address) = serve(secure().root_certificates(file("ca.pem"))).await?;
    double(trusting(&address).client_certificate(file("worker.pem"), file("worker.key"))).await?;
    assert_fails(double(trusting(&address)).await, ErrorKind::Transport, "cannot join");
    let (_host, plain) = serve(Host::new()).await?;
    assert_fails(double(trusting(&plain)).await, ErrorKind::Transport, "cannot join");
    let (_host, address) = serve(secure()).await?;
    double(trusting(&address)).await?;
    assert_fails(double(Worker::new(&address)).await, ErrorKind::Transport, "cannot join");
    let untrusting = Worker::new(format!("tls://{address}"));
    assert_fails(double(untrusting).await, ErrorKind::Transport, "certificate");

    let swapped = Host::new().certificate(file("host.key"), file("host.pem"));
    assert_fails(serve(swapped).await, ErrorKind::Transport, "host.key holds no certificate");

    need_python!();
    let mut python = Python::start();
    py!(python, "dial", "py", address, file("ca.pem"))?;
    let listed = py!(python, "call", "py", "GetSubscriptions", {})?;
    assert_eq!(listed["subscriptions"][0]["typePrefixSubscription"]["agentType"], "rust");
    Ok(())
}

#[tokio::test]
async fn wrong_settings_are_named() -> TestResult {
    for (host, kind, mention) in [
        (Host::new().max_message_bytes(10), ErrorKind::InvalidOption, "max_message_bytes"),
        (Host::new().max_queued_bytes(0), ErrorKind::InvalidOption, "max_queued_bytes"),
        (Host::new().token("two words"), ErrorKind::InvalidOption, "no spaces"),
        (Host::new().root_certificates("ca.pem"), ErrorKind::Transport, "needs a `certificate`"),
        (Host::new().certificate("absent.pem", "absent.key"), ErrorKind::Transport, "absent.pem"),
    ] {
        assert_fails(serve(host).await, kind, mention);
    }
    for address in ["127.0.0.1", "http://127.0.0.1:1", "ann:s3cret@127.0.0.1:1", ""] {
        let error =
            assert_fails(start(Worker::new(address)).await, ErrorKind::Transport, "HOST:PORT");
        assert!(!error.to_string().contains("s3cret"));
    }
    Ok(())
}

#[tokio::test]
async fn a_host_has_its_port_until_it_closes() -> TestResult {
    let (host, address) = serve(Host::new()).await?;
    assert_fails(start(Host::new().bind(&address)).await, ErrorKind::Transport, &address);
    let worker = start(Worker::new(&address)).await?;
    host.close().await?;
    assert_fails(start(Worker::new(&address)).await, ErrorKind::Transport, "refused");

    let host = start(Host::new().bind(&address)).await?;
    let (tell, _) = tokio::sync::mpsc::unbounded_channel();
    worker.register("rust", move |_id| Doubler(tell.clone())).await?;
    eventually(async || host.send(number(1), "rust/a").await.is_ok()).await;
    Ok(())
}
