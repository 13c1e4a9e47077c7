//! Sets up a system with a Rust runtime at either end.

use std::fmt::Debug;
use std::net::TcpListener;
use std::time::Duration;

use agentbus::prelude::*;
use agentbus::{BoxError, RuntimeBuilder};
use agentbus_grpc::{Host, Worker};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::agents::Doubler;
use crate::python::Python;

pub(crate) type TestResult = Result<(), BoxError>;

/// What the Rust runtime is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Host,
    Worker,
}

/// A Rust runtime with the type `rust`, and a Python worker with the type `py`.
pub(crate) struct System {
    pub(crate) runtime: Runtime,
    pub(crate) address: String,
    /// It is the host too, unless the runtime is.
    pub(crate) python: Python,
    seen: UnboundedReceiver<String>,
}

impl System {
    pub(crate) async fn start(role: Role) -> Result<Self, BoxError> {
        Self::with(role, Runtime::builder(), Host::new()).await
    }

    pub(crate) async fn with(
        role: Role,
        builder: RuntimeBuilder,
        host: Host,
    ) -> Result<Self, BoxError> {
        let mut python = Python::start();
        let (builder, address) = if role == Role::Host {
            let (host, address) = on_any_port(host);
            (builder.transport(host), address)
        } else {
            let address = py!(python, "host", "127.0.0.1:0")?.as_str().unwrap().to_owned();
            (builder.transport(Worker::new(&address)), address)
        };
        let (runtime, (tell, seen)) = (builder.multi_threaded(), unbounded_channel());
        runtime.register("rust", move |_id| Doubler(tell.clone())).await?;
        runtime.start().await?;
        py!(python, "join", "py", address)?;
        Ok(Self { runtime, address, python, seen })
    }

    /// The next thing that a Rust agent has seen.
    pub(crate) async fn seen(&mut self) -> String {
        soon(self.seen.recv()).await.unwrap()
    }

    /// Another process, with a worker that has this type.
    pub(crate) async fn another(&self, name: &str) -> Result<Python, BoxError> {
        let mut python = Python::start();
        py!(python, "join", name, self.address)?;
        Ok(python)
    }
}

pub(crate) fn on_any_port(host: Host) -> (Host, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (host.listener(listener), address)
}

/// Makes a hang a failure.
pub(crate) async fn soon<F: IntoFuture>(work: F) -> F::Output {
    tokio::time::timeout(Duration::from_secs(300), work).await.expect("it hangs")
}

/// For a change that the protocol gives no word of.
pub(crate) async fn eventually(mut has_happened: impl AsyncFnMut() -> bool) {
    let mut ticks = tokio::time::interval(Duration::from_millis(20));
    soon(async {
        while !has_happened().await {
            ticks.tick().await;
        }
    })
    .await;
}

#[track_caller]
pub(crate) fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, mention: &str) -> Error {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(mention), "{error:?}");
    error
}

#[track_caller]
pub(crate) fn assert_raises<T: Debug>(result: Result<T, String>, mention: &str) {
    let text = result.unwrap_err();
    assert!(text.contains(mention), "{text}");
}
