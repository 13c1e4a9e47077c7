//! Serves a router until the process is asked to end.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use agentbus::{Error, Result};
use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::serve::ListenerExt;
use futures_util::future::BoxFuture;
use tokio::net::TcpListener;

use super::gateway::Gateway;

/// A socket that listens, and a watch for Ctrl-C and `SIGTERM`. A program that has its own server needs none.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    signal: BoxFuture<'static, ()>,
    grace: Duration,
}

impl Server {
    /// Listens on this address. From now on, Ctrl-C does not end the process by itself.
    pub async fn bind(address: SocketAddr) -> Result<Self> {
        let bound = TcpListener::bind(address).await;
        let listener =
            bound.map_err(|error| Error::other(format!("cannot listen on {address}: {error}")))?;
        let grace = Duration::from_secs(5);
        Ok(Self { address: listener.local_addr()?, listener, signal: signal()?, grace })
    }

    /// How long open requests, and then the agents, get to finish. The default is 5 seconds for each.
    #[must_use]
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until a signal comes. Then it ends the streams of runs, lets other requests finish, and shuts the
    /// gateway's runtime down. It fails with what that reports. Dropping the future stops the listening.
    pub async fn serve(self, gateway: &Gateway, router: Router<Gateway>) -> Result<()> {
        let (Self { listener, signal, grace, .. }, draining) = (self, &gateway.0.draining);
        let router = router.layer(DefaultBodyLimit::max(gateway.max_body_bytes()));
        // Without this, a token would wait for the client to acknowledge the one before.
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let serving = axum::serve(listener, router.with_state(gateway.clone()));
        let grace_period = async {
            signal.await;
            draining.cancel();
            tokio::time::sleep(grace).await;
        };
        tokio::select! {
            served = serving.with_graceful_shutdown(draining.clone().cancelled_owned()) => served?,
            () = grace_period => {}
        }
        gateway.runtime().shutdown(grace).await?.failures.map_or(Ok(()), Err)
    }
}

#[cfg(unix)]
fn signal() -> io::Result<BoxFuture<'static, ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(Box::pin(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }))
}

#[cfg(windows)]
fn signal() -> io::Result<BoxFuture<'static, ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(Box::pin(async move { interrupt.recv().await.unwrap_or_default() }))
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Server").field(&self.address).finish()
    }
}
