-- Workers as witnesses to what the database has committed.
--
-- A worker commits a beat every few seconds, and remembers what it has written since. A database loses only its latest
-- commits, so if it still has a beat, it has all that came before.

CREATE FUNCTION mailer.is_live(w mailer.worker, at timestamptz) RETURNS boolean LANGUAGE sql STABLE
RETURN NOT w.has_left AND w.seen_at > at - interval '20 seconds';

CREATE VIEW mailer.live_workers AS
SELECT id, started_at, seen_at, report FROM mailer.worker w WHERE mailer.is_live(w, now());

-- No worker claims or records anything unless the database has its last beat, and it has vouched for this run.
-- It must be live as well, or a roll call would not ask for it.
CREATE FUNCTION mailer.may_work(who uuid, last_beat timestamptz) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM mailer.worker w
        WHERE id = who AND seen_at >= last_beat AND run = mailer.this_run() AND mailer.is_live(w, now())
            AND working_from <= statement_timestamp());
END $$;

-- Returns the new beat, which is later than the last even if this server's clock is behind.
CREATE FUNCTION mailer.beat(who uuid, last_beat timestamptz, report jsonb) RETURNS timestamptz LANGUAGE plpgsql AS $$
DECLARE
    durable text := mailer.commit_durably();
    -- Workers check in twice a second. One that joins waits until they have seen it, as its own beat could be lost.
    seen_by constant timestamptz := now() + CASE WHEN EXISTS (SELECT FROM mailer.live_workers)
        THEN interval '0.7 seconds' ELSE '0' END;
    beat timestamptz;
BEGIN
    INSERT INTO mailer.worker AS w (id, seen_at, report, run, working_from)
    VALUES (who, greatest(now(), last_beat + interval '1 microsecond'), report, mailer.this_run(), seen_by)
    ON CONFLICT (id) DO UPDATE SET seen_at = greatest(excluded.seen_at, w.seen_at), report = excluded.report, run = excluded.run,
        working_from = CASE WHEN mailer.is_live(w, now()) THEN least(w.working_from, seen_by) ELSE seen_by END, has_left = false
    RETURNING seen_at INTO beat;
    DELETE FROM mailer.worker WHERE id IN (
        SELECT id FROM mailer.worker WHERE seen_at < now() - interval '1 hour' AND mailer.is_trusted() FOR UPDATE SKIP LOCKED);
    RETURN beat;
END $$;

