//! Accepts connections, and serves HTTP/2 on each.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use agentbus::BoxError;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::roster::{Client, Roster};
use super::{auth, service};
use crate::error::explain;
use crate::settings::STEP_TIMEOUT;
use crate::socket::{Socket, tune};

const MAX_CONNECTIONS: u32 = 1024;
/// For one connection. The workers of one Python process share theirs.
const MAX_CALLS: u32 = 2048;

pub(super) struct Server {
    pub(super) roster: Arc<Roster>,
    tls: Option<TlsAcceptor>,
    token: Option<String>,
    places: Arc<Semaphore>,
}

impl Server {
    pub(super) fn start(
        listener: TcpListener,
        roster: Arc<Roster>,
        tls: Option<TlsAcceptor>,
        token: Option<String>,
    ) -> Arc<Self> {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS as usize));
        let server = Arc::new(Self { roster, tls, token, places });
        let node = &server.roster.node;
        let accept = server.clone().accept(listener);
        node.tasks.spawn(node.closing.clone().run_until_cancelled_owned(accept));
        server
    }

    /// Gives the workers a while to read what is queued for them.
    pub(super) async fn close(&self) {
        self.roster.node.closing.cancel();
        let _ = timeout(STEP_TIMEOUT, self.places.acquire_many(MAX_CONNECTIONS)).await;
        self.roster.node.tasks.end().await;
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        while let Ok(place) = self.places.clone().acquire_owned().await {
            let (stream, address) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(target: "agentbus", %error, "cannot accept a connection");
                    // It is likely short of file descriptors, and would fail again at once.
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let server = self.clone();
            self.roster.node.tasks.spawn(async move {
                if let Err(error) = server.attend(stream, address).await {
                    let error = explain(&*error);
                    tracing::info!(target: "agentbus", %address, error, "a connection has ended");
                }
                drop(place);
            });
        }
    }

    /// A stranger keeps its place only for a while, and does not hold up closing.
    async fn attend(
        self: Arc<Self>,
        stream: TcpStream,
        address: SocketAddr,
    ) -> Result<(), BoxError> {
        let admitted = CancellationToken::new();
        let is_stranger = async {
            let _ = timeout(STEP_TIMEOUT, self.roster.node.closing.cancelled()).await;
            !admitted.is_cancelled()
        };
        tokio::select! {
            served = self.serve(stream, address, admitted.clone()) => served,
            true = is_stranger => Err("it has made no call that was allowed".into()),
        }
    }

    async fn serve(
        self: &Arc<Self>,
        stream: TcpStream,
        address: SocketAddr,
        admitted: CancellationToken,
    ) -> Result<(), BoxError> {
        tune(&stream)?;
        let socket: Box<dyn Socket> = match &self.tls {
            Some(tls) => Box::new(tls.accept(stream).await?),
            None => Box::new(stream),
        };
        let service = service_fn(|request: hyper::Request<_>| {
            let id = auth::admit(request.headers(), self.token.as_deref());
            let client = id.map(|id| Client { id, address }).inspect(|_| admitted.cancel());
            let roster = self.roster.clone();
            async move {
                Ok::<_, Infallible>(match client {
                    Ok(client) => service::call(&roster, &client, request).await,
                    Err(status) => status.into_http(),
                })
            }
        });
        let node = &self.roster.node;
        let mut builder = http2::Builder::new(node.tasks.clone());
        builder.max_concurrent_streams(MAX_CALLS);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(socket), service));
        if let Some(served) = node.closing.run_until_cancelled(&mut connection).await {
            return Ok(served?);
        }
        connection.as_mut().graceful_shutdown();
        Ok(connection.await?)
    }
}
