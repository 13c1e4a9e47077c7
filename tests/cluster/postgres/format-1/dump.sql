--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: agentbus; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA agentbus;


--
-- Name: admit(text, integer); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.admit(schema text, wanted integer, OUT stored integer, OUT syncs boolean) RETURNS record
    LANGUAGE plpgsql
    SET search_path TO 'agentbus', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET lock_timeout TO '10000'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
BEGIN
    IF current_schema() IS DISTINCT FROM schema THEN
        RAISE 'the schema % has been renamed, and its functions still have the old name as their search_path', schema;
    END IF;
    UPDATE meta SET partitions = coalesce(partitions, wanted) RETURNING partitions INTO stored;
    syncs := current_setting('fsync')::bool;
END $$;


--
-- Name: adopt(); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.adopt() RETURNS bigint
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: agentbus_format(); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.agentbus_format() RETURNS integer
    LANGUAGE sql
    SET search_path TO 'agentbus', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET lock_timeout TO '10000'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$SELECT 1$$;


--
-- Name: as_int(xid8); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.as_int(id xid8) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    AS $$SELECT id::text::bigint$$;


--
-- Name: find_due(integer[]); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.find_due(parts integer[]) RETURNS TABLE(due bigint, id text)
    LANGUAGE plpgsql
    SET search_path TO 'agentbus', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET lock_timeout TO '10000'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
BEGIN
    RETURN QUERY SELECT first.* FROM unnest(parts) part
    LEFT JOIN LATERAL (SELECT r.due, r.id FROM reminders r WHERE partition = part ORDER BY r.due LIMIT 1) first ON true;
END $$;


--
-- Name: find_mail(text[], integer[], bigint[], boolean[]); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.find_mail(types text[], parts integer[], numbers bigint[], wants_body boolean[]) RETURNS TABLE(tries bigint, body bytea)
    LANGUAGE plpgsql
    SET search_path TO 'agentbus', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET lock_timeout TO '10000'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
BEGIN
    RETURN QUERY SELECT m.tries, CASE WHEN wants THEN m.body END
    FROM unnest(types, parts, numbers, wants_body) AS w (type, partition, number, wants)
    LEFT JOIN LATERAL (
        SELECT * FROM mail WHERE (type, partition, number) = (w.type, w.partition, w.number) OFFSET 0
    ) m ON true;
END $$;


--
-- Name: find_notes(text[]); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.find_notes(abouts text[]) RETURNS TABLE(names text[], holders text[], times bigint[], bodies bytea[])
    LANGUAGE plpgsql
    SET search_path TO 'agentbus', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET lock_timeout TO '10000'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
BEGIN
    RETURN QUERY SELECT found.* FROM unnest(abouts::uuid[]) wanted, LATERAL (
        SELECT array_agg(name), array_agg(holder), array_agg(expires), array_agg(body) FROM notes WHERE about = wanted
    ) found;
END $$;


--
-- Name: find_state(text[]); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.find_state(ids text[]) RETURNS TABLE(version bigint, state text)
    LANGUAGE plpgsql
    SET search_path TO 'agentbus', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET lock_timeout TO '10000'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
BEGIN
    RETURN QUERY SELECT a.version, a.state::text FROM unnest(ids::uuid[]) wanted
    LEFT JOIN LATERAL (SELECT * FROM agents WHERE id = wanted OFFSET 0) a ON true;
END $$;


--
-- Name: keep_dead_letters(bigint); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.keep_dead_letters(most bigint) RETURNS bigint
    LANGUAGE sql
    SET search_path TO 'agentbus', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET lock_timeout TO '10000'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
    WITH gone AS (
        DELETE FROM dead_letters
        WHERE number <= (SELECT number FROM dead_letters ORDER BY number DESC OFFSET most LIMIT 1) RETURNING 1
    ) SELECT count(*) FROM gone
$$;


