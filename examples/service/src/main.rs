//! Agents behind an axum server. Each conversation is a pair of agents, and each request a scope.

mod agents;
mod routes;

use agentbus_serve::{Gateway, Server};
use clap::Parser;

/// Serves count-downs over HTTP.
#[derive(Parser)]
struct Arguments {
    /// The address to serve on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: std::net::SocketAddr,
    /// How many idle agents to keep in memory; a conversation has two
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    max_resident: usize,
}

#[tokio::main]
async fn main() -> agentbus::Result<()> {
    let Arguments { listen, max_resident } = Arguments::parse();
    let (runtime, idle) = (agentbus::Runtime::multi_threaded(), std::time::Duration::from_secs(1));
    let modifier = runtime.register("modifier", |_| agents::Modifier);
    modifier.releasable().release_after(idle).max_resident(max_resident / 2).await?;
    let checker = runtime.register("checker", |_| agents::Checker);
    checker.releasable().release_after(idle).max_resident(max_resident / 2).await?;
    runtime.start().await?;

    let anyone = Gateway::new(&runtime, |_| Some("anyone".into()));
    let server = Server::bind(listen).await?;
    println!("listening on http://{}", server.address());
    server.serve(&anyone.message_limit(20_000).body_limit(1024), routes::router()).await
}
