//! Stores bytes that are too many for one message.
//!
//! They are written in parts before whatever refers to them, and removed after it.

use agentbus::{ErrorKind, Result};
use agentbus_cluster::error::{refused, unreadable};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::names::{Stream, random};
use crate::server::{Jet, StreamMessage};

/// The room that a message has beside what is written in place.
const SPARE: usize = 8 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Large {
    InPlace(Bytes),
    /// A name that no other parts of its owner have, and their sequence numbers.
    Parts(u64, Vec<u64>),
}

fn subject(jet: &Jet, owner: &str, rest: impl std::fmt::Display) -> String {
    jet.subject(Stream::Agents, format_args!("part.{owner}.{rest}"))
}

fn is_part_of(jet: &Jet, owner: &str, name: u64) -> impl Fn(&StreamMessage) -> bool + use<> {
    let prefix = subject(jet, owner, format_args!("{name:x}."));
    move |entry| entry.subject.starts_with(&prefix)
}

impl Large {
    pub(super) fn fits(jet: &Jet, bytes: &[u8]) -> bool {
        bytes.len() + SPARE <= jet.max_bytes()
    }

    pub(super) async fn write(jet: &Jet, owner: &str, bytes: Bytes) -> Result<Self> {
        if Self::fits(jet, &bytes) {
            return Ok(Self::InPlace(bytes));
        }
        let (name, mut parts) = (random(), Vec::new());
        for (n, part) in bytes.chunks(jet.max_bytes().max(1)).enumerate() {
            // By a swap, as a repeat would otherwise replace it under another number.
            let subject = subject(jet, owner, format_args!("{name:x}.{n}"));
            let written = jet.swap(Stream::Agents, &subject, 0, bytes.slice_ref(part)).await;
            match written.and_then(|it| {
                it.ok_or_else(|| refused(ErrorKind::Store, "a part's name is taken"))
            }) {
                Ok(sequence) => parts.push(sequence),
                Err(cause) => {
                    // One by one, as its owner's earlier parts are still in use.
                    let _ =
                        jet.delete_all(Stream::Agents, &parts, is_part_of(jet, owner, name)).await;
                    return Err(refused(cause.kind(), cause.to_string()));
                }
            }
        }
        Ok(Self::Parts(name, parts))
    }

    pub(super) async fn read(&self, jet: &Jet, owner: &str) -> Result<Bytes> {
        let (name, parts) = match self {
            Self::InPlace(bytes) => return Ok(bytes.clone()),
            Self::Parts(name, parts) => (name, parts),
        };
        let mut bytes = Vec::new();
        for n in 0..parts.len() {
            let part =
                jet.last(Stream::Agents, &subject(jet, owner, format!("{name:x}.{n}"))).await?;
            bytes.extend_from_slice(
                &part.ok_or_else(|| unreadable("a large record", "a part of it is missing"))?.body,
            );
        }
        Ok(bytes.into())
    }

    /// Removes its parts and, where the server can, any earlier ones that its owner has left behind. Nothing
    /// may refer to those.
    pub(super) async fn remove(&self, jet: &Jet, owner: &str) -> Result<()> {
        let Self::Parts(name, parts) = self else { return Ok(()) };
        let (all, is_own) = (subject(jet, owner, ">"), is_part_of(jet, owner, *name));
        match parts.last().filter(|_| jet.can_trim_by_filter()) {
            Some(&last) => jet.trim(Stream::Agents, Some(&all), last, is_own).await.map(drop),
            None => jet.delete_all(Stream::Agents, parts, is_own).await.map(drop),
        }
    }
}
