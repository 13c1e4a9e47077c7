//! The mail of one partition: what has been fed, and what can leave the stream.

use std::collections::BTreeMap;
use std::sync::Arc;

use agentbus::transport::Link;
use agentbus::{Result, async_trait};
use agentbus_cluster::PartitionId;
use agentbus_cluster::engine::{Feed, Mail};
use parking_lot::Mutex;

use super::output::sender_of;
use super::progress::Stamp;
use crate::names::Stream;
use crate::server::{Jet, StreamMessage, Tail};

pub(super) struct MailLog {
    jet: Jet,
    subject: String,
    fed: Mutex<Fed>,
}

#[derive(Default)]
struct Fed {
    unfinished: BTreeMap<u64, Stamp>,
    /// The time of each that is finished, and still in the stream.
    finished: BTreeMap<u64, u64>,
    /// The last that has been fed, now and at the last trimming.
    position: u64,
    earlier_position: u64,
    /// The last that an earlier owner may have had, once the feed has come so far.
    last_inherited: Option<u64>,
}

struct MailFeed(Arc<MailLog>, Tail, Link);

#[async_trait]
impl Feed<Mail> for MailFeed {
    async fn next(&mut self) -> Result<Option<Mail>> {
        let entry = self.1.next().await.inspect_err(|error| self.2.reject(error.clone()))?;
        let mut fed = self.0.fed.lock();
        if entry.is_none() {
            fed.last_inherited = Some(fed.position);
        }
        Ok(entry.map(|entry| {
            fed.unfinished.insert(entry.sequence, stamp_of(&entry));
            fed.position = entry.sequence;
            Mail { number: entry.sequence, body: entry.body }
        }))
    }
}

pub(super) fn stamp_of(StreamMessage { sequence, time, id, .. }: &StreamMessage) -> Stamp {
    Stamp { sequence: *sequence, time: *time, sender: id.as_deref().and_then(sender_of) }
}

impl MailLog {
    pub(super) fn new(jet: &Jet, partition: &PartitionId) -> Self {
        Self {
            jet: jet.clone(),
            subject: jet.subject(Stream::Mail, partition),
            fed: Mutex::default(),
        }
    }

    pub(super) fn feed(self: &Arc<Self>, link: &Link) -> Box<dyn Feed<Mail>> {
        Box::new(MailFeed(
            self.clone(),
            Tail::new(&self.jet, Stream::Mail, self.subject.clone()),
            link.clone(),
        ))
    }

    pub(super) fn is_inherited(&self, number: u64) -> bool {
        self.fed.lock().last_inherited.is_none_or(|last| number <= last)
    }

    pub(super) fn stamp(&self, number: u64) -> Option<Stamp> {
        self.fed.lock().unfinished.get(&number).copied()
    }

    pub(super) async fn read(&self, number: u64) -> Result<Option<Mail>> {
        let (entry, time) =
            (self.jet.get(Stream::Mail, number).await?, self.stamp(number).map(|it| it.time));
        Ok(entry.filter(|it| Some(it.time) == time).map(|it| Mail { number, body: it.body }))
    }

    pub(super) async fn last(&self) -> Result<u64> {
        self.jet.end(Stream::Mail, &self.subject).await
    }

    pub(super) fn finish(&self, number: u64) {
        let Fed { unfinished, finished, .. } = &mut *self.fed.lock();
        finished.extend(unfinished.remove(&number).map(|it| (number, it.time)));
    }

    /// The first finished mail that is still in the stream.
    pub(super) fn first_finished(&self) -> u64 {
        self.fed.lock().finished.keys().next().copied().unwrap_or(u64::MAX)
    }

    /// Removes finished mail. What lies behind unfinished mail has to go one by one, and so waits for one more
    /// call, unless this `is_last`.
    pub(super) async fn trim(&self, is_last: bool) -> Result<()> {
        let (jet, (mut singly, first)) = (&self.jet, {
            let Fed { unfinished, finished, position, earlier_position, .. } =
                &mut *self.fed.lock();
            let (first, limit) = (
                unfinished.keys().next().copied().unwrap_or(u64::MAX),
                std::mem::replace(earlier_position, *position),
            );
            let is_due = |number: &u64| is_last || *number < first || *number <= limit;
            (Vec::from_iter(finished.keys().copied().take_while(is_due)), first)
        });
        let at_once =
            if jet.can_trim_by_filter() { singly.partition_point(|&it| it < first) } else { 0 };
        let mut at_once = Vec::from_iter(singly.drain(..at_once));
        let is_ours = |entry: &StreamMessage| {
            self.fed.lock().finished.get(&entry.sequence) == Some(&entry.time)
        };
        // If the last has gone already, the one before it shows whether the stream is still the same.
        while let Some(&last) = at_once.last()
            && !jet.trim(Stream::Mail, Some(&self.subject), last, is_ours).await?
        {
            self.forget(at_once.pop());
        }
        self.forget(at_once);
        while !jet.delete_all(Stream::Mail, &singly, is_ours).await? {
            self.forget(singly.pop());
        }
        self.forget(singly);
        Ok(())
    }

    fn forget(&self, removed: impl IntoIterator<Item = u64>) {
        let finished = &mut self.fed.lock().finished;
        removed.into_iter().for_each(|number| _ = finished.remove(&number));
    }
}
