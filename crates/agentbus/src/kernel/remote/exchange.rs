//! What waits here for a message that has left.

use std::future::pending;
use std::sync::Arc;

use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::flights::Flight;
use super::stand_ins::Listing;
use super::{Encoded, Remote, Tether};
use crate::coder::Content;
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::id::AgentId;
use crate::kernel::cell::Cell;
use crate::kernel::core::Core;
use crate::kernel::durable::Receipt;
use crate::kernel::envelope::Header;
use crate::kernel::ledger::Loss;
use crate::kernel::scope::{ScopeState, Ticket};
use crate::letter::Letter;
use crate::packet::{Ending, News, Packet, Signal};
use crate::payload::TypeInfo;
use crate::reply::Responder;
use crate::scheduler::{Weight, next_serial};
use crate::sync::Mutex;

/// A message that is about to leave.
pub(in crate::kernel) struct Departure {
    pub(in crate::kernel) cell: Arc<Cell>,
    pub(in crate::kernel) letter: Letter,
    pub(in crate::kernel) header: Header,
    pub(in crate::kernel) message: &'static TypeInfo,
    pub(in crate::kernel) reply: Option<Responder>,
}

/// It is over when each part has had its news. They end apart, as a scope here may wait for a token
/// there while that token waits for this scope.
#[derive(Default)]
pub(super) struct Exchange {
    message: Option<Unanswered>,
    scope: Option<(Ticket, Listing)>,
    token: Option<Option<Arc<Tether>>>,
    /// How many events have come for the scope.
    events: u64,
    _watch: Option<DropGuard>,
}

struct Unanswered {
    header: Header,
    message: &'static TypeInfo,
    reply: Option<Responder>,
    flight: Flight,
}

/// Passes on what happens here while an exchange is open, and ends it if the runtime closes.
struct Watch {
    core: Arc<Core>,
    exchange: u64,
    recipient: AgentId,
    is_request: bool,
    /// Whether the other side will go on with its scope and token after the caller has given up.
    is_followed: bool,
    token: Option<CancellationToken>,
    scope: Option<Arc<ScopeState>>,
    deadline: Option<Instant>,
    /// The write that stores the message, and whether its sender hears if that fails.
    write: Option<(Receipt, bool)>,
}

impl Departure {
    pub(in crate::kernel) fn open(self, remote: &Remote, write: Option<(Receipt, bool)>) -> Packet {
        let Self { cell, letter, header, message, reply } = self;
        let (core, exchange, is_request) = (cell.core().clone(), next_serial(), reply.is_some());
        let extras = header.extras.as_deref();
        let scope = header.scope().map(|scope| (Ticket::new(scope), remote.stand_ins.list(scope)));
        let token = header.token().map(|_| extras.and_then(|extras| extras.tether.clone()));
        let own_deadline = extras.and_then(|extras| extras.deadline);
        let default_deadline = || host::after(core.config.remote_timeout);
        let packet = Packet {
            // The store says itself that it has accepted a message.
            exchange: (write.is_none() || is_request || scope.is_some() || token.is_some())
                .then_some(exchange),
            scope: scope.as_ref().map(|(_, it)| it.terms()),
            token: token.as_ref().map(|it| it.as_ref().map_or((core.nonce, exchange), |it| it.key)),
            waiters: extras.map_or_else(Vec::new, |extras| extras.waiters.clone()),
            span: header.span().cloned(),
            letter,
        };
        let watch = Watch {
            core: core.clone(),
            exchange,
            recipient: cell.id.clone(),
            is_request,
            is_followed: !remote.transport.is_foreign(),
            token: header.token().cloned(),
            scope: header.scope().cloned(),
            deadline: is_request.then(|| own_deadline.unwrap_or_else(default_deadline)),
            write,
        };
        let over = CancellationToken::new();
        let message = Some(Unanswered { header, message, reply, flight: Flight::new(&cell) });
        let open =
            Exchange { message, scope, token, events: 0, _watch: Some(over.clone().drop_guard()) };
        remote.exchanges.insert(exchange, Mutex::new(open));
        // If the runtime has closed, dropping the watch has accounted for the message.
        let _ = core.spawn(Weight::Nothing, async move {
            tokio::select! {
                biased;
                () = over.cancelled() => {}
                () = watch.run() => {}
            }
        });
        packet
    }
}

impl Watch {
    async fn run(&self) {
        let signal = |signal| self.core.signal(self.exchange, signal);
        let give_up = |reason: Error| {
            let news = if self.is_followed { News::Failed } else { News::Lost };
            if self.core.hear(self.exchange, news((&reason).into())) {
                signal(Signal::Forget);
            }
        };
        let cancel = |cancellation| match self.is_request && !self.is_followed {
            true => give_up(self.cancellation()),
            false => signal(cancellation),
        };
        let token = async {
            let Some(token) = &self.token else { return };
            token.cancelled().await;
            cancel(Signal::CancelToken);
        };
        let scope = async {
            let Some(scope) = &self.scope else { return };
            let ending = scope.ended().await.kind();
            let is_lost = matches!(ending, ErrorKind::WorkerLost | ErrorKind::Closed);
            cancel(if is_lost { Signal::LoseScope } else { Signal::CancelScope });
        };
        let deadline = async {
            let Some(deadline) = self.deadline else { return };
            tokio::time::sleep_until(deadline).await;
            give_up(self.lateness());
        };
        // A signal must not overtake its message.
        let signals = async {
            self.await_write().await;
            tokio::join!(biased; token, scope);
        };
        tokio::join!(biased; signals, deadline);
        pending().await
    }

