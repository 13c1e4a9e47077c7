//! Commits, pruning and erasure.

use std::collections::HashSet;

use agentbus::store::{
    Change, Commit, DeadMail, Erasure, Mail, Note, Pruned, Reminder, State, StoredSubscription,
};
use agentbus::{AgentId, BoxError};
use rusqlite::{Connection, ToSql, params};

use crate::new_notes::NewNotes;
use crate::open::Database;
use crate::read::{self, count};

/// How many notes one call prunes, so that commits are not kept waiting for long.
const PRUNED_AT_ONCE: usize = 4096;

pub(crate) struct Failed {
    pub(crate) cause: BoxError,
    /// The `COMMIT` itself has failed, as it does when its sync fails. The log may still hold the
    /// transaction, which recovery would then apply.
    pub(crate) is_in_doubt: bool,
}

/// Writes all in one transaction, and so with one sync. Only if that fails does each get its own.
pub(crate) fn commit(database: &mut Database, commits: &[Commit]) -> Vec<Result<(), Failed>> {
    if database.new_notes.is_full() {
        // If that fails, they stay where they are.
        let _ = database.new_notes.merge(&mut database.connection);
    }
    let is_in_doubt = match together(database, commits) {
        Ok(()) => return commits.iter().map(|_| Ok(())).collect(),
        Err(failed) if commits.len() == 1 => return vec![Err(failed)],
        Err(failed) => failed.is_in_doubt,
    };
    let alone = |commit| {
        let written = together(database, commit);
        written.map_err(|it| Failed { is_in_doubt: it.is_in_doubt || is_in_doubt, ..it })
    };
    commits.chunks(1).map(alone).collect()
}

fn together(database: &mut Database, commits: &[Commit]) -> Result<(), Failed> {
    let Database { connection, new_notes, .. } = database;
    let refused = |cause| Failed { cause, is_in_doubt: false };
    let transaction = connection.transaction().map_err(|cause| refused(cause.into()))?;
    let mut changes = commits.iter().flat_map(|commit| &commit.changes);
    changes.try_for_each(|change| apply(&transaction, new_notes, change)).map_err(refused)?;
    transaction.commit().map_err(|cause| Failed { cause: cause.into(), is_in_doubt: true })
}

pub(crate) fn identity(connection: &Connection, if_new: u128) -> Result<u128, BoxError> {
    let insert = "INSERT INTO identity VALUES (1, ?) ON CONFLICT DO NOTHING";
    connection.execute(insert, [if_new.to_be_bytes()])?;
    Ok(u128::from_be_bytes(
        connection.query_row("SELECT bytes FROM identity", [], |row| row.get(0))?,
    ))
}

fn apply(
    connection: &Connection,
    new_notes: &mut NewNotes,
    change: &Change,
) -> Result<(), BoxError> {
    let run = |statement, values: &[&dyn ToSql]| {
        connection.prepare_cached(statement)?.execute(values)?;
        Ok(())
    };
    match change {
        Change::SetState(agent, State { version, json }) => run(
            "INSERT INTO states VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET version = ?2, json = ?3",
            params![agent.as_str(), version, json],
        ),
        Change::RemoveState(agent) => run("DELETE FROM states WHERE agent = ?", &[&agent.as_str()]),
        Change::AddMail(Mail { number, recipient, id, tries, body }) => run(
            "INSERT INTO mail VALUES (?, ?, ?, ?, ?)",
            params![number, recipient.as_str(), id.as_str(), tries, body],
        ),
        Change::SetTries(number, tries) => {
            run("UPDATE mail SET tries = ? WHERE number = ?", params![tries, number])
        }
        Change::RemoveMail(number) => run("DELETE FROM mail WHERE number = ?", &[number]),
        Change::AddDeadMail(DeadMail { number, id, reason, body }) => run(
            "INSERT INTO dead_mail VALUES (?, ?, ?, ?)",
            params![number, id.as_str(), reason, body],
        ),
        Change::RemoveDeadMail(number) => run("DELETE FROM dead_mail WHERE number = ?", &[number]),
        Change::SetNote(note) => new_notes.add(connection, note),
        Change::AddReminder(reminder @ Reminder { id, due, body }) => {
            let agents = reminder.agents();
            let [recipient, sender] = agents.each_ref().map(|it| it.as_ref().map(AgentId::as_str));
            run(
                "INSERT INTO reminders VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
                params![id, due, body, recipient, sender],
            )
        }
        Change::AdvanceReminder { id, due, next: Some(next) } => {
            run("UPDATE reminders SET due = ? WHERE id = ? AND due = ?", params![next, id, due])
        }
        Change::AdvanceReminder { id, due, next: None } => {
            run("DELETE FROM reminders WHERE id = ? AND due = ?", params![id, due])
        }
        Change::RemoveReminder(id) => run("DELETE FROM reminders WHERE id = ?", &[id]),
        Change::AddSubscription(StoredSubscription { id, body }) => {
            run("INSERT OR REPLACE INTO rules (id, body) VALUES (?, ?)", params![id, body])
        }
        Change::RemoveSubscription(id) => run("DELETE FROM rules WHERE id = ?", &[id]),
        Change::SetIdentity(identity) => {
            run("INSERT OR REPLACE INTO identity VALUES (1, ?)", &[&identity.to_be_bytes()])
        }
        _ => Err("this release of agentbus-sqlite is too old for the runtime's changes".into()),
    }
}

