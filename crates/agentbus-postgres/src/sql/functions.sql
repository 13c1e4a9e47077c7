-- Each statement of a worker calls one of these. Those that take arrays and return a table give one row for each
-- place in the arrays, in order. `OFFSET 0` makes a join look each row up, also in a table that was last seen empty.

CREATE FUNCTION agentbus_format() RETURNS int LANGUAGE sql AS 'SELECT 1';

CREATE FUNCTION this_server() RETURNS bigint LANGUAGE sql STABLE
AS 'SELECT (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint';

CREATE FUNCTION as_int(id xid8) RETURNS bigint LANGUAGE sql IMMUTABLE AS 'SELECT id::text::bigint';

-- The tables may have come to this server from a dump, or may be behind what workers have seen. Gives the offset.
CREATE FUNCTION adopt() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    known meta;
BEGIN
    SELECT * INTO known FROM meta;
    IF known.server = this_server() THEN
        RETURN known.xid_offset;
    END IF;
    DELETE FROM messages WHERE number >= as_int(pg_snapshot_xmax(pg_current_snapshot())) << 20;
    UPDATE meta SET server = this_server(), inherited = (SELECT last FROM revision), xid_offset = greatest(
        xid_offset, (SELECT max(number) >> 20 FROM mail) + 1 - as_int(pg_snapshot_xmin(pg_current_snapshot()))
    ) WHERE server <> this_server();
    RETURN (SELECT xid_offset FROM meta);
END $$;

-- A stricter setting stays.
CREATE FUNCTION sync_commit() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
END $$;

CREATE FUNCTION admit(schema text, wanted int, OUT stored int, OUT syncs bool) LANGUAGE plpgsql AS $$
BEGIN
    IF current_schema() IS DISTINCT FROM schema THEN
        RAISE 'the schema % has been renamed, and its functions still have the old name as their search_path', schema;
    END IF;
    UPDATE meta SET partitions = coalesce(partitions, wanted) RETURNING partitions INTO stored;
    syncs := current_setting('fsync')::bool;
END $$;

CREATE FUNCTION take_identity(if_new text, OUT stored text) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM sync_commit();
    UPDATE meta SET identity = coalesce(identity, if_new) RETURNING identity INTO stored;
END $$;

-- The row of `revision` is locked until the commit, so revisions become visible in their order.
CREATE FUNCTION write_entry(name text, expected bigint, new bytea, OUT written bigint) LANGUAGE plpgsql AS $$
DECLARE
    old registry;
BEGIN
    PERFORM sync_commit(), adopt();
    -- This waits for the commits that rely on the entry, and holds no other write up meanwhile.
    PERFORM FROM registry WHERE key = name FOR UPDATE;
    UPDATE revision SET last = last + 1 RETURNING last INTO written;
    SELECT * INTO old FROM registry WHERE key = name;
    IF coalesce(old.revision, 0) <> expected THEN
        -- An earlier try may have written it.
        written := CASE WHEN old.value = new THEN old.revision END;
    ELSE
        INSERT INTO registry VALUES (name, written, new)
        ON CONFLICT (key) DO UPDATE SET revision = excluded.revision, value = excluded.value;
    END IF;
END $$;

CREATE FUNCTION read_entry(name text) RETURNS TABLE (revision bigint, value bytea) LANGUAGE sql
AS 'SELECT revision, value FROM registry WHERE key = name';

CREATE FUNCTION remove_entry(name text, expected bigint) RETURNS void LANGUAGE sql
AS 'DELETE FROM registry WHERE key = name AND revision = expected';

CREATE FUNCTION read_entries(after bigint)
RETURNS TABLE (server bigint, inherited bigint, last bigint, revisions bigint[], contents bytea[])
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM adopt();
    RETURN QUERY SELECT m.server, m.inherited, (SELECT r.last FROM revision r),
        ARRAY(SELECT revision FROM registry WHERE revision > after ORDER BY revision),
        ARRAY(SELECT value FROM registry WHERE revision > after ORDER BY revision)
    FROM meta m;
END $$;

