//! Passes messages and replies through the interventions.
//!
//! Each sender has a lane, which one task works through in order. So a hook that waits holds back
//! that sender alone. A lane exists only while it has something in it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;

use ahash::HashMap;
use tokio::sync::Notify;

use super::accept::{Destination, Escrow, Parcel, Refusal, Why};
use super::core::Core;
use super::envelope::Header;
use super::ledger::Loss;
use crate::delivery::Delivery;
use crate::error::{Error, ErrorKind, Result};
use crate::id::AgentId;
use crate::intervention::Verdict;
use crate::payload::{Payload, TypeInfo};
use crate::reply::Responder;
use crate::scheduler::Weight;
use crate::sync::{Mutex, scoped_thread_local};
use crate::unwind::{contain_async, discard};

scoped_thread_local! {
    /// The runtime whose intervention this thread is polling.
    pub(super) static IN_HOOK: Arc<Core>
}

#[derive(Default)]
pub(super) struct Gate(Mutex<HashMap<Sender, Lane>>);

/// Outside callers count as one sender, except that each scope is one of its own.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Sender {
    Agent(AgentId),
    Outside(Option<u64>),
}

#[derive(Default)]
struct Lane {
    queue: VecDeque<Transit>,
    room: Option<Arc<Notify>>,
}

enum Transit {
    Message(Escrow),
    Reply {
        from: AgentId,
        header: Header,
        message: &'static TypeInfo,
        value: Payload,
        to: Responder,
    },
}

#[derive(Clone, Copy)]
enum Hook {
    Send,
    Publish,
    Response,
}

impl Sender {
    fn of(header: &Header) -> Self {
        let outside = || Self::Outside(header.scope().map(|scope| scope.key));
        header.sender.clone().map_or_else(outside, Self::Agent)
    }
}

const QUEUE: &str = "the sender's queue for the interventions";

impl Gate {
    pub(super) fn congestion(&self, header: &Header, capacity: usize, wait: bool) -> Option<Why> {
        let mut lanes = self.0.lock();
        let lane = lanes.get_mut(&Sender::of(header))?;
        (lane.queue.len() >= capacity || lane.room.is_some()).then(|| {
            Why::full(
                QUEUE,
                wait.then(|| lane.room.get_or_insert_default().clone().notified_owned()),
            )
        })
    }

    /// Takes the lane's next entry, or removes the lane if it has none.
    fn next(&self, sender: &Sender, capacity: usize) -> Option<Transit> {
        let mut lanes = self.0.lock();
        let lane = lanes.get_mut(sender)?;
        let next = lane.queue.pop_front();
        let room = lane.room.take_if(|_| lane.queue.len() <= capacity / 2);
        if next.is_none() {
            lanes.remove(sender);
        }
        drop(lanes);
        room.inspect(|room| room.notify_waiters());
        next
    }
}

/// The right to work through a lane. If the task is aborted, this fails what is left in it.
struct Duty {
    core: Arc<Core>,
    sender: Option<Sender>,
}

impl Duty {
    fn next(&mut self) -> Option<Transit> {
        let next = self.core.gate.next(self.sender.as_ref()?, self.core.config.mailbox_capacity);
        self.sender.take_if(|_| next.is_none());
        next
    }
}

impl Drop for Duty {
    fn drop(&mut self) {
        std::iter::from_fn(|| self.next()).for_each(discard);
    }
}

impl Core {
    pub(super) fn intercept(self: &Arc<Self>, parcel: Parcel) -> Result<(), Box<Refusal>> {
        let sender = Sender::of(&parcel.envelope.header);
        let queued = self.gate.0.lock().get(&sender).map_or(0, |lane| lane.queue.len());
        if queued >= self.config.overload_limit {
            return Err(parcel.refused(Why::full(QUEUE, None)));
        }
        self.enter_lane(sender, Transit::Message(Escrow::new(self, parcel)));
        Ok(())
    }

    pub(super) fn intercept_reply(
        self: &Arc<Self>,
        from: &AgentId,
        header: Header,
        message: &'static TypeInfo,
        value: Payload,
        to: Responder,
    ) {
        let transit = Transit::Reply { from: from.clone(), header, message, value, to };
        self.enter_lane(Sender::Agent(from.clone()), transit);
    }

