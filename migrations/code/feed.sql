-- The outcome feed. Each change is written for each reader that wants it, in the transaction that makes the change.
-- A reader deletes what it takes, in its own transaction. A cursor on an id or a time would miss rows that commit late.

-- Returns whether any reader wanted it.
CREATE FUNCTION mailer.announce(message bigint, slot integer, outcome text, cause text, reply text, hints boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO mailer.feed (outbox_id, reader, slot, outcome, cause, reply, idempotency_key)
    SELECT o.id, r.id, slot, outcome, cause, reply, o.idempotency_key FROM mailer.feed_reader r, mailer.outbox o
    WHERE o.id = message AND outcome = ANY(r.outcomes)
        AND (o.queue = r.queue) IS NOT FALSE AND (r.role IS NULL OR EXISTS (
            SELECT FROM mailer.access a WHERE a.kind = 'queue' AND a.queue = o.queue
                AND pg_has_role(to_regrole(quote_ident(r.role)), to_regrole(quote_ident(a.role)), 'USAGE') OFFSET 0));
    IF FOUND AND hints AND mailer.may_notify() THEN
        NOTIFY mailer_outcomes;
    END IF;
    RETURN FOUND;
END $$;

-- A NOTIFY takes a global lock at commit, and wakes each reader. For mail that simply went, that would be at every
-- commit. So workers call this when they check in, twice a second.
CREATE FUNCTION mailer.hint_at_recent_outcomes() RETURNS void LANGUAGE plpgsql SET enable_sort = off AS $$
BEGIN
    PERFORM pg_notify('mailer_outcomes', '') FROM mailer.feed_reader r
    WHERE (SELECT at FROM mailer.feed WHERE reader = r.id ORDER BY position DESC LIMIT 1) > now() - interval '2 seconds';
END $$;

CREATE FUNCTION mailer.announce_status() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    is_wanted boolean;
BEGIN
    SELECT true INTO is_wanted FROM mailer.feed_reader WHERE NEW.status = ANY(outcomes);
    IF is_wanted AND NEW.status <> OLD.status THEN
        is_wanted := mailer.announce(
            NEW.outbox_id, NEW.slot, NEW.status, NEW.cause, NEW.reply, NEW.status <> 'sent' OR OLD.status <> 'queued');
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER announce_status AFTER UPDATE OF status ON mailer.recipient FOR EACH ROW EXECUTE FUNCTION mailer.announce_status();

-- For a report that is about to be recorded. Two sources may tell of one bounce, and a delivery may be reported after it.
-- That the address does not exist is news even after a vaguer bounce.
CREATE FUNCTION mailer.announce_report(report mailer.report, message bigint, recipient integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM mailer.announce(message, recipient, report.kind, CASE WHEN report.no_such_address THEN 'unknown user' END, report.detail, true)
    WHERE EXISTS (SELECT FROM mailer.feed_reader) AND NOT EXISTS (
        SELECT FROM mailer.event WHERE outbox_id = message AND slot = recipient AND report.kind IN (kind, 'delivered')
            AND (no_such_address OR NOT report.no_such_address));
END $$;

-- The caller's reader of this name, whether or not it exists. Each confined role has names of its own, and shares them
-- with the roles that have their queues only from it. All other roles share one set.
CREATE FUNCTION mailer.callers_reader(typed text, OUT name text, OUT role name) LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF mailer.trimmed(typed) IS NULL OR NOT mailer.has_utf8_form(typed) THEN
        RAISE EXCEPTION 'give the reader a name' USING ERRCODE = 'invalid_parameter_value';
    ELSIF mailer.queues_of(mailer.caller()) IS NOT NULL THEN
        role := coalesce((
            SELECT a.role FROM mailer.access a
            WHERE kind = 'queue' AND CASE WHEN pg_has_role(mailer.caller(), to_regrole(quote_ident(a.role)), 'USAGE')
                THEN mailer.queues_of(a.role) @> mailer.queues_of(mailer.caller()) END
            ORDER BY a.role <> mailer.caller(), at LIMIT 1), mailer.caller());
    END IF;
    name := coalesce(role || '/', '') || mailer.trimmed(typed);
END $$;

-- A role that is not confined reaches another's reader by its whole name.
CREATE FUNCTION mailer.find_reader(typed text) RETURNS integer LANGUAGE plpgsql STABLE AS $$
DECLARE
    own constant record := mailer.callers_reader(typed);
BEGIN
    RETURN (SELECT id FROM mailer.feed_reader WHERE name = own.name AND (own.role IS NULL OR role = own.role));
END $$;

CREATE FUNCTION mailer.subscribe(reader text, outcomes text[] = NULL, queue text = NULL) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    usual constant text[] := '{failed,parked,expired,cancelled,discarded,bounced,complained}';
    known constant text[] := usual || '{sent,delivered}';
    own constant record := mailer.callers_reader(reader);
    queues constant text[] := mailer.queues_of(mailer.caller());
    wanted constant text[] := ARRAY(
        SELECT DISTINCT lower(mailer.trimmed(each_one) COLLATE "C") FROM unnest(coalesce(outcomes, usual)) each_one ORDER BY 1);
    in_queue constant text := mailer.trimmed(queue);
    problem constant text := CASE
        WHEN length(reader) > 100 OR reader LIKE '%/%' THEN 'a reader''s name has up to 100 characters, and no /'
        WHEN wanted = '{}' OR NOT wanted <@ known THEN 'outcomes must be one or more of ' || array_to_string(known, ', ')
        WHEN length(in_queue) > 100 THEN 'queue is over the limit of 100 characters' END;
BEGIN
    IF problem IS NOT NULL THEN
        RAISE EXCEPTION 'mailer.subscribe: %', problem USING ERRCODE = 'invalid_parameter_value';
    ELSIF own.role IS NOT NULL AND in_queue IS NOT NULL AND in_queue <> ALL(queues) THEN
        RAISE EXCEPTION 'mailer.subscribe: this role was not granted the queue %', in_queue USING ERRCODE = 'insufficient_privilege';
    END IF;
    -- A repeat that changes nothing locks nothing, so it may open each of a reader's transactions.
    INSERT INTO mailer.feed_reader (name, role, outcomes, queue)
    SELECT own.name, own.role, wanted, in_queue WHERE NOT EXISTS (
        SELECT FROM mailer.feed_reader r
        WHERE r.name = own.name AND (r.outcomes, r.queue) IS NOT DISTINCT FROM (wanted, in_queue))
    ON CONFLICT (name) DO UPDATE SET outcomes = excluded.outcomes, queue = excluded.queue;
END $$;

CREATE FUNCTION mailer.unsubscribe(reader text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    own constant integer := mailer.find_reader(reader);
BEGIN
    DELETE FROM mailer.feed_reader WHERE id = own;
    DELETE FROM mailer.feed f WHERE f.reader = own;
END $$;

CREATE FUNCTION mailer.take_outcomes(reader text, most integer = 100)
RETURNS TABLE (
    outbox_id bigint, queue text, address text, outcome text, cause text, reply text, tag text, metadata jsonb,
    idempotency_key text, at timestamptz
)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    own constant integer := mailer.find_reader(reader);
    queues constant text[] := mailer.queues_of(mailer.caller());  -- It may have lost one since the outcome was written.
BEGIN
    IF own IS NULL THEN
        RAISE EXCEPTION 'mailer.take_outcomes: there is no reader %: call mailer.subscribe first', quote_literal(left(reader, 100))
            USING ERRCODE = 'no_data_found';
    ELSIF (most BETWEEN 1 AND 100000) IS NOT TRUE THEN
        RAISE EXCEPTION 'mailer.take_outcomes: most must be from 1 to 100,000' USING ERRCODE = 'invalid_parameter_value';
    END IF;
    RETURN QUERY
    WITH taken AS (
        DELETE FROM mailer.feed WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM mailer.feed f WHERE f.reader = own ORDER BY f.position LIMIT most FOR UPDATE SKIP LOCKED))
        RETURNING *)
    SELECT t.outbox_id, o.queue, r.address, t.outcome, t.cause, t.reply, o.tag, o.metadata, t.idempotency_key, t.at
    FROM taken t,
        LATERAL (SELECT x.queue, x.tag, x.metadata FROM mailer.outbox x WHERE x.id = t.outbox_id LIMIT 1) o,
        LATERAL (SELECT x.address FROM mailer.recipient x WHERE x.outbox_id = t.outbox_id AND x.slot = t.slot LIMIT 1) r
    WHERE (o.queue = ANY(queues)) IS NOT FALSE
    ORDER BY t.position;
END $$;

-- Erases up to `most` of each reader's outcomes that are older than the history may be. Returns how many in all.
CREATE FUNCTION mailer.prune_feed(most integer) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    before constant timestamptz := (SELECT now() - keep_history_seconds * interval '1 second' FROM mailer.retention);
    who integer;
    count integer;
    total integer := 0;
BEGIN
    FOR who IN
        SELECT id FROM mailer.feed_reader r
        WHERE (SELECT at FROM mailer.feed WHERE reader = r.id ORDER BY position LIMIT 1) < before FOR UPDATE SKIP LOCKED
    LOOP
        DELETE FROM mailer.feed WHERE at < before AND ctid = ANY(ARRAY(
            SELECT ctid FROM mailer.feed WHERE reader = who ORDER BY position LIMIT most FOR UPDATE SKIP LOCKED));
        GET DIAGNOSTICS count = ROW_COUNT;
        UPDATE mailer.feed_reader SET lost = lost + count, lost_at = now() WHERE id = who AND count > 0;
        total := total + count;
    END LOOP;
    RETURN total;
END $$;

-- For `mailer status`. A backlog is counted only so far, to keep that quick.
CREATE FUNCTION mailer.describe_readers() RETURNS jsonb LANGUAGE plpgsql SET enable_sort = off AS $$
BEGIN
    RETURN (
        SELECT coalesce(jsonb_agg(to_jsonb(r) - '{id,role}'::text[] || to_jsonb(backlog) ORDER BY name), '[]')
        FROM mailer.feed_reader r, LATERAL (
            SELECT count(*) AS waiting, min(at) AS waiting_since
            FROM (SELECT at FROM mailer.feed WHERE reader = r.id ORDER BY position LIMIT 10000) f) backlog);
END $$;
