use std::fmt;
use std::sync::OnceLock;

use arcstr::ArcStr;
use uuid::Uuid;

use super::check::Part;
use crate::error::{Error, Result};

/// Identifies a message: the text that its sender gave, or else a UUID.
///
/// All subscribers of one publish, and all interventions, see the same id.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId(ArcStr);

impl MessageId {
    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Spells out the id of a message that has so far needed only its serial number.
    pub(crate) fn generated(runtime: u64, serial: u64) -> Self {
        Self::of_uuid(serial_uuid(runtime, serial))
    }

    /// Its UUID, if that has been [derived](derive).
    pub(crate) fn as_derived(&self) -> Option<Uuid> {
        Uuid::try_parse(&self.0).ok().filter(|it| it.get_version() == Some(uuid::Version::Sha1))
    }

    pub(crate) fn of_uuid(uuid: Uuid) -> Self {
        Self((&*uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer())).into())
    }
}

/// An id that depends on nothing but its arguments.
pub(crate) fn derive(from: &Uuid, parts: &[&[u8]]) -> Uuid {
    parts.iter().fold(*from, |id, part| Uuid::new_v5(&id, part))
}

pub(super) fn serial_uuid(runtime: u64, serial: u64) -> Uuid {
    // The UUID's version and variant overwrite six bits, which must not be the serial's.
    let (serial, runtime) = (serial.to_be_bytes(), runtime.to_be_bytes());
    let mut bytes = [0; 16];
    bytes[..6].copy_from_slice(&serial[..6]);
    bytes[6..14].copy_from_slice(&runtime);
    bytes[14..].copy_from_slice(&serial[6..]);
    uuid::Builder::from_custom_bytes(bytes).into_uuid()
}

impl AsRef<str> for MessageId {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MessageId({:?})", self.as_str())
    }
}

impl serde::Serialize for MessageId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

impl<'de> serde::Deserialize<'de> for MessageId {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl std::str::FromStr for MessageId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Part::Text("message id").check(text)?;
        Ok(Self(text.into()))
    }
}

/// A message's id that is spelled out only when somebody reads it, as most interventions do not.
#[derive(Clone)]
pub(crate) struct LazyId {
    runtime: u64,
    serial: u64,
    id: OnceLock<MessageId>,
}

impl LazyId {
    #[inline]
    pub(crate) fn generated(runtime: u64, serial: u64) -> Self {
        Self { runtime, serial, id: OnceLock::new() }
    }

    pub(crate) fn get(&self) -> &MessageId {
        self.id.get_or_init(|| MessageId::generated(self.runtime, self.serial))
    }
}

impl From<MessageId> for LazyId {
    fn from(id: MessageId) -> Self {
        Self { runtime: 0, serial: 0, id: id.into() }
    }
}

impl PartialEq for LazyId {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl Eq for LazyId {}

impl fmt::Debug for LazyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}
