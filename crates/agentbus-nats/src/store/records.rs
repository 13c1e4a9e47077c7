//! The records of one partition's agents, as its owner reads and replaces them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use agentbus::store::State;
use agentbus::{AgentId, ErrorKind, Result};
use agentbus_cluster::engine::{Grant, RETRY_TIMEOUT};
use agentbus_cluster::error::in_doubt;
use agentbus_cluster::{PartitionId, hash, wire};
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use super::index;
use super::large::Large;
use super::output::{Output, write_outputs};
use super::progress::Progress;
use super::record::{Contents, Record, damaged};
use crate::names::Stream;
use crate::server::{AT_ONCE, Jet, StreamMessage};

pub(super) struct Records {
    jet: Jet,
    grant: Arc<Grant>,
    /// Those that have been used lately.
    slots: Mutex<HashMap<AgentId, Slot>>,
}

struct Slot {
    known: Arc<tokio::sync::Mutex<Option<Known>>>,
    /// A copy, which can be read during a commit.
    progress: Option<Progress>,
    used: Instant,
}

/// A record that this epoch has claimed.
#[derive(Clone)]
pub(super) struct Known {
    pub(super) progress: Progress,
    pub(super) state: Option<State>,
    subject: Arc<str>,
    revision: u64,
    /// Its contents, if they are in parts.
    parts: Option<Large>,
}

/// A record that is locked for one commit, and a copy of it to change.
pub(super) struct Claim<'a> {
    agent: &'a AgentId,
    pub(super) new: Known,
    slot: OwnedMutexGuard<Option<Known>>,
}

fn subject(jet: &Jet, partition: &PartitionId, agent: &AgentId) -> String {
    jet.subject(Stream::Agents, format_args!("{partition}.{}", hash(&[agent.key()])))
}

/// The name under which the parts of the record with this subject are.
fn owner(subject: &str) -> String {
    hash(&[&subject[subject.find('.').unwrap_or(0)..]])
}

/// Reads the state, and claims nothing.
pub(super) async fn peek(
    jet: &Jet,
    partition: &PartitionId,
    agent: &AgentId,
) -> Result<Option<State>> {
    let (subject, what) = (subject(jet, partition, agent), format!("the record of `{agent}`"));
    while let Some(entry) = jet.last(Stream::Agents, &subject).await? {
        let bytes = Record::decode(&entry, &what)?.contents.read(jet, &owner(&subject)).await;
        // A commit may have replaced its parts meanwhile.
        if bytes.is_ok() || jet.end(Stream::Agents, &subject).await? == entry.sequence {
            return Ok(bytes
                .and_then(|it| wire::decode::<Contents>(&it, &what))
                .map_err(damaged)?
                .state);
        }
    }
    Ok(None)
}

/// How far the agent has come, as last written.
pub(super) async fn peek_progress(jet: &Jet, agent: &AgentId) -> Result<Progress> {
    let entry = jet
        .last(Stream::Agents, &subject(jet, &PartitionId::of(agent, jet.partitions), agent))
        .await?;
    let record =
        entry.map(|it| Record::decode(&it, &format!("the record of `{agent}`"))).transpose()?;
    Ok(record.map(|it| it.progress).unwrap_or_default())
}

pub(super) fn is_in_parts(entry: &StreamMessage) -> bool {
    matches!(Record::decode(entry, "a record"), Ok(Record { contents: Large::Parts(..), .. }))
}

/// Gives a record's agent and state. If a lost owner may have left outputs unwritten, this writes them as the next
/// one would.
pub(super) async fn settle(jet: &Jet, entry: &StreamMessage) -> Result<(AgentId, Option<State>)> {
    let Record { agent, progress, contents, .. } =
        Record::decode(entry, &format!("the record {}", entry.subject))?;
    let bytes = contents.read(jet, &owner(&entry.subject)).await?;
    let Contents { state, pending } = wire::decode(&bytes, &format!("the record of `{agent}`"))?;
    write_again(jet, &progress, pending).await.map(|()| (agent, state))
}

async fn write_again(
    jet: &Jet,
    progress: &Progress,
    pending: Option<(u64, Vec<Output>)>,
) -> Result<()> {
    if let Some((input, outputs)) = pending
        && jet.get(Stream::Mail, input).await?.is_some_and(|it| progress.covers(it.time))
    {
        write_outputs(jet, &outputs).await?;
    }
    Ok(())
}

/// For an agent that no worker has.
pub(super) async fn write_new(jet: &Jet, agent: &AgentId, state: State) -> Result<()> {
    let subject = subject(jet, &PartitionId::of(agent, jet.partitions), agent);
    let contents = wire::encode(&Contents { state: Some(state), pending: None })?;
    let record = Record {
        contents: Large::write(jet, &owner(&subject), contents).await?,
        ..Record::new(agent)?
    };
    index::add(jet, agent).await?;
    jet.append(&subject, None, record.encode()?).await.map(drop)
}

