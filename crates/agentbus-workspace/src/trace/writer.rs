//! The thread that appends spans to their files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use agentbus_files::LineFile;
use serde_json::Value;
use tokio::sync::oneshot;

use crate::disk;
use crate::error::{Error, InFile, Result, too_much};

const MAX_WAITING: usize = 65_536;
const BATCH: usize = 4096;

enum WriterCommand {
    Line(String, Value),
    Flush(oneshot::Sender<Result<()>>),
}

/// The thread ends when the last clone is dropped and all is written.
#[derive(Clone, Debug)]
pub(super) struct Writer {
    jobs: SyncSender<WriterCommand>,
    dropped: Arc<AtomicU64>,
}

impl Writer {
    pub(super) fn start(folder: PathBuf) -> Result<Self> {
        let (jobs, queue) = sync_channel(MAX_WAITING);
        std::thread::Builder::new().name("trace".into()).spawn(move || serve(&folder, &queue))?;
        Ok(Self { jobs, dropped: Arc::default() })
    }

    /// It never waits, as spans close on tokio's workers.
    pub(super) fn add(&self, shard: String, line: Value) {
        if self.jobs.try_send(WriterCommand::Line(shard, line)).is_err() {
            self.dropped.fetch_add(1, Relaxed);
        }
    }

    pub(super) async fn flush(&self) -> Result<()> {
        let ((done, written), jobs) = (oneshot::channel(), self.jobs.clone());
        let stopped = || Error::other("the trace's thread has stopped");
        disk::run(move || jobs.send(WriterCommand::Flush(done)).map_err(|_| stopped())).await?;
        written.await.map_err(|_| stopped())??;
        match self.dropped.swap(0, Relaxed) {
            0 => Ok(()),
            count => Err(too_much(format!("{count} spans were dropped, as the disk fell behind"))),
        }
    }
}

fn serve(folder: &Path, queue: &Receiver<WriterCommand>) {
    let mut outcome = Ok(());
    while let Ok(first) = queue.recv() {
        let (mut shards, mut flush) = (BTreeMap::<_, Vec<_>>::new(), None);
        for job in [first].into_iter().chain(queue.try_iter().take(BATCH)) {
            match job {
                WriterCommand::Line(shard, line) => shards.entry(shard).or_default().push(line),
                WriterCommand::Flush(done) => {
                    flush = Some(done);
                    break;
                }
            }
        }
        for (shard, lines) in shards {
            outcome = outcome.and(append(folder, &shard, lines));
        }
        if let Some(done) = flush {
            // If the caller has gone, a failure waits for the next one.
            outcome = done.send(outcome).err().unwrap_or(Ok(()));
        }
    }
}

/// The file is closed again, as 256 open ones would be a quarter of the usual limit.
fn append(folder: &Path, shard: &str, lines: Vec<Value>) -> Result<()> {
    std::fs::create_dir_all(folder).in_file(folder)?;
    Ok(LineFile::open(folder.join(format!("trace_{shard}.jsonl")))?.append_json(lines)?)
}
