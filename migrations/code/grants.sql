-- Giving roles their rights: an application's queues and senders, a worker's, an operator's, support's.

-- What belongs to mailer, as GRANT names it. Rights on what users have added to the schema are left alone.
CREATE VIEW mailer.own_objects AS
SELECT 'ROUTINE' AS kind, p.oid::regprocedure::text AS name FROM pg_proc p
WHERE pronamespace = 'mailer'::regnamespace AND proname IN (SELECT name FROM mailer.installed_code)
UNION ALL
SELECT CASE relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END, c.oid::regclass::text FROM pg_class c
WHERE relnamespace = 'mailer'::regnamespace AND relkind IN ('r', 'v', 'S') AND (
    relname IN (SELECT name FROM mailer.installed_code) OR relname IN (
        'access', 'action', 'alert', 'attempt', 'census', 'connection_share', 'event', 'feed', 'feed_position_seq',
        'feed_reader', 'feed_reader_id_seq', 'identity', 'installed_code', 'migration', 'outbox', 'outbox_id_seq', 'pace',
        'pause', 'pending', 'recipient', 'resumes', 'roll_call', 'roll_call_id_seq', 'schema_version',
        'setting', 'summary', 'suppression_change', 'suppressions', 'tally', 'template_version',
        'template_version_version_seq', 'usage', 'wake_up', 'worker'));

-- Makes a role's privileges what `mailer.access` says.
CREATE FUNCTION mailer.apply_access(who name) RETURNS void LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
    kinds constant text[] := ARRAY(SELECT kind FROM mailer.access WHERE role = who);
    item text;
BEGIN
    FOR item IN
        SELECT kind || ' ' || string_agg(name, ', ') FROM mailer.own_objects GROUP BY kind UNION ALL SELECT 'SCHEMA mailer'
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %I', item, who);
    END LOOP;
    FOR item IN
        SELECT privilege FROM (VALUES
            ('{queue,from,worker,operator,support}'::text[], 'USAGE ON SCHEMA mailer'),
            ('{queue,worker,operator,support}', 'SELECT ON mailer.schema_version'),
            -- Not `id`: choosing one would make somebody else's INSERT fail.
            ('{queue}', (SELECT format('SELECT (id), DELETE, INSERT (%s) ON mailer.outbox', string_agg(attname, ', '))
                         FROM pg_attribute WHERE attrelid = 'mailer.outbox'::regclass AND attnum > 0 AND attname <> 'id')),
            ('{queue,operator,support}', 'SELECT ON mailer.messages, mailer.recipients, mailer.attempts, mailer.actions, '
                'mailer.events, mailer.transitions, mailer.searchable, mailer.visible_recipient, mailer.suppressions'),
            ('{queue,operator,support}', 'EXECUTE ON FUNCTION mailer.weigh, mailer.refusal, mailer.addressing, '
                'mailer.messages_known_as, mailer.messages_with_words, mailer.mailing, '
                'mailer.suppressions_of, mailer.suppressions_after, mailer.suppression_changes'),
            ('{queue,operator}', 'SELECT ON mailer.enqueued, mailer.templates'),
            ('{queue,operator}', 'EXECUTE ON FUNCTION mailer.callers_templates'),
            ('{queue}', 'EXECUTE ON FUNCTION mailer.save_template, mailer.drop_template'),
            ('{queue,operator}', 'INSERT, DELETE ON mailer.suppressions'),
            ('{queue,operator}', 'EXECUTE ON FUNCTION mailer.add_suppressions, mailer.lift_suppression'),
            ('{queue,operator}', 'EXECUTE ON FUNCTION mailer.cancel, mailer.retry, mailer.resend_anyway, mailer.confirm, '
                'mailer.discard, mailer.park, mailer.reschedule, mailer.act, mailer.record_acceptance, '
                'mailer.forget_census, mailer.forget, mailer.subscribe, mailer.unsubscribe, mailer.take_outcomes'),
            ('{operator,support}', 'SELECT ON mailer.attempt'),  -- See `mailer.queues_of`.
            ('{operator,support}', 'EXECUTE ON FUNCTION mailer.mailings'),
            ('{operator}', 'SELECT ON mailer.outbox, mailer.pending, mailer.summary, mailer.recipient, mailer.template_version'),
            ('{operator}', 'EXECUTE ON FUNCTION mailer.record_opening, mailer.pieces_of'),
            ('{operator}', 'EXECUTE ON FUNCTION mailer.set_pause, mailer.record_events, mailer.attempts_carrying, mailer.attempts_reaching'),
            ('{operator,support,worker}', 'EXECUTE ON FUNCTION mailer.overview, mailer.outcomes_by_hour, mailer.stored_settings, '
                'mailer.compare_identity'),
            ('{worker}', 'EXECUTE ON FUNCTION mailer.survey, mailer.claim, mailer.load, mailer.load_template, mailer.exchange, '
                'mailer.reap, mailer.expire, mailer.prune, mailer.trade_alerts, mailer.refund, mailer.share_connections, '
                'mailer.store_settings, mailer.check_in, mailer.mend, mailer.vouch, mailer.check_out, mailer.advance_roll_call')
        ) rights(holders, privilege) WHERE holders && kinds
    LOOP
        EXECUTE format('GRANT %s TO %I', item, who);
    END LOOP;
