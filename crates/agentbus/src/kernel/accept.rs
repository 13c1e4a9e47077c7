//! Accepts a message, makes its sender wait, or refuses it.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::futures::OwnedNotified;

use super::audience::Audience;
use super::caller::{Caller, Options, Origin};
use super::cell::{Cell, Limit};
use super::core::Core;
use super::durable::Pledge;
use super::envelope::Envelope;
use super::lifecycle::Mode;
use super::watch::Watch;
use crate::error::{Error, ErrorKind, Result};
use crate::id::{AgentId, TopicId};
use crate::payload::{Copier, Payload};

/// A message with its destination, for when it cannot go straight to a mailbox.
pub(crate) struct Parcel {
    pub(crate) envelope: Envelope,
    pub(crate) to: Destination,
    /// `Limit::None` once its sender has waited for room, as it must then not be refused.
    pub(super) limit: Limit,
    /// Present if its sender waits to hear that it has been stored.
    pub(super) pledge: Option<Pledge>,
}

#[derive(Clone)]
pub(crate) enum Destination {
    Agent(Arc<Cell>),
    Topic(TopicId, Copier),
}

impl Destination {
    pub(super) fn agent(&self) -> Option<&AgentId> {
        match self {
            Self::Agent(cell) => Some(&cell.id),
            Self::Topic(..) => None,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Rights {
    /// The message comes from work that is under way, so only a closed runtime refuses it.
    pub(super) inside: bool,
    pub(super) intercepted: bool,
    pub(super) pressure: Pressure,
}

/// What a sender does about a queue that is at its capacity.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pressure {
    Wait,
    Refuse,
    /// It goes on, up to the overload limit.
    Ignore,
}

impl Rights {
    /// Whether a message may go straight to its mailbox now.
    #[inline(always)]
    pub(super) fn go_straight(self, core: &Core) -> bool {
        let mode = core.lifecycle.mode();
        !self.intercepted
            && core.remote.is_none()
            && (mode == Mode::Running || (self.inside && !mode.is_closed()))
    }

    #[inline(always)]
    pub(super) fn limit(self) -> Limit {
        if self.pressure == Pressure::Ignore { Limit::Overload } else { Limit::Capacity }
    }
}

pub(super) struct Refusal {
    pub(super) parcel: Parcel,
    pub(super) why: Why,
}

pub(super) enum Why {
    /// Worth another try after this.
    Congested(OwnedNotified),
    Failed(Error),
}

impl Parcel {
    pub(super) fn new(envelope: Envelope, to: Destination) -> Self {
        Self { envelope, to, limit: Limit::Overload, pledge: None }
    }

    pub(super) fn refused(self, why: Why) -> Box<Refusal> {
        Box::new(Refusal { parcel: self, why })
    }
}

impl Why {
    /// `room` is what to wait for, if the sender waits.
    pub(super) fn full(what: impl std::fmt::Display, room: Option<OwnedNotified>) -> Self {
        let overloaded =
            || Self::Failed(Error::new(ErrorKind::Overloaded, format!("{what} is full")));
        room.map_or_else(overloaded, Self::Congested)
    }

    pub(super) fn mailbox_full(id: &AgentId, room: Option<OwnedNotified>) -> Self {
        match Self::full(format_args!("the mailbox of `{id}`"), room) {
            Self::Failed(error) => Self::Failed(error.at(id)),
            congested => congested,
        }
    }
}

/// For a sender that cannot wait.
impl From<Why> for Error {
    fn from(why: Why) -> Self {
        match why {
            Why::Failed(error) => error,
            Why::Congested(_) => Self::new(ErrorKind::Overloaded, "a queue is full"),
        }
    }
}

/// Either the message is accepted, or this future waits until it is.
pub(crate) type Accepted = Result<Option<BoxFuture<'static, Result<()>>>>;

impl Origin<'_> {
    #[inline(never)]
    pub(crate) fn tell(
        self,
        options: Option<Box<Options>>,
        cell: &Arc<Cell>,
        payload: Payload,
    ) -> Accepted {
        self.call(options.as_deref(), |caller| caller.tell(cell, payload))
    }
}

impl Caller<'_> {
    #[inline(always)]
    fn tell(&self, cell: &Arc<Cell>, payload: Payload) -> Accepted {
        let mut envelope = Envelope { payload, header: self.header_to(&cell.id)?, reply: None };
        let rights = self.rights();
        if rights.go_straight(self.core) && !cell.kind.is_durable && self.run().is_none() {
            match cell.post(envelope, rights.limit()) {
                Ok(()) => return Ok(None),
                Err(refused) => envelope = *refused,
            }
        }
        self.submit(Parcel::new(envelope, Destination::Agent(cell.clone())), false)
    }

    /// `is_awaited` says that the sender will wait for what comes of the message.
    #[inline(never)]
    pub(crate) fn submit(&self, mut parcel: Parcel, is_awaited: bool) -> Accepted {
        if let Some(run) = self.run() {
            let Some(at_once) = run.offer(parcel, is_awaited || self.is_through_scope())? else {
                return Ok(None);
            };
            parcel = at_once;
        }
        let stored = !is_awaited && self.core.must_store(&parcel.to);
        let receipt = stored.then(|| parcel.pledge.insert(Pledge::default()).receipt());
        let (rights, timeout) = (self.rights(), self.timeout());
        let refusal = match self.core.accept(parcel, rights).err().map(|refusal| *refusal) {
            None if !stored => return Ok(None),
            Some(Refusal { why: Why::Failed(error), .. }) => return Err(error),
            refusal => refusal.map(Box::new),
        };
        let core = self.core.clone();
        Ok(Some(Box::pin(async move {
            if let Some(refusal) = refusal {
                let watch = Watch::of(&refusal.parcel.envelope.header, timeout);
                watch.over(core.insist(refusal, rights)).await?;
            }
            let Some(receipt) = receipt else { return Ok(()) };
            // It cannot be stored until it has been routed, nor routed ahead of the others.
            core.route_whole_backlog();
            let watch = Watch { timeout, ..Watch::default() };
            watch.over(async { Ok(receipt.wait().await) }).await.map_err(Error::in_doubt)?
        })))
    }
}

