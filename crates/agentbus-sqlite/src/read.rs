//! The queries.

use std::str::FromStr;

use agentbus::store::{
    Contents, DeadMail, Mail, Note, Recovered, Reminder, State, StoredSubscription,
};
use agentbus::{AgentId, BoxError, MessageId};
use rusqlite::{Connection, Params, Row};

type Result<T> = std::result::Result<T, BoxError>;

const MAIL: &str = "SELECT number, recipient, id, tries, body FROM mail ORDER BY number";

pub(crate) fn unfinished(connection: &Connection) -> Result<Recovered> {
    let mail = all(connection, MAIL, [], mail)?;
    let last_dead = "SELECT ifnull(max(seq), 0) FROM sqlite_sequence";
    let last_dead = connection.query_row(last_dead, [], |row| row.get(0))?;
    let rule = |row: &Row| Ok(StoredSubscription { id: row.get(0)?, body: row.get(1)? });
    let mut recovered = Recovered::default();
    recovered.last_number = mail.last().map_or(0, |mail| mail.number).max(last_dead);
    recovered.subscriptions =
        all(connection, "SELECT id, body FROM rules ORDER BY place", [], rule)?;
    recovered.mail = mail;
    Ok(recovered)
}

pub(crate) fn state(connection: &Connection, agent: &AgentId) -> Result<Option<State>> {
    let query = "SELECT version, json FROM states WHERE agent = ?";
    Ok(all(connection, query, [agent.as_str()], state_in)?.pop())
}

pub(crate) fn agents(connection: &Connection) -> Result<Vec<AgentId>> {
    all(connection, "SELECT agent FROM states", [], |row| parse(row, 0))
}

pub(crate) fn notes(connection: &Connection, agent: &AgentId, id: &MessageId) -> Result<Vec<Note>> {
    let query = "SELECT * FROM notes WHERE agent = ? AND message = ?";
    all(connection, query, [agent.as_str(), id.as_str()], note)
}

pub(crate) fn reminders(connection: &Connection, limit: usize) -> Result<Vec<Reminder>> {
    all(connection, "SELECT * FROM reminders ORDER BY due, id LIMIT ?", [count(limit)], reminder)
}

pub(crate) fn dead_mail(
    connection: &Connection,
    after: u64,
    limit: usize,
) -> Result<Vec<DeadMail>> {
    let query = "SELECT * FROM dead_mail WHERE number > ? ORDER BY number LIMIT ?";
    all(connection, query, (after, count(limit)), |row| {
        let (number, id) = (row.get(0)?, parse(row, 1)?);
        Ok(DeadMail { number, id, reason: row.get(2)?, body: row.get(3)? })
    })
}

/// No write can come between these, as there is one connection.
pub(crate) fn contents(connection: &Connection) -> Result<Contents> {
    let states = "SELECT version, json, agent FROM states ORDER BY agent";
    let mut contents = Contents::default();
    contents.states = all(connection, states, [], |row| Ok((parse(row, 2)?, state_in(row)?)))?;
    contents.mail = all(connection, MAIL, [], mail)?;
    contents.dead_mail = dead_mail(connection, 0, usize::MAX)?;
    contents.notes =
        all(connection, "SELECT * FROM notes ORDER BY agent, message, name", [], note)?;
    contents.reminders = all(connection, "SELECT * FROM reminders ORDER BY id", [], reminder)?;
    Ok(contents)
}

pub(crate) fn count(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

fn all<T>(
    connection: &Connection,
    query: &str,
    parameters: impl Params,
    convert: impl FnMut(&Row) -> Result<T>,
) -> Result<Vec<T>> {
    connection.prepare_cached(query)?.query_and_then(parameters, convert)?.collect()
}

fn parse<T: FromStr<Err = agentbus::Error>>(row: &Row, column: usize) -> Result<T> {
    Ok(row.get_ref(column)?.as_str()?.parse()?)
}

fn state_in(row: &Row) -> Result<State> {
    Ok(State { version: row.get(0)?, json: row.get_ref(1)?.as_str()?.into() })
}

fn mail(row: &Row) -> Result<Mail> {
    let (number, recipient, id) = (row.get(0)?, parse(row, 1)?, parse(row, 2)?);
    Ok(Mail { number, recipient, id, tries: row.get(3)?, body: row.get(4)? })
}

fn note(row: &Row) -> Result<Note> {
    Ok(Note {
        agent: parse(row, 0)?,
        message: parse(row, 1)?,
        name: row.get(2)?,
        holder: row.get_ref(3)?.as_str_or_null()?.map(str::parse).transpose()?,
        expires: row.get(4)?,
        body: row.get(5)?,
    })
}

fn reminder(row: &Row) -> Result<Reminder> {
    Ok(Reminder { id: row.get(0)?, due: row.get(1)?, body: row.get(2)? })
}
