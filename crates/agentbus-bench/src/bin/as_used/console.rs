//! Asks what an open console does, but four times as often, as a run is short.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use agentbus::{BoxError, Runtime};
use agentbus_admin::Admin;

const PERIOD: Duration = Duration::from_millis(250);

fn get(address: &str, path: &str) -> Result<(), BoxError> {
    let (mut stream, mut answer) = (TcpStream::connect(address)?, String::new());
    write!(stream, "GET /api/{path} HTTP/1.0\r\nAuthorization: Bearer token\r\n\r\n")?;
    stream.read_to_string(&mut answer)?;
    if answer.starts_with("HTTP/1.0 200") { Ok(()) } else { Err(answer.into()) }
}

/// Does `work` with metrics on, while a thread of its own asks.
pub(crate) async fn open_during<T>(
    runtime: &Runtime,
    work: impl Future<Output = T>,
) -> Result<T, BoxError> {
    let url = Admin::with_token(runtime, "token")?.spawn("127.0.0.1:0".parse()?).await?;
    let (open, closed) = mpsc::channel::<()>();
    let browser = tokio::task::spawn_blocking(move || {
        let address = url.trim_start_matches("http://").trim_end_matches('/');
        loop {
            ["overview", "health", "dead-letters?limit=20"]
                .iter()
                .try_for_each(|path| get(address, path))?;
            if closed.recv_timeout(PERIOD) != Err(RecvTimeoutError::Timeout) {
                return Ok::<_, BoxError>(());
            }
        }
    });
    let output = work.await;
    drop(open);
    browser.await??;
    Ok(output)
}
