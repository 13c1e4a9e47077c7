//! Takes in a message from another runtime, and follows what comes of it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, FutureExt, ready};
use futures_util::stream::{BoxStream, FuturesUnordered, Stream, StreamExt};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::calls::{self, Call};
use super::commands::RemoteCommand;
use super::deadlock::Probe;
use super::peers::Remote;
use super::scope_news::scope_news;
use super::stored::Stored;
use crate::agent::AgentType;
use crate::backpressure::{Full, Limit, WhenFull};
use crate::cell::{Cell, Route};
use crate::commit::{CommitFuture, CommitSender};
use crate::config::Persistence;
use crate::context::request::ReplyFuture;
use crate::durable::{StoredMessage, query};
use crate::envelope::{Envelope, Header};
use crate::error::{Error, ErrorKind, Result};
use crate::packet::{CANCELLED, Ending, News, Packet, Report, Signal, TICK};
use crate::payload::Payload;
use crate::reply::{self, Asker, PendingReply, RequestPhase, Responder};
use crate::router::{Destination, Outgoing, Router};
use crate::scope::ScopeState;
use crate::trace::Trace;
use crate::wire::{self, EncodedPayload, Id, Provenance, unknown_wire_name};

/// The [`Report`]s on a packet that has been received, for its sender. The stream ends after the last.
///
/// Dropping it says that the sender has gone. The message stays queued, unless it has a scope, which
/// may then end.
#[must_use = "its sender waits for these reports"]
pub struct Arrival {
    news: FuturesUnordered<BoxFuture<'static, News>>,
    /// What has come of those, and has yet to be given.
    next: Option<News>,
    /// Present if this packet has opened a proxy.
    scope: Option<Arc<ScopeState>>,
    scope_news: Option<BoxStream<'static, News>>,
    token: Option<CancellationToken>,
}

impl Arrival {
    /// Acts on a signal from the packet's sender.
    pub fn signal(&mut self, signal: Signal) {
        match signal {
            Signal::CancelToken => self.token.iter().for_each(CancellationToken::cancel),
            Signal::CancelScope => self.scope.iter().for_each(|scope| scope.cancel()),
            Signal::LoseScope => self.scope.iter().for_each(|scope| scope.lose()),
            Signal::TimeOutScope => self.scope.iter().for_each(|scope| scope.time_out()),
            Signal::AbandonScope => self.scope.iter().for_each(|scope| scope.abandon()),
            Signal::Forget => *self = Self::silent(),
        }
    }

    fn silent() -> Self {
        Self {
            news: FuturesUnordered::new(),
            next: None,
            scope: None,
            scope_news: None,
            token: None,
        }
    }

    pub(super) fn lost(reason: &Error) -> Self {
        Self::ending(News::Lost(reason.into()))
    }

    fn ending(news: News) -> Self {
        let mut arrival = Self::silent();
        arrival.expect(ready(news));
        arrival
    }

    fn expect(&mut self, news: impl Future<Output = News> + Send + 'static) {
        self.news.push(Box::pin(news));
    }

    /// The header of the packet's message, which joins the proxies for its scope and token.
    fn header(&mut self, remote: &Remote, packet: &mut Packet) -> Header {
        let (router, proxies) = (&remote.exchanges.router, &remote.exchanges.proxies);
        let (mut header, waiters) =
            (wire::header(&packet.message, Id::Same), std::mem::take(&mut packet.waiters));
        Provenance::edit(&mut header, |it| {
            (it.has_arrived, it.waiters) = (true, waiters);
        });
        let extras = header.extras_mut();
        extras.trace = Trace::capture(None, packet.message.is_request);
        if let Some(terms) = packet.scope.take() {
            let (ticket, listing) = proxies.join_scope(router, terms);
            self.scope = listing.as_ref().map(|listing| listing.scope.clone());
            extras.ticket = Some(ticket);
            match listing {
                Some(listing) => self.scope_news = Some(scope_news(listing)),
                None => self.expect(ready(News::ScopeIdle(Ending::default()))),
            }
        }
        if let Some((TICK, _)) = packet.token {
            let (tick, handled) = oneshot::channel::<()>();
            header.own_mut().tick = Some(Arc::new(tick));
            self.expect(handled.map(|_| News::TokenUnused));
        } else if let Some(key) = packet.token {
            let (token, unused) = proxies.join_token(key);
            if key.0 == CANCELLED {
                token.token.cancel();
            }
            (self.token, extras.token) = (Some(token.token.clone()), Some(token));
            self.expect(async move {
                if let Some(unused) = unused {
                    unused.cancelled().await;
                }
                News::TokenUnused
            });
        }
        header
    }

