//! The game's end of the bridge. Each WebSocket connection is one player, who sees every frame.

use std::sync::Arc;
use std::time::Duration;

use agentbus::prelude::*;
use agentbus_llm::{AgentMessage, GameBridge};
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, broadcast, mpsc};
use tokio_tungstenite::tungstenite::{self, protocol::WebSocketConfig};

/// The code of a player's words to a character.
const TALK: u32 = 1001;
/// The code of a complaint about a frame.
const REFUSED: u32 = 1400;
const MAX_PLAYERS: usize = 256;
const LARGEST_FRAME: usize = 64 << 10;

pub(crate) async fn serve(
    listener: TcpListener,
    runtime: Runtime,
    frames: broadcast::Sender<String>,
) -> anyhow::Result<()> {
    let places = Arc::new(Semaphore::new(MAX_PLAYERS));
    for player in 1_u64.. {
        let place = places.clone().acquire_owned().await?;
        let accepted =
            listener.accept().await.inspect_err(|error| eprintln!("cannot accept: {error}"));
        let Ok((socket, _)) = accepted else {
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        let (runtime, frames) = (runtime.clone(), frames.subscribe());
        tokio::spawn(async move {
            if let Err(error) = play(socket, player, &runtime, frames).await {
                eprintln!("player {player} is gone: {error}");
            }
            drop(place);
        });
    }
    Ok(())
}

async fn play(
    socket: TcpStream,
    player: u64,
    runtime: &Runtime,
    mut frames: broadcast::Receiver<String>,
) -> anyhow::Result<()> {
    let limits = WebSocketConfig::default()
        .max_message_size(Some(LARGEST_FRAME))
        .max_frame_size(Some(LARGEST_FRAME));
    let handshake = tokio_tungstenite::accept_async_with_config(socket, Some(limits));
    let (mut output, mut input) =
        tokio::time::timeout(Duration::from_secs(10), handshake).await??.split();

    // The connection says who the player is, and no frame can.
    let player = AgentId::new("human", player.to_string())?;
    let bridge = GameBridge::new().on(TALK, |words| talk(runtime, &player, words));
    let (complain, mut complaints) = mpsc::channel(16);
    let read = async {
        while let Some(message) = input.next().await.transpose()? {
            let frame = match &message {
                tungstenite::Message::Text(text) => text.as_str().into(),
                tungstenite::Message::Binary(bytes) => String::from_utf8_lossy(bytes),
                _ => continue,
            };
            if let Err(error) = bridge.dispatch(&frame).await {
                complain
                    .send(format!("{REFUSED}@{}", json!({ "error": error.to_string() })))
                    .await?;
            }
        }
        anyhow::Ok(())
    };
    let write = async {
        loop {
            let frame = tokio::select! {
                biased;
                frame = frames.recv() => frame?,
                Some(complaint) = complaints.recv() => complaint,
            };
            output.send(frame.into()).await?;
        }
    };
    tokio::select! {
        ended = read => ended,
        ended = write => ended,
    }
}

/// The answer reaches the game through the shopkeeper's hook, so the reply is not needed.
async fn talk(runtime: &Runtime, player: &AgentId, words: Value) -> Result<()> {
    if words.get("agent_guid").is_some_and(|guid| guid != crate::GUID) {
        return Err(Error::other(format!("the only character is {}", crate::GUID)));
    }
    let message = AgentMessage::structured(agentbus_llm::normalize(words).into());
    let shopkeeper = ("shopkeeper", crate::GUID.to_string());
    // A scope, as its timeout also cancels the model call and what is queued.
    let scope = runtime.scope().timeout(Duration::from_secs(120)).open();
    scope.send(message, shopkeeper).sender(player).await?;
    scope.idle().await
}
