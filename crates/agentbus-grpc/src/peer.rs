//! The other end of a channel: what waits to go to it, and the requests that it has yet to answer.
//!
//! The runtime may send again while it hears a report, so none is made under the lock.

use std::collections::{HashMap, VecDeque};
use std::ops::Deref;
use std::sync::Arc;

use agentbus::transport::{Packet, Report};
use agentbus::{AgentId, Error, ErrorKind, Result};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::convert::direct_topic;
use crate::error::{in_doubt, refused};
use crate::node::Node;
use crate::proto::{Body, Event, Frame, Request, Response};

/// What a frame counts for in the queue beyond its bytes, so that tiny ones are bounded too.
const OVERHEAD: usize = 512;

pub(crate) struct Peer {
    /// What errors call it.
    pub(crate) name: String,
    pub(crate) node: Node,
    state: Mutex<State>,
    has_frames: Notify,
    closed: CancellationToken,
}

#[derive(Default)]
struct State {
    stage: ChannelState,
    queue: VecDeque<Queued>,
    queued_bytes: usize,
    /// By request id. Each peer has its own, so none can answer for another.
    calls: HashMap<String, Caller>,
}

#[derive(Default)]
enum ChannelState {
    #[default]
    Open,
    /// It takes only replies.
    Leaving,
    /// The channel ends after what is queued.
    Finished,
    Closed(Error),
}

struct Queued {
    frame: Frame,
    cost: usize,
    /// The exchange of a told message, which is over when that leaves the queue.
    told: Option<u64>,
}

enum Caller {
    Runtime { exchange: u64, callee: AgentId },
    Task(oneshot::Sender<Result<Response>>),
}

/// How much of the queue a frame may use.
#[derive(Clone, Copy)]
pub(crate) enum Room {
    Usual,
    /// As much again, for what somebody already waits for.
    Reserve,
}

impl Peer {
    pub(crate) fn new(name: String, node: Node) -> Arc<Self> {
        let (state, has_frames, closed) = Default::default();
        Arc::new(Self { name, node, state, has_frames, closed })
    }

    /// Takes a request or a told message from the runtime.
    pub(crate) fn send(&self, packet: &Packet, callee: &AgentId) -> Result<()> {
        let Some(exchange) = packet.exchange().filter(|_| packet.delivery().is_request()) else {
            let event = Event::of(packet, &direct_topic(callee)?, self.node.id)?;
            let queued = self.measure(Body::Event(event))?;
            let queued = Queued { told: packet.exchange(), ..queued };
            return self.push(&mut self.state.lock(), queued, Room::Usual);
        };
        let request = Request::of(packet, self.node.request_id(exchange))?;
        self.call(request, Caller::Runtime { exchange, callee: callee.clone() }, Room::Usual)?;
        // The runtime may have given up before there was anything to forget.
        if !self.node.link.is_open(exchange) {
            self.forget(exchange);
        }
        Ok(())
    }

    pub(crate) fn forget(&self, exchange: u64) {
        self.state.lock().calls.remove(&self.node.request_id(exchange));
    }

    pub(crate) fn publish(&self, event: Event) -> Result<()> {
        let queued = self.measure(Body::Event(event))?;
        self.push(&mut self.state.lock(), queued, Room::Usual)
    }

    /// Queues a request at once, under an id of its own. Dropping the future forgets it.
    pub(crate) fn ask(
        self: &Arc<Self>,
        request: Request,
        room: Room,
    ) -> Result<impl Future<Output = Result<Response>> + use<>> {
        let (id, (caller, response)) = (Uuid::new_v4().to_string(), oneshot::channel());
        self.call(Request { id: id.clone(), ..request }, Caller::Task(caller), room)?;
        let asked = Asked(self.clone(), id);
        Ok(async move { response.await.unwrap_or_else(|_| Err(asked.peer().lost())) })
    }

    /// Answers one of its requests. If even the reserve is full, it has stopped reading and is closed.
    pub(crate) fn respond(&self, request_id: &str, outcome: Result<Response>) {
        let measure = |response| {
            self.measure(Body::Response(Response { request_id: request_id.to_owned(), ..response }))
        };
        let max_bytes = self.node.limits.message / 2;
        let pushed = (outcome.and_then(measure))
            .or_else(|reason| measure(Response::failure(&reason, max_bytes)))
            .and_then(|queued| self.push(&mut self.state.lock(), queued, Room::Reserve));
        if let Err(cause) = pushed {
            let text = format!("{} was disconnected, as it cannot be answered: {cause}", self.name);
            self.close(in_doubt(ErrorKind::WorkerLost, text));
        }
    }

    /// Takes its answer to a request.
    pub(crate) fn hear(&self, response: Response) {
        let caller = self.state.lock().calls.remove(&response.request_id);
        match caller {
            Some(caller) => self.answer(caller, Ok(response.explained())),
            None => tracing::debug!(target: "agentbus", peer = self.name, "nobody awaits a reply"),
        }
    }

