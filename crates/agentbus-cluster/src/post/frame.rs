//! The frames.

use agentbus::AgentId;
use agentbus::transport::{Report, Signal, cluster};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::names::PartitionId;
use crate::wire::{Envelope, WorkerId};

/// One message of the network. Each frame is encoded apart, so that a bad one spoils no other.
#[derive(Serialize, Deserialize)]
pub(crate) struct Batch {
    pub(crate) from: WorkerId,
    pub(crate) frames: Vec<Bytes>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Frame {
    /// For the owner of this epoch.
    Deliver(u64, Envelope),
    /// The epoch is over. All later envelopes for it come back too.
    Return(u64, Envelope),
    /// Asks for `Fenced`, which comes behind all that is returned.
    Fence(PartitionId, u64),
    Fenced(PartitionId, u64),
    /// A publish, for listeners.
    Overhear(Envelope),
    Report(u64, Report),
    Signal(u64, Signal),
    /// These exchanges will have more reports.
    Holding(Vec<u64>),
    Ask(u64, Question),
    Answer(u64, Option<Reply>),
    /// A piece of a frame that is too long for one message.
    Part(Part),
    /// Whether a durable agent has as much mail as it should. It is said again at each heartbeat while it has.
    Full(AgentId, bool),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Part {
    /// Tells the whole frame from its sender's others.
    pub(super) serial: u64,
    pub(super) offset: usize,
    pub(super) is_last: bool,
    pub(super) bytes: Bytes,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Number(u64),
    Runtime(cluster::Answer),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Question {
    /// Is answered once the registry has been followed up to this revision.
    Seen(u64),
    /// Is answered with the idle mark, if the worker is idle.
    Idle,
    Runtime(cluster::Question),
    /// Begins or renews a pause of the writes, and is answered once there are none. Or else it ends that.
    Pause(bool),
}