-- Makes the last roll call wait for a worker. A loss reopens one that had released the mail.
CREATE FUNCTION mailer.await_worker(who uuid, is_loss boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE mailer.roll_call SET
        state = CASE WHEN state = 'released' AND is_loss THEN 'asking' ELSE state END,
        changed_at = CASE WHEN state = 'released' AND is_loss THEN now() ELSE changed_at END,
        awaited = array_remove(awaited, who) || who, has_loss = has_loss OR is_loss
    WHERE id = (SELECT id FROM mailer.last_roll_call);
END $$;

-- A worker gives the last beat that it knows of, or NULL at its start. With a `report`, it beats.
-- If it `must_vouch`, nothing was written, and `beat` is the last of its beats that the database has.
-- `seen` are the workers that are live, or have been since that beat.
CREATE FUNCTION mailer.check_in(
    who uuid, last_beat timestamptz, report jsonb,
    OUT run bigint, OUT beat timestamptz, OUT must_vouch boolean, OUT seen uuid[], OUT is_trusted boolean
)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off
AS $$
DECLARE
    own mailer.worker;
    c mailer.last_roll_call;
    is_loss boolean;
BEGIN
    run := mailer.this_run();
    IF NOT mailer.is_same_run() THEN
        LOCK TABLE mailer.identity IN EXCLUSIVE MODE;
        IF NOT mailer.is_same_run() THEN
            PERFORM mailer.open_roll_call(0);
        END IF;
    END IF;

    SELECT * INTO c FROM mailer.last_roll_call;
    SELECT * INTO own FROM mailer.worker WHERE id = who;
    IF NOT FOUND AND last_beat + interval '1 hour'
        < (CASE WHEN c.is_open THEN c.heard_until ELSE (SELECT max(seen_at) FROM mailer.worker) END) THEN
        last_beat := NULL;  -- It was away for so long that its row was deleted.
    END IF;
    beat := own.seen_at;
    is_loss := (last_beat > coalesce(beat, '-infinity')) IS TRUE;
    must_vouch := is_loss OR last_beat IS NOT NULL AND own.run <> run;

    -- A loss that no new run explains: a virtual machine was rolled back, or workers have come back to a former primary
    -- that never stopped. No mail is known to be new.
    IF is_loss AND coalesce(own.run = run, last_beat > c.opened_at, true) THEN
        LOCK TABLE mailer.identity IN EXCLUSIVE MODE;
        IF mailer.is_trusted() THEN
            UPDATE mailer.worker SET run = 0;
            PERFORM mailer.open_roll_call((SELECT coalesce(max(id), 0) FROM mailer.outbox));
        END IF;
    END IF;
    IF must_vouch THEN
        PERFORM mailer.await_worker(who, is_loss);
    ELSIF report IS NOT NULL THEN
        beat := mailer.beat(who, last_beat, report);
    END IF;
    seen := ARRAY(SELECT id FROM mailer.worker w WHERE mailer.is_live(w, now()) OR seen_at >= last_beat);
    is_trusted := mailer.is_trusted();
    PERFORM mailer.hint_at_recent_outcomes();
END $$;

-- One thing that a worker has committed: an outcome, or a mark whose outcome is still to come.
CREATE TYPE mailer.record AS (outcome mailer.outcome, is_mark boolean, relay text, started_at timestamptz, created_at timestamptz);

-- Whether the database has forgotten it. An attempt that it knows nothing of matters only if its dot may have left.
-- Ids are given out anew after a loss, so the message must also have been created at the same time.
CREATE FUNCTION mailer.is_forgotten(r mailer.record) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    o constant mailer.outcome := r.outcome;
    a mailer.attempt;
    is_marked boolean;
BEGIN
    SELECT * INTO a FROM mailer.attempt WHERE token = o.token;
    IF FOUND THEN
        RETURN a.reached IS NULL AND o.reached IS NOT NULL  -- It was closed as one that never got to its mark.
            OR (a.outcome IN ('parked', 'unsure') AND o.outcome NOT IN ('parked', 'unsure')) IS TRUE;
    END IF;
    SELECT mark IS NOT NULL INTO is_marked FROM mailer.pending WHERE token = o.token;
    IF FOUND THEN
        RETURN NOT (r.is_mark AND is_marked);
    END IF;
    RETURN o.reached IS NOT NULL AND EXISTS (SELECT FROM mailer.outbox WHERE id = o.id AND created_at = r.created_at);
END $$;

-- Workers write in any order. Whichever comes first, an acceptance outweighs doubt, and doubt outweighs a refusal.
CREATE FUNCTION mailer.write_again(r mailer.record) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    o constant mailer.outcome := r.outcome;
    locked record := mailer.lock_message(o.id);
BEGIN
    IF NOT mailer.is_forgotten(r) THEN  -- now that nobody else can change it
        RETURN;
    ELSIF (locked.p).token = o.token AND r.is_mark THEN
        UPDATE mailer.pending SET mark = jsonb_strip_nulls(to_jsonb(o)) WHERE id = o.id;
    ELSIF (locked.p).token = o.token THEN
        PERFORM mailer.record_outcome(o);
    ELSIF EXISTS (SELECT FROM mailer.attempt WHERE token = o.token AND reached IS NOT NULL) THEN
        -- Once older mail is parked, an old refusal must not queue it: somebody may have sent it afterwards.
        PERFORM mailer.record_outcome(o) WHERE 'sent' = ANY(o.statuses) OR NOT mailer.is_trusted();
    ELSE
        PERFORM mailer.stop_unmarked(locked.p, 'the database had forgotten another attempt');
        DELETE FROM mailer.attempt WHERE token = o.token;
        INSERT INTO mailer.attempt (outbox_id, started_at, finished_at, token, relay, stage, outcome, reply, reached)
        VALUES (o.id, r.started_at, now(), o.token, r.relay, o.stage, o.outcome, o.reply, o.reached);
        UPDATE mailer.recipient t SET status = n.status, reply = n.reply, cause = n.cause, token = o.token, tries = tries + 1
        FROM unnest(o.slots, o.statuses, o.replies, o.causes) n(slot, status, reply, cause)
        WHERE t.outbox_id = o.id AND t.slot = n.slot
            AND (n.status = 'sent' OR n.status = 'parked' AND t.status <> 'sent' OR n.status = 'failed' AND t.status = 'queued');
        PERFORM mailer.refresh(o.id, (locked.m).queue, (o.counted IS TRUE)::integer, o.token), mailer.reconcile(locked.m);
    END IF;
END $$;

-- Writes again those of a worker's records that the database has forgotten, and returns how many they were.
CREATE FUNCTION mailer.mend(who uuid, records jsonb) RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    forgotten constant mailer.record[] := ARRAY(
        SELECT r FROM jsonb_populate_recordset(NULL::mailer.record, records) r WHERE mailer.is_forgotten(r));
    item mailer.record;
BEGIN
    IF cardinality(forgotten) > 0 THEN
        PERFORM mailer.commit_durably(), mailer.lock_together(ARRAY(SELECT (outcome).id FROM unnest(forgotten)));
        PERFORM mailer.await_worker(who, true);
        FOREACH item IN ARRAY forgotten LOOP
            PERFORM mailer.write_again(item);
        END LOOP;
        UPDATE mailer.roll_call SET mended = mended + cardinality(forgotten) WHERE id = (SELECT id FROM mailer.last_roll_call);
    END IF;
    RETURN cardinality(forgotten);
END $$;

-- A worker has mended what it remembers. `remembers_all` if that reaches back to its last beat here, and `seen` are the
-- workers that it has seen since. Returns its new beat, or NULL if yet another run has begun.
CREATE FUNCTION mailer.vouch(
    who uuid, last_beat timestamptz, run bigint, report jsonb, remembers_all boolean, seen uuid[]
) RETURNS timestamptz
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off
AS $$
BEGIN
    IF run <> mailer.this_run() THEN
        RETURN NULL;
    END IF;
    UPDATE mailer.roll_call SET
        state = CASE WHEN state = 'asking' AND NOT remembers_all THEN 'parking' ELSE state END,
        awaited = ARRAY(SELECT DISTINCT unnest(awaited || seen)),
        has_witness = has_witness OR who = ANY(known)  -- Any other cannot speak for the time before its start.
    WHERE id = (SELECT id FROM mailer.last_roll_call);
    RETURN mailer.beat(who, last_beat, report);
END $$;

-- The row stays, to show that no roll call need wait for this worker. False if it must vouch first.
CREATE FUNCTION mailer.check_out(who uuid, last_beat timestamptz) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    PERFORM mailer.commit_durably(), mailer.hint_at_recent_outcomes();
    UPDATE mailer.worker SET has_left = true WHERE id = who AND seen_at >= last_beat AND run = mailer.this_run();
    RETURN FOUND;
END $$;
