-- Format 2. Times are microseconds since the Unix epoch. The runtime encodes and versions each body.

CREATE TABLE states (
    agent TEXT PRIMARY KEY,
    version INTEGER NOT NULL,
    json TEXT NOT NULL
) STRICT;

CREATE TABLE mail (
    number INTEGER PRIMARY KEY,
    recipient TEXT NOT NULL,
    id TEXT NOT NULL,
    tries INTEGER NOT NULL,
    body BLOB NOT NULL
) STRICT;

CREATE TABLE dead_mail (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL,
    reason TEXT NOT NULL,
    body BLOB NOT NULL
) STRICT;
CREATE INDEX dead_mail_by_id ON dead_mail (id);

CREATE TABLE notes (
    agent TEXT NOT NULL,
    message TEXT NOT NULL,
    name TEXT NOT NULL,
    holder TEXT,
    expires INTEGER NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (agent, message, name)
) STRICT;
CREATE INDEX notes_by_expiry ON notes (expires);

-- Notes that have yet to move to `notes`, in the order in which they were written.
CREATE TABLE new_notes (
    agent TEXT NOT NULL,
    message TEXT NOT NULL,
    name TEXT NOT NULL,
    holder TEXT,
    expires INTEGER NOT NULL,
    body BLOB NOT NULL
) STRICT;

CREATE TABLE reminders (
    id TEXT PRIMARY KEY,
    due INTEGER NOT NULL,
    body BLOB NOT NULL,
    recipient TEXT,
    -- The agent that has set it, if that is another.
    sender TEXT
) STRICT;
CREATE INDEX reminders_by_due ON reminders (due, id);
CREATE INDEX reminders_by_recipient ON reminders (recipient, due, id) WHERE recipient IS NOT NULL;
CREATE INDEX reminders_by_sender ON reminders (sender, due, id) WHERE sender IS NOT NULL;

CREATE TABLE rules (
    place INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    body BLOB NOT NULL
) STRICT;

CREATE TABLE identity (
    only INTEGER PRIMARY KEY CHECK (only = 1),
    bytes BLOB NOT NULL
) STRICT;