END $$;

-- Sets the rights that are not one role's own. Replacing a view takes its barrier away, so `migrate` calls this too.
CREATE FUNCTION mailer.apply_common_access() RETURNS void LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
    relation regclass;
BEGIN
    -- PostgreSQL lets everybody run a new function, and so does a restore with --no-acl. It is meant for these few.
    EXECUTE format('REVOKE ALL ON ROUTINE %s FROM PUBLIC',
        (SELECT string_agg(name, ', ') FROM mailer.own_objects WHERE kind = 'ROUTINE'));
    GRANT EXECUTE ON FUNCTION mailer.enqueue, mailer.attachment, mailer.queue_for, mailer.trimmed, mailer.repeated_message,
        mailer.queues_of, mailer.planned_as_confined, mailer.domains_of, mailer.check_senders, mailer.caller,
        mailer.normal_address, mailer.read_address, mailer.read_any_address, mailer.read_element, mailer.names_nobody,
        mailer.as_it_stands, mailer.address_set, mailer.subject_of, mailer.start_of, mailer.digest_of,
        mailer.forgotten_address, mailer.whom_for, mailer.is_meant, mailer.require_own_queue TO PUBLIC;

    -- Not before the first application is confined: row-level security rules out COPY, and barriers slow joins.
    IF NOT EXISTS (SELECT FROM mailer.access WHERE kind IN ('queue', 'from'))
        AND NOT (SELECT relrowsecurity FROM pg_class WHERE oid = 'mailer.outbox'::regclass) THEN
        RETURN;
    END IF;
    FOREACH relation IN ARRAY '{mailer.messages, mailer.enqueued}'::regclass[] LOOP  -- These show the key.
        IF (SELECT ('security_barrier=true' = ANY(reloptions)) IS NOT TRUE FROM pg_class WHERE oid = relation) THEN
            EXECUTE format('ALTER VIEW %s SET (security_barrier)', relation);
        END IF;
    END LOOP;
    FOREACH relation IN ARRAY '{mailer.outbox, mailer.suppressions}'::regclass[] LOOP
        IF NOT (SELECT relrowsecurity FROM pg_class WHERE oid = relation) THEN
            EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', relation);
        END IF;
    END LOOP;
END $$;