--
-- Name: last_commit(bigint); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.last_commit(writer bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET search_path TO 'agentbus', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET lock_timeout TO '10000'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
BEGIN
    RETURN coalesce((SELECT serial FROM commits WHERE worker = writer ORDER BY serial DESC LIMIT 1), 0);
END $$;


--
-- Name: prune(bigint); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.prune(now_micros bigint) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'agentbus', 'pg_temp'
    SET jit TO 'off'
    SET lock_timeout TO '10000'
    SET enable_nestloop TO 'off'
    AS $_$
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
END $_$;


--
-- Name: read_agents(); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.read_agents() RETURNS TABLE(type text, key text)
    LANGUAGE sql
    SET search_path TO 'agentbus', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET lock_timeout TO '10000'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$SELECT type, key FROM agents$$;


--
-- Name: read_dead_letters(bigint, bigint); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.read_dead_letters(after bigint, most bigint) RETURNS TABLE(number bigint, message text, reason text, body bytea)
    LANGUAGE sql
    SET search_path TO 'agentbus', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET lock_timeout TO '10000'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$SELECT number, message, reason, body FROM dead_letters WHERE number > after ORDER BY number LIMIT most$$;


--
-- Name: read_entries(bigint); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.read_entries(after bigint) RETURNS TABLE(server bigint, inherited bigint, last bigint, revisions bigint[], contents bytea[])
    LANGUAGE plpgsql
    SET search_path TO 'agentbus', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET lock_timeout TO '10000'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
BEGIN
    PERFORM adopt();
    RETURN QUERY SELECT m.server, m.inherited, (SELECT r.last FROM revision r),
        ARRAY(SELECT revision FROM registry WHERE revision > after ORDER BY revision),
        ARRAY(SELECT value FROM registry WHERE revision > after ORDER BY revision)
    FROM meta m;
END $$;


--
-- Name: read_entry(text); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.read_entry(name text) RETURNS TABLE(revision bigint, value bytea)
    LANGUAGE sql
    SET search_path TO 'agentbus', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET lock_timeout TO '10000'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$SELECT revision, value FROM registry WHERE key = name$$;


--
-- Name: read_mail(text[], integer[], bigint[], text[]); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.read_mail(types text[], parts integer[], positions bigint[], were_running text[]) RETURNS TABLE(server bigint, running bigint[], has_more boolean, numbers bigint[], bodies bytea[])
    LANGUAGE plpgsql
    SET search_path TO 'agentbus', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET lock_timeout TO '10000'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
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


--
-- Name: read_messages(text[], bigint[], text[]); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.read_messages(channels text[], positions bigint[], were_running text[]) RETURNS TABLE(next_xid bigint, running bigint[], has_more boolean, numbers bigint[], senders bigint[], serials bigint[], bodies bytea[])
    LANGUAGE plpgsql
    SET search_path TO 'agentbus', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET lock_timeout TO '10000'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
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


--
-- Name: read_reminders(integer[], bigint); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.read_reminders(parts integer[], most bigint) RETURNS TABLE(id text, due bigint, body bytea)
    LANGUAGE sql
    SET search_path TO 'agentbus', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET lock_timeout TO '10000'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
    SELECT r.id, r.due, r.body
    FROM unnest(parts) part, LATERAL (SELECT * FROM reminders WHERE partition = part ORDER BY due LIMIT most) r
    ORDER BY r.due LIMIT most
$$;


--
-- Name: remove_entry(text, bigint); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.remove_entry(name text, expected bigint) RETURNS void
    LANGUAGE sql
    SET search_path TO 'agentbus', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET lock_timeout TO '10000'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$DELETE FROM registry WHERE key = name AND revision = expected$$;


--
-- Name: send(bigint, bigint, text[], bytea[], text); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.send(worker bigint, after bigint, channels text[], bodies bytea[], payload text) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'agentbus', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET lock_timeout TO '10000'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
BEGIN
    PERFORM set_config('synchronous_commit', 'off', true), pg_notify(current_schema(), payload);
    INSERT INTO messages (channel, number, sender, serial, body)
    SELECT channel, (as_int(pg_current_xact_id()) << 20) + n, worker, after + n, body
    FROM unnest(channels, bodies) WITH ORDINALITY AS new (channel, body, n);
END $$;


--
-- Name: sync_commit(); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.sync_commit() RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
END $$;


--
-- Name: take_identity(text); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.take_identity(if_new text, OUT stored text) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'agentbus', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET lock_timeout TO '10000'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
BEGIN
    PERFORM sync_commit();
    UPDATE meta SET identity = coalesce(identity, if_new) RETURNING identity INTO stored;
END $$;


--
-- Name: this_server(); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.this_server() RETURNS bigint
    LANGUAGE sql STABLE
    AS $$SELECT (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint$$;


--
-- Name: write_entry(text, bigint, bytea); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.write_entry(name text, expected bigint, new bytea, OUT written bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET search_path TO 'agentbus', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET lock_timeout TO '10000'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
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


--
-- Name: write_group(bigint, bigint, text[], bytea[], boolean[], bigint[], text[], text[], text[], bigint[], text[], text[], integer[], bigint[], bigint[], text[], integer[], text[], text[], bytea[], text[], text[], bigint[], text[], text[], text[], text[], bytea[], text[], integer[], bigint[], bigint[], bytea[], text[], text[], bytea[], bigint[]); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.write_group(writer bigint, turn bigint, proof_keys text[], proof_values bytea[], proof_equals boolean[], proof_servers bigint[], state_ids text[], state_types text[], state_keys text[], state_versions bigint[], states text[], old_types text[], old_parts integer[], old_numbers bigint[], old_tries bigint[], new_types text[], new_parts integer[], new_keys text[], new_messages text[], new_bodies bytea[], note_abouts text[], note_ids text[], note_times bigint[], note_agents text[], note_messages text[], note_names text[], note_holders text[], note_bodies bytea[], timer_ids text[], timer_parts integer[], timer_were_due bigint[], timer_dues bigint[], timer_bodies bytea[], dead_messages text[], dead_reasons text[], dead_bodies bytea[], revived bigint[], OUT first bigint, OUT failed bigint[], OUT previous bigint, OUT gone bigint[]) RETURNS record
    LANGUAGE plpgsql
    SET search_path TO 'agentbus', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET lock_timeout TO '10000'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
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
            note_abouts::uuid[], note_ids::uuid[], note_times, note_agents, note_messages, note_names, note_holders, note_bodies
        ) ON CONFLICT (about, id) DO UPDATE SET expires = excluded.expires, holder = excluded.holder, body = excluded.body;
    END IF;
    IF timer_ids <> '{}' THEN
        -- By their ids, so that two groups lock them in the same order.
        FOR timer IN
            SELECT * FROM unnest(timer_ids, timer_parts, timer_were_due, timer_dues, timer_bodies)
                WITH ORDINALITY AS t (id, partition, was_due, due, body, n)
            ORDER BY id COLLATE "C", n
        LOOP
            IF timer.body IS NOT NULL THEN
                INSERT INTO reminders VALUES (timer.id, timer.partition, timer.due, timer.body) ON CONFLICT DO NOTHING;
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


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: agents; Type: TABLE; Schema: agentbus; Owner: -
--

CREATE TABLE agentbus.agents (
    id uuid NOT NULL,
    type text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    state json NOT NULL
)
WITH (fillfactor='50');


--
-- Name: commits; Type: TABLE; Schema: agentbus; Owner: -
--

CREATE TABLE agentbus.commits (
    worker bigint NOT NULL,
    serial bigint NOT NULL,
    first_mail bigint NOT NULL,
    committed timestamp with time zone DEFAULT now() NOT NULL
)
WITH (vacuum_truncate='false');


--
-- Name: dead_letters; Type: TABLE; Schema: agentbus; Owner: -
--

CREATE TABLE agentbus.dead_letters (
    number bigint NOT NULL,
    buried timestamp with time zone DEFAULT now() NOT NULL,
    message text NOT NULL COLLATE pg_catalog."C",
    reason text NOT NULL,
    body bytea NOT NULL
);


--
-- Name: dead_letters_number_seq; Type: SEQUENCE; Schema: agentbus; Owner: -
--

ALTER TABLE agentbus.dead_letters ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME agentbus.dead_letters_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: mail; Type: TABLE; Schema: agentbus; Owner: -
--

CREATE TABLE agentbus.mail (
    type text NOT NULL COLLATE pg_catalog."C",
    partition integer NOT NULL,
    number bigint NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    message text NOT NULL COLLATE pg_catalog."C",
    tries bigint DEFAULT 0 NOT NULL,
    body bytea NOT NULL
)
WITH (vacuum_truncate='false');


--
-- Name: messages; Type: TABLE; Schema: agentbus; Owner: -
--

CREATE UNLOGGED TABLE agentbus.messages (
    channel text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    sender bigint NOT NULL,
    serial bigint NOT NULL,
    sent timestamp with time zone DEFAULT now() NOT NULL,
    body bytea NOT NULL
)
WITH (vacuum_truncate='false');
ALTER TABLE ONLY agentbus.messages ALTER COLUMN body SET STORAGE EXTERNAL;


--
-- Name: meta; Type: TABLE; Schema: agentbus; Owner: -
--

CREATE TABLE agentbus.meta (
    partitions integer,
    identity text,
    server bigint DEFAULT 0 NOT NULL,
    inherited bigint DEFAULT 0 NOT NULL,
    xid_offset bigint DEFAULT 0 NOT NULL
);

ALTER TABLE ONLY agentbus.meta REPLICA IDENTITY FULL;


--
-- Name: notes; Type: TABLE; Schema: agentbus; Owner: -
--

CREATE TABLE agentbus.notes (
    about uuid NOT NULL,
    id uuid NOT NULL,
    expires bigint NOT NULL,
    agent text NOT NULL COLLATE pg_catalog."C",
    message text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL,
    holder text COLLATE pg_catalog."C",
    body bytea NOT NULL
);


--
-- Name: registry; Type: TABLE; Schema: agentbus; Owner: -
--

CREATE TABLE agentbus.registry (
    key text NOT NULL COLLATE pg_catalog."C",
    revision bigint NOT NULL,
    value bytea NOT NULL
);


--
-- Name: reminders; Type: TABLE; Schema: agentbus; Owner: -
--

CREATE TABLE agentbus.reminders (
    id text NOT NULL COLLATE pg_catalog."C",
    partition integer NOT NULL,
    due bigint NOT NULL,
    body bytea NOT NULL
);


--
-- Name: revision; Type: TABLE; Schema: agentbus; Owner: -
--

CREATE TABLE agentbus.revision (
    last bigint NOT NULL
);

ALTER TABLE ONLY agentbus.revision REPLICA IDENTITY FULL;


--
-- Data for Name: agents; Type: TABLE DATA; Schema: agentbus; Owner: -
--

INSERT INTO agentbus.agents VALUES ('6c070d54-53c0-f388-ddae-e08db7b4b583', 'plain', 'a', 1, '[1]');
INSERT INTO agentbus.agents VALUES ('9ce1892b-b150-6d9f-d312-ff7141414b66', 'durable', 'repo/42 ✓', 1, '[2]');
INSERT INTO agentbus.agents VALUES ('a95580c3-53df-e59f-0e6a-b29e26314e78', 'durable', 'reminded', 1, '[4]');
INSERT INTO agentbus.agents VALUES ('eab4d3c5-e055-e686-69f8-746fff98a5b0', 'durable', 'told', 1, '[3]');
INSERT INTO agentbus.agents VALUES ('f68f8e87-3b1e-7218-d4ea-6ce14ec478cf', 'durable', 'spared', 1, '[6]');


--
-- Data for Name: commits; Type: TABLE DATA; Schema: agentbus; Owner: -
--

INSERT INTO agentbus.commits VALUES (-8505374098291949567, 15, 851443712, '2026-12-31 19:25:39.44718+00');


--
-- Data for Name: dead_letters; Type: TABLE DATA; Schema: agentbus; Owner: -
--

INSERT INTO agentbus.dead_letters OVERRIDING SYSTEM VALUE VALUES (1, '2026-12-31 19:25:39.427948+00', 'doomed', 'agent `durable/doomed` failed in handling `Act`: refused', '\x0206646f6f6d6564010000010e64757261626c652f646f6f6d656400000103416374002e5b7b22456666656374223a22656666656374227d2c7b224e6f7465223a22646f6f6d6564227d2c224661696c225d');


--
-- Data for Name: mail; Type: TABLE DATA; Schema: agentbus; Owner: -
--

INSERT INTO agentbus.mail VALUES ('durable', 3, 848297984, 'busy', '847c2c94-a080-8689-8b89-3e717c575c20', 0, '\x01fd0100802d52d7f6892438343763326339342d613038302d383638392d386238392d336537313763353735633230000000010c64757261626c652f6275737900000103416374002b5b7b224e6f7465223a22626567756e227d2c7b224177616974223a22676f227d2c7b22536565223a377d5d0000000000');
INSERT INTO agentbus.mail VALUES ('durable', 3, 850395136, 'busy', '847c2c94-a080-8689-8b89-3e717c575c23', 0, '\x01fd0100802d52d7f6892438343763326339342d613038302d383638392d386238392d336537313763353735633233000000010c64757261626c652f6275737901096e6577732f62757379000103416374000b5b7b22536565223a387d5d0000000000');
INSERT INTO agentbus.mail VALUES ('durable', 3, 851443712, 'busy', 'waiting', 0, '\x01fd0100802d52d7f6890777616974696e67010000010c64757261626c652f6275737900010103416374000b5b7b22536565223a397d5d01fd285c80a0942c7c8401fd577c713e890b8926fd265c80a0942c7c84630001fd577c713e890b8926fd285c80a0942c7c840000');


--
-- Data for Name: messages; Type: TABLE DATA; Schema: agentbus; Owner: -
--

INSERT INTO agentbus.messages VALUES ('worker.89f6d7522d800000', 771751937, -8505374098291949568, 1, '2026-12-31 19:25:39.318318+00', '\x0000001101fd0000802d52d7f68901050108000201');
INSERT INTO agentbus.messages VALUES ('worker.89f6d7522d800000', 772800513, -8505374098291949568, 2, '2026-12-31 19:25:39.32028+00', '\x0000001301fd0000802d52d7f689010701090001010100');
INSERT INTO agentbus.messages VALUES ('worker.89f6d7522d800001', 814743553, -8505374098291949567, 1, '2026-12-31 19:25:39.38449+00', '\x0000001101fd0100802d52d7f68901050108000201');
INSERT INTO agentbus.messages VALUES ('worker.89f6d7522d800001', 823132161, -8505374098291949567, 2, '2026-12-31 19:25:39.386396+00', '\x0000001501fd0100802d52d7f6890109010900010101010000');
INSERT INTO agentbus.messages VALUES ('worker.89f6d7522d800001', 844103681, -8505374098291949567, 3, '2026-12-31 19:25:39.436669+00', '\x0000001001fd0100802d52d7f689010401080101');
INSERT INTO agentbus.messages VALUES ('worker.89f6d7522d800001', 845152257, -8505374098291949567, 4, '2026-12-31 19:25:39.438579+00', '\x0000001201fd0100802d52d7f6890106010901010005');
INSERT INTO agentbus.messages VALUES ('worker.89f6d7522d800001', 846200833, -8505374098291949567, 5, '2026-12-31 19:25:39.439489+00', '\x0000001001fd0100802d52d7f689010401080201');
INSERT INTO agentbus.messages VALUES ('worker.89f6d7522d800001', 847249409, -8505374098291949567, 6, '2026-12-31 19:25:39.440843+00', '\x0000001201fd0100802d52d7f6890106010902010005');
INSERT INTO agentbus.messages VALUES ('topic.b8c0404262a617a57790d4d3203ad51f', 849346561, -8505374098291949567, 7, '2026-12-31 19:25:39.445069+00', '\x0000006301fd0100802d52d7f68901570104fd0100802d52d7f6892438343763326339342d613038302d383638392d386238392d3365373137633537356332330000000001096e6577732f62757379000103416374000b5b7b22536565223a387d5d0000000000');


--
-- Data for Name: meta; Type: TABLE DATA; Schema: agentbus; Owner: -
--

INSERT INTO agentbus.meta VALUES (4, 'e1b788a0d7a04abb826ed31f76b4fae1', 1798745139240882, 0, 0);


--
-- Data for Name: notes; Type: TABLE DATA; Schema: agentbus; Owner: -
--

INSERT INTO agentbus.notes VALUES ('5bf29067-eacb-09c4-df30-1acba8df98b6', 'af5570f5-a181-0b7a-f78c-af4bc70a660f', 4952345139412531, 'durable/repo/42 ✓', 'first', '', NULL, '\x0210ae40b09d8f8f5c0a9e517fcfc77773cd060001002f7b22776f726b6572223a226f6c64222c226b6579223a227265706f2f343220e29c93222c227365656e223a5b325d7d00010341637400315b7b22536565223a327d2c7b2254656c6c223a5b5b7b22536565223a337d5d2c2264757261626c652f746f6c64225d7d5d');
INSERT INTO agentbus.notes VALUES ('c87df3d3-6b1d-021b-ad90-330bd1a76244', 'af5570f5-a181-0b7a-f78c-af4bc70a660f', 4952345139417931, 'durable/told', 'dfa955c2-9de0-5c39-8b22-2fb1e2d6b4e4', '', 'first', '\x021021d08f1ae92455ce9e49413650b129d2060000000103416374000b5b7b22536565223a337d5d');
INSERT INTO agentbus.notes VALUES ('745e81a9-f5f3-2f6b-a7f5-486273103d4a', 'e6d1e44d-4c4f-8f8e-95ed-05f85bc89711', 4952345139426731, 'durable/doomed', 'doomed', '1fbe434b-b0ae-5ce6-86e6-d75d43ab3802', NULL, '\x0210c531bfb79b2451a0870e9321e610d0f406020e2265666665637465666665637422000103416374002e5b7b22456666656374223a22656666656374227d2c7b224e6f7465223a22646f6f6d6564227d2c224661696c225d');


--
-- Data for Name: registry; Type: TABLE DATA; Schema: agentbus; Owner: -
--

INSERT INTO agentbus.registry VALUES ('lease.89f6d7522d800000', 6, '\x0100fd0000802d52d7f68900');
INSERT INTO agentbus.registry VALUES ('deed.2f56187ca553f4e77cfe397733442c48.3', 9, '\x01010764757261626c650301fd0100802d52d7f6890101');
INSERT INTO agentbus.registry VALUES ('deed.2f56187ca553f4e77cfe397733442c48.0', 10, '\x01010764757261626c650001fd0100802d52d7f6890101');
INSERT INTO agentbus.registry VALUES ('deed.2f56187ca553f4e77cfe397733442c48.1', 11, '\x01010764757261626c650101fd0100802d52d7f6890101');
INSERT INTO agentbus.registry VALUES ('deed.2f56187ca553f4e77cfe397733442c48.2', 12, '\x01010764757261626c650201fd0100802d52d7f6890101');
INSERT INTO agentbus.registry VALUES ('rule.9c680b29311adc450f02218996c0ad91', 13, '\x0102010864757261626c653a0764757261626c65012464383733366566352d323763362d346236392d623765352d663934643663333062393337');
INSERT INTO agentbus.registry VALUES ('deed.8a9c0cbae4866fd69ae4e58a2bd66c13.0', 15, '\x010105706c61696e0001fd0100802d52d7f6890100');
INSERT INTO agentbus.registry VALUES ('deed.8a9c0cbae4866fd69ae4e58a2bd66c13.3', 16, '\x010105706c61696e0301fd0100802d52d7f6890100');
INSERT INTO agentbus.registry VALUES ('deed.8a9c0cbae4866fd69ae4e58a2bd66c13.1', 17, '\x010105706c61696e0101fd0100802d52d7f6890100');
INSERT INTO agentbus.registry VALUES ('deed.8a9c0cbae4866fd69ae4e58a2bd66c13.2', 18, '\x010105706c61696e0201fd0100802d52d7f6890100');
INSERT INTO agentbus.registry VALUES ('rule.aa531b0b373796313fc156618efa2709', 19, '\x01020106706c61696e3a05706c61696e012439383638333766642d643637362d346534362d623631382d343761663639393061616238');
INSERT INTO agentbus.registry VALUES ('rule.bc1fc2b3f39646a8f9248b6c0e367298', 21, '\x010200046e6577730764757261626c65012435353536626538352d313465632d343061342d626637382d663537303832323633396264');
INSERT INTO agentbus.registry VALUES ('deed.a3e39860ec9f22dd15c57711a3fd7d01.3', 23, '\x01010a2372656d696e646572730301fd0100802d52d7f6890100');
INSERT INTO agentbus.registry VALUES ('deed.a3e39860ec9f22dd15c57711a3fd7d01.0', 24, '\x01010a2372656d696e646572730001fd0100802d52d7f6890100');
INSERT INTO agentbus.registry VALUES ('deed.a3e39860ec9f22dd15c57711a3fd7d01.1', 25, '\x01010a2372656d696e646572730101fd0100802d52d7f6890100');
INSERT INTO agentbus.registry VALUES ('deed.a3e39860ec9f22dd15c57711a3fd7d01.2', 26, '\x01010a2372656d696e646572730201fd0100802d52d7f6890100');
INSERT INTO agentbus.registry VALUES ('rule.4083aaee7f34f97b451b828b2f666bfd', 27, '\x01020006676f737369700764757261626c6500');
INSERT INTO agentbus.registry VALUES ('lease.89f6d7522d800001', 28, '\x0100fd0100802d52d7f68901030a2372656d696e64657273000764757261626c650105706c61696e0000010001');


--
-- Data for Name: reminders; Type: TABLE DATA; Schema: agentbus; Owner: -
--

INSERT INTO agentbus.reminders VALUES ('0770de1d-0caf-5fd6-819c-32bc79c12c70', 1, 4294967296, '\x022434353262386237302d636538342d383638392d386238392d3365373137633537643334370000011064757261626c652f72656d696e646564011064757261626c652f72656d696e64656400000003416374000b5b7b22536565223a357d5d00');


--
-- Data for Name: revision; Type: TABLE DATA; Schema: agentbus; Owner: -
--

INSERT INTO agentbus.revision VALUES (28);


--
-- Name: dead_letters_number_seq; Type: SEQUENCE SET; Schema: agentbus; Owner: -
--

SELECT pg_catalog.setval('agentbus.dead_letters_number_seq', 1, true);


--
-- Name: agents agents_pkey; Type: CONSTRAINT; Schema: agentbus; Owner: -
--

ALTER TABLE ONLY agentbus.agents
    ADD CONSTRAINT agents_pkey PRIMARY KEY (id);


--
-- Name: commits commits_pkey; Type: CONSTRAINT; Schema: agentbus; Owner: -
--

ALTER TABLE ONLY agentbus.commits
    ADD CONSTRAINT commits_pkey PRIMARY KEY (worker, serial);


--
-- Name: dead_letters dead_letters_pkey; Type: CONSTRAINT; Schema: agentbus; Owner: -
--

ALTER TABLE ONLY agentbus.dead_letters
    ADD CONSTRAINT dead_letters_pkey PRIMARY KEY (number);


--
-- Name: mail mail_pkey; Type: CONSTRAINT; Schema: agentbus; Owner: -
--

ALTER TABLE ONLY agentbus.mail
    ADD CONSTRAINT mail_pkey PRIMARY KEY (type, partition, number);


--
-- Name: notes notes_pkey; Type: CONSTRAINT; Schema: agentbus; Owner: -
--

ALTER TABLE ONLY agentbus.notes
    ADD CONSTRAINT notes_pkey PRIMARY KEY (about, id);


--
-- Name: registry registry_pkey; Type: CONSTRAINT; Schema: agentbus; Owner: -
--

ALTER TABLE ONLY agentbus.registry
    ADD CONSTRAINT registry_pkey PRIMARY KEY (key);


--
-- Name: registry registry_revision_key; Type: CONSTRAINT; Schema: agentbus; Owner: -
--

ALTER TABLE ONLY agentbus.registry
    ADD CONSTRAINT registry_revision_key UNIQUE (revision);


--
-- Name: reminders reminders_pkey; Type: CONSTRAINT; Schema: agentbus; Owner: -
--

ALTER TABLE ONLY agentbus.reminders
    ADD CONSTRAINT reminders_pkey PRIMARY KEY (id);


--
-- Name: agents_type_left_idx; Type: INDEX; Schema: agentbus; Owner: -
--

CREATE INDEX agents_type_left_idx ON agentbus.agents USING btree (type, "left"(key, 256));


--
-- Name: messages_channel_number_idx; Type: INDEX; Schema: agentbus; Owner: -
--

CREATE INDEX messages_channel_number_idx ON agentbus.messages USING btree (channel, number);


--
-- Name: notes_expires_idx; Type: INDEX; Schema: agentbus; Owner: -
--

CREATE INDEX notes_expires_idx ON agentbus.notes USING btree (expires);


--
-- Name: reminders_partition_due_idx; Type: INDEX; Schema: agentbus; Owner: -
--

CREATE INDEX reminders_partition_due_idx ON agentbus.reminders USING btree (partition, due);


--
-- PostgreSQL database dump complete
--


