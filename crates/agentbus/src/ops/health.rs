//! Whether a runtime can take work.

use std::time::Duration;

use serde::Serialize;

use crate::durable::{Durability, dead_mail};
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::runtime::Core;
use crate::store::{Change, Note, Reminder};

const TIMEOUT: Duration = Duration::from_secs(2);

/// The answer to a readiness check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Health {
    /// Whether there are no `faults`.
    pub ready: bool,
    /// What is wrong with the runtime, its transport or its store.
    pub faults: Vec<String>,
}

pub(super) async fn check(core: &Core) -> Health {
    let mut faults = Vec::new();
    match core.lifecycle().settled_mode() {
        mode if mode.is_ending() => faults.push("the runtime is closing, or has closed".to_owned()),
        mode if !mode.delivers() => faults.push("the runtime is not running".to_owned()),
        _ => {}
    }
    faults.extend(
        core.connection.as_ref().and_then(|it| it.transport.check().err()).map(|it| it.to_string()),
    );
    if let Some(durability) = core.durability.as_ref().filter(|it| it.is_recovered()) {
        let probed = tokio::select! {
            biased;
            probed = probe(durability) => probed,
            () = host::sleep(TIMEOUT) => {
                Err(Error::new(ErrorKind::Store, format!("the store has not answered within {TIMEOUT:?}")))
            }
        };
        faults.extend(probed.err().map(|it| it.to_string()));
    }
    Health { ready: faults.is_empty(), faults }
}

/// After a write has failed, only another can tell whether the store has recovered.
async fn probe(durability: &Durability) -> Result<()> {
    let mut batch = durability.batch(None);
    if durability.writer.lock().is_failing {
        let id = format!("health-{:x}", host::random());
        batch.change(Change::AddReminder(Reminder {
            id: id.clone(),
            due: Note::NEVER,
            body: vec![0; 4096],
        }));
        batch.change(Change::RemoveReminder(id));
    }
    durability.commit(batch).await?;
    durability.flush().await?;
    dead_mail::list(durability, u64::MAX, 1).await.map(drop)
}
