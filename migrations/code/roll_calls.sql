-- Deciding what becomes of older mail when the database may have forgotten that it was sent.
--
-- A roll call opens with each new run. Until it is over, only mail that was enqueued in this run is claimed.
--   asking    workers write again what the database lost, and vouch that nothing else is missing (witnesses.sql)
--   released  they have, and older mail goes on
--   parking   they cannot, and older mail is being parked
--   parked    that is done

CREATE VIEW mailer.last_roll_call AS
SELECT id, state, heard_until, old_until, new_from, opened_at, state IN ('asking', 'parking') AS is_open
FROM mailer.roll_call ORDER BY id DESC LIMIT 1;

-- Whether people need to hear of it. Workers cannot see a short loss that holds none of their own commits, so a new
-- timeline is always news. A copy of a database with no unfinished mail is not.
CREATE FUNCTION mailer.is_news(c mailer.roll_call) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN c.has_loss OR c.parked > 0 OR c.changed = '{timeline}' OR c.state = 'parking';

-- Whether what the tables say of older mail can be acted on.
CREATE FUNCTION mailer.is_trusted() RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN mailer.is_same_run() AND (SELECT is_open FROM mailer.last_roll_call) IS NOT TRUE;
END $$;

CREATE FUNCTION mailer.is_older(id bigint, run bigint, old_until bigint) RETURNS boolean LANGUAGE sql STABLE
RETURN run IS DISTINCT FROM mailer.this_run() OR id <= old_until;

