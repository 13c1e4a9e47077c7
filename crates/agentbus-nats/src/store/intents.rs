//! Writes several pieces of mail as one, though no agent's record holds them.
//!
//! They are stored together first. If their sender does not get to the end, another worker writes them again.

use std::collections::HashSet;

use agentbus::transport::Link;
use agentbus::{ErrorKind, Result};
use agentbus_cluster::error::in_doubt;
use agentbus_cluster::wire;
use parking_lot::Mutex;

use super::large::Large;
use super::output::{Output, write_outputs};
use crate::names::{Stream, random};
use crate::server::Jet;

/// The names of those that were there at the last look.
#[derive(Default)]
pub(super) struct Intents(Mutex<HashSet<String>>);

fn subject(jet: &Jet, name: &str) -> String {
    jet.subject(Stream::Reminders, format_args!("intent.{name}"))
}

/// `first` is for the write that decides.
pub(super) async fn write(first: &Jet, jet: &Jet, outputs: &[Output]) -> Result<Vec<u64>> {
    let name = format!("{:x}", random());
    let contents = Large::write(first, &name, wire::encode(&outputs)?).await?;
    let sequence = first.append(&subject(jet, &name), None, wire::encode(&contents)?).await?;
    let numbers = write_outputs(jet, outputs).await;
    let numbers = numbers.map_err(|cause| {
        in_doubt(cause.kind(), format!("some of it is stored, and the rest will be: {cause}"))
    })?;
    // Otherwise it is written once more, which is harmless.
    let _ = remove(jet, &name, sequence, &contents).await;
    Ok(numbers)
}

async fn remove(jet: &Jet, name: &str, sequence: u64, contents: &Large) -> Result<()> {
    jet.delete(Stream::Reminders, sequence, |it| it.subject == subject(jet, name)).await?;
    contents.remove(jet, name).await
}

impl Intents {
    /// Finishes those that have been there since the last call.
    pub(super) async fn finish_old(&self, jet: &Jet, link: &Link) -> Result<()> {
        let (all, before, mut position) =
            (subject(jet, "*"), std::mem::take(&mut *self.0.lock()), 0);
        let end = jet.end(Stream::Reminders, &all).await?;
        while position < end
            && let Some(entry) = jet.after(Stream::Reminders, &all, position).await?
        {
            let name = entry.subject.rsplit('.').next().unwrap_or_default();
            position = entry.sequence;
            if !before.contains(name) {
                self.0.lock().insert(name.to_owned());
                continue;
            }
            let read = async {
                let contents: Large = wire::decode(&entry.body, "an unfinished publish")?;
                let outputs = wire::decode::<Vec<Output>>(
                    &contents.read(jet, name).await?,
                    "an unfinished publish",
                );
                outputs.map(|outputs| (contents, outputs))
            };
            let (contents, outputs) = match read.await {
                Err(damaged) if damaged.kind() == ErrorKind::Codec => {
                    link.reject(damaged);
                    (Large::Parts(0, Vec::new()), Vec::new())
                }
                read => read?,
            };
            write_outputs(jet, &outputs).await?;
            remove(jet, name, position, &contents).await?;
        }
        Ok(())
    }
}
