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