-- The caller has locked `identity`.
CREATE FUNCTION mailer.open_roll_call(old_until bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    last_beat constant timestamptz := (SELECT max(seen_at) FROM mailer.worker);
    newest_older constant bigint := (SELECT max(id) FROM mailer.pending WHERE mailer.is_older(id, run, old_until));
    c mailer.roll_call;
BEGIN
    -- A restore makes each table's key after its rows. Rows that came after the verdict would be taken for safe.
    IF EXISTS (
        SELECT FROM unnest('{outbox, recipient, pending, attempt, summary, worker, identity, roll_call}'::text[]) name
        WHERE to_regclass(format('mailer.%s_pkey', name)) IS NULL
    ) THEN
        RAISE EXCEPTION 'the tables of mailer are still being restored' USING ERRCODE = 'object_not_in_prerequisite_state';
    END IF;

    -- One that is still open passes on what it has found. Only those with something to tell are kept.
    DELETE FROM mailer.roll_call WHERE id = (SELECT id FROM mailer.last_roll_call WHERE is_open) RETURNING * INTO c;
    DELETE FROM mailer.roll_call r WHERE NOT mailer.is_news(r) OR changed_at < now() - interval '30 days';
    c.changed := ARRAY(SELECT DISTINCT unnest(c.changed || (mailer.compare_identity()).changed) ORDER BY 1);
    INSERT INTO mailer.roll_call (state, heard_until, old_until, new_from, changed, known, awaited, has_loss, mended, parked)
    VALUES (
        CASE WHEN c.state = 'parking' OR NOT c.changed <@ '{timeline}' THEN 'parking' ELSE 'asking' END,
        CASE WHEN c.id IS NULL THEN last_beat ELSE c.heard_until END, open_roll_call.old_until,
        -- A transaction that has yet to commit may have begun a moment ago.
        least(now() - interval '5 seconds', (SELECT min(due_at) FROM mailer.pending WHERE id > coalesce(newest_older, 0))),
        c.changed, coalesce(c.known, ARRAY(SELECT id FROM mailer.worker)),
        c.awaited || ARRAY(SELECT id FROM mailer.worker w WHERE mailer.is_live(w, last_beat)),
        c.has_loss IS TRUE, coalesce(c.mended, 0), coalesce(c.parked, 0));

    DELETE FROM mailer.identity;
    PERFORM mailer.store_first_identity();
END $$;

-- Takes the open roll call as far as it can go, and parks up to `most` messages. Workers have `patience` seconds to vouch.
CREATE FUNCTION mailer.advance_roll_call(patience float8, most integer) RETURNS mailer.roll_call
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    c mailer.roll_call;
    waited float8;
    all_back boolean;
    only_restarted boolean;
BEGIN
    SELECT * INTO c FROM mailer.roll_call ORDER BY id DESC LIMIT 1 FOR UPDATE;
    IF NOT mailer.is_same_run() THEN
        RETURN NULL;
    END IF;
    IF c.state = 'asking' THEN
        waited := date_part('epoch', now() - c.changed_at);
        all_back := c.awaited <@ ARRAY(SELECT id FROM mailer.worker WHERE has_left OR run = mailer.this_run());
        -- A restart may be a snapshot, so workers get time to say so. But one that has died proves nothing.
        only_restarted := c.changed = '{}' AND NOT c.has_loss;
        c.state := CASE
            WHEN all_back AND (c.has_witness OR only_restarted AND waited > 3) THEN 'released'
            WHEN waited <= patience THEN 'asking'
            WHEN only_restarted THEN 'released'
            ELSE 'parking' END;
    END IF;
    IF c.state = 'parking' THEN
        c.parked := c.parked + mailer.park_older_mail(c.old_until, most);
        IF NOT EXISTS (SELECT FROM mailer.pending WHERE mailer.is_older(id, run, c.old_until)) THEN
            c.state := 'parked';
            PERFORM mailer.forget_census();
        END IF;
    END IF;
    UPDATE mailer.roll_call SET state = c.state, parked = c.parked, changed_at = CASE WHEN state = c.state THEN changed_at ELSE now() END
    WHERE id = c.id AND (state, parked) <> (c.state, c.parked);
    RETURN c;
END $$;

-- Returns how many messages it parked.
CREATE FUNCTION mailer.park_older_mail(old_until bigint, most integer) RETURNS integer
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    why constant text := 'the database was restored, copied or failed over, and may have forgotten that this was sent or cancelled';
    p mailer.pending;
    parked integer := 0;
    count integer;
BEGIN
    FOR p IN
        SELECT * FROM mailer.pending WHERE mailer.is_older(id, run, old_until) ORDER BY id LIMIT most FOR UPDATE SKIP LOCKED
    LOOP
        PERFORM mailer.stop_unmarked(p, why);
        IF p.mark IS NOT NULL THEN
            PERFORM mailer.close_attempt(p, mailer.outcome_of(p.mark));
        END IF;
        UPDATE mailer.recipient SET status = 'parked', cause = 'restored', reply = why, token = NULL
        WHERE outbox_id = p.id AND status = 'queued';
        GET DIAGNOSTICS count = ROW_COUNT;
        INSERT INTO mailer.action (outbox_id, recipients, action, actor, reason)
        SELECT p.id, count, 'park', 'mailer', 'restored' WHERE count > 0;
        PERFORM mailer.add_stand_ins(p.id), mailer.refresh(p.id, p.queue);
        DELETE FROM mailer.pending WHERE id = p.id;
        parked := parked + 1;
        -- A batch of messages with many recipients would keep the workers' other queries waiting.
        EXIT WHEN clock_timestamp() > statement_timestamp() + interval '0.2 seconds';
    END LOOP;
    RETURN parked;
END $$;

-- Gives each recipient who was parked with no attempt a stand-in for whatever attempts the database has forgotten. A
-- relay's log can then settle it like any other doubt. It is one for each, as the relay may have taken only some of them.
CREATE FUNCTION mailer.add_stand_ins(message bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH parked AS (
        UPDATE mailer.recipient SET token = mailer.new_token()
        WHERE outbox_id = message AND status = 'parked' AND token IS NULL RETURNING slot, token, reply)
    INSERT INTO mailer.attempt (outbox_id, started_at, finished_at, token, relay, stage, outcome, reply, reached)
    SELECT message, (SELECT created_at FROM mailer.outbox WHERE id = message), now(), token, '', 'forgotten', 'parked', reply, ARRAY[slot]
    FROM parked;
END $$;
