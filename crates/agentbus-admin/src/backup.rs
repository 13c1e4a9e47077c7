//! Streams an archive to a client.

use std::time::Duration;

use agentbus::ops::Operations;
use agentbus::{Error, Result};
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;

use crate::failure::Failure;
use crate::state::Shared;

const CHUNK: usize = 256 << 10;
/// The store keeps old data for as long as a backup goes on, so a client that stops reading is given up.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// A failure before the first byte has a status. A later one breaks the response off.
pub(crate) async fn download(State(shared): State<Shared>) -> Result<impl IntoResponse, Failure> {
    let busy = |_| Failure(StatusCode::CONFLICT, "another backup is under way".into());
    let (permit, operations) =
        (shared.backups.clone().try_acquire_owned().map_err(busy)?, shared.operations());
    let (chunks, mut received) = mpsc::channel(1);
    tokio::spawn(async move {
        let sent = tokio::select! {
            sent = send(&operations, &chunks) => sent,
            () = chunks.closed() => Ok(()),
        };
        drop(permit);
        if let Err(error) = sent {
            let _ = chunks.send(Err(error)).await;
        }
    });
    let first = received.recv().await.transpose()?;
    let body = stream::iter(first.map(Ok)).chain(stream::poll_fn(move |cx| received.poll_recv(cx)));
    let headers = [
        (CONTENT_TYPE, "application/octet-stream"),
        (CONTENT_DISPOSITION, r#"attachment; filename="backup.agentbus""#),
    ];
    Ok((headers, Body::from_stream(body)))
}

async fn send(operations: &Operations, chunks: &mpsc::Sender<Result<Bytes>>) -> Result<()> {
    let (writer, mut reader) = tokio::io::duplex(CHUNK);
    let pass_on = async {
        loop {
            let mut chunk = Vec::with_capacity(CHUNK);
            if reader.read_buf(&mut chunk).await? == 0 {
                return Ok(());
            }
            let stalled = |_| Error::other("the client has stopped reading the archive");
            chunks.send_timeout(Ok(chunk.into()), STALL_TIMEOUT).await.map_err(stalled)?;
        }
    };
    tokio::try_join!(operations.backup(writer), pass_on).map(drop)
}