    fn responder(
        &mut self,
        router: &Arc<Router>,
        cell: &Arc<Cell>,
        packet: &Packet,
        is_filtered: bool,
    ) -> Option<Responder> {
        let channel = || reply::filtered_channel(RequestPhase::Queued, Asker::Outside, is_filtered);
        let (responder, pending) = packet.message.is_request.then(channel)?;
        self.expect(reply_news(
            router.clone(),
            cell.clone(),
            packet.wire_name().to_owned(),
            pending,
        ));
        Some(responder)
    }

    /// Another kind of runtime may make no calls.
    fn of_call(remote: &Remote, packet: &Packet) -> Option<Result<Self>> {
        let exchanges = remote.exchanges.cluster.as_ref().and(Some(&remote.exchanges))?;
        if let Some(probe) = Probe::of(packet) {
            let edges = probe.map(|probe| exchanges.late.answer(&exchanges.router, probe));
            return Some(Ok(Self::ending(calls::news(edges))));
        }
        let (command, agent) = (RemoteCommand::of(packet)?, packet.message.recipient.clone()?);
        let (mut arrival, exchanges) = (Self::silent(), exchanges.clone());
        Some(command.map(|command| {
            arrival.expect(async move { calls::news(command.answer(&exchanges, agent).await) });
            arrival
        }))
    }

    pub(super) fn of(remote: &Remote, mut packet: Packet) -> Result<Self> {
        let router = &remote.exchanges.router;
        router.shared.lifecycle.check_open()?;
        if let Some(arrival) = Self::of_call(remote, &packet).transpose()? {
            return Ok(arrival);
        }
        // The transport has entered the span that continues its trace.
        packet.message.body.inherited.trace = None;
        // A publish that nobody here wants need not be readable here.
        if let (None, Some(topic)) = (&packet.message.recipient, &packet.message.topic)
            && router.subscribers(topic).len() == 0
            && !router.listeners.has(topic)
        {
            return Ok(Self::ending(News::Over(None)));
        }
        let mut message = wire::decode(router, &packet.message, Id::Same)?;
        let cell =
            if let Destination::Agent(cell) = &message.to { Some(cell.clone()) } else { None };
        if let Some(cell) = &cell {
            AgentType::of(cell).ok_or_else(|| router.unknown_type(&cell.id))?;
            if message.envelope.payload.is::<EncodedPayload>() && packet.message.topic.is_none() {
                let text = format!(
                    "agent `{}` has no handler for the wire name {:?}",
                    cell.id,
                    packet.wire_name()
                );
                return Err(Error::new(ErrorKind::Unhandled, text).at(&cell.id));
            }
        }
        let (is_request, mut arrival) = (packet.message.is_request, Self::silent());
        // A worker of a cluster has counted the message against the overload limit, and does until it is accepted.
        let limit = if remote.exchanges.cluster.is_some() { Limit::None } else { Limit::Overload };
        let is_filtered = !packet.message.examined && router.filter.is_some();
        message.envelope.header = arrival.header(remote, &mut packet);
        message.envelope.reply =
            cell.as_ref().and_then(|it| arrival.responder(router, it, &packet, is_filtered));
        let is_stored = !is_request && router.with_target(&mut message, |_, to, _| to.is_stored());
        let write = is_stored.then(|| message.commit.insert(CommitSender::default()).future());
        match cell.as_ref().filter(|cell| !is_filtered && cell.route() != Route::Store) {
            // The transport has placed it here, whatever it would say to a new message.
            Some(cell) => cell.post(&mut message.envelope, limit)?,
            None => router.forward(message, is_filtered),
        }
        remote.note_arrival();
        if !is_request {
            arrival.expect(acceptance(cell, write));
        }
        Ok(arrival)
    }