impl Core {
    pub(super) fn accept(
        self: &Arc<Self>,
        parcel: Parcel,
        rights: Rights,
    ) -> Result<(), Box<Refusal>> {
        let Some(parcel) = self.lifecycle.admit(parcel, rights, self.config.overload_limit)? else {
            return Ok(());
        };
        if rights.pressure == Pressure::Ignore {
            return self.forward(parcel, rights.intercepted, None);
        }
        let wait = rights.pressure == Pressure::Wait;
        let sender = parcel.envelope.header.sender.as_ref();
        let (audience, congestion) = match &parcel.to {
            Destination::Agent(cell) => {
                (None, cell.congestion(wait).map(|room| Why::mailbox_full(&cell.id, room)))
            }
            Destination::Topic(topic, _) => {
                let audience = self.audience(topic);
                let message = parcel.envelope.payload.info();
                let congestion = audience
                    .congestion(sender, wait)
                    .or_else(|| self.listeners.congestion(topic, message, wait));
                (Some(audience), congestion)
            }
        };
        let gate =
            || self.gate.congestion(&parcel.envelope.header, self.config.mailbox_capacity, wait);
        match congestion.or_else(|| rights.intercepted.then(gate)?) {
            Some(why) => Err(parcel.refused(why)),
            None => {
                self.forward(Parcel { limit: Limit::None, ..parcel }, rights.intercepted, audience)
            }
        }
    }

    /// Tries again each time that there is room.
    pub(super) async fn insist(
        self: &Arc<Self>,
        mut refusal: Box<Refusal>,
        rights: Rights,
    ) -> Result<()> {
        let mut stalled = std::pin::pin!(self.lifecycle.stalled());
        loop {
            let Refusal { parcel, why } = *refusal;
            match why {
                Why::Failed(error) => return Err(error),
                Why::Congested(room) => tokio::select! {
                    biased;
                    () = room => {}
                    () = self.lifecycle.reaches(Mode::is_ending) => {}
                    error = &mut stalled => return Err(error),
                },
            }
            match self.accept(parcel, rights) {
                Ok(()) => return Ok(()),
                Err(again) => refusal = again,
            }
        }
    }

    /// Passes a message on to the interventions or its recipients.
    fn forward(
        self: &Arc<Self>,
        parcel: Parcel,
        intercepted: bool,
        audience: Option<Arc<Audience>>,
    ) -> Result<(), Box<Refusal>> {
        if intercepted {
            return self.intercept(parcel);
        }
        let (is_stored, audience) = match &parcel.to {
            Destination::Agent(cell) => (cell.is_stored(), None),
            Destination::Topic(topic, _) => {
                let audience = audience.unwrap_or_else(|| self.audience(topic));
                (!audience.durable.is_empty(), Some(audience))
            }
        };
        match is_stored {
            true => self.store_and_deliver(parcel, audience),
            false => self.deliver_volatile(parcel, audience),
        }
    }

    /// Gives a message to those of its recipients that are not durable.
    pub(super) fn deliver_volatile(
        self: &Arc<Self>,
        Parcel { envelope, to, limit, pledge }: Parcel,
        audience: Option<Arc<Audience>>,
    ) -> Result<(), Box<Refusal>> {
        // Its durable subscribers have gone meanwhile.
        pledge.into_iter().for_each(|pledge| pledge.keep(Ok(())));
        match &to {
            Destination::Agent(cell) => cell.deliver(envelope, limit).map_err(|refused| {
                let (envelope, reason) = *refused;
                Parcel::new(envelope, to.clone()).refused(Why::Failed(reason))
            }),
            Destination::Topic(topic, copy) => {
                let audience = audience.unwrap_or_else(|| self.audience(topic));
                self.broadcast(&audience, envelope.payload, envelope.header, *copy, limit);
                Ok(())
            }
        }
    }

    /// Passes on a message that has been accepted, and so must be accounted for.
    pub(super) fn dispatch(self: &Arc<Self>, parcel: Parcel, intercepted: bool) {
        if let Err(refusal) = self.forward(parcel, intercepted, None) {
            self.lose(refusal.parcel, refusal.why.into());
        }
    }

    pub(super) fn lose(&self, parcel: Parcel, reason: Error) {
        self.undeliverable(parcel.envelope, parcel.to.agent(), reason.clone());
        parcel.pledge.into_iter().for_each(|pledge| pledge.keep(Err(reason.clone())));
    }
}

/// Holds an accepted message inside a future, and accounts for it if that is dropped.
pub(super) struct Escrow {
    core: Arc<Core>,
    pub(super) parcel: Option<Parcel>,
}

impl Escrow {
    pub(super) fn new(core: &Arc<Core>, parcel: Parcel) -> Self {
        Self { core: core.clone(), parcel: Some(parcel) }
    }
}

impl Drop for Escrow {
    fn drop(&mut self) {
        if let Some(parcel) = self.parcel.take() {
            self.core.lose(parcel, Error::closed());
        }
    }
}
