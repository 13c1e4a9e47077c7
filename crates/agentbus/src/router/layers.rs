//! What the router asks of the layers that a runtime may have. A plain runtime has none.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use uuid::Uuid;

use super::outgoing::Outgoing;
use super::wait::Role;
use crate::backpressure::{Full, WhenFull};
use crate::cell::{Cell, Kind};
use crate::commit::{CommitFuture, CommitSender};
use crate::envelope::{Envelope, Header};
use crate::error::Result;
use crate::id::{AgentId, TimerId, TopicId};
use crate::payload::{Payload, TypeInfo};
use crate::question::{Answer, Answers, Question};

/// Sees each message and reply once, and may edit it, drop it or make it wait.
pub(crate) trait Filter: Send + Sync {
    /// Whether the filter itself is sending the message that this thread sends now.
    fn is_sending(&self) -> bool;

    /// Fails if too many messages of this header's sender wait here.
    fn check_room(&self, header: &Header, when_full: WhenFull) -> Result<(), Full>;

    fn message(&self, envelope: &mut Envelope, to: Option<&AgentId>, is_request: bool) -> Filtered;

    /// The envelope holds the reply, with the header of its request.
    fn reply(&self, envelope: &mut Envelope, from: &AgentId) -> Filtered;

    /// Takes a message that was [pending](Filtered::Pending), and delivers it if it passes.
    fn queue_message(&self, message: Outgoing, check: Option<Check>);

    /// Takes a reply to a `message` that was pending, and gives it to its caller if it passes.
    fn queue_reply(
        &self,
        envelope: Envelope,
        from: &AgentId,
        message: &'static TypeInfo,
        check: Option<Check>,
    );
}

pub(crate) enum Filtered {
    Ready(Result<()>),
    /// It must be queued: behind its sender's earlier messages, or with the check that has begun.
    Pending(Option<Check>),
}

/// A filter's work on one payload, which it has taken and will give back.
pub(crate) struct Check {
    pub(crate) payload_type: &'static TypeInfo,
    pub(crate) verdict: BoxFuture<'static, (Payload, Result<()>)>,
}

/// Keeps messages for agents whose [route](crate::cell::Route) is the store.
pub(crate) trait MailStore: Send + Sync {
    /// Stores a copy of a publish for each of these subscribers, or none.
    fn put_copies(
        &self,
        subscribers: &[Arc<Cell>],
        envelope: &Envelope,
        commit: &mut Option<CommitSender>,
    ) -> Result<()>;

    /// `seed` is the same if its cause comes again.
    fn set_timer(
        &self,
        message: Outgoing,
        timing: Timing,
        seed: Option<Uuid>,
    ) -> Result<(TimerId, CommitFuture)>;

    fn cancel_timer(&self, timer: TimerId) -> CommitFuture;
}

/// When a timer sends its message, and how.
#[derive(Clone, Copy)]
pub(crate) struct Timing {
    pub(crate) delay: Duration,
    pub(crate) repeats: bool,
    /// Whether the message passes the interventions when it is due.
    pub(crate) is_filtered: bool,
}

/// The other runtimes that this one is joined to.
pub(crate) trait Peers: Send + Sync {
    /// What stands for each agent type that is not registered here.
    fn proxy_kind(&self) -> Option<Arc<Kind>>;

    /// Is given each publish that can be encoded.
    fn publish(&self, envelope: &Envelope) -> Result<()>;

    /// Says that the topic has gained a listener here, or has lost one.
    fn listen(&self, topic: &TopicId, gained: bool);

    /// Asks the runtimes of the cluster, if this is part of one.
    fn ask(&self, question: Question) -> Option<BoxFuture<'static, Result<Vec<Answer>>>>;

    /// This runtime's name among the others.
    fn id(&self) -> u64;

    /// Asks the other runtimes of the cluster what an operator wants to know, and gives each one's id and answer.
    fn ask_others(
        &self,
        json: String,
        timeout: Duration,
    ) -> Option<BoxFuture<'static, Result<Answers<String>>>>;

    /// Adds to a request what other runtimes need to know of it, or refuses it.
    fn prepare_request(
        &self,
        request: &mut Envelope,
        callee: &Cell,
        caller: Option<(&Cell, &Header, Role)>,
        timeout: Option<Duration>,
    ) -> Result<()>;
}
