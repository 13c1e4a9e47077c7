//! Delivers a published message to its subscribers.

use std::sync::Arc;

use super::accept::{Accepted, Destination, Parcel, Pressure, Why};
use super::caller::Caller;
use super::cell::{Cell, Limit};
use super::context::Context;
use super::core::Core;
use super::envelope::{Envelope, Extras, Header};
use super::ledger::Loss;
use crate::error::{Error, ErrorKind, Result};
use crate::id::{AgentId, Topic, TopicId};
use crate::payload::{Copier, Payload};
use crate::scheduler::next_serial;
use crate::subscription::Rule;
use crate::sync::Ordering::SeqCst;
use crate::unwind::contain;

/// An agent remembers this many subscribers at most, or a big group would take quadratic memory.
const MOST_REMEMBERED: usize = 16;

/// Who receives one sender's publishes on one topic.
pub(super) struct Audience {
    cells: Vec<Arc<Cell>>,
    /// Subscribers that cannot be reached.
    missing: Vec<(Option<AgentId>, Error)>,
    /// The version of the subscriptions that this holds for. Custom ones may answer differently
    /// each time, and then there is none.
    version: Option<u64>,
}

/// The audience of an agent's last publish.
pub(super) struct CachedAudience {
    key: Topic,
    topic: TopicId,
    /// For messages that have nothing but the topic.
    extras: Arc<Extras>,
    audience: Audience,
}

impl Audience {
    pub(super) fn congestion(&self, wait: bool) -> Option<Why> {
        self.cells.iter().find_map(|cell| Some(Why::mailbox_full(&cell.id, cell.congestion(wait)?)))
    }
}

impl Caller<'_> {
    #[inline(always)]
    pub(crate) fn publish(&self, topic: &Topic, payload: Payload, copy: Copier) -> Accepted {
        let rights = self.rights();
        if let Some(ctx) = self.parent
            && self.agent().is_some()
            && self.options.is_none_or(|options| options.sender.is_none())
            && rights.pressure == Pressure::Ignore
            && rights.go_straight(self.core)
        {
            return self.publish_as(ctx, topic, payload, copy).map(|()| None);
        }
        self.submit(self.parcel_for(topic, payload, copy)?)
    }

    pub(crate) fn parcel_for(
        &self,
        topic: &Topic,
        payload: Payload,
        copy: Copier,
    ) -> Result<Parcel> {
        let topic = topic.resolve(self.parent.map(|ctx| &ctx.cell.id))?;
        let envelope = Envelope { payload, header: self.header_on(&topic)?, reply: None };
        Ok(Parcel::new(envelope, Destination::Topic(topic, copy)))
    }

    fn header_on(&self, topic: &TopicId) -> Result<Header> {
        let header = self.header(Some(topic))?;
        header.scope().map_or(Ok(()), |scope| scope.admit(&header, None))?;
        Ok(header)
    }

    /// Publishes from a handler, which looks up its subscribers only when they may have changed.
    #[inline(never)]
    fn publish_as(&self, ctx: &Context, key: &Topic, payload: Payload, copy: Copier) -> Result<()> {
        let core = self.core;
        let version = Some(core.subscriptions_version.load(SeqCst));
        // Taken out, as copying the message runs user code.
        let cached = ctx.audience.lock().take();
        let cached = match cached.filter(|it| it.key == *key && it.audience.version == version) {
            Some(cached) => cached,
            None => {
                let topic = key.resolve(Some(&ctx.cell.id))?;
                let audience = core.audience(&topic, Some(&ctx.cell.id));
                let extras = Arc::new(Extras { topic: Some(topic.clone()), ..Extras::default() });
                Box::new(CachedAudience { key: key.clone(), topic, extras, audience })
            }
        };
        let header = if self.is_plain() && !self.inherits() {
            let (sender, extras) = (Some(ctx.cell.id.clone()), Some(cached.extras.clone()));
            Header { sender, serial: next_serial(), extras }
        } else {
            self.header_on(&cached.topic)?
        };
        core.broadcast(&cached.audience, &cached.topic, payload, header, copy, Limit::Overload);
        if cached.audience.version.is_some() && cached.audience.cells.len() <= MOST_REMEMBERED {
            *ctx.audience.lock() = Some(cached);
        }
        Ok(())
    }
}

impl Core {
    pub(super) fn audience(&self, topic: &TopicId, sender: Option<&AgentId>) -> Audience {
        let table = self.subscriptions.read();
        let version = Some(self.subscriptions_version.load(SeqCst));
        let rules = table.candidates(topic);
        drop(table);
        let mut audience =
            Audience { cells: Vec::with_capacity(rules.len()), missing: Vec::new(), version };
        for (_, rule) in rules {
            let recipient = match rule {
                Rule::Fixed(fixed) => Some(AgentId::of_checked(&fixed.agent_type, topic.source())),
                Rule::Custom(map) => {
                    audience.version = None;
                    contain(|| map(topic)).unwrap_or_else(|panic| {
                        let error =
                            Error::caused(ErrorKind::Panicked, "a custom subscription", panic);
                        audience.missing.push((None, error));
                        None
                    })
                }
            };
            let Some(recipient) = recipient.filter(|id| Some(id) != sender) else { continue };
            match self.cell(recipient) {
                Ok(cell) => audience.cells.push(cell),
                Err(error) => audience.missing.push((error.agent().cloned(), error)),
            }
        }
        audience
    }

    /// A subscriber that cannot take the message gets a dead letter, and harms no other.
    #[inline(always)]
    pub(super) fn broadcast(
        &self,
        audience: &Audience,
        topic: &TopicId,
        payload: Payload,
        header: Header,
        copy: Copier,
        limit: Limit,
    ) {
        if self.listeners.any() {
            self.tell_listeners(topic, &payload, &header, copy);
        }
        for (recipient, reason) in &audience.missing {
            if let Some(envelope) = self.copy_for(recipient.as_ref(), &payload, &header, copy) {
                self.undeliverable(envelope, recipient.as_ref(), reason.clone());
            }
        }
        let Some((last, others)) = audience.cells.split_last() else { return };
        for cell in others {
            if let Some(envelope) = self.copy_for(Some(&cell.id), &payload, &header, copy) {
                cell.post_or_report(envelope, limit);
            }
        }
        last.post_or_report(Envelope { payload, header, reply: None }, limit);
    }

    #[inline]
    pub(super) fn copy_for(
        &self,
        recipient: Option<&AgentId>,
        payload: &Payload,
        header: &Header,
        copy: Copier,
    ) -> Option<Envelope> {
        let header = header.clone();
        let copied = contain(|| copy(payload)).unwrap_or_else(|panic| {
            Err(Error::caused(ErrorKind::Panicked, "cloning a message", panic))
        });
        match copied {
            Ok(payload) => Some(Envelope { payload, header, reply: None }),
            Err(reason) => {
                let loss = Loss { header, message: payload.info(), payload: None, reply: None };
                self.fail(loss, recipient, reason);
                None
            }
        }
    }
}

impl Cell {
    #[inline(always)]
    fn post_or_report(self: &Arc<Self>, envelope: Envelope, limit: Limit) {
        if let Err(envelope) = self.post(envelope, limit) {
            self.core().undeliverable(
                *envelope,
                Some(&self.id),
                Why::mailbox_full(&self.id, None).into(),
            );
        }
    }
}
