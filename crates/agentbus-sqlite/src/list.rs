//! The pages that operators see.

use agentbus::store::{Cursor, Listed, Note, Reminder};
use agentbus::{AgentId, BoxError};
use rusqlite::Connection;

use crate::read::{self, all, count};

pub(crate) fn agents(
    connection: &Connection,
    prefix: &str,
    after: String,
    limit: usize,
) -> Listed<AgentId> {
    let query = "SELECT agent FROM states WHERE agent >= max(?1, ?2) AND agent <> ?2 ORDER BY agent LIMIT ?3";
    let later: Vec<AgentId> =
        all(connection, query, (prefix, after, count(limit)), |row| read::parse(row, 0))?;
    let page = later.into_iter().take_while(|it| it.as_str().starts_with(prefix));
    Ok(page.map(|it| (it.clone(), Cursor::new(&it))).collect())
}

pub(crate) fn notes(
    connection: &Connection,
    agent: &AgentId,
    after: Option<(String, String)>,
    limit: usize,
) -> Listed<Note> {
    // Beside `max`, the other columns are those of the row that has the maximum.
    let query = "
        SELECT agent, message, name, holder, expires, body, max(age) FROM (
            SELECT * FROM (
                SELECT *, 0 AS age FROM notes WHERE agent = ?1 AND (message, name) >= (?2, ?3) ORDER BY message, name LIMIT ?5 + 1
            )
            UNION ALL SELECT *, rowid FROM new_notes WHERE agent = ?1
        )
        WHERE ?4 OR (message, name) > (?2, ?3) GROUP BY message, name ORDER BY message, name LIMIT ?5";
    let (is_first, (message, name)) = (after.is_none(), after.unwrap_or_default());
    let page = all(
        connection,
        query,
        (agent.as_str(), message, name, is_first, count(limit)),
        read::note,
    )?;
    Ok(page
        .into_iter()
        .map(|it| (Cursor::new(&(&it.message, &it.name)), it))
        .map(|(at, it)| (it, at))
        .collect())
}

pub(crate) fn reminders(
    connection: &Connection,
    agent: Option<&AgentId>,
    (due, id): (u64, String),
    limit: usize,
) -> Listed<Reminder> {
    let page = match agent {
        None => {
            let query = "SELECT * FROM reminders WHERE (due, id) > (?, ?) ORDER BY due, id LIMIT ?";
            all(connection, query, (due, id, count(limit)), read::reminder)?
        }
        Some(agent) => {
            let query = "
                SELECT * FROM reminders WHERE recipient = ?1 AND (due, id) > (?2, ?3)
                UNION ALL SELECT * FROM reminders WHERE sender = ?1 AND (due, id) > (?2, ?3)
                ORDER BY due, id LIMIT ?4";
            all(connection, query, (agent.as_str(), due, id, count(limit)), read::reminder)?
        }
    };
    Ok(page
        .into_iter()
        .map(|it| (Cursor::new(&(it.due, &it.id)), it))
        .map(|(at, it)| (it, at))
        .collect())
}

pub(crate) fn is_empty(connection: &Connection) -> Result<bool, BoxError> {
    let tables = ["states", "mail", "dead_mail", "notes", "new_notes", "reminders"];
    let checks = tables.map(|table| format!("NOT EXISTS (SELECT 1 FROM {table})"));
    Ok(connection.query_row(&format!("SELECT {}", checks.join(" AND ")), [], |row| row.get(0))?)
}
