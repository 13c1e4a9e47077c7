//! Streams and tables that earlier releases wrote. The files in the `format-` folders must never change.
//!
//! Each holds what `fill` leaves, as of a moment at which the worker still had its lease. For NATS that is each
//! stream's configuration and messages, without headers and the reserve's zeros. For PostgreSQL it is a dump.

use std::time::Duration;

use agentbus::Subscription;
use agentbus::prelude::*;
use async_nats::Client;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::fixtures::*;

const STREAMS: [&str; 6] = ["control", "mail", "agents", "notes", "reminders", "dead"];
/// So that the notes never expire.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
/// Beyond ASCII, as subjects and partitions come from a key's bytes.
const SETTLED: &str = "durable/repo/42 ✓";
const TRACE_ID: u128 = 0x0123_4567_89ab_cdef_0123_4567_89ab_cdef;

#[derive(Serialize, Deserialize)]
struct Stream {
    config: Value,
    /// Each one's sequence number, subject and body in hexadecimal.
    messages: Vec<(u64, String, String)>,
}

#[test]
fn streams_of_format_1_open_whole() {
    streams_open_whole(include_str!("format-1/streams.json").to_owned());
}

#[test]
fn streams_of_format_1_keep_the_keys_of_their_effects() {
    on_nats(async |cluster| {
        load(&cluster.outsider().await, include_str!("format-1/streams.json")).await;
        let host = cluster.worker("new", &["durable", "plain"]).await?;
        host.send(act([Step::NoteKey]), "durable/keyed").message_id("k").await?;
        assert!(cluster.diary.all().contains(&"995742cd-416b-58ee-b327-49649cbc7613".to_owned()));
        Ok(())
    });
}

#[test]
fn streams_of_format_2_open_whole() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/cluster/format-2/streams.json");
    streams_open_whole(std::fs::read_to_string(file).unwrap());
}

#[test]
#[ignore = "writes the file for a new format, to target/tmp/streams.json"]
fn streams_of_today_open_whole() {
    const FILE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/streams.json");
    on_nats(async |cluster| Ok(std::fs::write(FILE, fill(cluster).await?)?));
    streams_open_whole(std::fs::read_to_string(FILE).unwrap());
}

#[test]
fn mail_of_format_1_continues_its_trace() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/cluster/format-1/traced.json");
    continues_its_trace(std::fs::read_to_string(file).unwrap());
}

#[test]
#[ignore = "writes the file for a new format, to target/tmp/traced.json"]
fn mail_of_today_continues_its_trace() {
    const FILE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/traced.json");
    on_one_thread(async |cluster| Ok(std::fs::write(FILE, fill_traced(cluster).await?)?));
    continues_its_trace(std::fs::read_to_string(FILE).unwrap());
}

#[test]
fn tables_of_format_1_open_whole() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/cluster/postgres/format-1/dump.sql");
    tables_open_whole(std::fs::read_to_string(file).unwrap());
}

#[test]
#[ignore = "writes the file for a new format, to target/tmp/dump.sql"]
fn tables_of_today_open_whole() {
    const FILE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/dump.sql");
    on_server(Engine::Postgres.start(), async |cluster| {
        Ok(std::fs::write(FILE, fill(cluster).await?)?)
    });
    tables_open_whole(std::fs::read_to_string(FILE).unwrap());
}

fn doomed() -> Act {
    act([Step::Effect("effect".into()), note("doomed"), Step::Fail])
}

