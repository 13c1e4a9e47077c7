//! Takes in a message from another runtime, and follows what comes of it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, ready};
use futures_util::stream::{BoxStream, FuturesUnordered, Stream, StreamExt};
use tokio_util::sync::CancellationToken;

use super::link::Stored;
use super::scope_news::scope_news;
use super::{Encoded, Remote};
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::accept::{Destination, Parcel, Why};
use crate::kernel::cell::{Cell, Limit};
use crate::kernel::core::Core;
use crate::kernel::durable::{Pledge, Receipt, StoredMessage, unknown_wire_name};
use crate::kernel::envelope::{Envelope, Header};
use crate::kernel::observe::Trace;
use crate::kernel::scope::ScopeState;
use crate::letter::Letter;
use crate::packet::{Ending, News, Packet, Report, Signal};
use crate::payload::Payload;
use crate::reply::{self, Asker, PendingReply, Responder, Stage};
use crate::sync::Ordering::SeqCst;

/// The [`Report`]s on a packet that has been received, for its sender. The stream ends after the last.
///
/// Dropping it says that the sender has gone. The message stays queued, unless it has a scope, which
/// may then end.
#[must_use = "its sender waits for these reports"]
pub struct Arrival {
    news: FuturesUnordered<BoxFuture<'static, News>>,
    /// Present if this packet has opened a stand-in.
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
            Signal::Forget => *self = Self::silent(),
        }
    }

    fn silent() -> Self {
        Self { news: FuturesUnordered::new(), scope: None, scope_news: None, token: None }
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

    /// The header of the packet's message, which joins the stand-ins for its scope and token.
    fn header(&mut self, core: &Arc<Core>, remote: &Remote, packet: &mut Packet) -> Header {
        let mut header = packet.letter.header(true);
        let extras = header.extras_mut();
        (extras.has_arrived, extras.waiters_afar) = (true, packet.waiters.len());
        extras.waiters = std::mem::take(&mut packet.waiters);
        extras.trace = Trace::is_wanted().then(|| Trace::capture(None));
        if let Some(terms) = packet.scope.take() {
            let (ticket, listing) = remote.stand_ins.join_scope(core, terms);
            self.scope = listing.as_ref().map(|listing| listing.scope.clone());
            extras.ticket = Some(ticket);
            match listing {
                Some(listing) => self.scope_news = Some(scope_news(listing)),
                None => self.expect(ready(News::ScopeIdle(Ending::default()))),
            }
        }
        if let Some(key) = packet.token {
            let (tether, unused) = remote.stand_ins.join_token(core, key);
            self.token = Some(tether.token.clone());
            (extras.token, extras.tether) = (self.token.clone(), Some(tether));
            self.expect(async move {
                if let Some(unused) = unused {
                    unused.cancelled().await;
                }
                News::TokenUnused
            });
        }
        header
    }

    fn responder(&mut self, core: &Arc<Core>, letter: &Letter) -> Option<Responder> {
        let (responder, pending) =
            letter.is_request.then(|| reply::channel(Stage::Queued, Asker::Outside))?;
        self.expect(reply_news(core.clone(), letter.wire_name.clone(), pending));
        Some(responder)
    }
}

async fn reply_news(core: Arc<Core>, wire_name: String, pending: PendingReply) -> News {
    let encoded = core.await_reply(&pending).await.and_then(|reply| {
        let coder = core.coders.lock().get(wire_name.as_str()).copied();
        let coder = coder.ok_or_else(|| unknown_wire_name(&wire_name).in_doubt())?;
        let name = core.coder_of(coder.reply_type).map(|reply| reply.name.to_owned());
        Ok(News::Replied(
            coder.reply.encode(&reply).map_err(Error::in_doubt)?,
            name.unwrap_or_else(|_| coder.reply_type.to_string()),
        ))
    });
    encoded.unwrap_or_else(|reason| News::Failed((&reason).into()))
}

