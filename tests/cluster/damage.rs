//! What a worker cannot read becomes a dead letter, and the worker goes on.

use agentbus::prelude::*;
use futures_util::StreamExt;

use crate::fixtures::*;

/// Returns once the server has the subscription. A flush would say only that it has been sent.
async fn tap(client: &async_nats::Client, subject: &'static str) -> async_nats::Subscriber {
    let messages = client.subscribe(subject).await.unwrap();
    client.request("$JS.API.INFO", "".into()).await.unwrap();
    messages
}

/// Random edits of a real message.
fn mutants(original: &[u8], count: usize) -> impl Iterator<Item = Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(8);
    (0..count).map(move |_| {
        let mut bytes = original.to_vec();
        for _ in 0..random.u8(1..4) {
            let at = random.usize(..bytes.len());
            match random.u8(..5) {
                0 => bytes.truncate(at + 1),
                // The marks of bincode's long numbers, which make a length huge.
                1 => bytes.insert(at, random.u8(251..)),
                2 => bytes[at] ^= 1 << random.u8(..8),
                3 => drop(bytes.splice(at..at, [253, 255, 255, 255, 255, 255, 255, 255, 127])),
                _ => bytes[at] = random.u8(..),
            }
        }
        bytes
    })
}

#[test]
fn damaged_or_newer_mail_is_kept_as_a_dead_letter() {
    on_nats(async |cluster| {
        let (host, outsider) =
            (cluster.worker("host", &["durable"]).await?, cluster.outsider().await);
        let mut mail = tap(&outsider, "agentbus.mail.>").await;
        host.send(see(1), "durable/x").await?;
        let subject = mail.next().await.unwrap().subject;
        for body in [&[2, 0, 0][..], &[1, 255]] {
            outsider.request(subject.clone(), body.to_vec().into()).await.unwrap();
        }
        assert_eq!(host.send(see(2), "durable/x").await?.seen, [1, 2]);
        let letters = host.stored_dead_letters(0).await?;
        assert!(
            letters[0].reason().contains("format 2") && letters[1].reason().contains("damaged")
        );
        host.idle().await
    });
}

#[test]
fn newer_frame_is_a_dead_letter() {
    on_nats(async |cluster| {
        let (host, outsider) = (cluster.worker("host", &["a"]).await?, cluster.outsider().await);
        let client = cluster.worker("client", &[]).await?;
        let mut frames = tap(&outsider, "agentbus.worker.*").await;
        client.send(see(1), "a/x").await?;
        // The first frame may be for either.
        let mut letters = futures_util::stream::select(host.dead_letters(), client.dead_letters());
        outsider.publish(frames.next().await.unwrap().subject, vec![2, 0].into()).await.unwrap();
        assert!(letters.next().await.unwrap().reason().to_string().contains("format 2"));
        assert_eq!(client.send(see(2), "a/x").await?.seen, [1, 2]);
        Ok(())
    });
}

#[test]
fn fuzzed_envelopes_stop_no_worker() {
    on_nats(async |mut cluster| {
        // On a busy machine, reading the mutants takes longer than the usual one.
        cluster.lease = MINUTE;
        let (_host, outsider) =
            (cluster.worker("host", &["a", "durable"]).await?, cluster.outsider().await);
        let client = cluster.worker("client", &[]).await?;
        for (subject, agent, count) in
            [("agentbus.worker.*", "a", 20_000), ("agentbus.mail.>", "durable", 500)]
        {
            let mut tapped = tap(&outsider, subject).await;
            let scope = client.scope().open();
            let request =
                scope.send(see(1), (agent, "x")).cancellation_token(CancellationToken::new());
            request.await?;
            let original = tapped.next().await.unwrap();
            drop(tapped);
            for mutant in mutants(&original.payload, count) {
                outsider.publish(original.subject.clone(), mutant.into()).await.unwrap();
            }
            outsider.flush().await.unwrap();
            // The client might get the reply to a mutant that has the number of its next request.
            let witness = cluster.worker("witness", &[]).await?;
            assert_eq!(witness.send(see(2), (agent, "x")).await?.seen.last(), Some(&2));
        }
        Ok(())
    });
}
