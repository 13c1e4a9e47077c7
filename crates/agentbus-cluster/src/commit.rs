//! Turns the runtime's commits into writes.

use std::collections::HashMap;
use std::sync::Arc;

use agentbus::store::{Change, Commit};
use agentbus::{AgentId, ErrorKind, Result};
use futures_util::future::join_all;
use tokio::sync::SetOnce;

use crate::engine::{NewMail, ReminderChange, Writes};
use crate::error::{in_doubt, moved, refused};
use crate::names::REMINDERS;
use crate::ownership::Directory;
use crate::shard::Shard;
use crate::site::Site;
use crate::wire::Envelope;

/// Commits that share one of these are written in their order, and all others at once.
#[derive(PartialEq, Eq, Hash)]
enum Thread {
    Agent(AgentId),
    /// A sender and a recipient.
    Mail(Option<AgentId>, Option<AgentId>),
    /// The recipient of mail that is no agent's work.
    NewMail(Option<AgentId>),
    Reminder(String),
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
                        return Err(refused(ErrorKind::Transport, "the server does not answer"));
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
            let (from, to) = (delivery.sender().cloned(), delivery.recipient().cloned());
            [
                commit.agent.is_none().then(|| Thread::NewMail(to.clone())),
                Some(Thread::Mail(from, to)),
            ]
        }
        Change::AddReminder(reminder) => [Some(Thread::Reminder(reminder.id.clone())), None],
        Change::RemoveReminder(id) | Change::AdvanceReminder { id, .. } => {
            [Some(Thread::Reminder(id.clone())), None]
        }
        _ => [None, None],
    };
    let of_changes = commit.changes.iter().flat_map(of_change).flatten();
    commit.agent.clone().map(Thread::Agent).into_iter().chain(of_changes)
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

async fn commit_one(
    site: &Site,
    directory: &Directory,
    Commit { agent, changes, .. }: Commit,
) -> Result<()> {
    let shard = match &agent {
        Some(agent) => Some((agent, shard_of(directory, agent).await?)),
        None => None,
    };
    let (mut writes, mut calls, mut advances) = (Writes::default(), Vec::new(), Vec::new());
    for change in changes {
        let outputs = &mut writes.outputs;
        match change {
            Change::SetState(_, state) => writes.state = Some(Some(state)),
            Change::RemoveState(_) => writes.state = Some(None),
            Change::SetTries(mail, tries) => writes.tries = Some((mail, tries)),
            Change::RemoveMail(mail) => {
                let (agent, shard) = shard.as_ref().ok_or_else(moved)?;
                writes.finished = Some(shard.mail.finishing(agent, mail));
            }
            Change::SetNote(note) => writes.notes.push(note),
            Change::AddDeadMail(letter) => outputs.dead_mail.push(letter),
            Change::RemoveDeadMail(number) => outputs.revived.push(number),
            Change::AddReminder(new) => outputs.reminders.push(ReminderChange::Add(new)),
            Change::RemoveReminder(id) => outputs.reminders.push(ReminderChange::Remove(id)),
            Change::AdvanceReminder { id, due, next } => advances.push((id, due, next)),
            Change::Relay(packet) => {
                let envelope = Envelope::new(site.me, *packet);
                let to = envelope.recipient()?;
                let partition = site.partition_of(to.agent_type(), to.key());
                let owner = || directory.partition(&partition)?.owner();
                calls.push(envelope.packet.exchange().map(|exchange| (exchange, owner())));
                outputs.mail.push(NewMail { partition, envelope });
            }
            _ => {
                return Err(refused(ErrorKind::Store, "a cluster's store cannot make this change"));
            }
        }
    }
    let (storage, finished) = (&site.engine.storage, writes.finished);
    let numbers = if writes.state.is_some()
        || writes.tries.is_some()
        || finished.is_some()
        || !writes.notes.is_empty()
    {
        let (agent, shard) = shard.ok_or_else(moved)?;
        let numbers = shard.store.commit(agent, writes).await?;
        finished.inspect(|it| shard.mail.finish(agent, it.number));
        numbers
    } else {
        storage.write(writes.outputs, agent.is_none()).await?
    };
    for (call, number) in calls.into_iter().zip(numbers) {
        call.inspect(|&(exchange, owner)| site.calls.stored(exchange, number, owner));
    }
    for (id, due, next) in advances {
        // The schedule has the result at once, or the runtime would send the reminder again.
        let entry = storage.advance_reminder(&id, due, next).await?;
        directory
            .partition_of(REMINDERS, &id)
            .and_then(|it| it.shard())
            .inspect(|it| it.schedule.update(site, entry));
    }
    Ok(())
}
