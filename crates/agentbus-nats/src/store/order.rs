//! Writes a group of commits at once, but for those that must keep their order.

use std::collections::HashMap;

use agentbus::{AgentId, ErrorKind, Result};
use agentbus_cluster::engine::{Commit, ReminderChange};
use agentbus_cluster::error::refused;
use futures_util::future::join_all;
use tokio::sync::SetOnce;

use super::partition::Partition;

/// Commits that share one of these are written in turn.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Agent(AgentId),
    /// A sender and a recipient.
    Mail(Option<AgentId>, Option<AgentId>),
    /// The recipient of mail that is no agent's work.
    NewMail(Option<AgentId>),
    Reminder(String),
}

fn keys(commit: &Commit) -> impl Iterator<Item = Key> {
    let (agent, outputs) = (commit.owner::<Partition>().map(|it| it.0), &commit.writes.outputs);
    let is_new = agent.is_none();
    let of_mail = outputs.mail.iter().flat_map(move |mail| {
        let (from, to) = (mail.envelope.sender(), mail.envelope.recipient().ok());
        is_new.then(|| Key::NewMail(to.clone())).into_iter().chain([Key::Mail(from, to)])
    });
    let of_reminders = outputs.reminders.iter().map(|change| match change {
        ReminderChange::Add(new) => Key::Reminder(new.id.clone()),
        ReminderChange::Remove(id) | ReminderChange::Advance { id, .. } => {
            Key::Reminder(id.clone())
        }
    });
    agent.map(Key::Agent).into_iter().chain(of_mail).chain(of_reminders)
}

pub(super) async fn in_order<T, F: Future<Output = Result<T>>>(
    group: Vec<Commit>,
    write: impl Fn(Commit) -> F,
) -> Vec<Result<T>> {
    let done: Vec<_> = group.iter().map(|_| SetOnce::new()).collect();
    let (mut last_with, done, write) = (HashMap::with_capacity(2 * group.len()), &done, &write);
    let in_turn = |(index, commit): (usize, Commit)| {
        let earlier = keys(&commit).filter_map(|key| last_with.insert(key, index));
        let earlier = Vec::from_iter(earlier.filter(|&it| it != index));
        async move {
            let mut is_away = false;
            for earlier in earlier {
                is_away |= *done[earlier].wait().await == Some(ErrorKind::Transport);
            }
            // Each would otherwise wait out an outage in its turn.
            let result = match is_away {
                true => Err(refused(ErrorKind::Transport, "the server does not answer")),
                false => Box::pin(write(commit)).await,
            };
            let _ = done[index].set(result.as_ref().err().map(agentbus::Error::kind));
            result
        }
    };
    join_all(Vec::from_iter(group.into_iter().enumerate().map(in_turn))).await
}
