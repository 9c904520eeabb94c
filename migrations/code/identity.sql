-- Noticing that this is not the database that it was.

-- A run is one start of a server, on one copy of the tables. Every restore and every failover begins a new run, and so
-- does a restart. It is cheap enough to ask at each INSERT and each commit of a worker.
CREATE FUNCTION mailer.this_run() RETURNS bigint LANGUAGE sql STABLE
RETURN hashtextextended(
    pg_relation_filepath('mailer.pending'), (date_part('epoch', pg_postmaster_start_time()) * 1000)::bigint);

-- What tells a restart from the rest. A fact is NULL if the server refuses it, as a managed service may.
--   cluster   changes with a dump into a new cluster
--   database  changes with CREATE DATABASE ... TEMPLATE
--   table     changes with any dump
--   timeline  changes with a promotion or a point-in-time recovery; pg_control_checkpoint() can be stale just after one
CREATE FUNCTION mailer.read_identity() RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    facts jsonb := '{}';
    fact record;
    value text;
BEGIN
    FOR fact IN VALUES
        ('cluster', 'system_identifier FROM pg_control_system()'),
        ('database', 'oid FROM pg_database WHERE datname = current_database()'),
        ('table', '''mailer.outbox''::regclass::oid'),
        ('timeline', 'left(pg_walfile_name(pg_current_wal_lsn()), 8)')
    LOOP
        BEGIN
            EXECUTE 'SELECT ' || fact.column2 INTO value;
        EXCEPTION WHEN insufficient_privilege OR undefined_function OR feature_not_supported OR object_not_in_prerequisite_state THEN
            value := NULL;
        END;
        facts := facts || jsonb_build_object(fact.column1, value);
    END LOOP;
    RETURN facts;
END $$;

-- `migrate` calls it. A later upgrade must not hide a restore.
CREATE FUNCTION mailer.store_first_identity() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO mailer.identity SELECT mailer.this_run(), mailer.read_identity() WHERE NOT EXISTS (SELECT FROM mailer.identity);
END $$;

CREATE FUNCTION mailer.is_same_run() RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT bool_and(run = mailer.this_run()) FROM mailer.identity) IS TRUE;
END $$;

-- The facts that differ from the stored ones, and those that cannot be read.
CREATE FUNCTION mailer.compare_identity(OUT changed text[], OUT unreadable text[])
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    SELECT coalesce(array_agg(DISTINCT key) FILTER (WHERE value <> i.facts->>key OR i.facts IS NULL), '{}'),
        coalesce(array_agg(DISTINCT key) FILTER (WHERE value IS NULL), '{}')
    INTO changed, unreadable
    FROM jsonb_each_text(mailer.read_identity()) LEFT JOIN mailer.identity i ON true;
END $$;