-- Schema 13 let applications read three more tables, under row-level security, and had policies for each operator.
-- They can go only together with its code, so no numbered file can do this.
CREATE FUNCTION mailer.retire_row_security() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    statement text;
BEGIN
    IF NOT (SELECT relrowsecurity FROM pg_class WHERE oid = 'mailer.recipient'::regclass) THEN
        RETURN;
    END IF;
    FOR statement IN
        WITH opened AS (SELECT * FROM pg_class WHERE oid = ANY('{mailer.pending, mailer.recipient, mailer.summary}'::regclass[]))
        SELECT format('DROP POLICY %I ON mailer.%I', policyname, tablename) FROM pg_policies
        WHERE schemaname = 'mailer' AND policyname LIKE 'operator %'
        UNION ALL
        SELECT format('ALTER TABLE %s DISABLE ROW LEVEL SECURITY', oid::regclass) FROM opened
        UNION ALL
        -- Also from a role that `access` does not name, such as one that was renamed.
        SELECT format('REVOKE ALL ON %s FROM %s CASCADE', oid::regclass, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'))
        FROM opened, aclexplode(relacl) WHERE NOT has_table_privilege(grantee, 'mailer.attempt', 'SELECT')
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

-- Gives every role its rights on what `migrate` has just installed.
CREATE FUNCTION mailer.apply_all_access() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM mailer.retire_row_security();
    PERFORM mailer.apply_common_access();
    PERFORM mailer.apply_access(rolname) FROM pg_roles
    WHERE rolname IN (SELECT role FROM mailer.access)
        AND has_schema_privilege(oid, 'mailer', 'USAGE');  -- Otherwise the rows are a dropped role's of this name.
END $$;

-- Adds rights, or with `revoke` takes them away. The arrays may be empty. `domains` are in ASCII and lower case.
-- `jobs` are worker, operator and support.
CREATE FUNCTION mailer.change_access(
    who name, queues text[], domains text[], jobs text[], revoke boolean
) RETURNS void LANGUAGE plpgsql SET lock_timeout = '5s' AS $$
DECLARE
    owner constant oid := (SELECT relowner FROM pg_class WHERE oid = 'mailer.outbox'::regclass);
    wanted record;
    unconfined name;
BEGIN
    LOCK TABLE mailer.access IN SHARE ROW EXCLUSIVE MODE;
    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = who) THEN
        RAISE EXCEPTION 'there is no role %: create it first, with CREATE ROLE % LOGIN PASSWORD ''...''', who, quote_ident(who);
    ELSIF pg_has_role(who, owner, 'MEMBER') THEN
        RAISE EXCEPTION '% is a superuser or the schema''s owner, or a member of it, and has every right already', who;
    ELSIF EXISTS (SELECT FROM unnest(queues) q WHERE q IS DISTINCT FROM mailer.trimmed(q) OR length(q) > 100) THEN
        RAISE EXCEPTION 'a queue''s name has 1 to 100 characters, and no space around it';
    END IF;
    IF NOT has_schema_privilege(who, 'mailer', 'USAGE') THEN  -- Any rows are those of a dropped role of this name.
        DELETE FROM mailer.access WHERE role = who;
    END IF;
    FOR wanted IN
        SELECT 'queue' AS kind, q AS queue FROM unnest(queues) q UNION ALL SELECT 'from', unnest(domains)
        UNION ALL SELECT unnest(jobs), ''
    LOOP
        IF revoke THEN
            DELETE FROM mailer.access WHERE role = who AND kind = wanted.kind AND queue = wanted.queue;
        ELSE
            INSERT INTO mailer.access (role, kind, queue) VALUES (who, wanted.kind, wanted.queue) ON CONFLICT DO NOTHING;
        END IF;
    END LOOP;
    PERFORM mailer.apply_common_access();
    PERFORM mailer.apply_access(who);

    SELECT rolname INTO unconfined FROM pg_roles r JOIN mailer.access ON role = rolname AND kind IN ('queue', 'from')
    WHERE pg_has_role(r.oid, who, 'USAGE') AND (rolbypassrls
        OR has_table_privilege(r.oid, 'mailer.attempt', 'SELECT, INSERT, UPDATE, DELETE')
        OR has_table_privilege(r.oid, 'mailer.outbox', 'SELECT, UPDATE, TRUNCATE, TRIGGER')
        OR EXISTS (SELECT FROM unnest('{pending, recipient, summary, action, event, feed, suppression_change, template_version}'::text[]) name
                   WHERE has_any_column_privilege(r.oid, 'mailer.' || name, 'SELECT')));
    IF FOUND AND NOT revoke THEN
        RAISE EXCEPTION '% cannot be confined: it reaches all mail as an operator or as support, or through BYPASSRLS, '
            'PUBLIC or a role that it is a member of, such as pg_read_all_data', unconfined;
    END IF;
END $$;
