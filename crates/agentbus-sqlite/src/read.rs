//! The queries.

use std::collections::{BTreeMap, HashMap};
use std::str::FromStr;

use agentbus::store::{
    Contents, DeadMail, Mail, Note, Recovered, Reminder, State, StoredSubscription,
};
use agentbus::{AgentId, BoxError, MessageId};
use rusqlite::{Connection, Params, Row};

type Result<T> = std::result::Result<T, BoxError>;

/// How much of one agent's mail is read at the start.
const MAX_RECOVERED: usize = 1024;

const MAIL: &str = "SELECT number, recipient, id, tries, body FROM mail ORDER BY number";

pub(crate) fn unfinished(connection: &Connection) -> Result<Recovered> {
    let (mut mail, mut counts) = (Vec::new(), HashMap::<AgentId, usize>::new());
    let (mut statement, mut last_mail) = (connection.prepare(MAIL)?, 0);
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        let count = counts.entry(parse(row, 1)?).or_default();
        (*count, last_mail) = (*count + 1, row.get(0)?);
        if *count <= MAX_RECOVERED {
            mail.push(self::mail(row)?);
        }
    }
    let last_dead = "SELECT ifnull(max(seq), 0) FROM sqlite_sequence";
    let last_dead: u64 = connection.query_row(last_dead, [], |row| row.get(0))?;
    let mut recovered = Recovered::default();
    recovered.last_number = last_dead.max(last_mail);
    let more = counts.into_iter().filter(|&(_, count)| count > MAX_RECOVERED);
    recovered.more_mail = more.map(|(agent, count)| (agent, count - MAX_RECOVERED)).collect();
    recovered.more_mail.sort();
    recovered.subscriptions =
        all(connection, "SELECT id, body FROM rules ORDER BY place", [], rule)?;
    recovered.mail = mail;
    Ok(recovered)
}

/// It needs no index, which every message would pay for: an agent's pages together scan the table once.
pub(crate) fn mail_of(
    connection: &Connection,
    agent: &AgentId,
    after: u64,
    limit: usize,
) -> Result<Vec<Mail>> {
    let query = "SELECT * FROM mail WHERE number > ? AND recipient = ? ORDER BY number LIMIT ?";
    all(connection, query, (after, agent.as_str(), count(limit)), mail)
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
    all(connection, query, (after, count(limit)), dead_letter)
}

/// No write can come between these, as this is the one connection that writes.
pub(crate) fn contents(connection: &Connection) -> Result<Contents> {
    let states = "SELECT version, json, agent FROM states ORDER BY agent";
    let mut contents = Contents::default();
    contents.states = all(connection, states, [], |row| Ok((parse(row, 2)?, state_in(row)?)))?;
    contents.mail = all(connection, MAIL, [], mail)?;
    contents.dead_mail = dead_mail(connection, 0, usize::MAX)?;
    let old = all(connection, "SELECT * FROM notes", [], note)?;
    let new = all(connection, "SELECT * FROM new_notes ORDER BY rowid", [], note)?;
    let key = |it: &Note| (it.agent.clone(), it.message.as_str().to_owned(), it.name.clone());
    let latest = BTreeMap::from_iter(old.into_iter().chain(new).map(|it| (key(&it), it)));
    contents.notes = latest.into_values().collect();
    contents.reminders = all(connection, "SELECT * FROM reminders ORDER BY id", [], reminder)?;
    Ok(contents)
}

pub(crate) fn count(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

pub(crate) fn all<T>(
    connection: &Connection,
    query: &str,
    parameters: impl Params,
    convert: impl FnMut(&Row) -> Result<T>,
) -> Result<Vec<T>> {
    connection.prepare_cached(query)?.query_and_then(parameters, convert)?.collect()
}

pub(crate) fn parse<T: FromStr<Err = agentbus::Error>>(row: &Row, column: usize) -> Result<T> {
    Ok(row.get_ref(column)?.as_str()?.parse()?)
}

pub(crate) fn state_in(row: &Row) -> Result<State> {
    Ok(State { version: row.get(0)?, json: row.get_ref(1)?.as_str()?.into() })
}

pub(crate) fn mail(row: &Row) -> Result<Mail> {
    let (number, recipient, id) = (row.get(0)?, parse(row, 1)?, parse(row, 2)?);
    Ok(Mail { number, recipient, id, tries: row.get(3)?, body: row.get(4)? })
}

pub(crate) fn note(row: &Row) -> Result<Note> {
    Ok(Note {
        agent: parse(row, 0)?,
        message: parse(row, 1)?,
        name: row.get(2)?,
        holder: row.get_ref(3)?.as_str_or_null()?.map(str::parse).transpose()?,
        expires: row.get(4)?,
        body: row.get(5)?,
    })
}

pub(crate) fn reminder(row: &Row) -> Result<Reminder> {
    Ok(Reminder { id: row.get(0)?, due: row.get(1)?, body: row.get(2)? })
}

pub(crate) fn dead_letter(row: &Row) -> Result<DeadMail> {
    Ok(DeadMail { number: row.get(0)?, id: parse(row, 1)?, reason: row.get(2)?, body: row.get(3)? })
}

pub(crate) fn rule(row: &Row) -> Result<StoredSubscription> {
    Ok(StoredSubscription { id: row.get(0)?, body: row.get(1)? })
}