async fn fill(mut cluster: Cluster) -> Result<String> {
    cluster.lease = SECOND;
    cluster.worker("gone", &[]).await?.close().await?;
    let host = cluster.bare(Runtime::builder().idempotency_window(CENTURY));
    cluster.register(&host, "old", "durable").durable().await?;
    cluster.register(&host, "old", "plain").await?;
    host.start().await?;
    host.add_subscription(Subscription::topic("news", "durable")?).await?;
    host.add_subscription(Subscription::topic("gossip", "durable")?.with_id("gossip")).await?;
    host.remove_subscription("gossip").await?;

    host.send(see(1), "plain/a").await?;
    host.release("plain/a").await?;
    // The records of these three keep each kind of output that a commit can have.
    let tell = Step::Tell(see(3), "durable/told".into());
    host.send(act([Step::See(2), tell]), SETTLED).message_id("first").await?;
    host.send(act([Step::See(4), Step::Remind(see(5))]), "durable/reminded").await?;
    let timer = host.tell(see(0), "durable/spared").after(60 * MINUTE).await?;
    host.send(act([Step::See(6), Step::Cancel(timer)]), "durable/spared").await?;
    host.tell(doomed(), "durable/doomed").message_id("doomed").await?;
    assert!(host.idle().await.is_err());

    // Unfinished mail of each kind.
    host.tell(act([note("begun"), wait_for("go"), Step::See(7)]), "durable/busy").await?;
    cluster.diary.until("begun").await;
    host.publish(see(8), "news/busy").await?;
    let scope = host.scope().message_limit(100).open();
    let request = scope.send(see(9), "durable/busy").message_id("waiting");
    let _request = begin(request.cancellation_token(CancellationToken::new())).await;
    if let Server::Nats(_) = cluster.server {
        eventually(async || cluster.stream("mail").await["last_seq"] == 8).await;
    }
    cluster.until_store_has("mail", 3).await;
    cluster.until_store_has("reminders", 1).await;
    let Server::Postgres(server) = &cluster.server else { return Ok(dump(&cluster).await) };
    // The reminder is overdue in the file, so that the date does not matter.
    let due = server.sql("SELECT due FROM agentbus.reminders");
    Ok(server.dump().replace(&due, "4294967296"))
}

/// Leaves one message unfinished, which was sent within the trace `TRACE_ID`.
async fn fill_traced(mut cluster: Cluster) -> Result<String> {
    use opentelemetry::trace::{SpanContext, TraceContextExt, TraceFlags};
    use tracing::Instrument;
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    cluster.lease = SECOND;
    let (_exporter, _subscribers) = crate::traces::export_spans();
    let host = cluster.worker("old", &["durable"]).await?;
    let (span, state) = (tracing::info_span!("checkout"), "shop=7".parse().unwrap());
    let parent = SpanContext::new(TRACE_ID.into(), 1.into(), TraceFlags::SAMPLED, true, state);
    span.set_parent(opentelemetry::Context::new().with_remote_span_context(parent)).unwrap();
    let message = act([note("begun"), wait_for("go"), Step::See(1)]);
    async { host.tell(message, "durable/traced").await }.instrument(span).await?;
    cluster.diary.until("begun").await;
    Ok(dump(&cluster).await)
}

/// On NATS. Spans are exported only from the test's own thread.
fn on_one_thread(test: impl AsyncFnOnce(Cluster) -> Result<()> + Send + 'static) {
    with_server(Setup(Flavor::Multi, Host::OneThread), Engine::Nats.start(), test);
}

fn continues_its_trace(file: String) {
    on_one_thread(async move |cluster| {
        let (exporter, _subscribers) = crate::traces::export_spans();
        load(&cluster.outsider().await, &file).await;
        cluster.diary.note("go");
        let host = cluster.worker("new", &["durable"]).await?;
        assert_eq!(seen(&host, "durable/traced").await?, [1]);
        host.close().await?;
        let spans = exporter.get_finished_spans().unwrap().into_iter();
        let traced = spans.filter(|it| it.span_context.trace_id() == TRACE_ID.into());
        let found =
            traced.map(|it| format!("{} {}", it.name, it.span_context.trace_state().header()));
        assert_eq!(Vec::from_iter(found), ["deliver shop=7", "receive shop=7"]);
        Ok(())
    });
}

fn streams_open_whole(file: String) {
    on_nats(async move |cluster| {
        load(&cluster.outsider().await, &file).await;
        is_whole(cluster).await
    });
}

fn tables_open_whole(dump: String) {
    on_server(Engine::Postgres.start(), async move |mut cluster| {
        cluster.server.postgres().restore(&dump);
        is_whole(cluster).await
    });
}