CREATE FUNCTION send(worker bigint, after bigint, channels text[], bodies bytea[], payload text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('synchronous_commit', 'off', true), pg_notify(current_schema(), payload);
    INSERT INTO messages (channel, number, sender, serial, body)
    SELECT channel, (as_int(pg_current_xact_id()) << 20) + n, worker, after + n, body
    FROM unnest(channels, bodies) WITH ORDINALITY AS new (channel, body, n);
END $$;

-- Reads from cursors: all rows of the transactions that were running, and a page of later ones.
CREATE FUNCTION read_messages(channels text[], positions bigint[], were_running text[]) RETURNS TABLE (
    next_xid bigint, running bigint[], has_more bool,
    numbers bigint[], senders bigint[], serials bigint[], bodies bytea[]
) LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY SELECT
        as_int(pg_snapshot_xmax(pg_current_snapshot())),
        ARRAY(SELECT as_int(id) FROM pg_snapshot_xip(pg_current_snapshot()) id),
        page.*
    FROM unnest(channels, positions, were_running) AS c (channel, position, running), LATERAL (
        SELECT count(*) >= 256, coalesce(array_agg(number), '{}'), coalesce(array_agg(sender), '{}'),
            coalesce(array_agg(serial), '{}'), coalesce(array_agg(body), '{}')
        FROM (
            SELECT m.* FROM unnest(c.running::bigint[]) id, LATERAL (
                SELECT * FROM messages WHERE channel = c.channel AND number >= id << 20 AND number < (id + 1) << 20 OFFSET 0
            ) m
            UNION ALL (SELECT * FROM messages WHERE channel = c.channel AND number > c.position ORDER BY number LIMIT 256)
            ORDER BY number
        ) m
    ) page;
END $$;

-- As `read_messages`. A large body is left out.
CREATE FUNCTION read_mail(types text[], parts int[], positions bigint[], were_running text[])
RETURNS TABLE (server bigint, running bigint[], has_more bool, numbers bigint[], bodies bytea[]) LANGUAGE plpgsql AS $$
DECLARE
    shift bigint := adopt();
BEGIN
    RETURN QUERY SELECT
        (SELECT this_server()),
        ARRAY(SELECT as_int(id) + shift FROM pg_snapshot_xip(pg_current_snapshot()) id),
        page.*
    FROM unnest(types, parts, positions, were_running) AS c (type, partition, position, running), LATERAL (
        SELECT count(*) >= 256, coalesce(array_agg(number), '{}'),
            coalesce(array_agg(CASE WHEN octet_length(body) <= 16384 THEN body END), '{}')
        FROM (
            SELECT m.* FROM unnest(c.running::bigint[]) id, LATERAL (
                SELECT number, body FROM mail
                WHERE type = c.type AND partition = c.partition AND number >= id << 20 AND number < (id + 1) << 20 OFFSET 0
            ) m
            UNION ALL (
                SELECT number, body FROM mail
                WHERE type = c.type AND partition = c.partition AND number > c.position ORDER BY number LIMIT 256
            )
            ORDER BY number
        ) m
    ) page;
END $$;

CREATE FUNCTION find_mail(types text[], parts int[], numbers bigint[], wants_body bool[])
RETURNS TABLE (tries bigint, body bytea) LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY SELECT m.tries, CASE WHEN wants THEN m.body END
    FROM unnest(types, parts, numbers, wants_body) AS w (type, partition, number, wants)
    LEFT JOIN LATERAL (
        SELECT * FROM mail WHERE (type, partition, number) = (w.type, w.partition, w.number) OFFSET 0
    ) m ON true;
END $$;

CREATE FUNCTION find_state(ids text[]) RETURNS TABLE (version bigint, state text) LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY SELECT a.version, a.state::text FROM unnest(ids::uuid[]) wanted
    LEFT JOIN LATERAL (SELECT * FROM agents WHERE id = wanted OFFSET 0) a ON true;
END $$;

CREATE FUNCTION find_notes(agent_ids text[], abouts text[])
RETURNS TABLE (names text[], holders text[], times bigint[], bodies bytea[]) LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY SELECT found.* FROM unnest(agent_ids::uuid[], abouts::uuid[]) AS w (agent_id, about), LATERAL (
        SELECT array_agg(name), array_agg(holder), array_agg(expires), array_agg(body) FROM notes n
        WHERE (n.agent_id, n.about) = (w.agent_id, w.about)
    ) found;
END $$;

CREATE FUNCTION find_due(parts int[]) RETURNS TABLE (due bigint, id text) LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY SELECT first.* FROM unnest(parts) part
    LEFT JOIN LATERAL (SELECT r.due, r.id FROM reminders r WHERE partition = part ORDER BY r.due LIMIT 1) first ON true;
END $$;

CREATE FUNCTION read_reminders(parts int[], most bigint) RETURNS TABLE (id text, due bigint, body bytea)
LANGUAGE sql AS $$
    SELECT r.id, r.due, r.body
    FROM unnest(parts) part, LATERAL (SELECT * FROM reminders WHERE partition = part ORDER BY due LIMIT most) r
    ORDER BY r.due LIMIT most
$$;

CREATE FUNCTION read_agents() RETURNS TABLE (type text, key text) LANGUAGE sql AS 'SELECT type, key FROM agents';

-- The first from this type and key on.
CREATE FUNCTION list_agents(first_type text, first_key text, most bigint) RETURNS TABLE (type text, key text)
LANGUAGE sql AS $$
    SELECT type, key FROM agents
    WHERE (type, left(key, 256)) >= (first_type, left(first_key, 256)) AND (type, key) >= (first_type, first_key)
    ORDER BY type, left(key, 256), key LIMIT most
$$;

CREATE FUNCTION list_mail(own_type text, part int, own_key text, after bigint, most bigint)
RETURNS TABLE (number bigint, tries bigint, body bytea) LANGUAGE sql AS $$
    SELECT number, tries, body FROM mail
    WHERE type = own_type AND partition = part AND number > after AND key = own_key ORDER BY number LIMIT most
$$;

CREATE FUNCTION list_notes(own text, after_about text, after_id text, most bigint)
RETURNS TABLE (agent text, message text, name text, holder text, expires bigint, body bytea, about text, id text)
LANGUAGE sql AS $$
    SELECT agent, message, name, holder, expires, body, about::text, id::text FROM notes n
    WHERE agent_id = own::uuid AND (n.about, n.id) > (after_about::uuid, after_id::uuid) ORDER BY n.about, n.id LIMIT most
$$;

CREATE FUNCTION list_reminders(after_due bigint, after_id text, most bigint)
RETURNS TABLE (id text, due bigint, body bytea) LANGUAGE sql AS $$
    SELECT r.id, r.due, r.body FROM reminders r WHERE r.id IN (
        SELECT first.id FROM meta, generate_series(0, partitions - 1) part, LATERAL (
            SELECT id, due FROM reminders WHERE partition = part AND (due, id) > (after_due, after_id) ORDER BY due, id LIMIT most
        ) first ORDER BY first.due, first.id LIMIT most
    ) ORDER BY r.due, r.id
$$;

CREATE FUNCTION list_reminders_of(own text, after_due bigint, after_id text, most bigint)
RETURNS TABLE (id text, due bigint, body bytea) LANGUAGE sql AS $$
    SELECT id, due, body FROM (
        SELECT * FROM reminders WHERE recipient_id = own::uuid UNION ALL SELECT * FROM reminders WHERE sender_id = own::uuid
    ) r WHERE (due, id) > (after_due, after_id) ORDER BY due, id LIMIT most
$$;

CREATE FUNCTION is_empty() RETURNS bool LANGUAGE sql AS $$
    SELECT NOT EXISTS (
        SELECT FROM agents UNION ALL SELECT FROM mail UNION ALL SELECT FROM notes
        UNION ALL SELECT FROM reminders UNION ALL SELECT FROM dead_letters
    )
$$;

CREATE FUNCTION set_identity(new text) RETURNS void LANGUAGE sql
AS 'SELECT sync_commit(); UPDATE meta SET identity = new';

CREATE FUNCTION erase(own text, own_type text, part int, own_key text, is_all bool) RETURNS void LANGUAGE sql AS $$
    SELECT sync_commit();
    DELETE FROM notes WHERE agent_id = own::uuid;
    DELETE FROM agents WHERE is_all AND id = own::uuid;
    DELETE FROM mail WHERE is_all AND type = own_type AND partition = part AND key = own_key;
$$;

-- It reads all notes. An index would slow every commit.
CREATE FUNCTION erase_notes_from(senders text[], never bigint) RETURNS void LANGUAGE sql AS $$
    SELECT sync_commit();
    DELETE FROM notes n WHERE sender_id IN (SELECT unnest(senders::uuid[])) AND expires < never
        AND NOT EXISTS (SELECT FROM mail m WHERE (m.message, m.type || '/' || m.key) = (n.message, n.agent));
$$;

CREATE FUNCTION read_dead_letters(after bigint, most bigint)
RETURNS TABLE (number bigint, message text, reason text, body bytea) LANGUAGE sql
AS 'SELECT number, message, reason, body FROM dead_letters WHERE number > after ORDER BY number LIMIT most';

CREATE FUNCTION keep_dead_letters(most bigint) RETURNS bigint LANGUAGE sql AS $$
    WITH gone AS (
        DELETE FROM dead_letters
        WHERE number <= (SELECT number FROM dead_letters ORDER BY number DESC OFFSET most LIMIT 1) RETURNING 1
    ) SELECT count(*) FROM gone
$$;

CREATE FUNCTION last_commit(writer bigint) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN coalesce((SELECT serial FROM commits WHERE worker = writer ORDER BY serial DESC LIMIT 1), 0);
END $$;

-- Writes a group of commits, unless it has been written. If any proof fails or a dead letter to remove has gone, it
-- writes nothing and gives those places and numbers.
CREATE FUNCTION write_group(
    writer bigint, turn bigint,
    proof_keys text[], proof_values bytea[], proof_equals bool[], proof_servers bigint[],
    state_ids text[], state_types text[], state_keys text[], state_versions bigint[], states text[],
    old_types text[], old_parts int[], old_numbers bigint[], old_tries bigint[],
    new_types text[], new_parts int[], new_keys text[], new_messages text[], new_bodies bytea[],
    note_agent_ids text[], note_abouts text[], note_ids text[], note_times bigint[], note_agents text[], note_messages text[],
    note_names text[], note_holders text[], note_bodies bytea[], note_senders text[],
    timer_ids text[], timer_parts int[], timer_were_due bigint[], timer_dues bigint[], timer_bodies bytea[],
    timer_recipients text[], timer_senders text[],
    dead_messages text[], dead_reasons text[], dead_bodies bytea[], revived bigint[],
    OUT first bigint, OUT failed bigint[], OUT previous bigint, OUT gone bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
    tried record;
    timer record;
BEGIN
    PERFORM sync_commit();
    first := (adopt() + as_int(pg_current_xact_id())) << 20;
    -- This waits for an earlier try that is still running.
    PERFORM pg_advisory_xact_lock(writer);
    previous := last_commit(writer);
    IF previous >= turn THEN
        -- By writing, this also waits for the standbys that the earlier try may not have.
        UPDATE commits SET committed = now() WHERE worker = writer AND serial = turn RETURNING first_mail INTO first;
        RETURN;
    END IF;

    -- The locks keep a new owner out until this has been committed.
    IF proof_keys <> '{}' THEN
        SELECT array_agg(n) INTO failed FROM unnest(proof_keys, proof_values, proof_equals, proof_servers)
            WITH ORDINALITY AS p (key, value, equals, server, n)
        WHERE p.server <> (SELECT this_server())
            OR (SELECT r.value = p.value FROM registry r WHERE r.key = p.key FOR SHARE) IS DISTINCT FROM p.equals;
    END IF;
    IF revived <> '{}' THEN
        SELECT array_agg(wanted) INTO gone FROM unnest(revived) wanted
        WHERE (SELECT true FROM dead_letters WHERE number = wanted FOR UPDATE) IS NULL;
    END IF;
    IF failed IS NOT NULL OR gone IS NOT NULL THEN
        RETURN;
    END IF;
    -- Not an update, whose old versions each later one would pass while any older transaction is open.
    INSERT INTO commits VALUES (writer, turn, first);
    DELETE FROM commits WHERE worker = writer AND serial = previous;

    IF state_ids <> '{}' THEN
        INSERT INTO agents
        SELECT * FROM unnest(state_ids::uuid[], state_types, state_keys, state_versions, states::json[])
            AS s (id, type, key, version, state)
        WHERE state IS NOT NULL
        ON CONFLICT (id) DO UPDATE SET version = excluded.version, state = excluded.state;
    END IF;
    IF array_position(state_versions, NULL) IS NOT NULL THEN
        DELETE FROM agents WHERE id = ANY (ARRAY(
            SELECT id::uuid FROM unnest(state_ids, state_versions) AS s (id, version) WHERE version IS NULL
        ));
    END IF;
    IF old_numbers <> '{}' THEN
        DELETE FROM mail WHERE ctid = ANY (ARRAY(
            SELECT m.ctid FROM unnest(old_types, old_parts, old_numbers, old_tries) AS o (type, partition, number, tries),
            LATERAL (SELECT ctid FROM mail WHERE (type, partition, number) = (o.type, o.partition, o.number) OFFSET 0) m
            WHERE o.tries IS NULL
        ));
    END IF;
    IF 0 <= ANY (old_tries) THEN
        FOR tried IN
            SELECT * FROM unnest(old_types, old_parts, old_numbers, old_tries) AS o (type, partition, number, tries)
            WHERE tries IS NOT NULL
        LOOP
            UPDATE mail SET tries = tried.tries WHERE (type, partition, number) = (tried.type, tried.partition, tried.number);
        END LOOP;
    END IF;
    IF new_parts <> '{}' THEN
        INSERT INTO mail (type, partition, number, key, message, body)
        SELECT type, partition, first + n - 1, key, message, body
        FROM unnest(new_types, new_parts, new_keys, new_messages, new_bodies)
            WITH ORDINALITY AS m (type, partition, key, message, body, n);
    END IF;
    IF note_ids <> '{}' THEN
        INSERT INTO notes SELECT * FROM unnest(
            note_agent_ids::uuid[], note_abouts::uuid[], note_ids::uuid[],
            note_times, note_agents, note_messages, note_names, note_holders, note_bodies, note_senders::uuid[]
        ) ON CONFLICT (agent_id, about, id) DO UPDATE
        SET expires = excluded.expires, holder = excluded.holder, body = excluded.body, sender_id = excluded.sender_id;
    END IF;
    IF timer_ids <> '{}' THEN
        -- By their ids, so that two groups lock them in the same order.
        FOR timer IN
            SELECT * FROM unnest(timer_ids, timer_parts, timer_were_due, timer_dues, timer_bodies, timer_recipients, timer_senders)
                WITH ORDINALITY AS t (id, partition, was_due, due, body, recipient, sender, n)
            ORDER BY id COLLATE "C", n
        LOOP
            IF timer.body IS NOT NULL THEN
                INSERT INTO reminders
                VALUES (timer.id, timer.partition, timer.due, timer.body, timer.recipient::uuid, timer.sender::uuid)
                ON CONFLICT DO NOTHING;
            ELSIF timer.due IS NOT NULL THEN
                UPDATE reminders SET due = timer.due WHERE id = timer.id AND due IS NOT DISTINCT FROM timer.was_due;
            ELSE
                DELETE FROM reminders WHERE id = timer.id AND due = coalesce(timer.was_due, due);
            END IF;
        END LOOP;
    END IF;
    IF dead_messages <> '{}' OR revived <> '{}' THEN
        INSERT INTO dead_letters (message, reason, body) SELECT * FROM unnest(dead_messages, dead_reasons, dead_bodies);
        DELETE FROM dead_letters WHERE number = ANY (revived);
    END IF;
END $$;

-- The tables of mail are empty at one moment and large at the next, so these keep to the indexes whatever the
-- statistics say. Nested loops also keep the order of the arrays. A backend that waits for a lock does not notice
-- that its worker has given up, so that wait has a limit.
DO $$
DECLARE
    name regprocedure;
BEGIN
    FOR name IN SELECT oid FROM pg_proc WHERE pronamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
        AND xmin = pg_current_xact_id()::xid AND provolatile = 'v' AND proname NOT IN ('adopt', 'sync_commit')
    LOOP
        EXECUTE format(
            'ALTER FUNCTION %s SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET jit = off '
            'SET lock_timeout = 10000 SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off', name
        );
    END LOOP;
END $$;

-- Removes what has served its purpose, and says whether there may be more.
CREATE FUNCTION prune(now_micros bigint) RETURNS bool LANGUAGE plpgsql
SET search_path FROM CURRENT SET jit = off SET lock_timeout = 10000 SET enable_nestloop = off AS $$
DECLARE
    removed bigint := 0;
BEGIN
    DELETE FROM messages WHERE sent < now() - interval '20 seconds';
    DELETE FROM commits WHERE committed < now() - interval '1 hour';
    IF (SELECT min(expires) FROM notes) <= now_micros THEN
        -- A note that is being written is left, so this never waits for a commit.
        EXECUTE '
            WITH unfinished AS (SELECT message FROM mail UNION ALL SELECT message FROM dead_letters)
            DELETE FROM notes WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM notes n WHERE expires <= $1
                    AND NOT EXISTS (SELECT FROM unfinished u WHERE u.message = n.message)
                    AND NOT EXISTS (SELECT FROM unfinished u WHERE u.message = n.holder)
                LIMIT 50000 FOR UPDATE SKIP LOCKED
            ))' USING now_micros;
        GET DIAGNOSTICS removed = ROW_COUNT;
    END IF;
    RETURN removed = 50000;
END $$;
