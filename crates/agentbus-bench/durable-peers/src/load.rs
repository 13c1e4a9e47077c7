//! The load generator: each caller has one HTTP/1.1 connection, and one request in flight.

use std::net::Ipv4Addr;
use std::ops::Range;
use std::time::{Duration, Instant};

use agentbus::BoxError;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

const CALLERS: u64 = 256;

struct Caller {
    key: u64,
    stream: BufReader<TcpStream>,
}

impl Caller {
    /// Connects, and makes the first request, which waits for the server to be ready.
    async fn start(port: u16, key: u64) -> Result<Self, BoxError> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        stream.set_nodelay(true)?;
        let mut caller = Self { key, stream: BufReader::new(stream) };
        caller.add(1).await?;
        Ok(caller)
    }

    /// Adds 1 to the counter, which must then be `total`. That is also the idempotency key.
    async fn add(&mut self, total: u64) -> Result<(), BoxError> {
        let key = self.key;
        let request = format!(
            "POST /Tally/{key}/add HTTP/1.1\r\nhost: 127.0.0.1\r\nidempotency-key: {total}\r\n\
             content-type: application/json\r\ncontent-length: 1\r\n\r\n1"
        );
        self.stream.write_all(request.as_bytes()).await?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if self.stream.read_line(&mut head).await? == 0 {
                return Err("the server closed the connection".into());
            }
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.ok_or("the reply has no content-length")?.parse()?];
        self.stream.read_exact(&mut body).await?;
        let body = String::from_utf8(body)?;
        if !head.starts_with("HTTP/1.1 200") || body.parse() != Ok(total) {
            return Err(format!("counter {key} should be {total}, but got {head}{body}").into());
        }
        Ok(())
    }

    /// Calls until `round` ends, and gives the number of replies that came during it.
    async fn run(mut self, round: Range<Instant>) -> Result<u64, BoxError> {
        let (mut total, mut replies) = (1, 0);
        while Instant::now() < round.end {
            total += 1;
            self.add(total).await?;
            replies += u64::from(round.contains(&Instant::now()));
        }
        // A key that was used before must get its first reply again.
        self.add(1).await?;
        Ok(replies)
    }
}

/// The replies a second from the server on this port of loopback.
pub async fn rate(port: u16, warm_up: Duration, round: Duration) -> Result<f64, BoxError> {
    let callers = JoinSet::from_iter((0..CALLERS).map(|key| Caller::start(port, key)));
    let callers = callers.join_all().await.into_iter().collect::<Result<Vec<_>, _>>()?;
    let start = Instant::now() + warm_up;
    let runs = callers.into_iter().map(|caller| caller.run(start..start + round));
    let replies = JoinSet::from_iter(runs).join_all().await;
    Ok(replies.into_iter().sum::<Result<u64, _>>()? as f64 / round.as_secs_f64())
}