async fn is_whole(cluster: Cluster) -> Result<()> {
    cluster.diary.note("go");
    let host = cluster.worker("new", &["durable", "plain"]).await?;

    // State, and the list of those who have any.
    assert!(host.save_state().await?.contains_key(&"plain/a".parse()?));
    for (agent, state) in [("plain/a", 1), (SETTLED, 2), ("durable/told", 3)] {
        assert_eq!(seen(&host, agent).await?, [state], "{agent}");
    }
    // Mail, in order, and a reminder.
    assert_eq!(seen(&host, "durable/busy").await?, [7, 8, 9]);
    eventually(async || seen(&host, "durable/reminded").await.unwrap() == [4, 5]).await;
    assert_eq!(seen(&host, "durable/spared").await?, [6]);
    // A stored reply, and the message id of mail that was unfinished.
    let first = act([Step::See(2), Step::Tell(see(3), "durable/told".into())]);
    let reply = host.send(first, SETTLED).message_id("first").await?;
    assert_eq!((&*reply.worker, reply.seen), ("old", vec![2]));
    assert_eq!(host.send(see(9), "durable/busy").message_id("waiting").await?.seen, [7, 8, 9]);
    // A subscription, and one that was removed.
    host.publish(see(10), "news/reader").await?;
    host.publish(see(0), "gossip/reader").await?;
    assert_eq!(seen(&host, "durable/reader").await?, [10]);
    host.idle().await?;

    // A dead letter, whose effect is not repeated.
    let letters = host.stored_dead_letters(0).await?;
    let [letter] = &letters[..] else { panic!("{letters:?}") };
    assert!(letter.reason().contains("refused"), "{letter:?}");
    host.requeue_dead_letter(letter.number()).await?;
    cluster.diary.until("doomed").await;
    assert_eq!(cluster.diary.all(), ["go", "begun", "doomed"]);
    Ok(())
}

async fn request(client: &Client, subject: String, body: Vec<u8>) -> Value {
    let answer = client.request(subject.clone(), body.into()).await.unwrap();
    let answer: Value = serde_json::from_slice(&answer.payload).unwrap();
    assert!(answer["error"].is_null(), "{subject}: {answer}");
    answer
}

async fn call(client: &Client, verb: &str, stream: &str, body: &Value) -> Value {
    request(client, format!("$JS.API.STREAM.{verb}.{stream}"), body.to_string().into()).await
}

async fn dump(cluster: &Cluster) -> String {
    let (client, mut streams) = (cluster.outsider().await, Vec::new());
    let jetstream = async_nats::jetstream::new(client.clone());
    for name in STREAMS.map(|word| format!("agentbus_{word}")) {
        let config = call(&client, "INFO", &name, &json!({})).await["config"].take();
        let (stream, mut messages) = (jetstream.get_stream(&name).await.unwrap(), Vec::new());
        let mut next = 1;
        while let Ok(message) = stream.get_first_raw_message_by_subject(">", next).await {
            let mut body = message.payload.to_vec();
            if name == "agentbus_reminders" {
                make_overdue(&mut body);
            }
            let body = body.iter().map(|byte| format!("{byte:02x}")).collect();
            if !message.subject.contains(".reserve-") {
                messages.push((message.sequence, message.subject.to_string(), body));
            }
            next = message.sequence + 1;
        }
        streams.push(Stream { config, messages });
    }
    serde_json::to_string_pretty(&streams).unwrap() + "\n"
}

/// Makes a reminder due in 1970, so that the date does not matter. The time follows its id.
fn make_overdue(reminder: &mut [u8]) {
    let due = 2 + usize::from(reminder[1]);
    assert_eq!(reminder[due], 253, "bincode's mark of eight bytes");
    reminder[due + 1..due + 9].copy_from_slice(&(1_u64 << 32).to_le_bytes());
}

/// Records and dead letters refer to mail by its sequence number, so each message gets its old one.
async fn load(client: &Client, file: &str) {
    for Stream { config, messages } in serde_json::from_str::<Vec<Stream>>(file).unwrap() {
        let name = config["name"].as_str().unwrap();
        let gap = config["subjects"][0].as_str().unwrap().replace('>', "gap");
        call(client, "CREATE", name, &config).await;
        let mut last = 0;
        for (sequence, subject, body) in messages {
            for _ in last + 1..sequence {
                request(client, gap.clone(), Vec::new()).await;
            }
            let byte = |at| u8::from_str_radix(&body[at..at + 2], 16).unwrap();
            let body = (0..body.len()).step_by(2).map(byte).collect();
            assert_eq!(request(client, subject, body).await["seq"], sequence);
            last = sequence;
        }
        call(client, "PURGE", name, &json!({ "filter": gap })).await;
    }
}