pub(crate) fn prune(
    Database { connection, new_notes, .. }: &mut Database,
    now: u64,
    max_dead: usize,
) -> Result<Pruned, BoxError> {
    if new_notes.has_expired(now) {
        new_notes.merge(connection)?;
    }
    let transaction = connection.transaction()?;
    let mut dead_mail = 0;
    if max_dead != usize::MAX {
        dead_mail = transaction
            .prepare_cached(
                "DELETE FROM dead_mail
             WHERE number <= (SELECT number FROM dead_mail ORDER BY number DESC LIMIT 1 OFFSET ?)",
            )?
            .execute([count(max_dead)])?;
    }
    let notes = transaction
        .prepare_cached(
            "DELETE FROM notes WHERE rowid IN (
                 SELECT rowid FROM notes
                 WHERE expires <= ?
                     AND NOT EXISTS (SELECT 1 FROM dead_mail WHERE id IN (message, holder))
                     AND message NOT IN (SELECT id FROM mail)
                     AND (holder IS NULL OR holder NOT IN (SELECT id FROM mail))
                 ORDER BY expires LIMIT ?
             )",
        )?
        .execute((now, count(PRUNED_AT_ONCE)))?;
    transaction.commit()?;
    let mut pruned = Pruned::default();
    (pruned.dead_mail, pruned.more) = (dead_mail, notes == PRUNED_AT_ONCE);
    Ok(pruned)
}

pub(crate) fn erase(
    database: &mut Database,
    agent: &AgentId,
    erasure: Erasure,
) -> Result<(), BoxError> {
    database.new_notes.merge(&mut database.connection)?;
    let transaction = database.connection.transaction()?;
    transaction.execute("DELETE FROM notes WHERE agent = ?", [agent.as_str()])?;
    if erasure == Erasure::All {
        transaction.execute("DELETE FROM states WHERE agent = ?", [agent.as_str()])?;
        transaction.execute("DELETE FROM mail WHERE recipient = ?", [agent.as_str()])?;
    }
    Ok(transaction.commit()?)
}

/// It reads all notes, as the rewriting of the file that follows does too.
pub(crate) fn erase_notes_from(
    database: &mut Database,
    senders: &HashSet<AgentId>,
) -> Result<(), BoxError> {
    database.new_notes.merge(&mut database.connection)?;
    let (transaction, mut rows) = (database.connection.transaction()?, Vec::<i64>::new());
    let query = "SELECT *, rowid FROM notes WHERE expires < ? AND (agent, message) NOT IN (SELECT recipient, id FROM mail)";
    read::all(&transaction, query, [Note::NEVER], |row| {
        if read::note(row)?.sender().is_some_and(|it| senders.contains(&it)) {
            rows.push(row.get("rowid")?);
        }
        Ok(())
    })?;
    for row in rows {
        transaction.prepare_cached("DELETE FROM notes WHERE rowid = ?")?.execute([row])?;
    }
    Ok(transaction.commit()?)
}

/// `secure_delete` would not do, as a page keeps copies of the rows that have moved out of it.
pub(crate) fn scrub(database: &mut Database) -> Result<(), BoxError> {
    // Rows get new ids.
    database.new_notes.merge(&mut database.connection)?;
    database.connection.execute_batch("VACUUM")?;
    match database.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))? {
        0 => Ok(()),
        _ => Err("its write-ahead log is being read, and cannot be emptied".into()),
    }
}