/// Holding this news back is what makes a sender wait for a slow agent.
async fn acceptance(cell: Option<Arc<Cell>>, write: Option<Receipt>) -> News {
    if let Some(write) = write
        && let Err(reason) = write.wait().await
    {
        return News::Failed((&reason).into());
    }
    if let Some(room) = cell.and_then(|cell| cell.congestion(true)?) {
        room.await;
    }
    News::Accepted
}

impl Core {
    pub(super) fn receive(
        self: &Arc<Self>,
        remote: &Remote,
        mut packet: Packet,
    ) -> Result<Arrival> {
        self.lifecycle.check_open()?;
        // A publish that nobody here wants need not be readable here.
        if let Letter { recipient: None, topic: Some(topic), .. } = &packet.letter
            && self.audience(topic).is_empty()
            && !self.listeners.has(topic)
        {
            return Ok(Arrival::ending(News::Over(None)));
        }
        let mut parcel = self.parcel_from(&packet.letter, true)?;
        let cell = match &parcel.to {
            Destination::Agent(cell) if cell.kind.is_foreign() => Err(self.unknown_type(&cell.id))?,
            Destination::Agent(cell) => Some(cell.clone()),
            Destination::Topic(..) => None,
        };
        if let Some(cell) = &cell
            && parcel.envelope.payload.is::<Encoded>()
            && packet.letter.topic.is_none()
        {
            return Err(unknown_wire_name(packet.wire_name()).at(&cell.id));
        }
        let mut arrival = Arrival::silent();
        parcel.envelope.header = arrival.header(self, remote, &mut packet);
        parcel.envelope.reply = arrival.responder(self, &packet.letter);
        let is_stored = !packet.letter.is_request && self.must_store(&parcel.to);
        let write = is_stored.then(|| parcel.pledge.insert(Pledge::default()).receipt());
        let intercepted = !packet.letter.examined && !self.config.interventions.is_empty();
        match cell.as_ref().filter(|cell| !intercepted && !cell.kind.is_durable) {
            // The transport has placed it here, whatever it would say to a new message.
            Some(cell) => {
                let Parcel { envelope, limit, .. } = parcel;
                cell.post(envelope, limit)
                    .map_err(|_| Error::from(Why::mailbox_full(&cell.id, None)))?;
            }
            None => self.dispatch(parcel, intercepted),
        }
        remote.arrivals.fetch_add(1, SeqCst);
        if !packet.letter.is_request {
            arrival.expect(acceptance(cell, write));
        }
        Ok(arrival)
    }

    pub(super) fn receive_stored(
        self: &Arc<Self>,
        remote: &Remote,
        mut packet: Packet,
        stored: Stored,
    ) -> Result<Arrival> {
        self.lifecycle.check_open()?;
        let recipient = packet.letter.recipient.clone();
        let cell =
            recipient.map(|id| self.cell(id)).transpose()?.filter(|cell| cell.kind.is_durable);
        let cell =
            cell.ok_or_else(|| Error::new(ErrorKind::UnknownType, "it is for no durable agent"))?;
        let mut arrival = Arrival::silent();
        let header = arrival.header(self, remote, &mut packet);
        let reply = arrival.responder(self, &packet.letter);
        reply.iter().for_each(Responder::set_stored);
        let payload = Payload::new(StoredMessage::shared(packet.letter, stored, &cell.kind));
        let _ = cell.post(Envelope { payload, header, reply }, Limit::None);
        remote.arrivals.fetch_add(1, SeqCst);
        Ok(arrival)
    }
}

impl Stream for Arrival {
    type Item = Report;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Report>> {
        let others = self.news.poll_next_unpin(cx);
        let news = match (&others, &mut self.scope_news) {
            (Poll::Ready(Some(_)), _) | (_, None) => others,
            (_, Some(scope_news)) => match scope_news.poll_next_unpin(cx) {
                Poll::Ready(None) => {
                    self.scope_news = None;
                    others
                }
                news => news,
            },
        };
        news.map(|news| news.map(Report))
    }
}

impl std::fmt::Debug for Arrival {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Arrival").finish_non_exhaustive()
    }
}
