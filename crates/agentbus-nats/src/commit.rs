//! Turns the runtime's commits into writes.

use std::collections::HashMap;
use std::sync::Arc;

use agentbus::store::{Change, Commit, DeadMail, State};
use agentbus::{AgentId, ErrorKind, Result};
use futures_util::future::join_all;
use tokio::sync::SetOnce;

use crate::cluster::Directory;
use crate::error::{in_doubt, moved, refused};
use crate::names::{REMINDERS, Stream};
use crate::site::Site;
use crate::store::notes::StoredNote;
use crate::store::reminders::{self, ReminderChange};
use crate::store::{Output, Posting, Shard, dead, write_outputs};

/// Commits that share one of these are written in their order, and all others at once.
#[derive(PartialEq, Eq, Hash)]
enum Thread {
    Agent(AgentId),
    /// A sender and a recipient.
    Mail(Option<AgentId>, Option<AgentId>),
    Reminder(String),
}

/// A commit's changes, by where they go.
#[derive(Default)]
struct Writes {
    state: Option<Option<State>>,
    tries: Option<(u64, u32)>,
    input: Option<u64>,
    outputs: Vec<Output>,
    buried: Vec<DeadMail>,
    unburied: Vec<u64>,
    advances: Vec<(String, u64, Option<u64>)>,
}

pub(crate) async fn commit_all(
    site: &Site,
    directory: &Directory,
    commits: Vec<Commit>,
) -> Vec<Result<()>> {
    let done: Vec<_> = commits.iter().map(|_| SetOnce::new()).collect();
    let mut last_in = HashMap::new();
    let write = |(index, commit): (usize, Commit)| {
        let earlier = threads(&commit).filter_map(|thread| last_in.insert(thread, index));
        let (earlier, done): (Vec<_>, _) = (earlier.filter(|&it| it != index).collect(), &done);
        async move {
            let write = async {
                for earlier in earlier {
                    // Each would otherwise wait out an outage in its turn.
                    if *done[earlier].wait().await == Some(ErrorKind::Transport) {
                        return Err(refused(ErrorKind::Transport, "JetStream does not answer"));
                    }
                }
                commit_one(site, directory, commit).await
            };
            let has_left = || Err(in_doubt(ErrorKind::Closed, "the worker has left the cluster"));
            let result = site.stop.run_until_cancelled(write).await.unwrap_or_else(has_left);
            let _ = done[index].set(result.as_ref().err().map(agentbus::Error::kind));
            result
        }
    };
    let writes: Vec<_> = commits.into_iter().enumerate().map(write).collect();
    join_all(writes).await
}

fn threads(commit: &Commit) -> impl Iterator<Item = Thread> {
    let of_change = |change: &Change| match change {
        Change::Relay(packet) => {
            let delivery = packet.delivery();
            Some(Thread::Mail(delivery.sender().cloned(), delivery.recipient().cloned()))
        }
        Change::AddReminder(reminder) => Some(Thread::Reminder(reminder.id.clone())),
        Change::RemoveReminder(id) | Change::AdvanceReminder { id, .. } => {
            Some(Thread::Reminder(id.clone()))
        }
        _ => None,
    };
    commit
        .agent
        .clone()
        .map(Thread::Agent)
        .into_iter()
        .chain(commit.changes.iter().filter_map(of_change))
}

pub(crate) fn shard_of(directory: &Directory, agent: &AgentId) -> Result<Arc<Shard>> {
    let shard = directory.partition_of(agent.agent_type(), agent.key()).and_then(|it| it.shard());
    let text = || format!("agent `{agent}` lives on another worker");
    let shard = shard.ok_or_else(|| refused(ErrorKind::WorkerLost, text()))?;
    shard.check_owned().map(|()| shard)
}

async fn commit_one(
    site: &Site,
    directory: &Directory,
    Commit { agent, changes, .. }: Commit,
) -> Result<()> {
    let shard = agent.as_ref().map(|agent| shard_of(directory, agent)).transpose()?;
    let epoch = shard.as_ref().map_or(0, |shard| shard.epoch);
    let Writes { state, tries, input, outputs, buried, unburied, advances } =
        sort(site, directory, changes, epoch)?;
    let has_notes = outputs.iter().any(|output| matches!(output, Output::Note(_)));
    let has_dead = !buried.is_empty();
    let bury = async || {
        for (index, letter) in buried.into_iter().enumerate() {
            dead::write(site, input.filter(|_| index == 0), letter).await?;
        }
        Ok::<_, agentbus::Error>(())
    };
    if state.is_some() || tries.is_some() || input.is_some() || has_notes {
        let (agent, shard) = agent.zip(shard).ok_or_else(moved)?;
        let mut claim = shard.claim(&agent).await?;
        state.into_iter().for_each(|state| claim.record.state = state);
        tries.inspect(|&tries| claim.record.handled.tries = tries);
        // A dead letter might not fit in the record, and must be safe before its mail goes.
        if has_dead {
            shard.confirm_owned().await?;
            bury().await?;
        }
        shard.commit(claim, input, outputs).await?;
        input.inspect(|&input| shard.finish(&agent, input));
    } else {
        bury().await?;
        write_outputs(site, &outputs).await?;
    }
    for advance in advances {
        let shard = directory.partition_of(REMINDERS, &advance.0).and_then(|it| it.shard());
        reminders::advance(site, shard.as_ref().map(|shard| &shard.schedule), advance).await?;
    }
    for number in unburied {
        site.jet.delete(Stream::Dead, number).await?;
    }
    Ok(())
}

fn sort(site: &Site, directory: &Directory, changes: Vec<Change>, epoch: u64) -> Result<Writes> {
    let mut writes = Writes::default();
    let outputs = &mut writes.outputs;
    for change in changes {
        match change {
            Change::SetState(_, state) => writes.state = Some(Some(state)),
            Change::RemoveState(_) => writes.state = Some(None),
            Change::SetTries(mail, tries) => writes.tries = Some((mail, tries)),
            Change::RemoveMail(mail) => writes.input = Some(mail),
            Change::AddDeadMail(letter) => writes.buried.push(letter),
            Change::RemoveDeadMail(number) => writes.unburied.push(number),
            Change::AdvanceReminder { id, due, next } => writes.advances.push((id, due, next)),
            Change::SetNote(note) => {
                outputs.push(Output::Note(StoredNote::new(site, note, epoch)?))
            }
            Change::AddReminder(new) => {
                outputs.push(Output::Reminder(ReminderChange::add(site, new)?))
            }
            Change::RemoveReminder(id) => {
                outputs.push(Output::Reminder(ReminderChange::Remove(id)))
            }
            Change::Relay(packet) => {
                let owner =
                    |it: &AgentId| directory.partition_of(it.agent_type(), it.key())?.owner();
                let owner = packet.delivery().recipient().and_then(owner);
                outputs.push(Output::Mail(Posting::new(site, *packet, owner)?));
            }
            _ => {
                return Err(refused(ErrorKind::Store, "a cluster's store cannot make this change"));
            }
        }
    }
    Ok(writes)
}
