//! Copies storage that cannot be read as of one instant, while no worker writes to it.
//!
//! The copy goes to a temporary file first, so that a slow reader does not make the pause longer.

use std::sync::Arc;

use agentbus::store::{Record, RecordSink};
use agentbus::{BoxError, ErrorKind, async_trait};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::time::sleep;

use crate::error::refused;
use crate::post::Question;
use crate::site::Site;
use crate::wire;

/// How often a copy is begun. A worker that joins meanwhile may spoil one.
const TRIES: u32 = 3;
const BUFFER: usize = 256 << 10;

struct Spool {
    file: BufWriter<File>,
    records: u64,
}

#[async_trait]
impl RecordSink for Spool {
    async fn put(&mut self, record: Record) -> Result<(), BoxError> {
        let bytes = wire::encode(&record)?;
        self.records += 1;
        self.file.write_u64(bytes.len() as u64).await.map_err(unwritable)?;
        Ok(self.file.write_all(&bytes).await.map_err(unwritable)?)
    }
}

fn unwritable(cause: std::io::Error) -> agentbus::Error {
    refused(
        ErrorKind::Other,
        format!("cannot write a temporary file in {}: {cause}", std::env::temp_dir().display()),
    )
}

/// Lets the workers go on when it is dropped.
struct Paused<'a>(&'a Arc<Site>);

impl Paused<'_> {
    async fn renew(&self) {
        let workers = self.0.members.read().all();
        self.0.questions.ask(&workers, Question::Pause(true), self.0.settings.lease).await;
    }
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        let (site, workers) = (self.0.clone(), self.0.members.read().all());
        self.0.spawn(async move {
            _ = site.questions.ask(&workers, Question::Pause(false), site.settings.lease).await
        });
    }
}

async fn copy(site: &Arc<Site>) -> Result<Spool, BoxError> {
    let file = tokio::task::spawn_blocking(tempfile::tempfile).await?.map_err(unwritable)?;
    let (mut spool, paused) =
        (Spool { file: BufWriter::with_capacity(BUFFER, file.into()), records: 0 }, Paused(site));
    paused.renew().await;
    let keep_paused = async {
        loop {
            paused.renew().await;
            sleep(site.settings.heartbeat()).await;
        }
    };
    tokio::select! {
        exported = site.engine.storage.export(&mut spool) => exported?,
        never = keep_paused => return never,
    }
    Ok(spool)
}

pub(crate) async fn in_a_pause(
    site: &Arc<Site>,
    sink: &mut dyn RecordSink,
) -> Result<(), BoxError> {
    let is_spoilt = |error: &BoxError| {
        error.downcast_ref().is_some_and(|it: &agentbus::Error| it.kind() == ErrorKind::Conflict)
    };
    let mut tries = 1..TRIES;
    let Spool { mut file, records } = loop {
        match copy(site).await {
            Err(error) if is_spoilt(&error) && tries.next().is_some() => {
                sleep(site.settings.heartbeat()).await
            }
            copied => break copied?,
        }
    };
    file.flush().await.map_err(unwritable)?;
    file.rewind().await?;
    let mut file = BufReader::with_capacity(BUFFER, file.into_inner());
    for _ in 0..records {
        let mut bytes = vec![0; file.read_u64().await? as usize];
        file.read_exact(&mut bytes).await?;
        sink.put(wire::decode(&bytes, "a temporary file")?).await?;
    }
    Ok(())
}
