//! Streams are made as safe as the servers allow, and those that exist are checked.

use agentbus::prelude::*;
use agentbus_nats::Nats;
use serde_json::{Value, json};

use crate::fixtures::*;

async fn call(url: &str, api: &str, body: &Value) -> Value {
    let client = async_nats::connect(url).await.unwrap();
    let answer =
        client.request(format!("$JS.API.STREAM.{api}"), body.to_string().into()).await.unwrap();
    let answer: Value = serde_json::from_slice(&answer.payload).unwrap();
    assert!(answer["error"].is_null(), "{answer}");
    answer
}

#[tokio::test]
async fn streams_have_three_replicas_on_three_servers() -> Result<()> {
    let servers = NatsServer::cluster();
    let runtime = Runtime::builder().transport(Nats::new(servers[0].url())).multi_threaded();
    runtime.start().await?;
    for stream in ["control", "mail", "agents", "notes", "reminders", "dead"] {
        let info = call(&servers[0].url(), &format!("INFO.agentbus_{stream}"), &json!({})).await;
        assert_eq!(info["config"]["num_replicas"], 3);
    }
    runtime.close().await
}

#[test]
fn stream_whose_limits_would_lose_data_is_refused() {
    on_nats(async |cluster| {
        for (n, (stream, setting, value)) in [
            ("agents", "max_age", json!(3_600_000_000_000_u64)),
            ("agents", "max_bytes", json!(1_000_000)),
            ("agents", "max_msgs_per_subject", json!(5)),
            ("mail", "max_msgs", json!(1000)),
            ("mail", "max_msgs_per_subject", json!(1)),
            ("mail", "retention", json!("interest")),
            ("mail", "storage", json!("memory")),
            ("mail", "duplicate_window", json!(1_000_000_000)),
            ("notes", "deny_purge", json!(true)),
        ]
        .into_iter()
        .enumerate()
        {
            let (name, per_subject) = (format!("n{n}_{stream}"), i32::from(stream == "agents"));
            let mut config = json!({ "name": name, "subjects": [format!("n{n}.{stream}.>")], "max_msgs_per_subject": per_subject });
            config[setting] = value;
            call(&cluster.server.url(), &format!("CREATE.{name}"), &config).await;
            let started =
                cluster.worker_on(cluster.nats().namespace(format!("n{n}")), "host", &[]).await;
            assert_fails(started, ErrorKind::Transport, &[&name, setting]);
        }
        Ok(())
    });
}

async fn works(cluster: &Cluster, nats: Nats) -> Result<()> {
    let host = cluster.worker_on(nats, "host", &["durable"]).await?;
    assert_eq!(host.send(see(1), "durable/x").await?.seen.last(), Some(&1));
    host.close().await
}

#[test]
fn streams_that_exist_need_no_limit_and_no_right_to_create_them() {
    let config = r#"jetstream { store_dir: data }
        accounts { shop { jetstream { max_bytes_required: true }, users: [
            { user: admin, password: x },
            { user: app, password: x, permissions: { publish: { deny: "$JS.API.STREAM.CREATE.>" } } },
        ] } }"#;
    configured(config, async |cluster| {
        let user = |name| cluster.nats().password(name, "x");
        assert_fails(
            works(&cluster, user("app")).await,
            ErrorKind::Transport,
            &["cannot create", "Violation"],
        );
        assert_fails(
            works(&cluster, user("admin")).await,
            ErrorKind::Transport,
            &["max_stream_bytes"],
        );
        works(&cluster, user("admin").max_stream_bytes(10 << 20)).await?;
        works(&cluster, user("admin")).await?;
        works(&cluster, user("app")).await
    });
}

#[test]
fn domain_of_a_hub_is_reached_through_a_leaf_node() {
    let port = crate::nats_server::free_port();
    let _hub = NatsServer::with(&format!(
        "jetstream {{ store_dir: data, domain: hub }}\nleafnodes {{ listen: \"127.0.0.1:{port}\" }}"
    ));
    let leaf = format!("leafnodes {{ remotes: [{{ url: \"nats://127.0.0.1:{port}\" }}] }}");
    configured(&leaf, async |cluster| works(&cluster, cluster.nats().domain("hub")).await);
}
