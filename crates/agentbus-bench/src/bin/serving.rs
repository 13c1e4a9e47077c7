//! What serving costs: a plain route beside an axum handler with no agent, and many open streams.
//!
//! Each server is a process of its own, and this one is its client.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use agentbus::BoxError;
use agentbus::prelude::*;
use agentbus_bench::{median, peak_resident_bytes, runtimes};
use agentbus_llm::{Call, ChatResponse, Conversational, Delta, Model, ModelClient, ToolLoop};
use agentbus_serve::{AgUi, Chat, ChatRuns, Gateway, Server, Session};
use agentbus_sqlite::SqliteStore;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use clap::{Parser, ValueEnum};
use futures_util::future::try_join_all;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

const CONNECTIONS: usize = 64;
const ACCOUNTS: usize = 10_000;
const ROUNDS: usize = 9;
const ROUND: Duration = Duration::from_secs(1);
const STREAMS: usize = 2000;
const WORDS: usize = 40;
const PAUSE_AFTER_WORD: Duration = Duration::from_millis(250);

/// Measures agentbus-serve.
#[derive(Parser)]
struct Arguments {
    /// Be this server, and print its address
    #[arg(long, hide = true)]
    serve: Option<Kind>,
    #[arg(long, hide = true, default_value_t = 2)]
    threads: usize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Axum,
    Agent,
    Chat,
}

#[derive(Message, serde::Deserialize)]
#[message(reply = u64)]
struct Deposit {
    cents: u64,
}

struct Account(u64);

#[agent]
impl Account {
    #[handler]
    async fn deposit(&mut self, Deposit { cents }: Deposit, _: &Context) -> Result<u64> {
        self.0 += cents;
        Ok(self.0)
    }
}

/// Asked for a `flood`, it says at once more than a socket holds.
struct Talker;

#[agentbus::async_trait]
impl ModelClient for Talker {
    fn name(&self) -> &str {
        "talker"
    }

    async fn complete(&self, call: Call<'_>) -> Result<ChatResponse, agentbus_llm::Error> {
        if call.request().messages.last().is_some_and(|it| it.text() == "flood") {
            for _ in 0..5000 {
                call.send(Delta::Text("x".repeat(1000))).await;
            }
        }
        for _ in 0..WORDS {
            call.send(Delta::Text("word ".to_owned())).await;
            tokio::time::sleep(PAUSE_AFTER_WORD).await;
        }
        Ok("word ".repeat(WORDS).into())
    }
}

fn user(headers: &HeaderMap) -> Option<String> {
    Some(headers.get("x-user")?.to_str().ok()?.to_owned())
}

async fn serve(kind: Kind, runtime: Runtime) -> Result<(), BoxError> {
    let gateway = Gateway::new(&runtime, |request| user(&request.headers));
    let router = match kind {
        Kind::Axum => {
            let accounts = Arc::new(Mutex::new(HashMap::<String, u64>::new()));
            let deposit = move |headers: HeaderMap, Path(name), Json(Deposit { cents })| async move {
                user(&headers).ok_or(StatusCode::UNAUTHORIZED)?;
                let mut accounts = accounts.lock().unwrap();
                Ok::<_, StatusCode>(Json(
                    *accounts.entry(name).and_modify(|it| *it += cents).or_insert(cents),
                ))
            };
            Router::new().route("/accounts/{name}", post(deposit))
        }
        Kind::Agent => {
            runtime.register("account", |_| Account(0)).await?;
            let deposit =
                async |session: Session, Path(name): Path<String>, Json(it): Json<Deposit>| {
                    session.send(it, ("account", name)).await.map(Json)
                };
            Router::new().route("/accounts/{name}", post(deposit))
        }
        Kind::Chat => {
            let clerk = Conversational::new("clerk", "", Model::new(Talker));
            clerk.tool_loop(ToolLoop::new().stream(true)).register(&runtime).durable().await?;
            let chat = Chat::new(&ChatRuns::builder("chats").register(&runtime).await?, "clerk");
            let peak = get(async || peak_resident_bytes().unwrap().to_string());
            AgUi::new(&gateway, &chat).router().route("/peak", peak)
        }
    };
    runtime.start().await?;
    let server = Server::bind(([127, 0, 0, 1], 0).into()).await?;
    println!("{}", server.address());
    Ok(server.serve(&gateway, router).await?)
}

