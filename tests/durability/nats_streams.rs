//! Streams that an earlier release wrote. `format-1/streams.json` must never change.
//!
//! It holds each stream's settings and messages, from a worker that was still alive and stopped.
//! That had done as `snapshots::fill` does, with notes that expire in a century and a reminder that
//! was due in two seconds.

use std::sync::Arc;

use async_nats::jetstream::{self, stream::Config};
use serde::Deserialize;

use crate::fixtures::*;
use crate::nats_server::NatsServer;

#[derive(Deserialize)]
struct Stream {
    config: Config,
    /// Each with its sequence number, its subject, and its body in hexadecimal.
    messages: Vec<(u64, String, String)>,
}

/// Records refer to mail by its sequence number, so the gaps between those are made again too.
async fn load(server: &NatsServer, streams: Vec<Stream>) -> Result<(), agentbus::BoxError> {
    let jet = jetstream::new(async_nats::connect(server.url()).await?);
    for Stream { config, messages } in streams {
        let stream = jet.create_stream(config).await?;
        for (sequence, subject, hex) in messages {
            let bytes =
                (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16));
            let body = bytes.collect::<Result<Vec<_>, _>>()?;
            loop {
                let stored = jet.publish(subject.clone(), body.clone().into()).await?.await?;
                if stored.sequence == sequence {
                    break;
                }
                stream.delete_message(stored.sequence).await?;
            }
        }
    }
    Ok(())
}

#[test]
fn streams_of_format_1_open_whole() {
    Setup(Flavor::Multi, Host::Threads).run(async |setup| {
        let server = Arc::new(NatsServer::start());
        let streams = serde_json::from_str(include_str!("format-1/streams.json")).unwrap();
        load(&server, streams).await?;
        let world = World::new(setup, Disk::Nats(server));
        let runtime = world.running().await?;

        // The note of a message id, and then the state, the unfinished mail and the reminder.
        assert_eq!(runtime.send(ops([Op::Append(1)]), "durable/x").message_id("first").await?, 1);
        while total(&runtime, "durable/x").await? < 100 {
            tokio::time::sleep(SECOND / 100).await;
        }
        runtime.publish(ops([Op::Append(5)]), "sport.golf/x").await?;
        assert_eq!(total(&runtime, "durable/x").await?, 1245);

        // The dead letter, and the note of its effect.
        runtime.send(ops([Op::Meet("dead".into(), 0, ops([]))]), "plain/z").await?;
        runtime.requeue_dead_letter(runtime.stored_dead_letters(0).await?[0].number()).await?;
        assert_eq!((total(&runtime, "durable/y").await?, world.log.take().len()), (10, 0));
        Ok(())
    });
}
