//! What is particular to PostgreSQL.

mod connecting;
mod outages;
mod tables;

use agentbus::prelude::*;
use agentbus_postgres::Postgres;
use tokio_postgres::{Client, NoTls};

use crate::fixtures::*;

fn on_postgres(test: impl AsyncFnOnce(Cluster) -> Result<()> + Send + 'static) {
    on_server(Engine::Postgres.start(), test);
}

async fn start(postgres: Postgres) -> Result<()> {
    let runtime = Runtime::builder().transport(postgres).multi_threaded();
    runtime.start().await?;
    runtime.close().await
}

/// A session that is no worker's.
async fn session(cluster: &Cluster) -> Client {
    let (client, connection) = tokio_postgres::connect(&cluster.server.url(), NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

/// Has the server run `action` for each row that a worker writes to the table, as `NEW`.
fn on_write(cluster: &mut Cluster, table: &str, action: &str) {
    cluster.server.postgres().sql(&format!(
        "CREATE FUNCTION on_{table}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {action}; RETURN NEW; END $$;
         CREATE CONSTRAINT TRIGGER test AFTER INSERT OR UPDATE ON agentbus.{table} INITIALLY DEFERRED
         FOR EACH ROW EXECUTE FUNCTION on_{table}()"
    ));
}

async fn until_sql(cluster: &mut Cluster, query: &str, expected: &str) {
    eventually(async || cluster.server.postgres().sql(query) == expected).await;
}
