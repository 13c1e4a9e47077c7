//! Reads all tables in one snapshot, on a connection of its own. That takes no lock which a commit would wait for.

use std::pin::pin;

use agentbus::store::{Record, RecordSink};
use agentbus::{BoxError, ErrorKind, Result};
use agentbus_cluster::error::refused;
use futures_util::TryStreamExt;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::rows;
use crate::server::{Server, Session, describe};

type Convert = fn(&Row) -> Result<Record>;

const QUERIES: [(&str, Convert); 5] = [
    ("SELECT type, key, version, state::text FROM agents", rows::state),
    ("SELECT agent, message, name, holder, expires, body FROM notes", |row| {
        rows::note(row).map(Record::Note)
    }),
    ("SELECT number, tries, body FROM mail ORDER BY type, partition, number", rows::mail),
    ("SELECT id, due, body FROM reminders", |row| rows::reminder(row).map(Record::Reminder)),
    ("SELECT number, message, reason, body FROM dead_letters ORDER BY number", |row| {
        rows::dead_letter(row).map(Record::DeadMail)
    }),
];

pub(super) async fn export(server: &Server, sink: &mut dyn RecordSink) -> Result<(), BoxError> {
    let failed = |cause| {
        refused(
            ErrorKind::Transport,
            format!("cannot read PostgreSQL at {}: {cause}", server.target),
        )
    };
    let session = Session::open(&server.target, &server.stop, |_| ()).await.map_err(failed)?;
    let begin = format!(
        r#"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL search_path = "{}", pg_temp;
        SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0"#,
        server.schema
    );
    session.run(&begin).await.map_err(failed)?;
    for (query, convert) in QUERIES {
        let rows = session.client.query_typed_raw(query, std::iter::empty::<(i32, Type)>()).await;
        let mut rows = pin!(rows.map_err(|it| failed(describe(&it)))?);
        while let Some(row) = rows.try_next().await.map_err(|it| failed(describe(&it)))? {
            sink.put(convert(&row)?).await?;
        }
    }
    Ok(session.run("COMMIT").await.map_err(failed)?)
}
