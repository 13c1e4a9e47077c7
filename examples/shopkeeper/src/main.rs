//! A game character who chats through a model, sells through a tool, and tires as it talks.

mod server;
mod shop;

use std::net::SocketAddr;

use agentbus::prelude::*;
use agentbus_llm::{
    Conversational, GameSink, Model, OpenAi, Persona, RetryPolicy, Scripted, Vigor,
};
use anyhow::Context as _;
use clap::Parser;
use futures_util::{SinkExt, StreamExt};
use tokio::net::TcpListener;
use tokio::sync::broadcast;

use shop::Shop;

/// The shopkeeper's `agent_guid`.
const GUID: u64 = 7;
const INSTRUCTION: &str =
    "You keep a shop in a fantasy game. Be brief, and sell only with your tools.";

/// What the sample player sends.
const VISIT: [&str; 5] = [
    r#"1001@{"agent_guid":7,"content":"Good morning!"}"#,
    r#"1001@{"agent_guid":7,"content":"What do you sell?","tool_call":"list_goods"}"#,
    r#"1001@{"agent_guid":7,"content":"One, please","tool_call":"handle_purchase","item_id":"123","price":99.99}"#,
    r#"1001@{"agent_guid":7,"content":"And the sword","tool_call":"handle_purchase","item_id":"125","price":140}"#,
    r#"42@{}"#,
];

/// Serves a shopkeeper to a game over a WebSocket. It reads OPENAI_BASE_URL and OPENAI_API_KEY, and
/// runs on a scripted model if no server is configured.
#[derive(Parser)]
struct Options {
    /// Serve games here, such as 127.0.0.1:9000. Without it, a sample player pays one visit
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// An OpenAI-compatible server, such as http://localhost:11434/v1
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The model's name [default: OPENAI_MODEL, or else gpt-4o-mini]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let model = match OpenAi::if_configured(options.base_url.as_deref(), options.model.as_deref())?
    {
        Some(client) => Model::new(client).retry(RetryPolicy::default()),
        None => {
            eprintln!("No model is configured, so a scripted one does the small talk. See --help.");
            Model::new(Scripted::from_fn(|_| Ok("Welcome, traveller! Have a look around.".into())))
        }
    };

    let frames = broadcast::Sender::new(1024);
    let to_players = frames.clone();
    let game = GameSink::new(move |frame| to_players.send(frame).map(drop));
    let persona = Persona::new("shopkeeper")
        .speak_to(&game)
        .synchronize(&game, ["cents", "customers", "vigor"]);
    let runtime = Runtime::single_threaded();
    Conversational::with_state(persona, INSTRUCTION, model, |_| Shop::new())
        .tools(Shop::tools())
        .direct_calls(["list_goods", "handle_purchase"])
        .vigor(Vigor::new(100.0, 1.5))
        .register(&runtime)
        .await?;
    runtime.start().await?;

    let address = options.listen.unwrap_or(([127, 0, 0, 1], 0).into());
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let url = format!("ws://{}", listener.local_addr()?);
    println!("listening on {url}");
    tokio::select! {
        ended = server::serve(listener, runtime, frames) => ended,
        ended = visit(&url), if options.listen.is_none() => ended,
    }
}

/// Sends each frame, and prints what comes back up to its answer.
async fn visit(url: &str) -> anyhow::Result<()> {
    let (mut socket, _) = tokio_tungstenite::connect_async(url).await?;
    for frame in VISIT {
        println!("> {frame}");
        socket.send(frame.into()).await?;
        loop {
            let frame = socket.next().await.context("the shop has closed")??.into_text()?;
            println!("< {frame}");
            if !frame.starts_with("1009@") {
                break;
            }
        }
    }
    Ok(())
}