    /// The next frame to write, for one reader. Dropping the future loses none.
    pub(crate) async fn next(&self) -> Result<Option<Frame>> {
        let queued = loop {
            {
                let state = &mut *self.state.lock();
                match (state.queue.pop_front(), &state.stage) {
                    (Some(queued), _) => {
                        state.queued_bytes -= queued.cost;
                        break queued;
                    }
                    (None, ChannelState::Finished) => return Ok(None),
                    (None, ChannelState::Closed(reason)) => return Err(reason.clone()),
                    (None, _) => {}
                }
            }
            self.has_frames.notified().await;
        };
        if let Some(exchange) = queued.told {
            self.node.link.report(exchange, Report::done(None));
        }
        Ok(Some(queued.frame))
    }

    /// Fails the requests that it has, and takes only replies from now on.
    pub(crate) fn leave(&self) {
        let mut state = self.state.lock();
        if let ChannelState::Open = state.stage {
            state.stage = ChannelState::Leaving;
        }
        let calls = std::mem::take(&mut state.calls);
        drop(state);
        calls.into_values().for_each(|caller| self.answer(caller, Err(self.lost())));
    }

    /// Ends the channel of a peer that is leaving, after what is queued.
    pub(crate) fn finish(&self) {
        let mut state = self.state.lock();
        if let ChannelState::Leaving = state.stage {
            state.stage = ChannelState::Finished;
        }
        self.has_frames.notify_one();
    }

    /// Ends the channel now, and accounts for all that was on its way. The first reason stands.
    pub(crate) fn close(&self, reason: Error) {
        let mut state = self.state.lock();
        if let ChannelState::Closed(_) = state.stage {
            return;
        }
        let closed = State { stage: ChannelState::Closed(reason.clone()), ..State::default() };
        let State { queue, calls, .. } = std::mem::replace(&mut *state, closed);
        drop(state);
        tracing::info!(target: "agentbus", %reason, "a channel has ended");
        calls.into_values().for_each(|caller| self.answer(caller, Err(reason.clone())));
        let (link, mut published) = (&self.node.link, 0);
        let unsent = refused(reason.kind(), reason.to_string());
        for queued in queue {
            match (queued.told, queued.frame.body) {
                (Some(exchange), _) => _ = link.report(exchange, Report::lost(&unsent)),
                (None, Some(Body::Event(_))) => published += 1,
                (None, _) => {}
            }
        }
        if published > 0 {
            let text = format!("{reason}; published messages still queued for it: {published}");
            link.reject(refused(reason.kind(), text));
        }
        self.has_frames.notify_one();
        self.closed.cancel();
    }

    /// Waits until it is closed, and says why.
    pub(crate) async fn closed(&self) -> Error {
        self.closed.cancelled().await;
        match &self.state.lock().stage {
            ChannelState::Closed(reason) => reason.clone(),
            _ => self.lost(),
        }
    }

    pub(crate) fn lost(&self) -> Error {
        in_doubt(ErrorKind::WorkerLost, format!("{} has disconnected", self.name))
    }

    fn call(&self, request: Request, caller: Caller, room: Room) -> Result<()> {
        let id = request.id.clone();
        let queued = self.measure(Body::Request(request))?;
        let mut state = self.state.lock();
        self.push(&mut state, queued, room)?;
        state.calls.insert(id, caller);
        Ok(())
    }

    fn answer(&self, caller: Caller, outcome: Result<Response>) {
        match caller {
            Caller::Task(task) => drop(task.send(outcome)),
            Caller::Runtime { exchange, callee } => {
                let report = match outcome.and_then(|response| response.json(&callee)) {
                    Ok(json) => Report::done(Some(json)),
                    Err(reason) => Report::lost(&reason),
                };
                self.node.link.report(exchange, report);
            }
        }
    }

    fn measure(&self, body: Body) -> Result<Queued> {
        let what = if let Body::Response(_) = body { "reply" } else { "message" };
        let frame = Frame { body: Some(body) };
        let (size, limit) = (frame.encoded_len(), self.node.limits.message);
        if size > limit {
            let text = format!("the {what} has {size} bytes, and the message limit is {limit}");
            return Err(refused(ErrorKind::Codec, text));
        }
        Ok(Queued { frame, cost: size + OVERHEAD, told: None })
    }

    fn push(&self, state: &mut State, queued: Queued, room: Room) -> Result<()> {
        let limit = match (&state.stage, room) {
            (ChannelState::Open, Room::Usual) => self.node.limits.queue,
            (ChannelState::Open | ChannelState::Leaving, Room::Reserve) => {
                let limits = self.node.limits;
                limits.queue.saturating_mul(2).saturating_add(limits.message)
            }
            _ => return Err(refused(ErrorKind::WorkerLost, self.lost().to_string())),
        };
        if state.queued_bytes >= limit {
            return Err(refused(
                ErrorKind::Overloaded,
                format!("the queue of {} is full", self.name),
            ));
        }
        state.queued_bytes += queued.cost;
        state.queue.push_back(queued);
        self.has_frames.notify_one();
        Ok(())
    }
}

/// Forgets a request when it is dropped.
struct Asked(Arc<Peer>, String);

impl Asked {
    fn peer(&self) -> &Peer {
        &self.0
    }
}

impl Drop for Asked {
    fn drop(&mut self) {
        self.0.state.lock().calls.remove(&self.1);
    }
}

/// Closes a peer when it is dropped, so that no caller outlasts whatever carried its request.
pub(crate) struct Attached(pub(crate) Arc<Peer>);

impl Deref for Attached {
    type Target = Peer;

    fn deref(&self) -> &Peer {
        &self.0
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        self.close(self.lost());
    }
}
