//! Turns the runtime's commits into the engine's.

use std::sync::Arc;

use agentbus::store::{self, Change};
use agentbus::{AgentId, ErrorKind, Result};

use crate::engine::{Commit, NewMail, ReminderChange, Writes};
use crate::error::{in_doubt, refused};
use crate::names::PartitionId;
use crate::ownership::Directory;
use crate::shard::Shard;
use crate::site::Site;
use crate::wire::{Envelope, WorkerId};

/// What is left to do once a commit has been written.
struct AfterCommit {
    finished: Option<(Arc<Shard>, AgentId, u64)>,
    /// For each piece of new mail that has an exchange: that, its partition, and who is likely to take it.
    calls: Vec<Option<(u64, PartitionId, Option<WorkerId>)>>,
}

pub(crate) async fn commit_all(
    site: &Site,
    directory: &Directory,
    commits: Vec<store::Commit>,
) -> Vec<Result<()>> {
    let count = commits.len();
    let write = async {
        let (mut group, mut prepared) = (Vec::with_capacity(count), Vec::with_capacity(count));
        for commit in commits {
            prepared.push(prepare(site, directory, commit).await.map(|(commit, after)| {
                group.push(commit);
                after
            }));
        }
        let _admitted = site.pause.admit().await;
        let mut written = site.engine.storage.commit(group).await.into_iter();
        let finish = |after: Result<AfterCommit>| {
            let missing = || Err(in_doubt(ErrorKind::Store, "the engine has given no result"));
            let after = after?;
            written.next().unwrap_or_else(missing).map(|numbers| after.run(site, numbers))
        };
        prepared.into_iter().map(finish).collect()
    };
    let has_left =
        || vec![Err(in_doubt(ErrorKind::Closed, "the worker has left the cluster")); count];
    site.stop.run_until_cancelled(write).await.unwrap_or_else(has_left)
}

/// The shard that has the agent, once no earlier owner has.
pub(crate) async fn shard_of(directory: &Directory, agent: &AgentId) -> Result<Arc<Shard>> {
    let shard =
        directory.partition_of(agent.agent_type(), agent.key()).and_then(|it| it.shard_for(agent));
    let text = || format!("agent `{agent}` lives on another worker");
    let shard = shard.ok_or_else(|| refused(ErrorKind::WorkerLost, text()))?;
    shard.mail.released(agent).await;
    shard.grant.check().map(|()| shard)
}

async fn prepare(
    site: &Site,
    directory: &Directory,
    store::Commit { agent, changes, .. }: store::Commit,
) -> Result<(Commit, AfterCommit)> {
    let owner = match agent {
        Some(agent) => Some((shard_of(directory, &agent).await?, agent)),
        None => None,
    };
    let (mut writes, mut after) =
        (Writes::default(), AfterCommit { finished: None, calls: Vec::new() });
    for change in changes {
        let outputs = &mut writes.outputs;
        match (change, &owner) {
            (Change::SetState(_, state), Some(_)) => writes.state = Some(Some(state)),
            (Change::RemoveState(_), Some(_)) => writes.state = Some(None),
            (Change::SetTries(mail, tries), Some(_)) => writes.tries = Some((mail, tries)),
            (Change::RemoveMail(mail), Some((shard, agent))) => {
                writes.finished = Some(shard.mail.finishing(agent, mail));
                after.finished = Some((shard.clone(), agent.clone(), mail));
            }
            (Change::SetNote(note), Some(_)) => writes.notes.push(note),
            (Change::AddDeadMail(letter), _) => outputs.dead_mail.push(letter),
            (Change::RemoveDeadMail(number), _) => outputs.revived.push(number),
            (Change::AddReminder(new), _) => outputs.reminders.push(ReminderChange::Add(new)),
            (Change::RemoveReminder(id), _) => outputs.reminders.push(ReminderChange::Remove(id)),
            (Change::AdvanceReminder { id, due, next }, _) => {
                outputs.reminders.push(ReminderChange::Advance { id, due, next })
            }
            (Change::Relay(packet), _) => {
                let envelope = Envelope::new(site.me, *packet);
                let to = envelope.recipient()?;
                let partition = site.partition_of(to.agent_type(), to.key());
                let owner = || directory.partition(&partition)?.owner();
                after
                    .calls
                    .push(envelope.packet.exchange().map(|it| (it, partition.clone(), owner())));
                outputs.mail.push(NewMail { partition, envelope });
            }
            _ => {
                return Err(refused(ErrorKind::Store, "a cluster's store cannot make this change"));
            }
        }
    }
    let owner = owner.map(|(shard, agent)| (agent, shard.store.clone() as _));
    Ok((Commit { owner, writes }, after))
}

impl AfterCommit {
    fn run(self, site: &Site, numbers: Vec<u64>) {
        if let Some((shard, agent, number)) = self.finished {
            shard.mail.finish(&agent, number);
        }
        for (call, number) in self.calls.into_iter().zip(numbers) {
            if let Some((exchange, partition, owner)) = call {
                site.calls.stored(exchange, (partition, number), owner);
            }
        }
    }
}
