//! Stored dead letters. Each one's number is its sequence number.

use std::time::Duration;

use agentbus::store::DeadMail;
use agentbus::{MessageId, Result};
use agentbus_cluster::error::no_dead_letter;
use agentbus_cluster::wire;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::progress::Stamp;
use crate::names::{Stream, random};
use crate::server::{Jet, StreamMessage};

/// For how long a worker may keep a dead letter to itself. The commits of one who waits for it wait too.
const CLAIM: Duration = Duration::from_secs(5);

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

/// Removes dead letters once `write` has succeeded. Of the workers that try so at once, only one writes.
pub(super) async fn remove_after<T>(
    jet: &Jet,
    numbers: Vec<u64>,
    write: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut claims = Vec::new();
    let removal = async {
        for &number in &numbers {
            claims.push(Box::pin(claim(jet, number)).await?);
            jet.get(Stream::Dead, number).await?.ok_or_else(|| no_dead_letter(number))?;
        }
        let written = write.await?;
        for &number in &numbers {
            jet.delete(Stream::Dead, number, |_| true).await?;
        }
        Ok(written)
    };
    let result = removal.await;
    for (subject, sequence) in claims {
        // Otherwise it runs out.
        let _ = jet.delete(Stream::Reminders, sequence, |it| it.subject == subject).await;
    }
    result
}

/// Waits for another's claim to end, or to have stood for so long that its worker must have gone.
async fn claim(jet: &Jet, number: u64) -> Result<(String, u64)> {
    let subject = jet.subject(Stream::Reminders, format_args!("claim.{number}"));
    let mut first_seen = (0, Instant::now());
    loop {
        let held = jet.end(Stream::Reminders, &subject).await?;
        if held != first_seen.0 {
            first_seen = (held, Instant::now());
        }
        if (held == 0 || first_seen.1.elapsed() > CLAIM)
            && let Some(own) =
                jet.swap(Stream::Reminders, &subject, held, wire::encode(&random())?).await?
        {
            return Ok((subject, own));
        }
        sleep(CLAIM / 200).await;
    }
}

pub(super) fn decode(StreamMessage { sequence, body, .. }: StreamMessage) -> Result<DeadMail> {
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
