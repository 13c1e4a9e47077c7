-- Format 1. Times in `bigint` are microseconds since 1970. An `id` or an `about` is a hash of what it stands for, as
-- keys can be longer than an index allows. In text, NUL is written ␀0 and ␀ is written ␀␀.

DO $$ BEGIN
    IF current_setting('server_version_num')::int < 130000 THEN
        RAISE 'it needs PostgreSQL 13 or later';
    ELSIF current_setting('server_encoding') <> 'UTF8' THEN
        RAISE 'the database''s encoding is %, and must be UTF8', current_setting('server_encoding');
    END IF;
END $$;

CREATE TABLE meta (
    partitions int,
    -- Part of the key of each effect.
    identity text,
    -- When the server process that last had these tables started, and the revision that it found.
    server bigint NOT NULL DEFAULT 0,
    inherited bigint NOT NULL DEFAULT 0,
    -- Keeps the numbers of mail rising in a copy on a server whose transaction ids are lower.
    xid_offset bigint NOT NULL DEFAULT 0
);
-- A table that is published for logical replication cannot be updated without this, or a key.
ALTER TABLE meta REPLICA IDENTITY FULL;
INSERT INTO meta DEFAULT VALUES;

-- Leases, the owners of partitions, and subscriptions.
CREATE TABLE registry (
    key text COLLATE "C" PRIMARY KEY,
    revision bigint NOT NULL UNIQUE,
    value bytea NOT NULL
);

-- That of the registry's last write.
CREATE TABLE revision (last bigint NOT NULL);
ALTER TABLE revision REPLICA IDENTITY FULL;
INSERT INTO revision VALUES (0);

-- Each worker's last commit, by which it finds out whether one whose answer was lost has happened.
CREATE TABLE commits (
    worker bigint NOT NULL,
    serial bigint NOT NULL,
    first_mail bigint NOT NULL,
    committed timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (worker, serial)
) WITH (vacuum_truncate = false);

CREATE TABLE agents (
    id uuid PRIMARY KEY,
    type text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    version bigint NOT NULL,
    state json NOT NULL
) WITH (fillfactor = 50);
CREATE INDEX ON agents (type, left(key, 256));

-- What durable agents have accepted and not finished.
CREATE TABLE mail (
    type text COLLATE "C" NOT NULL,
    partition int NOT NULL,
    number bigint NOT NULL,
    key text COLLATE "C" NOT NULL,
    message text COLLATE "C" NOT NULL,
    tries bigint NOT NULL DEFAULT 0,
    body bytea NOT NULL,
    PRIMARY KEY (type, partition, number)
) WITH (vacuum_truncate = false);

-- Replies, and the results of effects.
CREATE TABLE notes (
    agent_id uuid NOT NULL,
    about uuid NOT NULL,
    id uuid NOT NULL,
    expires bigint NOT NULL,
    agent text COLLATE "C" NOT NULL,
    message text COLLATE "C" NOT NULL,
    name text NOT NULL,
    holder text COLLATE "C",
    body bytea NOT NULL,
    sender_id uuid,
    PRIMARY KEY (agent_id, about, id)
);
CREATE INDEX ON notes (expires);

CREATE TABLE reminders (
    id text COLLATE "C" PRIMARY KEY,
    partition int NOT NULL,
    due bigint NOT NULL,
    body bytea NOT NULL,
    recipient_id uuid,
    -- The agent that has set it, if that is another.
    sender_id uuid
);
CREATE INDEX ON reminders (partition, due, id);
CREATE INDEX ON reminders (recipient_id) WHERE recipient_id IS NOT NULL;
CREATE INDEX ON reminders (sender_id) WHERE sender_id IS NOT NULL;

CREATE TABLE dead_letters (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    buried timestamptz NOT NULL DEFAULT now(),
    message text COLLATE "C" NOT NULL,
    reason text NOT NULL,
    body bytea NOT NULL
);

-- What workers have lately said to each other.
CREATE UNLOGGED TABLE messages (
    channel text COLLATE "C" NOT NULL,
    number bigint NOT NULL,
    sender bigint NOT NULL,
    serial bigint NOT NULL,
    sent timestamptz NOT NULL DEFAULT now(),
    body bytea NOT NULL
) WITH (vacuum_truncate = false);
CREATE INDEX ON messages (channel, number);
ALTER TABLE messages ALTER body SET STORAGE EXTERNAL;