/// For an agent that no worker has, and whose mail has gone.
pub(super) async fn remove(jet: &Jet, agent: &AgentId) -> Result<()> {
    let subject = subject(jet, &PartitionId::of(agent, jet.partitions), agent);
    if let Some(entry) = jet.last(Stream::Agents, &subject).await? {
        // What it has sent is its recipients'. That cannot be read from a record that is damaged.
        let _ = settle(jet, &entry).await;
        jet.delete(Stream::Agents, entry.sequence, |it| it.time == entry.time).await?;
        if let Ok(record) = Record::decode(&entry, "a record") {
            record.contents.remove(jet, &owner(&subject)).await?;
        }
    }
    let Some(entry) = jet.last(Stream::Agents, &index::subject(jet, agent)).await? else {
        return Ok(());
    };
    jet.delete(Stream::Agents, entry.sequence, |it| it.time == entry.time).await
}

impl Records {
    pub(super) fn new(jet: &Jet, grant: &Arc<Grant>) -> Self {
        Self { jet: jet.clone(), grant: grant.clone(), slots: Mutex::default() }
    }

    /// Looks at the agent's progress without waiting for a commit.
    pub(super) async fn progress<T>(
        &self,
        agent: &AgentId,
        look: impl Fn(&Progress) -> T,
    ) -> Result<T> {
        let known = self.slots.lock().get(agent).and_then(|slot| slot.progress.as_ref().map(&look));
        match known {
            Some(seen) => Ok(seen),
            None => Ok(look(&self.claim(agent).await?.new.progress)),
        }
    }

