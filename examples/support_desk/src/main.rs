//! A support desk. Each customer has a durable agent, whose refunds wait for a supervisor.

mod clerk;
mod routes;
mod script;
mod sign_in;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use agentbus::{BoxError, Runtime};
use agentbus_admin::Admin;
use agentbus_llm::{Approvals, Model, OpenAi, RetryPolicy};
use agentbus_nats::Nats;
use agentbus_postgres::Postgres;
use agentbus_serve::{A2a, AgUi, Chat, ChatRuns, Mcp, Server};
use agentbus_sqlite::SqliteStore;
use clap::Parser;

/// How many answers one customer may wait for. With no sign-in, that is all of them.
const MAX_STREAMS: usize = 4000;

/// Serves a support desk over HTTP. It reads OPENAI_BASE_URL, OPENAI_API_KEY and OPENAI_MODEL, and
/// runs on a scripted model if no server is configured.
#[derive(Parser)]
struct Arguments {
    /// The address to serve on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// The SQLite file, which is made if it does not exist
    #[arg(long, value_name = "FILE", default_value = "desk.db")]
    db: PathBuf,
    /// Join the cluster in the schema `desk` of this PostgreSQL database, in place of a file
    #[arg(long, value_name = "URL", conflicts_with_all = ["db", "nats"])]
    postgres: Option<String>,
    /// Join the cluster in the namespace `desk` on this NATS server, in place of a file
    #[arg(long, value_name = "URL", conflicts_with = "db")]
    nats: Option<String>,
    /// An OpenAI-compatible server, such as http://localhost:11434/v1
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The model's name
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// A file with a line `NAME TOKEN` for each customer, and one for `supervisor`. Without it, every caller is `demo`
    #[arg(long, value_name = "FILE")]
    tokens: Option<PathBuf>,
    /// Serve MCP on standard input and output as the customer `demo`, in place of HTTP
    #[arg(long, conflicts_with_all = ["listen", "tokens", "admin"])]
    stdio: bool,
    /// Serve the console and the admin API here, with the token in AGENTBUS_ADMIN_TOKEN or else a new one
    #[arg(long, value_name = "ADDR")]
    admin: Option<SocketAddr>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = serve(Arguments::parse()).await else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

async fn serve(
    Arguments { listen, db, postgres, nats, base_url, model, tokens, stdio, admin }: Arguments,
) -> Result<(), BoxError> {
    if tokens.is_none() && !listen.ip().is_loopback() {
        return Err(format!("other machines can reach {listen}, so it needs --tokens").into());
    }
    let model = match OpenAi::if_configured(base_url.as_deref(), model.as_deref())? {
        Some(client) => Model::new(client).retry(RetryPolicy::default()),
        None => {
            eprintln!("No model is configured, so a scripted one answers. See --help.");
            Model::new(script::Script)
        }
    };
    let runtime = match (postgres, nats) {
        (Some(url), _) => Runtime::builder().transport(Postgres::new(url).schema("desk")),
        (_, Some(url)) => Runtime::builder().transport(Nats::new(url).namespace("desk")),
        _ => Runtime::builder().store(SqliteStore::new(db)),
    };
    let runtime = runtime.multi_threaded();
    Approvals::register(&runtime).await?;
    clerk::register(&runtime, model).await?;
    let runs = ChatRuns::builder("desk").max_running(MAX_STREAMS).register(&runtime).await?;
    let chat = Chat::new(&runs, "clerk")
        .description("Answers a shop's customers, cancels orders and gives refunds");
    let chat = chat.caller_approves(["cancel_order"]);
    let mcp = Mcp::builder("support_desk")
        .agent(&chat)
        .tool(clerk::opening_hours())
        .register(&runtime)
        .await?;
    runtime.start().await?;
    if stdio {
        mcp.serve_stdio("demo").await?;
        return Ok(runtime.close().await?);
    }

    let gateway = sign_in::gateway(&runtime, tokens.as_deref())?.max_streams(MAX_STREAMS);
    let own = runtime.clone();
    let ag_ui = AgUi::new(&gateway, &chat).state(move |clerk| clerk::refunded(own.clone(), clerk));
    let protocols =
        ag_ui.router().merge(A2a::new(&gateway, &chat).router()).merge(mcp.router(&gateway));

    let server = Server::bind(listen).await?;
    println!("listening on http://{}", server.address());
    if let Some(address) = admin {
        println!("console on {}", Admin::from_env(&runtime)?.allow_changes().spawn(address).await?);
    }
    Ok(server.serve(&gateway, routes::router(tokens.is_some()).merge(protocols)).await?)
}