    fn enter_lane(self: &Arc<Self>, sender: Sender, transit: Transit) {
        // Counted first, as the lane's task may not have been spawned when this call returns.
        self.scheduler.activity.begin();
        let mut is_new = false;
        let open = || {
            is_new = true;
            Lane::default()
        };
        self.gate.0.lock().entry(sender.clone()).or_insert_with(open).queue.push_back(transit);
        if is_new {
            let mut duty = Duty { core: self.clone(), sender: Some(sender) };
            let _ = self.spawn(Weight::Busy, async move {
                while let Some(transit) = duty.next() {
                    duty.core.examine(transit).await;
                    tokio::task::consume_budget().await;
                }
            });
        }
        self.scheduler.activity.end();
    }

    async fn examine(self: &Arc<Self>, transit: Transit) {
        match transit {
            Transit::Message(mut escrow) => {
                let Some(parcel) = &mut escrow.parcel else { return };
                let verdict = match parcel.envelope.header.scope().map(|scope| scope.check_live()) {
                    Some(Err(ended)) => Err(ended),
                    _ => self.examine_message(parcel).await,
                };
                let Some(parcel) = escrow.parcel.take() else { return };
                match verdict {
                    Ok(()) => self.dispatch(parcel, false),
                    Err(reason) => self.lose(parcel, reason),
                }
            }
            Transit::Reply { from, header, message, mut value, to } => {
                let request = header.delivery(self, Some(&from), true);
                let (sender, recipient) = (request.recipient, request.sender);
                let delivery = Delivery { sender, recipient, is_request: false, ..request };
                match self.run_hooks(Hook::Response, &mut value, &delivery).await {
                    Ok(()) => {
                        drop(header);
                        discard(to.answer(Ok(value)));
                    }
                    Err(reason) => {
                        let loss = Loss { header, message, payload: None, reply: Some(to) };
                        self.fail(loss, Some(&from), reason.in_doubt());
                        discard(value);
                    }
                }
            }
        }
    }

    pub(super) async fn examine_message(self: &Arc<Self>, parcel: &mut Parcel) -> Result<()> {
        let Parcel { envelope, to, .. } = parcel;
        let hook = if let Destination::Agent(_) = to { Hook::Send } else { Hook::Publish };
        let delivery = envelope.header.delivery(self, to.agent(), envelope.reply.is_some());
        envelope.reply.iter().for_each(Responder::set_intercepted);
        self.run_hooks(hook, &mut envelope.payload, &delivery).await
    }

    async fn run_hooks(
        self: &Arc<Self>,
        hook: Hook,
        payload: &mut Payload,
        delivery: &Delivery,
    ) -> Result<()> {
        let expected = payload.info();
        let what = if let Hook::Response = hook { "reply" } else { "message" };
        let at = |error: Error| delivery.recipient.iter().fold(error, Error::at);
        for (number, intervention) in (1..).zip(&self.config.interventions) {
            let mut call = Box::pin(contain_async(async {
                match hook {
                    Hook::Send => intervention.on_send(payload, delivery).await,
                    Hook::Publish => intervention.on_publish(payload, delivery).await,
                    Hook::Response => intervention.on_response(payload, delivery).await,
                }
            }));
            let verdict = poll_fn(|cx| IN_HOOK.set(self, || call.as_mut().poll(cx))).await;
            drop(call);
            let cause = match verdict.unwrap_or_else(|panic| Err(panic.into())) {
                Ok(Verdict::Pass) if payload.info().id() == expected.id() => continue,
                Ok(Verdict::Pass) => payload.is_not(expected).into(),
                Ok(Verdict::Drop) => {
                    let text = format!("intervention {number} dropped a `{expected}` {what}");
                    return Err(at(Error::new(ErrorKind::Dropped, text)));
                }
                Err(cause) => cause,
            };
            let context = format_args!("intervention {number} failed on a `{expected}` {what}");
            return Err(at(Error::caused(ErrorKind::InterventionFailed, context, cause)));
        }
        Ok(())
    }
}
