//! What all workers are doing.

use serde::Serialize;

use super::agents::worker_name;
use super::local::{Ask, Load, Local};
use super::metrics::{TypeMetrics, keep_busiest};
use crate::error::Result;
use crate::remote::Partitions;
use crate::runtime::BusyAgent;
use crate::wait_reasons::WaitReason;

/// What a runtime is doing, or each of a cluster.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Overview {
    /// The one that was asked is the first.
    pub workers: Vec<WorkerStatus>,
    /// The 200 agents that have been busy for longest, or else have the most mail.
    pub busy: Vec<BusyAgent>,
    /// Who owns each type's partitions. There are none without a cluster.
    pub partitions: Vec<Partitions>,
}

/// One runtime.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct WorkerStatus {
    /// Its name for as long as it runs.
    pub id: String,
    /// Why nothing else is known of it, if it has not answered within 2 seconds.
    pub error: Option<String>,
    /// The id of its process and, if the environment has it, the name of its host.
    pub process: String,
    /// Whether it is handling messages.
    pub is_running: bool,
    /// Its agent types, in order.
    pub types: Vec<TypeMetrics>,
}

pub(super) async fn collect(local: &Local, partitions: Vec<Partitions>) -> Result<Overview> {
    let (mut workers, mut all_busy) = (Vec::new(), Vec::new());
    for (id, load) in local.ask_each(Ask::Load).await? {
        let id = worker_name(id);
        workers.push(match load {
            Ok(Load { process, is_running, types, busy }) => {
                all_busy.extend(busy);
                WorkerStatus { id, error: None, process, is_running, types }
            }
            Err(error) => {
                WorkerStatus { id, error: Some(error.to_string()), ..WorkerStatus::default() }
            }
        });
    }
    keep_busiest(&mut all_busy);
    // That a reply is deferred is known where it is owed.
    if workers.len() > 1 && workers.iter().all(|it| it.error.is_none()) && !all_busy.is_empty() {
        let ids = all_busy.iter().map(|it| it.id.clone()).collect();
        let answers = local.ask_each::<Vec<Vec<WaitReason>>>(Ask::Reasons(ids)).await?;
        for reasons in answers.into_iter().flat_map(|(_, answer)| answer) {
            all_busy.iter_mut().zip(reasons).for_each(|(agent, reasons)| agent.explain(reasons));
        }
    }
    Ok(Overview { workers, busy: all_busy, partitions })
}
