//! Writes many commits as one transaction.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use agentbus::transport::Link;
use agentbus::{Error, ErrorKind, Result};
use agentbus_cluster::error::{in_doubt, no_dead_letter, refused};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::group::{CommitRows, Group};
use crate::registry::gone_back;
use crate::server::{Connection, column};
use crate::wakeups::Wakeups;

/// About how many bytes the commits of one transaction may have, unless it has only one.
const GROUP_BYTES: usize = 16 << 20;
/// A statement has less than 1 GiB.
const MAX_COMMIT_BYTES: usize = 512 << 20;
/// A transaction has so many numbers for its mail.
const MAX_COMMIT_MAIL: usize = 1 << crate::cursor::ROW_BITS;

/// The server keeps them for twice as long.
const SERIALS_KEPT: Duration = Duration::from_secs(1800);

pub(super) struct Writer {
    connection: Arc<Connection>,
    wakeups: Arc<Wakeups>,
    partitions: u16,
    link: Link,
    /// It is held during a write.
    serials: Mutex<Serials>,
}

/// Those of this worker's transactions.
#[derive(Default)]
struct Serials {
    last: i64,
    /// The last that the server has acknowledged, and when.
    committed: Option<(i64, Instant)>,
}

/// A commit, and its place among the results.
type Pending = (usize, CommitRows);

impl Writer {
    pub(super) fn new(
        connection: &Arc<Connection>,
        wakeups: &Arc<Wakeups>,
        partitions: u16,
        link: &Link,
    ) -> Self {
        Self {
            connection: connection.clone(),
            wakeups: wakeups.clone(),
            partitions,
            link: link.clone(),
            serials: Mutex::default(),
        }
    }

    /// Gives the numbers of each one's new mail.
    pub(super) async fn write(&self, entries: Vec<Result<CommitRows>>) -> Vec<Result<Vec<u64>>> {
        let (mut results, mut groups, mut size) =
            (Vec::new(), VecDeque::<Vec<Pending>>::new(), usize::MAX);
        for (place, entry) in entries.into_iter().enumerate() {
            results.push(entry.and_then(|entry| {
                let own = checked_size(&entry)?;
                size = size.saturating_add(own);
                if size > GROUP_BYTES {
                    groups.push_back(Vec::new());
                    size = own;
                }
                if let Some(group) = groups.back_mut() {
                    group.push((place, entry));
                }
                Ok(Vec::new())
            }));
        }
        let mut serials = self.serials.lock().await;
        while let Some(mut group) = groups.pop_front() {
            match self.write_group(&mut serials, &mut group, &mut results).await {
                Ok(()) => {}
                // What the server refuses in one commit must not fail the others.
                Err(refusal) if refusal.kind() == ErrorKind::Store && group.len() > 1 => {
                    groups.push_front(group.split_off(group.len() / 2));
                    groups.push_front(group);
                }
                Err(error) => {
                    group
                        .iter()
                        .for_each(|(place, entry)| results[*place] = Err(give_up(entry, &error)));
                    // Each would otherwise wait out an outage in its turn.
                    if error.kind() == ErrorKind::Transport {
                        let unsent = refused(error.kind(), error.to_string());
                        groups
                            .drain(..)
                            .flatten()
                            .for_each(|(place, _)| results[place] = Err(unsent.clone()));
                    }
                }
            }
        }
        results
    }

    /// For a worker that commits nothing more after a failover.
    pub(super) async fn look_for_losses(&self) -> Result<()> {
        let mut serials = self.serials.lock().await;
        if serials.committed.is_some() {
            let row = self.connection.call_one("last_commit", &[&self.wakeups.worker]).await?;
            self.compare(&mut serials, column(&row, 0)?);
        }
        Ok(())
    }

    /// Reports it if the server's last serial number is behind what it has acknowledged.
    fn compare(&self, serials: &mut Serials, stored: i64) {
        serials.committed.take_if(|(_, at)| at.elapsed() > SERIALS_KEPT);
        if serials.committed.take_if(|(serial, _)| stored < *serial).is_some() {
            self.link.reject(gone_back());
        }
    }

    /// Takes out the commits whose grants have ended, and writes the others.
    async fn write_group(
        &self,
        serials: &mut Serials,
        pending: &mut Vec<Pending>,
        results: &mut [Result<Vec<u64>>],
    ) -> Result<()> {
        loop {
            pending.retain(|(place, entry)| {
                results[*place] =
                    entry.owner.iter().try_for_each(|it| it.grant.check()).map(|()| Vec::new());
                results[*place].is_ok()
            });
            if pending.iter().all(|(_, entry)| entry.is_empty()) {
                return Ok(());
            }
            serials.last += 1;
            let group =
                Group::new(pending.iter().map(|(_, entry)| entry).collect(), self.partitions);
            let row = group.write(&self.connection, self.wakeups.worker, serials.last).await?;
            self.compare(serials, column(&row, 2)?);
            if let Some(failed) = column::<Option<Vec<i64>>>(&row, 1)? {
                let failed =
                    failed.into_iter().filter_map(|place| group.proofs.get(place as usize - 1));
                // One that is being handed over has another proof by now.
                failed
                    .filter(|(owner, proof)| owner.grant.proof() == *proof)
                    .for_each(|(it, _)| _ = it.grant.end());
                continue;
            }
            if let Some(gone) = column::<Option<Vec<i64>>>(&row, 3)? {
                pending.retain(|(place, entry)| {
                    let missing = entry
                        .outputs
                        .revived
                        .iter()
                        .find(|&&number| gone.contains(&(number as i64)));
                    missing.map(|&number| results[*place] = Err(no_dead_letter(number))).is_none()
                });
                continue;
            }
            serials.committed = Some((serials.last, Instant::now()));
            let mut numbers = column::<i64>(&row, 0)? as u64..;
            for (place, entry) in &*pending {
                results[*place] = Ok(numbers.by_ref().take(entry.new_mail.len()).collect());
            }
            // A partition has one reader.
            let mut topics = group.topics();
            topics.retain(|topic| !self.wakeups.wake(topic));
            self.wakeups.notify(&self.connection, &topics).await;
            return Ok(());
        }
    }
}

fn checked_size(entry: &CommitRows) -> Result<usize> {
    let text = match (entry.size(), entry.new_mail.len()) {
        (size @ MAX_COMMIT_BYTES.., _) => {
            format!("a commit has {size} bytes, and the limit is {MAX_COMMIT_BYTES}")
        }
        (_, mail @ MAX_COMMIT_MAIL..) => {
            format!("a commit has {mail} messages, and the limit is {MAX_COMMIT_MAIL}")
        }
        (size, _) => return Ok(size),
    };
    Err(refused(ErrorKind::Codec, text))
}

/// If a commit is left in doubt its grant ends, and the next owner finds out what happened.
fn give_up(entry: &CommitRows, cause: &Error) -> Error {
    let Some(owner) = entry.owner.as_ref().filter(|_| cause.may_have_run()) else {
        return cause.clone();
    };
    owner.grant.end();
    in_doubt(ErrorKind::WorkerLost, format!("the commit was cut short: {cause}"))
}
