//! Lists the agents that have state, as a record's subject has only a hash of its key.
//!
//! An entry is written before the agent's first state, and removed after its last. Its subject has the type, each
//! of the key's first bytes in hexadecimal, and the key's hash. So a filter picks a type and a prefix of keys.

use std::fmt::Write;

use agentbus::{AgentId, Result};
use agentbus_cluster::{hash, wire};
use futures_util::future::try_join_all;

use super::large::Large;
use super::record::{Contents, Record};
use crate::names::Stream;
use crate::server::{Jet, Tail};

/// How many bytes of a key are in the subject.
const INDEXED_BYTES: usize = 16;
/// How many entries a migration writes at once.
const AT_ONCE: usize = 64;

/// It ends with a dot.
fn subject_prefix(jet: &Jet, agent_type: &str, key: &str) -> String {
    let mut subject = jet.subject(Stream::Agents, format_args!("index.{}.", hash(&[agent_type])));
    key.bytes().take(INDEXED_BYTES).for_each(|byte| _ = write!(subject, "{byte:02x}."));
    subject
}

pub(super) fn subject(jet: &Jet, agent: &AgentId) -> String {
    subject_prefix(jet, agent.agent_type(), agent.key()) + &hash(&[agent.key()])
}

/// Picks the entries of the ids that begin so, and others if the key is long.
pub(super) fn filter(jet: &Jet, prefix: &str) -> String {
    match prefix.split_once('/') {
        Some((agent_type, key)) => subject_prefix(jet, agent_type, key) + ">",
        None => jet.subject(Stream::Agents, "index.>"),
    }
}

pub(super) async fn add(jet: &Jet, agent: &AgentId) -> Result<()> {
    jet.append(&subject(jet, agent), None, wire::encode(agent)?).await.map(drop)
}

pub(super) async fn all(jet: &Jet) -> Result<Vec<AgentId>> {
    let (mut tail, mut agents) = (Tail::new(jet, Stream::Agents, filter(jet, "")), Vec::new());
    while let Some(entry) = tail.next().await? {
        agents.push(wire::decode(&entry.body, "an entry of the index")?);
    }
    Ok(agents)
}

/// Lists the records of format 1, unless that has been done.
pub(super) async fn migrate(jet: &Jet) -> Result<()> {
    let done = jet.subject(Stream::Control, "indexed");
    if jet.last(Stream::Control, &done).await?.is_some() {
        return Ok(());
    }
    let (mut tail, mut agents) =
        (Tail::new(jet, Stream::Agents, jet.subject(Stream::Agents, "*.*.*")), Vec::new());
    loop {
        let entry = tail.next().await?;
        // One that is damaged is reported when its agent is next used.
        if let Some(Ok(Record { agent, contents: Large::InPlace(bytes), .. })) =
            entry.as_ref().map(|it| Record::decode(it, "a record"))
            && wire::decode::<Contents>(&bytes, "a record").is_ok_and(|it| it.state.is_some())
        {
            agents.push(agent);
        }
        if entry.is_none() || agents.len() == AT_ONCE {
            try_join_all(std::mem::take(&mut agents).iter().map(|agent| add(jet, agent))).await?;
        }
        if entry.is_none() {
            return jet.append(&done, None, wire::encode(&())?).await.map(drop);
        }
    }
}
