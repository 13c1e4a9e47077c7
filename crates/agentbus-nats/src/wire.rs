//! How everything is encoded: a version byte, and then bincode.
//!
//! So the fields and variants of a type that passes through here may never be added, removed or
//! reordered without a new version. `tests/cluster/formats.rs` holds what is stored to that.

use std::hash::{BuildHasher, RandomState};

use agentbus::transport::{Packet, TraceContext};
use agentbus::{AgentId, ErrorKind, Result};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tracing::Span;

use crate::error::{refused, unreadable};

const VERSION: u8 = 1;
/// No length inside a message makes the decoder take more memory than this.
const MOST_DECODED: usize = 128 << 20;

/// A process's name for as long as it runs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct WorkerId(u64);

/// A packet between workers, or in the mail stream.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Envelope {
    /// Who awaits the reports.
    pub(crate) origin: WorkerId,
    pub(crate) packet: Packet,
    trace: Option<TraceContext>,
}

impl Envelope {
    pub(crate) fn new(origin: WorkerId, packet: Packet) -> Self {
        Self { origin, trace: packet.span().and_then(TraceContext::of), packet }
    }

    pub(crate) fn recipient(&self) -> Result<AgentId> {
        let recipient = self.packet.delivery().recipient().cloned();
        recipient.ok_or_else(|| unreadable("a message", "it has no recipient"))
    }

    /// The span in which to receive it.
    pub(crate) fn span(&self) -> Span {
        let afar = || self.trace.as_ref().map_or_else(Span::none, TraceContext::span);
        self.packet.span().cloned().unwrap_or_else(afar)
    }
}

impl WorkerId {
    /// Keyed by the system's randomness, which no seed of the user's makes the same twice.
    pub(crate) fn random() -> Self {
        Self(RandomState::new().hash_one(std::process::id()))
    }
}

impl std::fmt::Display for WorkerId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Result<Bytes> {
    let mut bytes = Vec::with_capacity(256);
    bytes.push(VERSION);
    bincode::serde::encode_into_std_write(value, &mut bytes, bincode::config::standard())
        .map_err(|cause| refused(ErrorKind::Codec, format!("cannot encode a message: {cause}")))?;
    Ok(bytes.into())
}

/// `what` names the value in an error.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T> {
    let cause = match bytes.split_first() {
        Some((&VERSION, rest)) => {
            let config = bincode::config::standard().with_limit::<MOST_DECODED>();
            match bincode::serde::decode_from_slice(rest, config) {
                Ok((value, length)) if length == rest.len() => return Ok(value),
                Ok(_) => "it is damaged: there are bytes after its end".to_owned(),
                Err(cause) => format!("it is damaged: {cause}"),
            }
        }
        Some((newer @ 1.., _)) => {
            format!("it has format {newer}, and this release reads {VERSION}")
        }
        _ => "it is damaged".to_owned(),
    };
    Err(unreadable(what, cause))
}
