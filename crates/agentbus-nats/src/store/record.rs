//! The one message that holds all that must change together for an agent.

use agentbus::store::State;
use agentbus::{AgentId, ErrorKind, Result};
use agentbus_cluster::error::refused;
use agentbus_cluster::wire;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::large::Large;
use super::output::Output;
use super::progress::{Handled, Progress};
use crate::server::StreamMessage;

const VERSION: u8 = 2;
/// By how many nanoseconds the clocks of two streams' servers may differ.
const CLOCK_SKEW: u64 = 100_000_000;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) agent: AgentId,
    /// That of the last owner to claim it.
    pub(super) epoch: u64,
    pub(super) progress: Progress,
    /// Encoded [`Contents`].
    pub(super) contents: Large,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Contents {
    pub(super) state: Option<State>,
    /// The last commit's input, and its outputs.
    pub(super) pending: Option<(u64, Vec<Output>)>,
}

#[derive(Deserialize)]
struct Version1 {
    agent: AgentId,
    epoch: u64,
    state: Option<State>,
    handled: Handled,
    pending: Option<(u64, Vec<Output>)>,
}

/// The runtime sets an agent's mail aside for this kind of error.
pub(super) fn damaged(cause: agentbus::Error) -> agentbus::Error {
    if cause.kind() == ErrorKind::Codec {
        refused(ErrorKind::State, cause.to_string())
    } else {
        cause
    }
}

impl Record {
    pub(super) fn new(agent: &AgentId) -> Result<Self> {
        let contents = Large::InPlace(wire::encode(&Contents::default())?);
        Ok(Self { agent: agent.clone(), epoch: 0, progress: Progress::default(), contents })
    }

    pub(super) fn encode(&self) -> Result<Bytes> {
        wire::encode_as(VERSION, self)
    }

    pub(super) fn decode(entry: &StreamMessage, what: &str) -> Result<Self> {
        if entry.body.first() != Some(&1) {
            return wire::decode_as(VERSION, &entry.body, what).map_err(damaged);
        }
        let Version1 { agent, epoch, state, handled, pending } =
            wire::decode(&entry.body, what).map_err(damaged)?;
        let contents = Large::InPlace(wire::encode(&Contents { state, pending })?);
        // Whatever it had finished was stored before it.
        Ok(Self {
            agent,
            epoch,
            progress: Progress::new(handled, entry.time + CLOCK_SKEW),
            contents,
        })
    }
}