    fn cancellation(&self) -> Error {
        let ending = self.scope.as_ref().and_then(|scope| scope.check_live().err());
        let cancelled = || Error::new(ErrorKind::Cancelled, "the request was cancelled");
        ending.unwrap_or_else(cancelled).while_waiting_for(&self.recipient).in_doubt()
    }

    fn lateness(&self) -> Error {
        let text = format!("no reply from `{}` by the deadline", self.recipient);
        let late = || Error::new(ErrorKind::Timeout, text).at(&self.recipient);
        self.core.check_is_hosted(&self.recipient).err().unwrap_or_else(late).in_doubt()
    }

    async fn await_write(&self) {
        let Some((write, is_watched)) = &self.write else { return };
        let news = match write.wait().await {
            Ok(()) if self.is_request => return,
            Ok(()) => News::Accepted,
            Err(_) if *is_watched => News::Over(None),
            Err(reason) => News::Lost((&reason.at(&self.recipient)).into()),
        };
        self.core.hear(self.exchange, news);
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if self.core.lifecycle.check_open().is_err() {
            let is_stored = self.write.is_some() && !self.is_request;
            let closed = News::Lost((&Error::closed().in_doubt()).into());
            self.core.hear(self.exchange, if is_stored { News::Over(None) } else { closed });
        }
    }
}

impl Remote {
    /// Takes the parts of an exchange that `choose` moves to an empty one. Says if none is left.
    fn take(
        &self,
        exchange: u64,
        choose: impl FnOnce(&mut Exchange, &mut Exchange),
    ) -> (Exchange, bool) {
        let (mut taken, mut is_over) = (Exchange::default(), true);
        self.exchanges.remove_if(&exchange, |_, open| {
            let open = &mut *open.lock();
            choose(open, &mut taken);
            is_over = open.message.is_none() && open.scope.is_none() && open.token.is_none();
            taken._watch = open._watch.take_if(|_| is_over);
            is_over
        });
        (taken, is_over)
    }

    /// Undoes an exchange whose packet the transport has refused.
    pub(super) fn take_back(&self, exchange: u64) -> Option<(Header, Option<Responder>)> {
        let Unanswered { header, reply, .. } = self.take(exchange, std::mem::swap).0.message?;
        Some((header, reply))
    }

    pub(super) fn is_open(&self, exchange: u64) -> bool {
        self.exchanges.get(&exchange).is_some()
    }
}

impl Core {
    fn signal(&self, exchange: u64, signal: Signal) {
        self.remote.iter().for_each(|remote| remote.transport.signal(exchange, signal));
    }

    /// Acts on news of a message that has left. Returns whether its exchange is over.
    pub(super) fn hear(&self, exchange: u64, news: News) -> bool {
        let Some(remote) = &self.remote else { return true };
        let mut reader = None;
        let (Exchange { message, scope, events, .. }, is_over) =
            remote.take(exchange, |open, taken| match news {
                News::Accepted | News::Replied(..) | News::Failed(_) => {
                    taken.message = open.message.take()
                }
                News::Event(..) => {
                    open.events += 1;
                    reader = open.scope.as_ref().map(|(_, it)| it.scope.clone());
                }
                News::ScopeIdle(_) => {
                    (taken.scope, taken.events) = (open.scope.take(), open.events)
                }
                News::TokenUnused => taken.token = open.token.take(),
                News::Lost(_) | News::Over(_) => std::mem::swap(open, taken),
            });
        match (news, message, &scope) {
            (News::Replied(reply, _) | News::Over(Some(reply)), Some(message), _) => {
                drop(scope);
                message.answer(&reply);
            }
            (News::Failed(reason) | News::Lost(reason), Some(message), _) => {
                let (reason, callee) = (Error::from(reason), message.flight.0.id.clone());
                // Another kind of runtime does not say where an error arose.
                message.fail(if remote.transport.is_foreign() {
                    reason.at(&callee)
                } else {
                    reason
                })
            }
            (News::Lost(reason), None, Some((_, it))) => {
                self.collect_in(Some(&it.scope), 0, reason.into())
            }
            (News::Event(wire_name, content), ..) => {
                reader.inspect(|scope| scope.hear_event(Encoded { wire_name, content }));
            }
            (News::ScopeIdle(ending), _, Some((_, it))) => {
                self.hear_ending(&it.scope, ending, events)
            }
            _ => {}
        }
        is_over
    }

    fn hear_ending(&self, scope: &Arc<ScopeState>, ending: Ending, events_heard: u64) {
        let mut failures = ending.failures.into_iter().map(Error::from);
        let limit = ending.is_at_limit.then(|| failures.next()).flatten();
        let lost =
            || Error::new(ErrorKind::WorkerLost, "some of the scope's events were lost on the way");
        for failure in failures.chain((events_heard < ending.events).then(lost)) {
            self.collect_in(Some(scope), 0, failure);
        }
        limit.into_iter().for_each(|limit| scope.end_at_limit(limit));
    }
}

impl Unanswered {
    fn answer(self, content: &Content) {
        let decode =
            || -> Result<_> { self.flight.0.core().coder_of(self.message)?.reply.decode(content) };
        if self.reply.is_none() || self.message.is::<Encoded>() {
            return;
        }
        match (decode(), self) {
            (Ok(value), Self { header, message, reply: Some(reply), flight }) => {
                flight.0.reply(header, message, value, reply);
            }
            (Err(cause), unanswered) => {
                let cause = cause.at(&unanswered.flight.0.id).in_doubt();
                unanswered.fail(cause);
            }
            _ => {}
        }
    }

    fn fail(self, reason: Error) {
        let Self { header, message, reply, flight } = self;
        let loss = Loss { header, message, payload: None, reply };
        flight.0.core().fail(loss, Some(&flight.0.id), reason);
    }
}
