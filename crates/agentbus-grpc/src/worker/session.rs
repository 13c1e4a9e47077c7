//! Keeps a channel to the host open, and opens another when it ends.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use agentbus::{BoxError, Error, ErrorKind, Result};
use futures_util::stream;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::claims::{Claims, Registrar};
use super::client::{Client, Dialer};
use crate::error::{explain, in_doubt, refused};
use crate::inbound::{Answer, Inbound, Router};
use crate::node::Node;
use crate::peer::{Attached, Peer, Room};
use crate::proto::{self, Event, Frame, RegisterAgent, Request};
use crate::settings::STEP_TIMEOUT;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// Between tries to connect, and to register what the host has refused.
const MAX_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Session {
    pub(super) node: Node,
    dialer: Dialer,
    claims: Arc<Claims>,
    /// The host, or why there is none.
    host: Mutex<Result<Arc<Peer>, String>>,
    /// Hears how the first try went.
    starter: Mutex<Option<oneshot::Sender<Result<(), String>>>>,
}

impl Session {
    /// Fails if the first try does.
    pub(super) async fn start(
        node: Node,
        dialer: Dialer,
        claims: Arc<Claims>,
    ) -> Result<Arc<Self>, BoxError> {
        let (guard, (starter, first_try)) = (node.tasks.guard(), oneshot::channel());
        let (host, starter) = (Mutex::new(Err(String::new())), Mutex::new(Some(starter)));
        let session = Arc::new(Self { node, dialer, claims, host, starter });
        session.node.tasks.spawn(session.clone().persist());
        first_try.await.map_err(|_| "the runtime has closed")??;
        guard.disarm();
        Ok(session)
    }

    pub(super) fn host(&self) -> Result<Arc<Peer>> {
        self.host.lock().clone().map_err(|cause| {
            let text = format!("cannot reach the host at {}: {cause}", self.dialer.authority);
            refused(ErrorKind::Transport, text)
        })
    }

    /// A Python host drops what it has not read when a channel ends, so this waits until it has.
    pub(super) async fn close(&self) -> Result<()> {
        self.node.closing.cancel();
        let is_read = match self.host() {
            // If the host has gone meanwhile, what was queued for it is accounted for.
            Ok(host) => timeout(STEP_TIMEOUT, self.round_trip(&host)).await.is_ok(),
            Err(_) => true,
        };
        self.node.tasks.end().await;
        let text = format!("the host at {} may lack the last messages", self.dialer.authority);
        if is_read { Ok(()) } else { Err(in_doubt(ErrorKind::Timeout, text)) }
    }

    async fn persist(self: Arc<Self>) {
        let mut pause = FIRST_PAUSE;
        loop {
            let Err(cause) = self.attend().await;
            let cause = explain(&*cause);
            let was_open = std::mem::replace(&mut *self.host.lock(), Err(cause.clone())).is_ok();
            if let Some(starter) = self.starter.lock().take() {
                return drop(starter.send(Err(cause)));
            }
            let host = self.dialer.authority.as_str();
            tracing::warn!(target: "agentbus", host, cause, "cannot reach the host");
            pause = if was_open { FIRST_PAUSE } else { MAX_PAUSE.min(pause * 2) };
            sleep(pause).await;
        }
    }

    /// One connection, from its start to its end.
    async fn attend(&self) -> Result<Infallible, BoxError> {
        let tasks = self.node.tasks.group();
        let _guard = tasks.guard();
        let client =
            timeout(STEP_TIMEOUT, self.dialer.dial(&tasks)).await.map_err(|_| silent())??;
        let name = format!("the host at {}", self.dialer.authority);
        let host = Attached(Peer::new(name, self.node.clone()));
        let (writer, mut written) = mpsc::channel(1);
        let read = async {
            let outgoing = stream::poll_fn(move |cx| written.poll_recv(cx));
            let frames = client.open_channel(outgoing, self.node.limits.incoming()).await?;
            Inbound::new(host.0.clone()).read(frames, self).await;
            host.close(host.lost());
            Err(host.closed().await.into())
        };
        tokio::select! {
            biased;
            ended = read => ended,
            ended = self.write(&client, &host.0, &writer) => ended,
        }
    }

    async fn write(
        &self,
        client: &Client,
        host: &Arc<Peer>,
        writer: &mpsc::Sender<Frame>,
    ) -> Result<Infallible, BoxError> {
        let next = async || {
            let permit = writer.reserve().await.map_err(|_| host.lost())?;
            Ok::<_, Error>((permit, host.next().await?.ok_or_else(|| host.lost())?))
        };
        let agent_type = self.claims.own_type.clone();
        client.call(proto::REGISTER_AGENT, RegisterAgent { agent_type }).await?;
        // A Python host loses the messages of a type whose channel it has not yet seen.
        let mut opened = std::pin::pin!(timeout(STEP_TIMEOUT, self.round_trip(host)));
        loop {
            tokio::select! {
                opened = &mut opened => break opened.map_err(|_| silent())??,
                next = next() => next.map(|(permit, frame)| permit.send(frame))?,
            }
        }
        let (mut registrar, mut retry) = (Registrar::new(&self.claims, client), None);
        *self.host.lock() = Ok(host.clone());
        if let Some(starter) = self.starter.lock().take() {
            let _ = starter.send(Ok(()));
        }
        loop {
            let next = tokio::select! {
                biased;
                () = registrar.falls_behind() => None,
                () = sleep_until(retry.unwrap_or_else(Instant::now)), if retry.is_some() => None,
                next = next() => Some(next?),
            };
            // A listener must be subscribed before anything that was sent after it was made.
            if next.is_none() || registrar.is_behind() {
                retry = (!registrar.catch_up().await?).then(|| Instant::now() + MAX_PAUSE);
            }
            if let Some((permit, frame)) = next {
                permit.send(frame);
            }
        }
    }

    /// Sends this worker a request by way of the host, which by then has read all before it. It has no
    /// payload, so it is refused without troubling the runtime.
    async fn round_trip(&self, host: &Arc<Peer>) -> Result<()> {
        let target =
            proto::AgentId { agent_type: self.claims.own_type.clone(), key: String::new() };
        let request = Request { target: Some(target), ..Request::default() };
        host.ask(request, Room::Reserve)?.await.map(drop)
    }
}

impl Router for Session {
    fn relay(&self, _request: &Request) -> Result<Option<Answer>> {
        Ok(None)
    }

    /// The runtime has delivered its own publishes already.
    fn spread(&self, event: &Event) -> Result<bool> {
        Ok(!event.is_from(self.node.id))
    }
}

fn silent() -> String {
    format!("no answer within {STEP_TIMEOUT:?}")
}
