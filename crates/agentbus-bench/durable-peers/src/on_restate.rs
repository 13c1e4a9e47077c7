//! The counter as a virtual object, which the Restate server calls.

use restate_sdk::prelude::*;
use tokio::net::TcpListener;

struct Tally;

#[object]
impl Tally {
    #[handler]
    async fn add(&self, context: ObjectContext<'_>, n: u64) -> Result<u64, TerminalError> {
        let total = context.get::<u64>("total").await?.unwrap_or(0) + n;
        context.set("total", total);
        Ok(total)
    }
}

pub async fn serve(listener: TcpListener) {
    HttpServer::new(Endpoint::builder().bind(Tally).build()).serve(listener).await;
}
