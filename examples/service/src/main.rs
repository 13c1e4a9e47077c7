//! Agents behind an axum server. Each conversation is its own pair of count-down agents, and each
//! request is a scope.

mod agents;
mod routes;

use std::net::SocketAddr;
use std::time::Duration;

use agentbus::{BoxError, CancellationToken, Runtime};
use clap::Parser;
use tokio::net::TcpListener;

/// How long open requests, and then the agents, get to finish after Ctrl-C.
const DRAIN: Duration = Duration::from_secs(10);

/// Serves count-downs over HTTP.
#[derive(Parser)]
struct Arguments {
    /// The address to serve on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// How many idle agents to keep in memory; a conversation has two
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    max_resident: usize,
}

#[tokio::main]
async fn main() -> std::process::ExitCode {
    match serve(Arguments::parse()).await {
        Ok(()) => std::process::ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            std::process::ExitCode::FAILURE
        }
    }
}

async fn serve(Arguments { listen, max_resident }: Arguments) -> Result<(), BoxError> {
    let runtime = Runtime::multi_threaded();
    agents::register(&runtime, max_resident).await?;
    runtime.start().await?;

    let bound = TcpListener::bind(listen).await;
    let listener = bound.map_err(|error| format!("cannot listen on {listen}: {error}"))?;
    let address = listener.local_addr()?;
    let draining = CancellationToken::new();
    let server = axum::serve(listener, routes::router(runtime.clone()))
        .with_graceful_shutdown(draining.clone().cancelled_owned());
    let interrupt = async {
        // Announced only once Ctrl-C is being watched for.
        let announce = async { println!("listening on http://{address}") };
        tokio::join!(biased; tokio::signal::ctrl_c(), announce).0?;
        println!("draining");
        draining.cancel();
        tokio::time::sleep(DRAIN).await;
        Ok(())
    };
    tokio::select! {
        served = server => served,
        gave_up = interrupt => gave_up,
    }?;

    let report = runtime.shutdown(DRAIN).await?;
    if !report.is_clean() {
        return Err(format!("work was left undone: {report:?}").into());
    }
    println!("drained");
    Ok(())
}
