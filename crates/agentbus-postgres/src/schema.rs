//! Makes the tables, or brings them to this release's format.

use agentbus::{Error, ErrorKind, Result};
use agentbus_cluster::engine::RETRY_TIMEOUT;
use tokio::time::timeout;

use crate::server::{Connection, column};

/// Each brings a schema to the next format, and fails if another worker has done so first.
const MIGRATIONS: [&str; 1] =
    [concat!(include_str!("sql/tables.sql"), include_str!("sql/functions.sql"))];

pub(crate) fn check_name(name: &str) -> Result<()> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    if (1..=63).contains(&name.len()) && name.bytes().all(is_plain) {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::InvalidOption,
        format!("a schema has 1 to 63 letters, digits, `-` or `_`, not {name:?}"),
    ))
}

/// Zero if there are no tables.
async fn format(connection: &Connection) -> Result<usize> {
    let schema = &connection.server.schema;
    let is_there = "SELECT FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace WHERE nspname = $1 AND proname = $2";
    if connection.query(is_there, &[schema, &"agentbus_format"]).await?.is_empty() {
        return Ok(0);
    }
    Ok(column::<i32>(&connection.call_one("agentbus_format", &[]).await?, 0)? as usize)
}

async fn migrate(connection: &Connection, script: &str) -> Result<(), String> {
    let schema = &connection.server.schema;
    // `IF NOT EXISTS` would need the right to create a schema even where one has been made for this user.
    let script = format!(
        r#"SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SELECT pg_advisory_xact_lock(hashtext('agentbus'), hashtext('{schema}'));
        DO $$ BEGIN
            IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{schema}') THEN CREATE SCHEMA "{schema}"; END IF;
        END $$;
        SET LOCAL search_path = "{schema}", pg_temp;
        {script}"#
    );
    let session = connection.session().await?;
    timeout(RETRY_TIMEOUT, session.run(&script)).await.map_err(|_| "it timed out".to_owned())?
}

/// Its error names the schemas that do have the tables.
pub(crate) async fn check_exists(connection: &Connection) -> Result<()> {
    let query = "SELECT nspname::text FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace WHERE proname = $1 ORDER BY 1";
    let rows = connection.query(query, &[&"agentbus_format"]).await?;
    let all = rows.iter().map(|row| column(row, 0)).collect::<Result<Vec<String>>>()?;
    let schema = &connection.server.schema;
    let text = format!("the schema `{schema}` has no agents' tables; those that do are {all:?}");
    all.contains(schema).then_some(()).ok_or_else(|| Error::new(ErrorKind::Transport, text))
}

/// Fails if this worker cannot use the schema.
pub(crate) async fn prepare(connection: &Connection, partitions: u16) -> Result<()> {
    let schema = &connection.server.schema;
    let fail =
        |problem| Err(Error::new(ErrorKind::Transport, format!("the schema `{schema}` {problem}")));
    let mut found = format(connection).await?;
    while let Some(script) = MIGRATIONS.get(found) {
        let (migrated, before) = (migrate(connection, script).await, found);
        found = format(connection).await?;
        if found == before {
            return fail(format!("cannot be set up: {}", migrated.err().unwrap_or_default()));
        }
    }
    if found > MIGRATIONS.len() {
        return fail(format!("has format {found}, and this release reads {}", MIGRATIONS.len()));
    }
    let row = connection.call_one("admit", &[schema, &i32::from(partitions)]).await?;
    if !column::<bool>(&row, 1)? {
        tracing::warn!(target: "agentbus", "PostgreSQL has `fsync` off, so a power cut can lose any of its data");
    }
    match column::<i32>(&row, 0)? {
        stored if stored == i32::from(partitions) => Ok(()),
        stored => fail(format!("has {stored} partitions, and this worker has {partitions}")),
    }
}
