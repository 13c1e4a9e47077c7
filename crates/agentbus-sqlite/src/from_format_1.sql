-- Takes a file of format 1 to format 2. The identity zero leaves the keys of its effects as they are.

CREATE TABLE identity (
    only INTEGER PRIMARY KEY CHECK (only = 1),
    bytes BLOB NOT NULL
) STRICT;
INSERT INTO identity VALUES (1, zeroblob(16));

-- Notes that have yet to move to `notes`, in the order in which they were written.
CREATE TABLE new_notes (
    agent TEXT NOT NULL,
    message TEXT NOT NULL,
    name TEXT NOT NULL,
    holder TEXT,
    expires INTEGER NOT NULL,
    body BLOB NOT NULL
) STRICT;

-- These are then filled in from the bodies.
ALTER TABLE reminders ADD recipient TEXT;
ALTER TABLE reminders ADD sender TEXT;
CREATE INDEX reminders_by_recipient ON reminders (recipient, due, id) WHERE recipient IS NOT NULL;
CREATE INDEX reminders_by_sender ON reminders (sender, due, id) WHERE sender IS NOT NULL;
