//! On NATS, beside two bare clients of it and two workers of AutoGen's gRPC runtime.

use std::process::Command;

use agentbus::{BoxError, Runtime, RuntimeBuilder};
use agentbus_bench::median;
use agentbus_nats::Nats;
use futures_util::StreamExt;

use crate::agents::{Kind, ROUND, ROUNDS, failover, repeat, requests};
use crate::nats_server::{self, NatsServer};

const AUTOGEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers/autogen_grpc_peer.py");

/// Workers on a new server.
fn workers() -> impl Fn() -> RuntimeBuilder {
    let server = NatsServer::start();
    move || Runtime::builder().transport(Nats::new(server.url()))
}

/// With `is_stored`, each publish is acknowledged by a stream. Otherwise a client echoes it.
async fn bare(callers: usize, is_stored: bool) -> Result<f64, BoxError> {
    let server = NatsServer::start();
    let (client, echo) =
        tokio::try_join!(async_nats::connect(server.url()), async_nats::connect(server.url()))?;
    if is_stored {
        let stream = r#"{"name": "bare", "subjects": ["bare"], "storage": "file"}"#;
        echo.request("$JS.API.STREAM.CREATE.bare", stream.into()).await?;
    } else {
        let mut requests = echo.subscribe("bare").await?;
        echo.request("$JS.API.INFO", "".into()).await?;
        tokio::spawn(async move {
            while let Some(async_nats::Message { reply: Some(reply), payload, .. }) =
                requests.next().await
            {
                let _ = echo.publish(reply, payload).await;
            }
        });
    }
    let client = std::sync::Arc::new(client);
    let call = move |_, _| {
        let client = client.clone();
        async move { Ok(client.request("bare", r#"{"value":1}"#.into()).await.map(drop)?) }
    };
    Ok(repeat(callers, call).await?.1)
}

fn autogen(python: &str, callers: usize) -> Result<f64, BoxError> {
    let arguments = [nats_server::free_port().into(), callers, ROUND.as_secs() as usize];
    let output =
        Command::new(python).arg(AUTOGEN).args(arguments.map(|it| it.to_string())).output()?;
    let rate = String::from_utf8_lossy(&output.stdout).trim().parse();
    rate.map_err(|_| format!("AutoGen failed: {}", String::from_utf8_lossy(&output.stderr)).into())
}

pub(crate) fn compare(tokio: &tokio::runtime::Runtime, python: &str) -> Result<(), BoxError> {
    for callers in [1, 64, 256] {
        let mut rates = [(); 5].map(|()| Vec::new());
        for _ in 0..ROUNDS {
            rates[0].push(tokio.block_on(requests(workers(), callers, Kind::Plain))?);
            rates[1].push(tokio.block_on(bare(callers, false))?);
            rates[2].push(autogen(python, callers)?);
            rates[3].push(tokio.block_on(requests(workers(), callers, Kind::Durable))?);
            rates[4].push(tokio.block_on(bare(callers, true))?);
        }
        let [requests, echoes, autogen, durable, publishes] = rates.map(median);
        println!("{callers} callers, a second:");
        println!("  {requests:.0} requests");
        println!("    {:.2} times {echoes:.0} of bare NATS", requests / echoes);
        println!("    {:.1} times {autogen:.0} of AutoGen", requests / autogen);
        println!("  {durable:.0} durable requests");
        println!("    {:.2} times {publishes:.0} bare JetStream publishes", durable / publishes);
    }
    let failovers =
        (0..ROUNDS).map(|_| failover(tokio, workers())).collect::<Result<Vec<_>, _>>()?;
    println!("all agents answer again after {failovers:.1?}");
    Ok(())
}
