//! What a commit writes beside its agent's record. Each can be written twice.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use agentbus::Result;
use agentbus_cluster::engine::NewMail;
use agentbus_cluster::wire;
use bytes::Bytes;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::notes::{self, StoredNote};
use super::reminders::{self, ReminderOutput};
use crate::names::{Stream, random};
use crate::server::Jet;

/// The room that a user's message leaves, so that it still fits as a dead letter with its reason.
pub(super) const SPARE: usize = 31 << 10;
/// Begins the id of mail that has no idempotency key.
const COUNTED: &str = "n";

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Output {
    Mail(Posting),
    Note(StoredNote),
    Reminder(ReminderOutput),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Posting {
    recipient: String,
    subject: String,
    /// By which JetStream drops a repeat.
    id: String,
    body: Bytes,
}

/// Addresses one worker's mail.
pub(super) struct Postman {
    name: u64,
    count: AtomicU64,
}

impl Postman {
    pub(super) fn new() -> Self {
        Self { name: random(), count: AtomicU64::new(0) }
    }

    /// For mail whose recipient knows a repeat by its message id.
    pub(super) fn keyed(&self, jet: &Jet, mut mail: NewMail) -> Result<Output> {
        mail.envelope = mail.envelope.keyed();
        self.address(jet, mail, "")
    }

    /// For mail that is written before this worker addresses more to its recipient. JetStream forgets an id when
    /// it restarts after the mail has gone, so the recipient knows a repeat by the count in that id.
    pub(super) fn counted(&self, jet: &Jet, mail: NewMail) -> Result<Output> {
        self.address(jet, mail, COUNTED)
    }

    fn address(
        &self,
        jet: &Jet,
        NewMail { partition, envelope, .. }: NewMail,
        kind: &str,
    ) -> Result<Output> {
        let (recipient, body) = (envelope.recipient()?.to_string(), wire::encode(&envelope)?);
        jet.check_size("the message", &body, SPARE)?;
        let id = format!("{kind}{:x}-{:x}", self.name, self.count.fetch_add(1, Relaxed));
        Ok(Output::Mail(Posting {
            recipient,
            subject: jet.subject(Stream::Mail, partition),
            id,
            body,
        }))
    }
}

/// The worker and the count in the id of [counted](Postman::counted) mail.
pub(super) fn sender_of(id: &str) -> Option<(u64, u64)> {
    let (worker, count) = id.strip_prefix(COUNTED)?.split_once('-')?;
    u64::from_str_radix(worker, 16).ok().zip(u64::from_str_radix(count, 16).ok())
}

impl Output {
    /// About as many bytes as it stores.
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Mail(Posting { subject, id, body, .. }) => subject.len() + id.len() + body.len(),
            Self::Reminder(ReminderOutput::Add(reminder)) => reminder.body.len(),
            _ => 0,
        }
    }
}

/// Gives the numbers of the mail. Those for one recipient are written in turn, as a repeat would otherwise fall
/// behind the next.
pub(super) async fn write_outputs(jet: &Jet, outputs: &[Output]) -> Result<Vec<u64>> {
    let (mut lanes, mut reminders) = (HashMap::<_, Vec<_>>::new(), Vec::new());
    for (n, output) in outputs.iter().enumerate() {
        match output {
            Output::Mail(posting) => {
                lanes.entry(posting.recipient.as_str()).or_default().push((n, output))
            }
            Output::Note(_) => lanes.entry("").or_default().push((n, output)),
            Output::Reminder(_) => reminders.push((n, output)),
        }
    }
    let mut numbers =
        try_join_all(lanes.into_values().map(|lane| write_in_turn(jet, lane))).await?.concat();
    // A reminder stays until its message is safe.
    write_in_turn(jet, reminders).await?;
    numbers.sort_unstable();
    Ok(numbers.into_iter().map(|(_, number)| number).collect())
}

/// Gives the place and the number of each that is mail.
async fn write_in_turn(jet: &Jet, outputs: Vec<(usize, &Output)>) -> Result<Vec<(usize, u64)>> {
    let mut numbers = Vec::new();
    for (n, output) in outputs {
        match output {
            Output::Mail(Posting { subject, id, body, .. }) => {
                numbers.push((n, jet.append(subject, Some(id), body.clone()).await?))
            }
            Output::Note(note) => notes::write(jet, note).await?,
            Output::Reminder(change) => Box::pin(reminders::write(jet, change)).await?,
        }
    }
    Ok(numbers)
}
