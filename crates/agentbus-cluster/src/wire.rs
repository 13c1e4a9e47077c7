//! How everything is encoded: a version byte, and then bincode.
//!
//! So the fields and variants of a type that passes through here may never be added, removed or
//! reordered without a new version. `tests/cluster/formats.rs` holds what is stored to that.

use agentbus::store::{DeadMail, Mail, Record};
use agentbus::transport::{Packet, TraceContext};
use agentbus::{AgentId, ErrorKind, MessageId, Result};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tracing::Span;

use crate::error::{refused, unreadable};

const VERSION: u8 = 1;
/// No length inside a message makes the decoder take more memory than this.
const MAX_DECODED: usize = 256 << 20;

/// A runtime's name for as long as it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct WorkerId(pub(crate) u64);

/// A packet between workers, or in the store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Envelope {
    /// Who awaits the reports.
    pub(crate) origin: WorkerId,
    pub(crate) packet: Packet,
    trace: Option<TraceContext>,
}

impl Envelope {
    pub(crate) fn new(origin: WorkerId, packet: Packet) -> Self {
        Self { origin, trace: packet.span().and_then(TraceContext::of), packet }
    }

    /// For mail from an archive.
    pub fn of_mail(mail: &Mail) -> Result<Self> {
        Ok(Self::new(WorkerId(0), mail.to_packet()?))
    }

    /// The id of its message.
    pub fn message_id(&self) -> MessageId {
        self.packet.delivery().message_id().clone()
    }

    /// Has its recipient handle it once, however often it is stored within the idempotency window.
    #[must_use]
    pub fn keyed(self) -> Self {
        let id = self.message_id();
        Self { packet: self.packet.with_message_id(id), ..self }
    }

    /// The agent that has sent it, if any has.
    pub fn sender(&self) -> Option<AgentId> {
        self.packet.delivery().sender().cloned()
    }

    /// The agent that it is for.
    pub fn recipient(&self) -> Result<AgentId> {
        let recipient = self.packet.delivery().recipient().cloned();
        recipient.ok_or_else(|| unreadable("a message", "it has no recipient"))
    }

    /// The span in which to receive it.
    pub(crate) fn span(&self) -> Span {
        let remote = || self.trace.as_ref().map_or_else(Span::none, TraceContext::span);
        self.packet.span().cloned().unwrap_or_else(remote)
    }
}

impl std::fmt::Display for WorkerId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Stored mail as any store has it. If it cannot be read, it is the dead letter that its owner would make of it.
pub fn mail_record(number: u64, tries: u32, body: &[u8]) -> Result<Record> {
    match decode::<Envelope>(body, "stored mail")
        .and_then(|it| Mail::of_packet(&it.packet, number, tries))
    {
        Ok(mail) => Ok(Record::Mail(mail)),
        Err(reason) => {
            let (id, reason) = (format!("unreadable-{number}").parse()?, reason.to_string());
            Ok(Record::DeadMail(DeadMail { number, id, reason, body: body.to_vec() }))
        }
    }
}

/// Encodes a value in version 1.
pub fn encode(value: &impl Serialize) -> Result<Bytes> {
    encode_as(VERSION, value)
}

/// Encodes a value behind this version byte.
pub fn encode_as(version: u8, value: &impl Serialize) -> Result<Bytes> {
    let mut bytes = Vec::with_capacity(256);
    bytes.push(version);
    bincode::serde::encode_into_std_write(value, &mut bytes, bincode::config::standard())
        .map_err(|cause| refused(ErrorKind::Codec, format!("cannot encode a message: {cause}")))?;
    Ok(bytes.into())
}

/// Decodes a value of version 1. `what` names it in an error.
pub fn decode<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T> {
    decode_as(VERSION, bytes, what)
}

/// As [`decode`], for this version.
pub fn decode_as<T: DeserializeOwned>(version: u8, bytes: &[u8], what: &str) -> Result<T> {
    let cause = match bytes.split_first() {
        Some((&found, rest)) if found == version => {
            let config = bincode::config::standard().with_limit::<MAX_DECODED>();
            match bincode::serde::decode_from_slice(rest, config) {
                Ok((value, length)) if length == rest.len() => return Ok(value),
                Ok(_) => "it is damaged: there are bytes after its end".to_owned(),
                Err(cause) => format!("it is damaged: {cause}"),
            }
        }
        Some((newer @ 1.., _)) => {
            format!("it has format {newer}, and this release reads {version}")
        }
        _ => "it is damaged".to_owned(),
    };
    Err(unreadable(what, cause))
}
