//! Reads records from rows, whose first columns are those named.

use agentbus::store::{DeadMail, Note, Record, Reminder, State};
use agentbus::{AgentId, Result};
use agentbus_cluster::wire;
use tokio_postgres::Row;

use super::text::{unescape, unescape_json};
use crate::server::column;

fn text(row: &Row, index: usize) -> Result<String> {
    column(row, index).map(unescape)
}

fn number(row: &Row, index: usize) -> Result<u64> {
    column(row, index).map(i64::cast_unsigned)
}

/// `type, key`
pub(super) fn agent(row: &Row) -> Result<AgentId> {
    AgentId::new(column::<&str>(row, 0)?, text(row, 1)?)
}

/// `type, key, version, state::text`
pub(super) fn state(row: &Row) -> Result<Record> {
    Ok(Record::State(
        agent(row)?,
        State { version: number(row, 2)? as u32, json: unescape_json(column(row, 3)?).into() },
    ))
}

/// `number, tries, body`
pub(super) fn mail(row: &Row) -> Result<Record> {
    wire::mail_record(number(row, 0)?, number(row, 1)? as u32, column(row, 2)?)
}

/// `agent, message, name, holder, expires, body`
pub(super) fn note(row: &Row) -> Result<Note> {
    let (agent, message, name) = (text(row, 0)?.parse()?, text(row, 1)?.parse()?, text(row, 2)?);
    let holder = column::<Option<&str>>(row, 3)?.map(|it| unescape(it).parse()).transpose()?;
    Ok(Note { agent, message, name, holder, expires: number(row, 4)?, body: column(row, 5)? })
}

/// `id, due, body`
pub(super) fn reminder(row: &Row) -> Result<Reminder> {
    Ok(Reminder { id: text(row, 0)?, due: number(row, 1)?, body: column(row, 2)? })
}

/// `number, message, reason, body`
pub(super) fn dead_letter(row: &Row) -> Result<DeadMail> {
    Ok(DeadMail {
        number: number(row, 0)?,
        id: text(row, 1)?.parse()?,
        reason: text(row, 2)?,
        body: column(row, 3)?,
    })
}