    pub(super) async fn claim<'a>(&self, agent: &'a AgentId) -> Result<Claim<'a>> {
        let known = {
            let (mut slots, used) = (self.slots.lock(), Instant::now());
            let slot = slots.entry(agent.clone()).or_insert_with(|| Slot {
                known: Arc::default(),
                progress: None,
                used,
            });
            slot.used = used;
            slot.known.clone()
        };
        let mut slot = known.lock_owned().await;
        self.grant.check()?;
        let new = match &*slot {
            Some(known) => known.clone(),
            None => {
                let known = slot.insert(Box::pin(self.load(agent)).await?).clone();
                self.show(agent, &known);
                known
            }
        };
        Ok(Claim { agent, new, slot })
    }

    fn show(&self, agent: &AgentId, known: &Known) {
        self.slots
            .lock()
            .get_mut(agent)
            .into_iter()
            .for_each(|it| it.progress = Some(known.progress.clone()));
    }

    /// Changes the record in memory. The next commit writes that.
    pub(super) fn keep(&self, Claim { agent, new, mut slot }: Claim<'_>) {
        self.show(agent, slot.insert(new));
    }

    /// Writes this epoch into the record, after which no earlier owner can change it.
    async fn load(&self, agent: &AgentId) -> Result<Known> {
        let (jet, grant, what) = (&self.jet, &self.grant, format!("the record of `{agent}`"));
        let mut known = Known {
            progress: Progress::default(),
            state: None,
            subject: subject(jet, grant.partition(), agent).into(),
            revision: 0,
            parts: None,
        };
        let record = loop {
            let entry = jet.last(Stream::Agents, &known.subject).await?.unwrap_or_default();
            let mut record = if entry.sequence == 0 {
                Record::new(agent)?
            } else {
                Record::decode(&entry, &what)?
            };
            if std::mem::replace(&mut record.epoch, grant.epoch()) > grant.epoch() {
                return Err(grant.end());
            }
            // One of format 1 may no longer fit.
            if let Large::InPlace(bytes) = record.contents {
                record.contents = Large::write(jet, &owner(&known.subject), bytes).await?;
            }
            let written = match record.encode()? {
                same if same == entry.body => Some(entry.sequence),
                body => jet.swap(Stream::Agents, &known.subject, entry.sequence, body).await?,
            };
            if let Some(revision) = written {
                known.revision = revision;
                break record;
            }
        };
        let bytes = record.contents.read(jet, &owner(&known.subject)).await;
        // A later owner may have come and gone, and have removed the record or its parts.
        grant.confirm().await?;
        let Contents { state, pending } =
            bytes.and_then(|it| wire::decode(&it, &what)).map_err(damaged)?;
        write_again(jet, &record.progress, pending).await?;
        let parts = Some(record.contents).filter(|it| matches!(it, Large::Parts(..)));
        Ok(Known { progress: record.progress, state, parts, ..known })
    }

    /// Writes the record, and then the outputs. If that is left in doubt the epoch ends, and the next finds out
    /// what happened. Gives the numbers of the new mail.
    pub(super) async fn commit(
        &self,
        mut claim: Claim<'_>,
        input: Option<u64>,
        outputs: Vec<Output>,
    ) -> Result<Vec<u64>> {
        let (jet, agent, new) = (&self.jet, claim.agent, &mut claim.new);
        let (had_state, has_state) =
            (claim.slot.as_ref().is_some_and(|it| it.state.is_some()), new.state.is_some());
        if has_state && !had_state {
            index::add(jet, agent).await.map_err(not_written)?;
        }
        let pending = input.filter(|_| !outputs.is_empty()).map(|it| (it, &outputs));
        let bytes = wire::encode(&(&new.state, pending))?;
        let contents = if Large::fits(jet, &bytes) {
            Large::InPlace(bytes)
        } else {
            Box::pin(Large::write(jet, &owner(&new.subject), bytes)).await?
        };
        let record = Record {
            agent: agent.clone(),
            epoch: self.grant.epoch(),
            progress: new.progress.clone(),
            contents,
        };
        let written =
            match jet.swap(Stream::Agents, &new.subject, new.revision, record.encode()?).await {
                Ok(Some(revision)) => {
                    write_outputs(jet, &outputs).await.map(|numbers| (revision, numbers))
                }
                Ok(None) => Err(self.grant.end()),
                Err(cause) if cause.may_have_run() => Err(cause),
                Err(refusal) => return Err(refusal),
            };
        let (revision, numbers) = written.map_err(|cause| {
            self.grant.end();
            in_doubt(ErrorKind::WorkerLost, format!("the commit was cut short: {cause}"))
        })?;
        let parts = Some(record.contents).filter(|it| matches!(it, Large::Parts(..)));
        let old_parts = std::mem::replace(&mut new.parts, parts);
        new.revision = revision;
        if (old_parts.is_some() || (had_state && !has_state))
            && let Err(error) = Box::pin(self.clear_up(agent, new, old_parts)).await
        {
            tracing::warn!(target: "agentbus", %agent, %error, "what a commit has replaced stays in the stream");
        }
        self.keep(claim);
        Ok(numbers)
    }

    async fn clear_up(&self, agent: &AgentId, new: &Known, old_parts: Option<Large>) -> Result<()> {
        if let Some(parts) = old_parts {
            parts.remove(&self.jet, &owner(&new.subject)).await?;
        }
        if new.state.is_none()
            && let Some(entry) =
                self.jet.last(Stream::Agents, &index::subject(&self.jet, agent)).await?
        {
            // Or it might be a later owner's.
            self.grant.confirm().await?;
            self.jet.delete(Stream::Agents, entry.sequence, |it| it.time == entry.time).await?;
        }
        Ok(())
    }

    /// Forgets the records that have not been used for so long. One that has no state is removed from the stream
    /// too, once no mail that it has handled can come again. That is so of all before `first_finished`.
    pub(super) async fn sweep(
        &self,
        unused_for: Duration,
        first_finished: u64,
        has_mail: &(dyn Fn(&AgentId) -> bool + Sync),
    ) -> Result<()> {
        let mut empty = Vec::new();
        self.slots.lock().retain(|agent, Slot { known, progress, used }| {
            let is_unused = used.elapsed() >= unused_for && Arc::strong_count(known) == 1;
            let Some(known) = is_unused.then(|| known.clone().try_lock_owned().ok()).flatten()
            else {
                return true;
            };
            let Some(Known { state: None, progress: made, .. }) = &*known else { return false };
            let may_be_repeated = made.has_senders()
                && !unused_for.is_zero()
                && used.elapsed() < RETRY_TIMEOUT + RETRY_TIMEOUT / 4;
            if made.last() < first_finished && !may_be_repeated && !has_mail(agent) {
                *progress = None;
                empty.push(known);
            }
            true
        });
        if !empty.is_empty() {
            // A later owner may have read that mail already.
            self.grant.confirm().await?;
        }
        let remove = async |mut known: OwnedMutexGuard<Option<Known>>| {
            let Some(known) = known.take() else { return Ok(()) };
            self.jet
                .delete(Stream::Agents, known.revision, |it| *it.subject == *known.subject)
                .await?;
            match &known.parts {
                Some(parts) => parts.remove(&self.jet, &owner(&known.subject)).await,
                None => Ok(()),
            }
        };
        stream::iter(empty).map(Ok).try_for_each_concurrent(AT_ONCE, remove).await
    }
}

/// For the failure of a write that comes before the commit's own.
pub(super) fn not_written(cause: agentbus::Error) -> agentbus::Error {
    agentbus::Error::new(cause.kind(), cause.to_string())
}