/// A server, and its address.
struct Peer(#[expect(dead_code, reason = "dropping it ends the process")] Child, String);

impl Peer {
    async fn start(kind: &str, threads: usize, folder: &std::path::Path) -> Result<Self, BoxError> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--serve", kind, "--threads", &threads.to_string()]).current_dir(folder);
        let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let address =
            BufReader::new(child.stdout.take().ok_or("no output")?).lines().next_line().await?;
        Ok(Self(child, address.ok_or("the server did not start")?))
    }

    async fn connect(&self) -> Result<BufReader<TcpStream>, BoxError> {
        let stream = TcpStream::connect(&self.1).await?;
        stream.set_nodelay(true)?;
        Ok(BufReader::new(stream))
    }

    /// Requests a second.
    async fn deposits(&self) -> Result<f64, BoxError> {
        let began = Instant::now();
        let client = async |_| {
            let (mut stream, mut count) = (self.connect().await?, 0_u32);
            while began.elapsed() < ROUND {
                let line = format!("POST /accounts/{}", fastrand::usize(..ACCOUNTS));
                send(&mut stream, &line, "ann", r#"{"cents":5}"#).await?;
                read_body(&mut stream).await?;
                count += 1;
            }
            Ok::<_, BoxError>(count)
        };
        let counts = try_join_all((0..CONNECTIONS).map(client)).await?;
        Ok(f64::from(counts.iter().sum::<u32>()) / began.elapsed().as_secs_f64())
    }

    async fn ask(&self, number: usize, text: &str) -> Result<BufReader<TcpStream>, BoxError> {
        let message = json!({ "id": "1", "role": "user", "content": text });
        let input = json!({ "threadId": "1", "runId": "1", "messages": [message] });
        let mut stream = self.connect().await?;
        send(&mut stream, "POST /ag-ui", &number.to_string(), &input.to_string())
            .await
            .map(|()| stream)
    }

    /// When each of an answer's words came.
    async fn words(&self, number: usize) -> Result<Vec<Instant>, BoxError> {
        // They arrive within two seconds, so that the socket's backlog does not overflow.
        tokio::time::sleep(Duration::from_secs(2).mul_f64(number as f64 / STREAMS as f64)).await;
        let (mut lines, mut times) = (self.ask(number, "Hello").await?.lines(), Vec::new());
        while let Some(line) = lines.next_line().await?.filter(|it| !it.contains("RUN_FINISHED")) {
            times.extend(line.contains("TEXT_MESSAGE_CONTENT").then(Instant::now));
        }
        if times.len() == WORDS {
            Ok(times)
        } else {
            Err(format!("{} words came", times.len()).into())
        }
    }
}

async fn send(
    stream: &mut BufReader<TcpStream>,
    line: &str,
    user: &str,
    body: &str,
) -> Result<(), BoxError> {
    let headers = format!("host: localhost\r\nx-user: {user}\r\ncontent-type: application/json");
    let request =
        format!("{line} HTTP/1.1\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    Ok(stream.write_all(request.as_bytes()).await?)
}

async fn read_body(stream: &mut BufReader<TcpStream>) -> Result<String, BoxError> {
    let mut head = String::new();
    while stream.read_line(&mut head).await? > "\r\n".len() {}
    let length = head
        .lines()
        .find_map(|it| it.strip_prefix("content-length: "))
        .filter(|_| head.contains("200 OK"));
    let mut body = vec![0; length.ok_or_else(|| head.clone())?.parse()?];
    stream.read_exact(&mut body).await?;
    Ok(String::from_utf8(body)?)
}

async fn measure() -> Result<(), BoxError> {
    for threads in [1, 2] {
        let folder = tempfile::tempdir()?;
        let axum = Peer::start("axum", threads, folder.path()).await?;
        let agent = Peer::start("agent", threads, folder.path()).await?;
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            rounds.push([axum.deposits().await?, agent.deposits().await?]);
        }
        let of = |figure: fn(&[f64; 2]) -> f64| median(rounds.iter().map(figure).collect());
        let (axum, agent, ratio) = (of(|it| it[0]), of(|it| it[1]), of(|it| it[1] / it[0]));
        println!(
            "{threads} threads: axum {axum:.0}/s, with an agent {agent:.0}/s, ratio {ratio:.2}"
        );
    }
    for has_stalled_reader in [false, true] {
        let folder = tempfile::tempdir()?;
        let chat = Peer::start("chat", 2, folder.path()).await?;
        let _stalled =
            if has_stalled_reader { Some(chat.ask(STREAMS, "flood").await?) } else { None };
        let times = try_join_all((0..STREAMS).map(|number| chat.words(number))).await?;
        let all_open =
            times.iter().map(|it| it[0]).max() < times.iter().map(|it| it[WORDS - 1]).min();
        let mut gaps =
            Vec::from_iter(times.iter().flat_map(|it| it.windows(2).map(|it| it[1] - it[0])));
        gaps.sort();
        let late = |percent: usize| {
            gaps[(gaps.len() - 1) * percent / 100].saturating_sub(PAUSE_AFTER_WORD)
        };
        let mut stream = chat.connect().await?;
        send(&mut stream, "GET /peak", "ann", "").await?;
        let peak = read_body(&mut stream).await?.parse::<f64>()? / 1e6;
        println!(
            "{STREAMS} streams (all open at once: {all_open}, one more stalled: {has_stalled_reader}): {peak:.0} MB; \
             a word is late by {:.1?} in the median, {:.1?} at the 99th percentile",
            late(50),
            late(99)
        );
    }
    Ok(())
}

fn main() -> Result<(), BoxError> {
    let Arguments { serve: kind, threads } = Arguments::parse();
    let Some(kind) = kind else {
        return tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(measure());
    };
    let builder = match kind {
        Kind::Chat => Runtime::builder().store(SqliteStore::new("chats.db")),
        _ => Runtime::builder(),
    };
    let (mut tokio, runtime) = runtimes(threads, builder);
    tokio.enable_all().build()?.block_on(serve(kind, runtime))
}
