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
-- Name: erase(text, text, integer, text, boolean); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.erase(own text, own_type text, part integer, own_key text, is_all boolean) RETURNS void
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
    SELECT sync_commit();
    DELETE FROM notes WHERE agent_id = own::uuid;
    DELETE FROM agents WHERE is_all AND id = own::uuid;
    DELETE FROM mail WHERE is_all AND type = own_type AND partition = part AND key = own_key;
$$;


--
-- Name: erase_notes_from(text[], bigint); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.erase_notes_from(senders text[], never bigint) RETURNS void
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
    SELECT sync_commit();
    DELETE FROM notes n WHERE sender_id IN (SELECT unnest(senders::uuid[])) AND expires < never
        AND NOT EXISTS (SELECT FROM mail m WHERE (m.message, m.type || '/' || m.key) = (n.message, n.agent));
$$;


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
-- Name: find_notes(text[], text[]); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.find_notes(agent_ids text[], abouts text[]) RETURNS TABLE(names text[], holders text[], times bigint[], bodies bytea[])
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
    RETURN QUERY SELECT found.* FROM unnest(agent_ids::uuid[], abouts::uuid[]) AS w (agent_id, about), LATERAL (
        SELECT array_agg(name), array_agg(holder), array_agg(expires), array_agg(body) FROM notes n
        WHERE (n.agent_id, n.about) = (w.agent_id, w.about)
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
-- Name: is_empty(); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.is_empty() RETURNS boolean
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
    SELECT NOT EXISTS (
        SELECT FROM agents UNION ALL SELECT FROM mail UNION ALL SELECT FROM notes
        UNION ALL SELECT FROM reminders UNION ALL SELECT FROM dead_letters
    )
$$;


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
-- Name: list_agents(text, text, bigint); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.list_agents(first_type text, first_key text, most bigint) RETURNS TABLE(type text, key text)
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
    SELECT type, key FROM agents
    WHERE (type, left(key, 256)) >= (first_type, left(first_key, 256)) AND (type, key) >= (first_type, first_key)
    ORDER BY type, left(key, 256), key LIMIT most
$$;


--
-- Name: list_mail(text, integer, text, bigint, bigint); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.list_mail(own_type text, part integer, own_key text, after bigint, most bigint) RETURNS TABLE(number bigint, tries bigint, body bytea)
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
    SELECT number, tries, body FROM mail
    WHERE type = own_type AND partition = part AND number > after AND key = own_key ORDER BY number LIMIT most
$$;


--
-- Name: list_notes(text, text, text, bigint); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.list_notes(own text, after_about text, after_id text, most bigint) RETURNS TABLE(agent text, message text, name text, holder text, expires bigint, body bytea, about text, id text)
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
    SELECT agent, message, name, holder, expires, body, about::text, id::text FROM notes n
    WHERE agent_id = own::uuid AND (n.about, n.id) > (after_about::uuid, after_id::uuid) ORDER BY n.about, n.id LIMIT most
$$;


--
-- Name: list_reminders(bigint, text, bigint); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.list_reminders(after_due bigint, after_id text, most bigint) RETURNS TABLE(id text, due bigint, body bytea)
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
    SELECT r.id, r.due, r.body FROM reminders r WHERE r.id IN (
        SELECT first.id FROM meta, generate_series(0, partitions - 1) part, LATERAL (
            SELECT id, due FROM reminders WHERE partition = part AND (due, id) > (after_due, after_id) ORDER BY due, id LIMIT most
        ) first ORDER BY first.due, first.id LIMIT most
    ) ORDER BY r.due, r.id
$$;


--
-- Name: list_reminders_of(text, bigint, text, bigint); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.list_reminders_of(own text, after_due bigint, after_id text, most bigint) RETURNS TABLE(id text, due bigint, body bytea)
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
    SELECT id, due, body FROM (
        SELECT * FROM reminders WHERE recipient_id = own::uuid UNION ALL SELECT * FROM reminders WHERE sender_id = own::uuid
    ) r WHERE (due, id) > (after_due, after_id) ORDER BY due, id LIMIT most
$$;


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
-- Name: set_identity(text); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.set_identity(new text) RETURNS void
    LANGUAGE sql
    SET search_path TO 'agentbus', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET lock_timeout TO '10000'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$SELECT sync_commit(); UPDATE meta SET identity = new$$;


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
-- Name: write_group(bigint, bigint, text[], bytea[], boolean[], bigint[], text[], text[], text[], bigint[], text[], text[], integer[], bigint[], bigint[], text[], integer[], text[], text[], bytea[], text[], text[], text[], bigint[], text[], text[], text[], text[], bytea[], text[], text[], integer[], bigint[], bigint[], bytea[], text[], text[], text[], text[], bytea[], bigint[]); Type: FUNCTION; Schema: agentbus; Owner: -
--

CREATE FUNCTION agentbus.write_group(writer bigint, turn bigint, proof_keys text[], proof_values bytea[], proof_equals boolean[], proof_servers bigint[], state_ids text[], state_types text[], state_keys text[], state_versions bigint[], states text[], old_types text[], old_parts integer[], old_numbers bigint[], old_tries bigint[], new_types text[], new_parts integer[], new_keys text[], new_messages text[], new_bodies bytea[], note_agent_ids text[], note_abouts text[], note_ids text[], note_times bigint[], note_agents text[], note_messages text[], note_names text[], note_holders text[], note_bodies bytea[], note_senders text[], timer_ids text[], timer_parts integer[], timer_were_due bigint[], timer_dues bigint[], timer_bodies bytea[], timer_recipients text[], timer_senders text[], dead_messages text[], dead_reasons text[], dead_bodies bytea[], revived bigint[], OUT first bigint, OUT failed bigint[], OUT previous bigint, OUT gone bigint[]) RETURNS record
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
    agent_id uuid NOT NULL,
    about uuid NOT NULL,
    id uuid NOT NULL,
    expires bigint NOT NULL,
    agent text NOT NULL COLLATE pg_catalog."C",
    message text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL,
    holder text COLLATE pg_catalog."C",
    body bytea NOT NULL,
    sender_id uuid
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
    body bytea NOT NULL,
    recipient_id uuid,
    sender_id uuid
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
INSERT INTO agentbus.agents VALUES ('eab4d3c5-e055-e686-69f8-746fff98a5b0', 'durable', 'told', 1, '[3]');
INSERT INTO agentbus.agents VALUES ('a95580c3-53df-e59f-0e6a-b29e26314e78', 'durable', 'reminded', 1, '[4]');
INSERT INTO agentbus.agents VALUES ('f68f8e87-3b1e-7218-d4ea-6ce14ec478cf', 'durable', 'spared', 1, '[6]');


--
-- Data for Name: commits; Type: TABLE DATA; Schema: agentbus; Owner: -
--

INSERT INTO agentbus.commits VALUES (4642742997935456257, 15, 855638016, '2026-12-31 22:07:49.476916+00');


--
-- Data for Name: dead_letters; Type: TABLE DATA; Schema: agentbus; Owner: -
--

INSERT INTO agentbus.dead_letters OVERRIDING SYSTEM VALUE VALUES (1, '2026-12-31 22:07:49.444025+00', 'doomed', 'agent `durable/doomed` failed in handling `Act`: refused', '\x0206646f6f6d6564010000010e64757261626c652f646f6f6d656400000103416374002e5b7b22456666656374223a22656666656374227d2c7b224e6f7465223a22646f6f6d6564227d2c224661696c225dfd54fc0741f56306000101');


--
-- Data for Name: mail; Type: TABLE DATA; Schema: agentbus; Owner: -
--

INSERT INTO agentbus.mail VALUES ('durable', 3, 852492288, 'busy', '95241806-1931-86d0-8b68-d7a378136874', 0, '\x01fd0100608728566e402439353234313830362d313933312d383664302d386236382d643761333738313336383734000000010c64757261626c652f6275737900000103416374002b5b7b224e6f7465223a22626567756e227d2c7b224177616974223a22676f227d2c7b22536565223a377d5d0000000000');
INSERT INTO agentbus.mail VALUES ('durable', 3, 854589440, 'busy', '95241806-1931-86d0-8b68-d7a378136877', 0, '\x01fd0100608728566e402439353234313830362d313933312d383664302d386236382d643761333738313336383737000000010c64757261626c652f6275737901096e6577732f62757379000103416374000b5b7b22536565223a387d5d0000000000');
INSERT INTO agentbus.mail VALUES ('durable', 3, 855638016, 'busy', 'waiting', 0, '\x01fd0100608728566e400777616974696e67010000010c64757261626c652f6275737900010103416374000b5b7b22536565223a397d5d01fd7c6831190618249501fd1378a3d7680bd066fd7a68311906182495630001fd1378a3d7680bd066fd7c683119061824950000');


--
-- Data for Name: messages; Type: TABLE DATA; Schema: agentbus; Owner: -
--

INSERT INTO agentbus.messages VALUES ('worker.406e562887600000', 769654785, 4642742997935456256, 1, '2026-12-31 22:07:49.108387+00', '\x0000001101fd0000608728566e4001050108000201');
INSERT INTO agentbus.messages VALUES ('worker.406e562887600000', 771751937, 4642742997935456256, 2, '2026-12-31 22:07:49.111477+00', '\x0000001301fd0000608728566e40010701090001010100');
INSERT INTO agentbus.messages VALUES ('worker.406e562887600001', 814743553, 4642742997935456257, 1, '2026-12-31 22:07:49.235613+00', '\x0000001101fd0100608728566e4001050108000201');
INSERT INTO agentbus.messages VALUES ('worker.406e562887600001', 817889281, 4642742997935456257, 2, '2026-12-31 22:07:49.24081+00', '\x0000001501fd0100608728566e400109010900010101010000');
INSERT INTO agentbus.messages VALUES ('worker.406e562887600001', 844103681, 4642742997935456257, 3, '2026-12-31 22:07:49.435857+00', '\x0000001001fd0100608728566e40010401080101');
INSERT INTO agentbus.messages VALUES ('worker.406e562887600001', 845152257, 4642742997935456257, 4, '2026-12-31 22:07:49.44012+00', '\x0000001001fd0100608728566e40010401090100');
INSERT INTO agentbus.messages VALUES ('worker.406e562887600001', 848297985, 4642742997935456257, 5, '2026-12-31 22:07:49.45105+00', '\x0000001001fd0100608728566e40010401080201');
INSERT INTO agentbus.messages VALUES ('worker.406e562887600001', 849346561, 4642742997935456257, 6, '2026-12-31 22:07:49.454758+00', '\x0000001201fd0100608728566e400106010902010005');
INSERT INTO agentbus.messages VALUES ('worker.406e562887600001', 850395137, 4642742997935456257, 7, '2026-12-31 22:07:49.455893+00', '\x0000001001fd0100608728566e40010401080301');
INSERT INTO agentbus.messages VALUES ('worker.406e562887600001', 851443713, 4642742997935456257, 8, '2026-12-31 22:07:49.4591+00', '\x0000001201fd0100608728566e400106010903010005');
INSERT INTO agentbus.messages VALUES ('topic.b8c0404262a617a57790d4d3203ad51f', 853540865, 4642742997935456257, 9, '2026-12-31 22:07:49.470412+00', '\x0000006301fd0100608728566e4001570104fd0100608728566e402439353234313830362d313933312d383664302d386236382d6437613337383133363837370000000001096e6577732f62757379000103416374000b5b7b22536565223a387d5d0000000000');
INSERT INTO agentbus.messages VALUES ('worker.406e562887600001', 858783745, 4642742997935456257, 10, '2026-12-31 22:07:49.813742+00', '\x0000001801fd0100608728566e40010c010701fd7c68311906182495');


--
-- Data for Name: meta; Type: TABLE DATA; Schema: agentbus; Owner: -
--

INSERT INTO agentbus.meta VALUES (4, 'ad6bbb16d34e48cfb14a4abb2d8b1aac', 1798754868913641, 0, 0);


--
-- Data for Name: notes; Type: TABLE DATA; Schema: agentbus; Owner: -
--

INSERT INTO agentbus.notes VALUES ('9ce1892b-b150-6d9f-d312-ff7141414b66', '5bf29067-eacb-09c4-df30-1acba8df98b6', 'af5570f5-a181-0b7a-f78c-af4bc70a660f', 4952354869356726, 'durable/repo/42 ✓', 'first', '', NULL, '\x0210ae40b09d8f8f5c0a9e517fcfc77773cd060001002f7b22776f726b6572223a226f6c64222c226b6579223a227265706f2f343220e29c93222c227365656e223a5b325d7d00010341637400315b7b22536565223a327d2c7b2254656c6c223a5b5b7b22536565223a337d5d2c2264757261626c652f746f6c64225d7d5d00', NULL);
INSERT INTO agentbus.notes VALUES ('eab4d3c5-e055-e686-69f8-746fff98a5b0', 'c87df3d3-6b1d-021b-ad90-330bd1a76244', 'af5570f5-a181-0b7a-f78c-af4bc70a660f', 4952354869375694, 'durable/told', 'dfa955c2-9de0-5c39-8b22-2fb1e2d6b4e4', '', 'first', '\x021021d08f1ae92455ce9e49413650b129d2060000000103416374000b5b7b22536565223a337d5d011364757261626c652f7265706f2f343220e29c93', '9ce1892b-b150-6d9f-d312-ff7141414b66');
INSERT INTO agentbus.notes VALUES ('b3085ce3-1596-4862-be85-64563a14cfbe', '745e81a9-f5f3-2f6b-a7f5-486273103d4a', 'e6d1e44d-4c4f-8f8e-95ed-05f85bc89711', 4952354869441349, 'durable/doomed', 'doomed', '1fbe434b-b0ae-5ce6-86e6-d75d43ab3802', NULL, '\x0210c531bfb79b2451a0870e9321e610d0f40607046e6f74650e2265666665637465666665637422000103416374002e5b7b22456666656374223a22656666656374227d2c7b224e6f7465223a22646f6f6d6564227d2c224661696c225d00', NULL);


--
-- Data for Name: registry; Type: TABLE DATA; Schema: agentbus; Owner: -
--

INSERT INTO agentbus.registry VALUES ('lease.406e562887600000', 6, '\x0100fd0000608728566e4000');
INSERT INTO agentbus.registry VALUES ('deed.2f56187ca553f4e77cfe397733442c48.3', 9, '\x01010764757261626c650301fd0100608728566e400101');
INSERT INTO agentbus.registry VALUES ('deed.2f56187ca553f4e77cfe397733442c48.0', 10, '\x01010764757261626c650001fd0100608728566e400101');
INSERT INTO agentbus.registry VALUES ('deed.2f56187ca553f4e77cfe397733442c48.1', 11, '\x01010764757261626c650101fd0100608728566e400101');
INSERT INTO agentbus.registry VALUES ('deed.2f56187ca553f4e77cfe397733442c48.2', 12, '\x01010764757261626c650201fd0100608728566e400101');
INSERT INTO agentbus.registry VALUES ('rule.9c680b29311adc450f02218996c0ad91', 13, '\x0102010864757261626c653a0764757261626c65012462656639303537642d353038662d343336622d383161652d616230326166343434366462');
INSERT INTO agentbus.registry VALUES ('deed.8a9c0cbae4866fd69ae4e58a2bd66c13.3', 15, '\x010105706c61696e0301fd0100608728566e400100');
INSERT INTO agentbus.registry VALUES ('deed.8a9c0cbae4866fd69ae4e58a2bd66c13.0', 16, '\x010105706c61696e0001fd0100608728566e400100');
INSERT INTO agentbus.registry VALUES ('deed.8a9c0cbae4866fd69ae4e58a2bd66c13.1', 17, '\x010105706c61696e0101fd0100608728566e400100');
INSERT INTO agentbus.registry VALUES ('deed.8a9c0cbae4866fd69ae4e58a2bd66c13.2', 18, '\x010105706c61696e0201fd0100608728566e400100');
INSERT INTO agentbus.registry VALUES ('rule.aa531b0b373796313fc156618efa2709', 19, '\x01020106706c61696e3a05706c61696e012432326266393230612d636564652d343632342d613439392d346236303961613134356266');
INSERT INTO agentbus.registry VALUES ('rule.bc1fc2b3f39646a8f9248b6c0e367298', 21, '\x010200046e6577730764757261626c65012433376332613863312d336664632d343332632d386130322d656135333830383234373632');
INSERT INTO agentbus.registry VALUES ('deed.a3e39860ec9f22dd15c57711a3fd7d01.3', 23, '\x01010a2372656d696e646572730301fd0100608728566e400100');
INSERT INTO agentbus.registry VALUES ('deed.a3e39860ec9f22dd15c57711a3fd7d01.0', 24, '\x01010a2372656d696e646572730001fd0100608728566e400100');
INSERT INTO agentbus.registry VALUES ('deed.a3e39860ec9f22dd15c57711a3fd7d01.1', 25, '\x01010a2372656d696e646572730101fd0100608728566e400100');
INSERT INTO agentbus.registry VALUES ('deed.a3e39860ec9f22dd15c57711a3fd7d01.2', 26, '\x01010a2372656d696e646572730201fd0100608728566e400100');
INSERT INTO agentbus.registry VALUES ('rule.4083aaee7f34f97b451b828b2f666bfd', 27, '\x01020006676f737369700764757261626c6500');
INSERT INTO agentbus.registry VALUES ('lease.406e562887600001', 30, '\x0100fd0100608728566e4001030a2372656d696e64657273000764757261626c650105706c61696e0000010003');


--
-- Data for Name: reminders; Type: TABLE DATA; Schema: agentbus; Owner: -
--

INSERT INTO agentbus.reminders VALUES ('d076ec3f-3333-52c2-93e9-f609b17d8ba5', 2, 4294967296, '\x022438373232336464322d383764332d383664302d386236382d6437613337383133643236320000011064757261626c652f72656d696e646564011064757261626c652f72656d696e64656400000003416374000b5b7b22536565223a357d5d00', 'a95580c3-53df-e59f-0e6a-b29e26314e78', NULL);


--
-- Data for Name: revision; Type: TABLE DATA; Schema: agentbus; Owner: -
--

INSERT INTO agentbus.revision VALUES (30);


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
    ADD CONSTRAINT notes_pkey PRIMARY KEY (agent_id, about, id);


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
-- Name: reminders_partition_due_id_idx; Type: INDEX; Schema: agentbus; Owner: -
--

CREATE INDEX reminders_partition_due_id_idx ON agentbus.reminders USING btree (partition, due, id);


--
-- Name: reminders_recipient_id_idx; Type: INDEX; Schema: agentbus; Owner: -
--

CREATE INDEX reminders_recipient_id_idx ON agentbus.reminders USING btree (recipient_id) WHERE (recipient_id IS NOT NULL);


--
-- Name: reminders_sender_id_idx; Type: INDEX; Schema: agentbus; Owner: -
--

CREATE INDEX reminders_sender_id_idx ON agentbus.reminders USING btree (sender_id) WHERE (sender_id IS NOT NULL);


--
-- PostgreSQL database dump complete
--