    pub(super) fn of_stored(remote: &Remote, mut packet: Packet, stored: Stored) -> Result<Self> {
        let router = &remote.exchanges.router;
        router.shared.lifecycle.check_open()?;
        let cell = packet.message.recipient.clone().map(|id| router.cell(id)).transpose()?;
        let agent_type = cell.as_deref().and_then(AgentType::of);
        let durable = agent_type.filter(|it| it.persistence == Persistence::Durable);
        let Some((cell, agent_type)) = cell.as_ref().zip(durable) else {
            return Err(Error::new(ErrorKind::UnknownType, "it is for no durable agent"));
        };
        let mut arrival = Self::silent();
        let trace = packet.message.body.inherited.trace.take();
        let header = arrival.header(remote, &mut packet);
        packet.message.body.inherited.trace = trace;
        let reply = arrival.responder(router, cell, &packet, false);
        let coder = router.coders.by_name(packet.wire_name());
        let query =
            coder.filter(|it| reply.is_some() && agent_type.handlers.is_query(it.message_type));
        if let Some(payload) =
            query.and_then(|it| it.message.decode(&packet.message.body.content).ok())
            && let Some(durability) = &remote.exchanges.durability
        {
            query::remove(durability, &cell.id, stored.number, stored.lease)?;
            let (envelope, to) =
                (Envelope { payload, header, reply }, Destination::Agent(cell.clone()));
            router.forward(Outgoing { envelope, to, limit: Limit::None, commit: None }, false);
            remote.note_arrival();
            return Ok(arrival);
        }
        reply.iter().for_each(Responder::set_stored);
        let mut message = StoredMessage::shared(stored.number, packet.message, stored.lease);
        if let Some(tries) = stored.earlier_tries {
            message = message.recovered(tries);
        }
        cell.post(&mut Envelope { payload: Payload::new(message), header, reply }, Limit::None)?;
        remote.note_arrival();
        Ok(arrival)
    }
}

async fn reply_news(
    router: Arc<Router>,
    cell: Arc<Cell>,
    wire_name: String,
    pending: PendingReply,
) -> News {
    let encoded = ReplyFuture::new(pending).reply(&router, &cell).await.and_then(|reply| {
        let coder = router.coders.by_name(&wire_name);
        let coder = coder.ok_or_else(|| unknown_wire_name(&wire_name).in_doubt())?;
        let name = router.coders.by_type(coder.reply_type).map(|reply| reply.name.to_owned());
        Ok(News::Replied(
            coder.reply.encode(&reply).map_err(Error::in_doubt)?,
            name.unwrap_or_else(|| coder.reply_type.to_string()),
        ))
    });
    encoded.unwrap_or_else(|reason| News::Failed((&reason).into()))
}

/// Holding this news back is what makes a sender wait for a slow agent.
async fn acceptance(cell: Option<Arc<Cell>>, write: Option<CommitFuture>) -> News {
    if let Some(write) = write
        && let Err(reason) = write.wait().await
    {
        return News::Failed((&reason).into());
    }
    if let Some(Err(Full { room: Some(room), .. })) = cell.map(|it| it.check_room(WhenFull::Wait)) {
        room.advanced().await;
    }
    News::Accepted
}

impl Stream for Arrival {
    type Item = Report;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Report>> {
        // A reply goes behind the events and the idleness that came before it, so that its caller finds the scope as
        // it would in one process.
        let others = match self.next.take() {
            Some(news) => Poll::Ready(Some(news)),
            None => self.news.poll_next_unpin(cx),
        };
        let news = match self.scope_news.as_mut().map(|it| it.poll_next_unpin(cx)) {
            Some(Poll::Ready(Some(news))) => {
                if let Poll::Ready(next) = others {
                    self.next = next;
                }
                Poll::Ready(Some(news))
            }
            Some(Poll::Pending) if !matches!(others, Poll::Ready(Some(_))) => Poll::Pending,
            Some(Poll::Pending) => others,
            Some(Poll::Ready(None)) | None => {
                self.scope_news = None;
                others
            }
        };
        news.map(|news| news.map(Report))
    }
}

impl std::fmt::Debug for Arrival {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Arrival").finish_non_exhaustive()
    }
}
