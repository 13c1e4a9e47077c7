//! Stored dead letters. Each one's number is its sequence number.

use agentbus::store::DeadMail;
use agentbus::{MessageId, Result};
use agentbus_cluster::wire;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::progress::Stamp;
use crate::names::{Stream, random};
use crate::server::{Entry, Jet};

#[derive(Serialize, Deserialize)]
struct StoredDead {
    id: MessageId,
    reason: String,
    body: Bytes,
}

fn subject(jet: &Jet, Stamp { sequence, time, .. }: Stamp) -> String {
    jet.subject(Stream::Dead, format_args!("{sequence}-{time}"))
}

/// The first is the `mail`, if there is any. That is buried once, whichever owners try.
pub(super) async fn write_all(
    jet: &Jet,
    mut mail: Option<Stamp>,
    letters: Vec<DeadMail>,
) -> Result<()> {
    for DeadMail { id, reason, body, .. } in letters {
        let unique = || jet.subject(Stream::Dead, format_args!("{:x}", random()));
        let subject = mail.take().map_or_else(unique, |mail| subject(jet, mail));
        let body = wire::encode(&StoredDead { id, reason, body: body.into() })?;
        jet.check_size("the dead letter", &body, 0)?;
        jet.swap(Stream::Dead, &subject, 0, body).await?;
    }
    Ok(())
}

pub(super) async fn has(jet: &Jet, mail: Stamp) -> Result<bool> {
    Ok(jet.last(Stream::Dead, &subject(jet, mail)).await?.is_some())
}

pub(super) async fn remove(jet: &Jet, numbers: Vec<u64>) -> Result<()> {
    for number in numbers {
        jet.delete(Stream::Dead, number, |_| true).await?;
    }
    Ok(())
}

pub(super) fn decode(Entry { sequence, body, .. }: Entry) -> Result<DeadMail> {
    match wire::decode(&body, "a stored dead letter") {
        Ok(StoredDead { id, reason, body }) => {
            Ok(DeadMail { number: sequence, id, reason, body: body.into() })
        }
        Err(reason) => unreadable(sequence, &body, &reason),
    }
}

pub(super) fn unreadable(number: u64, body: &[u8], reason: &agentbus::Error) -> Result<DeadMail> {
    let id = format!("unreadable-{number}").parse()?;
    Ok(DeadMail { number, id, reason: reason.to_string(), body: body.to_vec() })
}

pub(super) async fn read(jet: &Jet, mut after: u64, limit: usize) -> Result<Vec<DeadMail>> {
    let (all, mut found) = (jet.subject(Stream::Dead, ">"), Vec::new());
    while found.len() < limit
        && let Some(entry) = jet.after(Stream::Dead, &all, after).await?
    {
        after = entry.sequence;
        found.push(decode(entry)?);
    }
    Ok(found)
}
